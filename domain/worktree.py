"""Isolation: the git worktree in which a thread runs, and the host calls that manage it."""

from typing import Annotated, Literal

from pydantic import Field

from taskloom.domain.base import Model
from taskloom.domain.file_changes import FileChange

Isolation = Literal["worktree"]
WorktreeId = Annotated[str, Field(pattern=r"^[0-9a-f]{32}$")]
CommitId = Annotated[str, Field(pattern=r"^([0-9a-f]{40}|[0-9a-f]{64})$")]
_HostPath = Annotated[str, Field(pattern=r"^/[^\x00]*$", max_length=4096)]


class Worktree(Model):
    """A thread's git worktree. Its paths are on the task's host.

    Attributes:
        id: The id of the thread's first task.
        branch: `taskloom/` and `id`.
        base_commit: The checkout's `HEAD` when the first task was created.
        directory: The worktree's top directory.
        checkout: The top directory of the user's checkout, to which `tasks.apply` writes.
        requested_workspace: The `workspace` that the request named.
        subdirectory: That directory, relative to `checkout`.
    """

    id: WorktreeId
    branch: str = Field(pattern=r"^taskloom/[0-9a-f]{32}$")
    base_commit: CommitId
    directory: _HostPath
    checkout: _HostPath
    requested_workspace: _HostPath
    subdirectory: str = Field("", pattern=r"^[^\x00]*$", max_length=4096)

    @property
    def workspace(self) -> str:
        """The directory in the worktree that corresponds to the requested workspace."""
        return f"{self.directory}/{self.subdirectory}" if self.subdirectory else self.directory

    @property
    def workspace_aliases(self) -> list[str]:
        """The names of the requested workspace. A rule about a path below one covers that path in the worktree."""
        return [self.requested_workspace, f"{self.checkout}/{self.subdirectory}"]


class Diff(Model):
    """Changes in git's unified format, whose paths are relative to the repository's top directory."""

    diff: str
    file_changes: list[FileChange]


class AppliedChanges(Model):
    """What `tasks.apply` changed in `checkout`. `file_changes` is empty if it already had the thread's changes."""

    checkout: str
    file_changes: list[FileChange]


class WorktreeCommit(Model):
    commit: CommitId
    file_changes: list[FileChange] = []
    nested_repositories: list[str] = []  # new ones, whose files the commit leaves out
    ignored_paths: list[str] = []  # those of `written_paths` that exist, and that git ignores


class WorktreePlan(Model):
    worktree: Worktree
    has_agents_file: bool  # in `base_commit`, in the workspace


class PlanWorktree(Model):
    """Describe a worktree of the request's workspace, and create nothing. The result is a `WorktreePlan`."""

    kind: Literal["plan_worktree"] = "plan_worktree"
    id: WorktreeId


class CommitWorktree(Model):
    """Create the worktree if it is missing, and commit its files. The result is a `WorktreeCommit`.

    With no `start_commit`, a task is starting, and only a worktree that has changes gets a commit.
    """

    kind: Literal["commit_worktree"] = "commit_worktree"
    worktree: Worktree
    message: str
    start_commit: CommitId | None = None  # `file_changes` are counted from it
    written_paths: list[str] = []  # what the task's file tools changed, relative to its workspace


class DiffWorktree(Model):
    """The result is a `Diff`. With no `end_commit`, it ends at the worktree's current files."""

    kind: Literal["diff_worktree"] = "diff_worktree"
    worktree: Worktree
    start_commit: CommitId
    end_commit: CommitId | None = None


class ApplyWorktree(Model):
    """Merge the worktree's files into the checkout's working tree. The result is `AppliedChanges`."""

    kind: Literal["apply_worktree"] = "apply_worktree"
    worktree: Worktree


class RemoveWorktree(Model):
    kind: Literal["remove_worktree"] = "remove_worktree"
    worktree: Worktree
    keeps_unapplied_branch: bool = False


WorktreeOperation = PlanWorktree | CommitWorktree | DiffWorktree | ApplyWorktree | RemoveWorktree
