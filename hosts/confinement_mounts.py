"""The file system that a `workspaceWrite` command sees, as bubblewrap's flags.

The machine is read-only. Each hidden directory is replaced with an empty one, into which the visible paths are mounted
again. So a dot file that is created or replaced while the command runs stays hidden.
"""

import contextlib
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from taskloom.hosts import git_paths
from taskloom.hosts.toolchains import find_toolchain_paths, trace_symlinks

MAX_HOME_ENTRIES = 200  # each is a mount, which costs time
TEMPORARY_DIRECTORY = Path("/tmp")
_RUNTIME_DIRECTORY = Path("/run")
_SYSTEM_DIRECTORIES = ("/usr", "/bin", "/sbin", "/lib", "/lib64", "/etc", "/opt", "/nix", "/dev", "/proc", "/sys")


class MountPlan:
    """The mounts for one command in the workspace `root`. It may not change `read_only_paths`. All are resolved."""

    def __init__(
        self, root: Path, home: Path, protected_directories: Sequence[Path], read_only_paths: Sequence[Path]
    ) -> None:
        self._read_only_paths = read_only_paths
        self._root, self._home, self._protected_directories = root, home, protected_directories
        self._flags: dict[Path, tuple[str, ...]] = {}  # by mount point
        self._empty_directories: set[Path] = set()
        self._home_entries = _list_home_entries(home)
        for directory in (TEMPORARY_DIRECTORY, _RUNTIME_DIRECTORY, home):
            if directory != directory.parent and os.path.isdir(directory) and not os.path.islink(directory):
                self._mask_path(directory)

    def build_flags(self, workspace: Path, search_path: str) -> Iterator[str]:
        """`workspace` is the unresolved name of `root`, and `search_path` the command's `PATH`."""
        self._mount_workspace(workspace)
        self._expose_home_entries()
        self._mask_paths([*self._find_dot_file_targets(), *self._protected_directories])
        toolchain_paths = set(find_toolchain_paths(search_path, self._root, self._home, self._is_hidden))
        for path in sorted({*toolchain_paths, *git_paths.find_linked_worktree(self._root)}):
            self._expose_path(path)
        self._mask_paths(self._protected_directories)  # again, since a toolchain may have made one visible
        yield from ("--ro-bind", "/", "/", "--dev", "/dev", "--tmpfs", "/dev/shm", "--proc", "/proc")
        for mount_point in sorted(self._flags):  # a directory sorts before its contents
            yield from (*self._flags[mount_point], str(mount_point))
        # /proc too, because when the host runs as root the kernel's settings there belong to the command's user.
        for directory in (*self._empty_directories - {TEMPORARY_DIRECTORY}, Path("/dev"), Path("/proc")):
            yield from ("--remount-ro", str(directory))

    def _is_hidden(self, path: Path) -> bool:
        if not any(_is_within(path, directory) for directory in self._empty_directories):
            return False
        while path not in self._flags:
            path = path.parent
        return path in self._empty_directories

    def _mount_workspace(self, workspace: Path) -> None:
        self._mount_path(self._root, "--bind")
        self._expose_path(workspace)
        for path in self._read_only_paths:
            is_read_only = any(self._flags.get(parent, ("",))[0] == "--ro-bind" for parent in path.parents)
            if not is_read_only:
                self._pin_parents(path)
                self._mount_path(path, "--ro-bind")

    def _expose_home_entries(self) -> None:
        visible_entries = [path for path in self._home_entries if not path.name.startswith(".")]
        if self._home in self._empty_directories:
            for path in sorted(visible_entries, key=lambda path: (not os.path.isdir(path), path))[:MAX_HOME_ENTRIES]:
                if os.path.islink(path):
                    self._flags[path] = ("--symlink", os.readlink(path))
                elif path not in self._flags:
                    self._mount_path(path, "--ro-bind-try")

    def _expose_path(self, path: Path) -> None:
        *links, target = trace_symlinks(path)
        contains_hidden = any(_is_within(directory, target) for directory in self._empty_directories)
        is_private = any(_is_within(target, directory) for directory in self._protected_directories)
        if contains_hidden or is_private or not os.path.exists(target):
            return
        if self._is_hidden(target):
            self._mount_path(target, "--ro-bind-try")
            # A symlink that was recreated below `target` is now part of it.
            for recreated in [each for each, flags in self._flags.items() if flags[0] == "--symlink"]:
                if recreated.is_relative_to(target):
                    del self._flags[recreated]
        for link in filter(self._is_hidden, links):
            self._flags[link] = ("--symlink", os.readlink(link))

    def _find_dot_file_targets(self) -> Iterator[Path]:
        """Where dot files lead, as they do into a repository of them. The workspace and the system stay visible."""
        for entry in self._home_entries:
            if entry.name.startswith(".") and (os.path.islink(entry) or self._home not in self._empty_directories):
                target = Path(os.path.realpath(entry))
                is_shared = target.is_relative_to(self._root) or any(map(target.is_relative_to, _SYSTEM_DIRECTORIES))
                if not (is_shared or self._home.is_relative_to(target)):
                    yield target

    def _mask_paths(self, paths: Sequence[Path]) -> None:
        for path in sorted(paths):
            if (os.path.isdir(path) or os.path.isfile(path)) and not self._is_hidden(path):
                self._pin_parents(path)
                self._mask_path(path)

    def _pin_parents(self, path: Path) -> None:
        """Make mount points of the directories between the workspace and `path`, so that none can be renamed."""
        for parent in path.parents:
            if parent.is_relative_to(self._root) and parent not in self._flags:
                self._mount_path(parent, "--bind")

    def _mount_path(self, path: Path, flag: str) -> None:
        self._flags[path] = (flag, str(path))
        self._empty_directories.discard(path)

    def _mask_path(self, path: Path) -> None:
        if os.path.isdir(path):
            self._flags[path] = ("--tmpfs",)
            self._empty_directories.add(path)
        else:
            self._flags[path] = ("--ro-bind", os.devnull)


def _is_within(path: Path, directory: Path) -> bool:
    """`path.is_relative_to(directory)`, which is too slow for the hundreds of checks that a command needs."""
    return path.parts[: len(directory.parts)] == directory.parts


def _list_home_entries(home: Path) -> list[Path]:
    with contextlib.suppress(OSError):
        return list(home.iterdir())
    return []
