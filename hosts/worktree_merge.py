"""Merging a worktree's branch into the working tree of the user's checkout, all or nothing.

The merge happens in git's object store, with a temporary index, so the user's index and `HEAD` never change.
"""

import os
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from taskloom.domain.base import sanitize_text, truncate_text
from taskloom.domain.errors import Conflict
from taskloom.domain.worktree import Worktree
from taskloom.hosts.git import Git, encode_paths


class _Merge(NamedTuple):
    tree: str
    conflicting_paths: list[str]
    is_clean: bool


def merge_into_checkout(checkout: Git, worktree: Worktree, tip: str, applied_commit: str) -> tuple[str, str]:
    """Write the changes from `worktree.base_commit` to `tip` into the files of `checkout`.

    `applied_commit` is the `tip` of the previous successful call, or "". Returns trees of the affected files before
    and after. Raises Conflict, with nothing written, if the checkout's own changes conflict.
    """
    base = worktree.base_commit
    has_applied = bool(applied_commit and checkout.resolve_revision(f"{applied_commit}^{{commit}}"))
    with tempfile.TemporaryDirectory() as temporary_directory:
        git = replace(checkout, index_file=Path(temporary_directory, "index"))
        paths = _list_changed_paths(git, base, tip)
        if has_applied:
            paths |= _list_changed_paths(git, base, applied_commit)
        current = _snapshot_paths(git, base, paths)
        if has_applied:
            scratch_git = replace(checkout, index_file=Path(temporary_directory, "scratch-index"))
            restored = _restore_discarded_changes(scratch_git, base, current, applied_commit)
            merge = _merge_trees(git, applied_commit, restored, tip)
        else:
            merge = _merge_trees(git, base, current, tip)
        if not merge.is_clean:
            names = truncate_text(sanitize_text(", ".join(merge.conflicting_paths)), 2000)
            raise Conflict(
                f"Nothing was applied: the thread's changes conflict with those in {worktree.checkout}, in {names}. "
                f"Undo yours, or commit them and resolve the conflict with `git merge {worktree.branch}`."
            )
        _check_writable(git.directory, _list_changed_paths(git, current, merge.tree))
        git.run("read-tree", "-m", "-u", "--no-sparse-checkout", current, merge.tree)
    return current, merge.tree


def _list_changed_paths(git: Git, start: str, end: str) -> set[str]:
    return set(git.list_records("diff-tree", "-r", "--name-only", "--ignore-submodules", start, end))


def _snapshot_paths(git: Git, base: str, paths: set[str]) -> str:
    """Fill the index with `base`, in which `paths` and whatever is in their way have their current content."""
    files = {file for path in paths for file in _find_files_at(git.directory, path)}
    git.run("read-tree", "--no-sparse-checkout", base)
    git.run("update-index", "--force-remove", "-z", "--stdin", stdin=encode_paths(paths - files))
    git.run("update-index", "--add", "--replace", "-z", "--stdin", stdin=encode_paths(sorted(files)))
    return git.run("write-tree")


def _find_files_at(root: Path, path: str) -> Iterator[str]:
    """The file or symlink at `path` or at one of its parents, or else the files below it, even ignored ones."""
    relative_path = PurePosixPath(path)
    for candidate in (*reversed(relative_path.parents[:-1]), relative_path):
        if not os.path.lexists(root / candidate):
            return
        if not (root / candidate).is_dir(follow_symlinks=False):
            yield str(candidate)
            return
    for directory, _, names in (root / path).walk():
        yield from (str((directory / name).relative_to(root)) for name in names)


def _merge_trees(git: Git, base: str, ours: str, theirs: str) -> _Merge:
    # git 2.39 has no --merge-base, so each side becomes a child of `base`.
    sides = [git.create_commit(f"{side}^{{tree}}", base, name) for name, side in (("ours", ours), ("theirs", theirs))]
    tree, *records = git.list_records("merge-tree", "--write-tree", "--name-only", *sides, exit_codes=(0, 1))
    # Only a conflict has more records: paths, an empty one, then messages. A moved file is named PATH~COMMIT.
    paths = records[: records.index("")] if records else []
    names = (path.removesuffix(f"~{sides[0]}").removesuffix(f"~{sides[1]}") for path in paths)
    return _Merge(tree, list(dict.fromkeys(names)), is_clean=not records)


def _restore_discarded_changes(git: Git, base: str, current: str, applied_commit: str) -> str:
    """The tree `current` with all changes from `base` to `applied_commit`, except where the user has edited them."""
    merge = _merge_trees(git, base, current, applied_commit)
    if merge.conflicting_paths:
        git.run("read-tree", "--no-sparse-checkout", applied_commit)
        pathspecs = encode_paths(f":(literal){path}" for path in merge.conflicting_paths)
        git.run("reset", "-q", "--no-refresh", "--pathspec-from-file=-", "--pathspec-file-nul", base, stdin=pathspecs)
        merge = _merge_trees(git, base, current, git.run("write-tree"))
    return merge.tree if merge.is_clean else current


def _check_writable(root: Path, paths: set[str]) -> None:
    """git would write the other files, and then fail."""
    for path in sorted(paths):
        directory = next(parent for parent in (root / path).parents if parent.is_dir(follow_symlinks=False))
        if not os.access(directory, os.W_OK | os.X_OK):
            raise Conflict(f"Nothing was applied: {directory} is not writable. Change its permissions.")
