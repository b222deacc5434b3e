"""A host's git worktrees: planning, creating, committing, comparing and removing them. Every step can be repeated."""

import contextlib
import os
import posixpath
import re
import shutil
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import platformdirs

from taskloom.domain import worktree as calls
from taskloom.domain.base import Model, sanitize_text, truncate_text
from taskloom.domain.errors import InvalidInput
from taskloom.domain.file_changes import MAX_FILE_CHANGES, MAX_PATH_CHARS, FileChange
from taskloom.domain.host_call import AGENTS_FILE
from taskloom.domain.limits import MB
from taskloom.domain.worktree import Worktree
from taskloom.hosts.command_output import decode_output
from taskloom.hosts.file_versions import lock_for_writing
from taskloom.hosts.git import Git, GitError, encode_paths
from taskloom.hosts.worktree_merge import merge_into_checkout

_MIN_GIT_VERSION = (2, 38)  # for `merge-tree --write-tree`
_MAX_DIFF_BYTES = 4 * MB  # as JSON it can be six times as long, and must fit a call's output
_GITLINK_MODE = "160000"


def plan_worktree(workspace: Path, worktree_id: str, protected: Sequence[Path]) -> calls.WorktreePlan:
    """Describe a worktree of the repository that holds `workspace`, outside it and the `protected` directories."""
    git = Git(workspace)
    version = git.run("version")
    if tuple(map(int, re.findall(r"\d+", version)[:2])) < _MIN_GIT_VERSION:
        raise InvalidInput(f"Isolation needs git 2.38 or newer, and this host has {version}. Upgrade it.")
    try:
        checkout = Path(git.run("rev-parse", "--show-toplevel"))
    except GitError as error:
        raise InvalidInput(
            f"The workspace {workspace} is not in a git repository's checkout, so it cannot be isolated. Name one "
            f"that is, or leave out isolation. git said: {error.detail}"
        ) from None
    if not (head := git.resolve_revision("HEAD^{commit}")):
        raise InvalidInput(f"The git repository {checkout} has no commit to start a worktree from. Make one.")
    if git.resolve_revision("refs/heads/taskloom"):
        raise InvalidInput(f"{checkout} has a branch named taskloom, so git cannot create taskloom/ID. Rename it.")
    root = platformdirs.user_data_path("taskloom-worktrees").resolve()
    if container := next((path for path in (checkout, *protected) if root.is_relative_to(path)), None):
        raise InvalidInput(
            f"Worktrees are kept in {root}, which must not be inside {container}. "
            "Set XDG_DATA_HOME on the host to a directory outside it."
        )
    worktree = Worktree(
        id=worktree_id,
        branch=f"taskloom/{worktree_id}",
        base_commit=head,
        directory=str(root / worktree_id),
        checkout=str(checkout),
        requested_workspace=str(workspace),
        subdirectory=git.run("rev-parse", "--show-prefix").removesuffix("/"),
    )
    return calls.WorktreePlan(worktree=worktree, has_agents_file=bool(git.resolve_revision(f"HEAD:./{AGENTS_FILE}")))


def execute_worktree_operation(
    operation: calls.CommitWorktree | calls.DiffWorktree | calls.ApplyWorktree | calls.RemoveWorktree,
) -> Model:
    """Run `operation`, after any other on the same worktree, and return its result."""
    worktree = LocalWorktree(operation.worktree)
    with lock_for_writing(worktree.directory):
        match operation:
            case calls.CommitWorktree():
                return worktree.commit_files(operation.message, operation.start_commit, operation.written_paths)
            case calls.DiffWorktree():
                return worktree.build_diff(operation.start_commit, operation.end_commit)
            case calls.ApplyWorktree():
                return worktree.apply_to_checkout()
            case calls.RemoveWorktree():
                worktree.remove(keeps_unapplied_branch=operation.keeps_unapplied_branch)
                return Model()


