"""Running `git` for taskloom's own purposes: with no hooks, prompts or background processes."""

import os
import shlex
import subprocess
import tempfile
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from taskloom.domain.base import truncate_text
from taskloom.domain.errors import InvalidInput, TooLarge
from taskloom.domain.limits import MB
from taskloom.hosts import shell

_TIMEOUT_SECONDS = 15 * 60
_CONFIG = (
    "core.hooksPath=/dev/null", "core.fsmonitor=false", "core.splitIndex=false", "core.safecrlf=false",
    "core.quotePath=false", "gc.auto=0", "maintenance.auto=false", "submodule.recurse=false",
    "merge.directoryRenames=false",
    # Newer versions of git also run hooks that are defined in its config.
    "hook.post-checkout.enabled=false", "hook.post-index-change.enabled=false",
    "hook.reference-transaction.enabled=false",
)  # fmt: skip
_FILTER_SETTING = r"^filter\..+\.(clean|smudge|process)$"
_CONFIG_VARIABLES = ("XDG_CONFIG_HOME", "GIT_CONFIG_GLOBAL", "GIT_CONFIG_SYSTEM")
_ENVIRONMENT = {
    "GIT_AUTHOR_NAME": "taskloom",
    "GIT_AUTHOR_EMAIL": "taskloom@localhost",
    "GIT_COMMITTER_NAME": "taskloom",
    "GIT_COMMITTER_EMAIL": "taskloom@localhost",
    "GIT_OPTIONAL_LOCKS": "0",
    "GIT_TERMINAL_PROMPT": "0",
    "LC_ALL": "C",
}


class GitError(InvalidInput):
    """`git` exited with an unexpected code. `detail` is its standard error."""

    def __init__(self, command: str, directory: Path, detail: str) -> None:
        super().__init__(f"`git {command}` failed in {directory}: {detail}")
        self.detail = detail


@dataclass(frozen=True)
class Git:
    """Runs `git` in `directory`. With `git_directory`, the `.git` there is not consulted: a task could replace it."""

    directory: Path
    git_directory: Path | None = None
    index_file: Path | None = None
    config: tuple[str, ...] = ()  # each as NAME=VALUE

    def redirect_filters(self, checkout: Path) -> Self:
        """This `Git`, with the user's filter commands run in `checkout`.

        One such as `python -m nbstripout` loads code from its current directory, which a task may have written.
        Git LFS loads none, and needs the file that it filters.
        """
        prefix = f"cd {shlex.quote(str(checkout))} || exit; unset GIT_DIR GIT_WORK_TREE GIT_INDEX_FILE; "
        config = []
        for record in self.list_records("config", "--get-regexp", _FILTER_SETTING, exit_codes=(0, 1)):
            name, _, command = record.partition("\n")
            if command and not command.startswith("git-lfs "):
                escaped_prefix = prefix if name.endswith(".process") else prefix.replace("%", "%%")
                command = escaped_prefix + command
            config.append(f"{name}={command}")
        return replace(self, config=(*self.config, *config))

    def read_bytes(
        self, *arguments: str, stdin: bytes = b"", exit_codes: Iterable[int] = (0,), max_bytes: int | None = None
    ) -> bytes:
        """The standard output of `git arguments`. Raises GitError unless it exits with one of `exit_codes`."""
        env = shell.build_command_environment() | _ENVIRONMENT | {"PATH": shell.build_search_path()}
        env |= {name: os.environ[name] for name in _CONFIG_VARIABLES if name in os.environ}
        if self.git_directory:
            env |= {"GIT_DIR": str(self.git_directory), "GIT_WORK_TREE": str(self.directory)}
        if self.index_file:
            env["GIT_INDEX_FILE"] = str(self.index_file)
        command = ["git", *(part for setting in (*_CONFIG, *self.config) for part in ("-c", setting)), *arguments]
        with tempfile.TemporaryFile() as output:
            try:
                # In its own session, so that Ctrl-C in the host's terminal does not stop it halfway through a write.
                process = subprocess.run(
                    command, cwd=self.directory, env=env, input=stdin, stdout=output, stderr=subprocess.PIPE,
                    timeout=_TIMEOUT_SECONDS, start_new_session=True, check=False,
                )  # fmt: skip
            except FileNotFoundError as error:
                if error.filename != "git":
                    raise InvalidInput(f"The directory {self.directory} no longer exists on this host.") from None
                raise InvalidInput("Isolation needs `git`, which is not on this host's PATH. Install it.") from None
            except subprocess.TimeoutExpired:
                raise GitError(arguments[0], self.directory, f"no result in {_TIMEOUT_SECONDS} seconds") from None
            if process.returncode not in exit_codes:
                detail = " ".join(process.stderr.decode(errors="replace").split())
                raise GitError(arguments[0], self.directory, truncate_text(detail, 1000))
            if max_bytes and output.seek(0, os.SEEK_END) > max_bytes:
                raise TooLarge(
                    f"The output is over {max_bytes // MB} MB. On the host, run `git {' '.join(arguments)}`."
                )
            output.seek(0)
            return output.read()

    def run(self, *arguments: str, stdin: bytes = b"", exit_codes: Iterable[int] = (0,)) -> str:
        """Like `read_bytes`, as text without the final newline."""
        return os.fsdecode(self.read_bytes(*arguments, stdin=stdin, exit_codes=exit_codes)).removesuffix("\n")

    def list_records(self, command: str, *arguments: str, exit_codes: Iterable[int] = (0,)) -> list[str]:
        """The NUL-terminated records of `git command -z arguments`."""
        return self.run(command, "-z", *arguments, exit_codes=exit_codes).split("\0")[:-1]

    def resolve_revision(self, revision: str) -> str | None:
        """The object id of `revision`, or None if there is no such object."""
        return self.run("rev-parse", "--quiet", "--verify", revision, exit_codes=(0, 1)) or None

    def create_commit(self, tree: str, parent: str, message: str) -> str:
        """Store a commit of `tree`, and return its id. No ref changes."""
        return self.run("commit-tree", "--no-gpg-sign", "-p", parent, tree, stdin=message.encode(errors="replace"))


def encode_paths(paths: Iterable[str]) -> bytes:
    """`paths` as the input of a command that reads NUL-terminated paths."""
    return b"".join(os.fsencode(path) + b"\0" for path in paths)
