"""The files of a workspace that make git run programs, which `workspaceWrite` keeps read-only."""

import contextlib
import os
import re
from collections.abc import Iterator
from pathlib import Path

from taskloom.domain.limits import MB

# In a git directory: the hooks and the config, and those of submodules and of linked worktrees.
_CONTROL_NAMES = ("hooks", "config", "config.worktree", "commondir", "modules", "worktrees")
# Git would read its config from these if a command created them.
REDIRECTING_NAMES = ("commondir", "config.worktree")
_PATH_SETTING = re.compile(r"""^\s*(hookspath|path)[ \t]*=[ \t]*"?([^"\n#;]*[^"\s#;])""", re.IGNORECASE | re.MULTILINE)


def list_control_paths(root: Path) -> list[Path]:
    """The resolved paths in the workspace `root` that hold git's hooks or config. Some may not exist."""
    paths = {os.path.realpath(path) for path in _find_control_paths(root)}
    return sorted(Path(path) for path in paths if path.startswith(os.path.join(root, "")))


def is_git_control_file(root: Path, file: Path) -> bool:
    """Whether the resolved `file` is in any `.git` below `root`, or in a hook or config that is kept elsewhere."""
    is_in_git_directory = any(part.casefold() == ".git" for part in file.relative_to(root).parts)
    return is_in_git_directory or any(map(file.is_relative_to, list_control_paths(root)))


def find_linked_worktree(root: Path) -> list[Path]:
    """If `root` is in a linked worktree, that worktree and its repository's git directory.

    The repository must link back to the worktree, since a command may have written the `.git` file.
    """
    for directory in (root, *root.parents):
        git_file = directory / ".git"
        if os.path.isfile(git_file):
            git_directory = _resolve_link_file(git_file, "gitdir:")
            links_back = _resolve_link_file(git_directory / "gitdir") == git_file
            is_trusted = links_back and git_directory.parent.name == "worktrees"
            return [directory, git_directory.parent.parent] if is_trusted else []
    return []


def _find_control_paths(root: Path) -> Iterator[Path]:
    for _, submodule_path in _PATH_SETTING.findall(_read_text(root / ".gitmodules")):
        if os.path.exists(root / submodule_path / ".git"):
            yield root / submodule_path / ".git"
    git_path = root / ".git"
    if os.path.isfile(git_path):
        yield from (git_path, _resolve_link_file(git_path, "gitdir:"))
    if not os.path.isdir(git_path):
        return
    control_paths = [git_path / name for name in _CONTROL_NAMES]
    yield from control_paths
    if any(map(os.path.islink, control_paths)):
        yield git_path  # a symlink cannot be a mount point, so only its directory can protect it
    with contextlib.suppress(OSError), os.scandir(git_path / "hooks") as hooks:
        yield from (Path(hook) for hook in hooks if hook.is_symlink())
    for name, value in _PATH_SETTING.findall(_read_text(git_path / "config")):
        yield (git_path if name.lower() == "path" else root) / os.path.expanduser(value)


def _resolve_link_file(file: Path, prefix: str = "") -> Path:
    return Path(os.path.realpath(file.parent / _read_text(file).removeprefix(prefix).strip()))


def _read_text(file: Path) -> str:
    """Empty unless `file` is a readable regular file."""
    with contextlib.suppress(OSError):
        if file.is_file():
            with file.open("rb") as source:
                return os.fsdecode(source.read(MB).replace(b"\0", b""))
    return ""