class LocalWorktree:
    def __init__(self, worktree: Worktree) -> None:
        self.worktree, self.directory = worktree, Path(worktree.directory)
        if self.directory.name != worktree.id:
            raise InvalidInput(f"{self.directory} is not the directory of worktree {worktree.id}.")
        self._ref = f"refs/heads/{worktree.branch}"
        self._checkout = Git(Path(worktree.checkout))
        # Beside the directory, where a confined command cannot write.
        self._ready_file = self.directory.with_suffix(".ready")  # exists once the files are all checked out
        self._applied_file = self.directory.with_suffix(".applied")  # holds the commit that was last applied

    def commit_files(
        self, message: str, start_commit: str | None, written_paths: Sequence[str] = ()
    ) -> calls.WorktreeCommit:
        """Commit the files to the branch. With no changes, only a first call with `start_commit` makes a commit."""
        git = self._open()
        with self._stage_files(git) as (index_file, tree, nested_repositories):
            tip = git.resolve_revision(self._ref) or git.resolve_revision("HEAD") or self.worktree.base_commit
            is_unchanged = git.resolve_revision(f"{tip}^{{tree}}") == tree
            if not (is_unchanged and (start_commit is None or self._has_same_trailer(tip, message))):
                tip = git.create_commit(tree, tip, message)
            git.run("update-ref", self._ref, tip)
            git.run("symbolic-ref", "HEAD", self._ref)  # a command may have checked out another branch
            index_file.replace(index_file.parent.with_name("index"))
        return calls.WorktreeCommit(
            commit=tip,
            file_changes=self._list_changes(start_commit, tip) if start_commit else [],
            nested_repositories=[sanitize_text(path) for path in nested_repositories[:10]],
            ignored_paths=self._find_ignored_paths(git, written_paths),
        )

    def build_diff(self, start_commit: str, end_commit: str | None) -> calls.Diff:
        """The changes from `start_commit` to `end_commit`, or with None to the current files."""
        end = end_commit or self._snapshot_files()
        patch = self._checkout.read_bytes("diff-tree", "-p", "-M", start_commit, end, max_bytes=_MAX_DIFF_BYTES)
        return calls.Diff(diff=decode_output(patch), file_changes=self._list_changes(start_commit, end))

    def apply_to_checkout(self) -> calls.AppliedChanges:
        """Merge the changes since `base_commit` into the checkout's working tree, or raise and change nothing."""
        tip, applied_commit = self._commit_late_changes(), self._read_applied_commit()
        with lock_for_writing(self._checkout.directory):
            old_tree, new_tree = merge_into_checkout(self._checkout, self.worktree, tip, applied_commit)
        self._applied_file.write_text(tip)
        return calls.AppliedChanges(
            checkout=self.worktree.checkout, file_changes=self._list_changes(old_tree, new_tree)
        )

    def remove(self, *, keeps_unapplied_branch: bool = False) -> None:
        """Delete the directory, and the branch unless someone has it checked out. The checkout may be gone.

        With `keeps_unapplied_branch`, a branch stays if it has changes that were neither applied nor merged.
        """
        if keeps_unapplied_branch and self._ready_file.exists():
            with contextlib.suppress(InvalidInput):
                self._commit_late_changes()
        self._delete_directory()
        with contextlib.suppress(InvalidInput):
            shutil.rmtree(self._get_git_directory(), ignore_errors=True)
            if not (keeps_unapplied_branch and self._has_unapplied_changes()):
                self._checkout.run("branch", "-D", self.worktree.branch)
        self._applied_file.unlink(missing_ok=True)

    def _commit_late_changes(self) -> str:
        return self.commit_files("Save changes made after the thread's last task\n", None).commit

    def _read_applied_commit(self) -> str:
        return self._applied_file.read_text() if self._applied_file.exists() else ""

    def _has_unapplied_changes(self) -> bool:
        start = self._read_applied_commit() or self.worktree.base_commit
        is_merged = not self._checkout.run("rev-list", "--max-count=1", f"HEAD..{self._ref}")
        return not is_merged and bool(self._list_changes(start, self._ref))

    def _get_git_directory(self) -> Path:
        common_directory = self._checkout.run("rev-parse", "--path-format=absolute", "--git-common-dir")
        return Path(common_directory, "worktrees", self.worktree.id)

    def _open(self) -> Git:
        """Create the worktree from its branch, or else from `base_commit`, unless it exists and is complete."""
        git_directory = self._get_git_directory()
        is_ready = self._ready_file.exists() and self.directory.is_dir()
        if not is_ready:
            self._delete_directory()
            shutil.rmtree(git_directory, ignore_errors=True)
            self.directory.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            if not self._checkout.resolve_revision(self._ref):
                self._checkout.run("update-ref", self._ref, self.worktree.base_commit)
            self._checkout.run("worktree", "add", "--quiet", "--no-checkout", str(self.directory), self.worktree.branch)
        elif not git_directory.is_dir():
            raise InvalidInput(
                f"The repository {self.worktree.checkout} no longer has the worktree {self.directory}, as after a new "
                "clone. Its files are still there: copy what you need, and start a new task."
            )
        git = Git(self.directory, git_directory).redirect_filters(self._checkout.directory)
        if not is_ready:
            git.run("reset", "--quiet", "--hard")
            self._ready_file.touch()
        with contextlib.suppress(FileExistsError):  # `subdirectory` may have no tracked files
            Path(self.worktree.workspace).mkdir(parents=True, exist_ok=True)
        return git

    @contextlib.contextmanager
    def _stage_files(self, git: Git) -> Iterator[tuple[Path, str, list[str]]]:
        """Stage every file that is not ignored in a copy of the index, so that a stale `index.lock` is no obstacle.

        Yields that copy, its tree, and the untracked nested repositories. Those and submodules are left out, because
        `git add` would run git inside them, with a configuration that the task can write.
        """
        assert git.git_directory
        with tempfile.TemporaryDirectory(dir=git.git_directory) as temporary_directory:
            index_file = Path(temporary_directory, "index")
            with contextlib.suppress(FileNotFoundError):
                shutil.copy2(git.git_directory / "index", index_file)
            git = replace(git, index_file=index_file)
            untracked = git.list_records("ls-files", "--others", "--exclude-standard")
            nested_repositories = [path.removesuffix("/") for path in untracked if path.endswith("/")]
            entries = git.list_records("ls-files", "--stage")
            submodules = [entry.partition("\t")[2] for entry in entries if entry.startswith(_GITLINK_MODE)]
            pathspecs = [".", *(f":(exclude,literal){path}" for path in (*nested_repositories, *submodules))]
            arguments = ("--all", "--sparse", "--pathspec-from-file=-", "--pathspec-file-nul")
            git.run("add", *arguments, stdin=encode_paths(pathspecs))
            yield index_file, git.run("write-tree"), nested_repositories

    def _snapshot_files(self) -> str:
        with self._stage_files(self._open()) as (_, tree, _):
            return tree

    def _find_ignored_paths(self, git: Git, paths: Sequence[str]) -> list[str]:
        """Those of `paths`, relative to the workspace, that are untracked files which git ignores."""
        by_full_path = {posixpath.join(self.worktree.subdirectory, path): path for path in paths}
        pathspecs = [f":(literal){path}" for path in by_full_path]
        ignored = pathspecs and git.list_records("ls-files", "--others", "--ignored", "--exclude-standard", *pathspecs)
        return [by_full_path[path] for path in ignored if path in by_full_path]

    def _has_same_trailer(self, commit: str, message: str) -> bool:
        """Whether `commit` ends with the last line of `message`, which names a task's run."""
        return self._checkout.run("cat-file", "commit", commit).splitlines()[-1] == message.splitlines()[-1]

    def _list_changes(self, start: str, end: str) -> list[FileChange]:
        changes = []
        for record in self._checkout.list_records("diff-tree", "-r", "--numstat", start, end)[:MAX_FILE_CHANGES]:
            added, removed, path = record.split("\t", 2)
            relative_path = posixpath.relpath(f"/{path}", f"/{self.worktree.subdirectory}")
            changes.append(
                FileChange(
                    path=truncate_text(sanitize_text(relative_path), MAX_PATH_CHARS),
                    lines_added=int(added.replace("-", "0")),  # "-" marks a binary file
                    lines_removed=int(removed.replace("-", "0")),
                )
            )
        return changes

    def _delete_directory(self) -> None:
        self._ready_file.unlink(missing_ok=True)
        if os.path.lexists(self.directory):
            # Unlike shutil.rmtree, these handle directories without permissions, and any depth.
            if not self.directory.is_symlink():
                subprocess.run(["chmod", "-R", "u+rwX", self.directory], capture_output=True, check=False)
            result = subprocess.run(["rm", "-rf", self.directory], capture_output=True, text=True, errors="replace")
            if result.returncode:
                raise InvalidInput(f"{self.directory} could not be deleted: {truncate_text(result.stderr, 500)}")
