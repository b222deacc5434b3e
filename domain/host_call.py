"""The wire protocol between a host and a server.

Each message is one JSON text frame. A call's output goes ahead of its `Finished` in binary frames, each beginning with
the call's id, so that no frame is large. A call outlives its connection: the host holds it until the server sends
`Release`, lists it in each `Hello`, and sends its result again if `Welcome` resumes it.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import PurePosixPath
from typing import Annotated, Literal

from pydantic import ConfigDict, Field, RootModel

from taskloom.domain.base import Model
from taskloom.domain.command_environment import CommandEnvironment
from taskloom.domain.file_changes import FileChange
from taskloom.domain.host import SandboxOptions
from taskloom.domain.limits import KB, MB
from taskloom.domain.path_rules import ResolvedPath
from taskloom.domain.worktree import WorktreeOperation

CONNECT_PATH = "/v1/hosts/connect"
ID_LENGTH = 32
FRAME_BYTES = MB
OUTPUT_BYTES = 32 * MB
CLOSED_REVOKED = 4401
CLOSED_REPLACED = 4409
CLOSED_EXITING = 4410  # sent by a host that has stopped its calls and will not reconnect
CAPABILITIES = ("resume_calls", "file_versions")  # a server refuses a host that lacks one of these
MAX_VERSIONED_PATH_BYTES = 2000  # fits a Postgres index entry
AGENTS_FILE = "AGENTS.md"
SANDBOX_WORKSPACE = "/workspace"
SANDBOX_ID = r"^[0-9a-f]{32}-[0-9]{1,9}$"  # the task id and its run index

# `failed`: the output is the reason. `command_failed`: a command exited with an error or was stopped.
CallStatus = Literal["done", "failed", "command_failed"]
_StoredText = Annotated[str, Field(pattern=r"^[^\x00]+$", max_length=MAX_VERSIONED_PATH_BYTES)]
FileVersionMap = dict[_StoredText, _StoredText]  # by resolved path


class FileOperation(Model):
    path: str


class ReadFile(FileOperation):
    kind: Literal["read"] = "read"
    start_line: int | None = None
    end_line: int | None = None


class ReadBytes(FileOperation):
    kind: Literal["bytes"] = "bytes"


class WriteFile(FileOperation):
    kind: Literal["write"] = "write"
    content: str
    convert_to_utf8: bool = False


class EditFile(FileOperation):
    kind: Literal["edit"] = "edit"
    old_text: str
    new_text: str
    replace_all: bool = False


class ListFiles(FileOperation):
    kind: Literal["list"] = "list"
    pattern: str | None = None


class InspectPath(FileOperation):
    """Resolve `path` and preview `change`, without changing anything. The output is a `PathInspection`."""

    kind: Literal["inspect"] = "inspect"
    change: Annotated[WriteFile | EditFile, Field(discriminator="kind")] | None = None


class PathInspection(Model):
    model_config = ConfigDict(extra="ignore")  # a newer host may send more fields

    resolved: ResolvedPath
    unresolved: ResolvedPath | None = None  # with its symlinks kept
    is_git_control_file: bool = False
    diff: str | None = None


class SearchFiles(FileOperation):
    kind: Literal["search"] = "search"
    pattern: str
    glob: str | None = None


class RunCommand(Model):
    kind: Literal["run"] = "run"
    command: str
    timeout_seconds: float


class CheckWorkspace(Model):
    """The result is `AGENTS_FILE` if the workspace has that file."""

    kind: Literal["check"] = "check"


Operation = (
    ReadFile
    | ReadBytes
    | WriteFile
    | EditFile
    | ListFiles
    | InspectPath
    | RunCommand
    | CheckWorkspace
    | SearchFiles
    | WorktreeOperation
)


class SandboxRun(Model):
    id: Annotated[str, Field(pattern=SANDBOX_ID)]
    options: SandboxOptions
    trusted: bool = False  # an admin's: may clone with the host's own files, credentials and network
    continues: Annotated[str | None, Field(pattern=r"^[0-9a-f]{32}$")] = None  # the task whose files a retry copies


class Request(Model):
    operation: Operation = Field(discriminator="kind")
    workspace: str | None = None
    hidden_allowed: bool = False
    confined: bool = False  # a command gets the limits of `workspaceWrite`, and a check tests that it can
    authorized_path: str | None = None  # what the operation's path must still resolve to
    denied_paths: list[str] = []  # patterns of the paths to leave out of a listing or a search
    sandbox: SandboxRun | None = None
    file_versions: FileVersionMap = {}  # what the task last read or wrote; the server fills it in
    workspace_aliases: list[str] = []  # of a worktree: the directory in the checkout, which a rule may name
    command_env: CommandEnvironment = {}
    run_id: str | None = None  # if set, a write or an edit reports its `file_changes` for that run of a task


@dataclass(frozen=True)
class CallResult:
    output: bytes
    status: CallStatus = "done"
    file_versions: FileVersionMap = field(default_factory=dict)  # those that the call read or wrote
    file_changes: list[FileChange] = field(default_factory=list)  # increments of the run's counts

    @property
    def text(self) -> str:
        return self.output.decode(errors="replace")


class Hello(Model):
    model_config = ConfigDict(extra="ignore")  # a newer host may send more fields

    kind: Literal["hello"] = "hello"
    home: str = Field(pattern=r"^[^\x00]+$", max_length=4 * KB)
    sandboxes: bool
    capabilities: list[str] = []
    process_id: _StoredText | None = None  # random, and the same on each connection of one host process
    held_call_ids: list[_StoredText] = []


class Finished(Model):
    kind: Literal["finished"] = "finished"
    id: str
    status: CallStatus
    file_versions: FileVersionMap = {}
    file_changes: list[FileChange] = Field([], max_length=1, exclude_if=lambda changes: not changes)


class SandboxesHeld(Model):
    kind: Literal["held"] = "held"
    ids: list[Annotated[str, Field(pattern=SANDBOX_ID)]]


class Welcome(Model):
    kind: Literal["welcome"] = "welcome"
    report_seconds: float  # how often to send SandboxesHeld
    resumed_call_ids: list[str]  # the host releases every other call that it holds


class Start(Model):
    kind: Literal["start"] = "start"
    id: str
    request: Request


class Release(Model):
    """The call's result is stored or no longer needed: stop the call if it runs, and discard it."""

    kind: Literal["release"] = "release"
    id: str


class RemoveSandboxes(Model):
    kind: Literal["remove"] = "remove"
    ids: list[str]


class FromHost(RootModel[Annotated[Finished | SandboxesHeld, Field(discriminator="kind")]], defer_build=True):
    pass


class FromServer(
    RootModel[Annotated[Start | Release | RemoveSandboxes, Field(discriminator="kind")]], defer_build=True
):
    pass


def has_hidden_component(parts: Iterable[str]) -> bool:
    return any(part.startswith(".") and part != ".." for part in parts)


def is_hidden_path(path: str, workspace: str | None) -> bool:
    """Whether the unresolved `path` has a component that starts with a dot, apart from those of `workspace`."""
    relative_path = PurePosixPath(path)
    if workspace and relative_path.is_relative_to(workspace):
        relative_path = relative_path.relative_to(workspace)
    return has_hidden_component(relative_path.parts)
