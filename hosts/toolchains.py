"""The parts of the toolchains on `PATH` that a confined command needs, although their directories are hidden.

Only a toolchain's code is listed. `~/.cargo` and `~/.local` also hold credentials, so no prefix is listed whole.
"""

import contextlib
import os
from collections.abc import Callable, Iterator
from pathlib import Path

_PREFIX_ENTRIES = {
    "bin", "sbin", "lib", "lib32", "lib64", "libexec", "include", "share", "pyvenv.cfg",
    "shims", "versions", "version", "installs", "plugins", "pyenv.d", "rbenv.d",  # version managers
    "pkg", "src", "go.env", "VERSION", "conf", "node_modules", "registry",
}  # fmt: skip
_RUSTUP_ENTRIES = ("toolchains", "settings.toml")
_PACKAGE_DIRECTORIES = ("/usr/bin", "/usr/sbin", "/bin", "/sbin")  # large, and their symlinks stay in the system
_MAX_PROGRAM_DIRECTORIES = 100


def find_toolchain_paths(search_path: str, root: Path, home: Path, is_hidden: Callable[[Path], bool]) -> Iterator[Path]:
    """The paths that the programs of `search_path`, and of the workspace's `.venv`, need. They may contain symlinks.

    `is_hidden` tells whether a confined command would not see a path. A command can create symlinks in its workspace,
    such as `root`, so they are followed only to a directory of the same name or to a program in a `bin` directory.
    """
    on_path = [Path(entry) for entry in search_path.split(os.pathsep) if os.path.isabs(entry)]
    directories = list(dict.fromkeys([*on_path, root / ".venv/bin"]))
    for directory in directories:  # the list grows
        trace = trace_symlinks(directory)
        if trace[-1].name != directory.name:
            continue
        if any(map(is_hidden, trace)):
            yield directory
            yield from _list_prefix_entries(trace[-1].parent, home)
        is_users_own = directory in (home / ".local/bin", home / "bin") and not directory.is_relative_to(root)
        for link, program in _find_program_links(trace[-1], is_hidden):
            if is_users_own or program.parent.name == "bin":
                yield link
            is_new_directory = program.parent.name == "bin" and program.parent not in directories
            if is_new_directory and len(directories) < _MAX_PROGRAM_DIRECTORIES:
                directories.append(program.parent)


def trace_symlinks(path: Path) -> list[Path]:
    """The symlinks that resolving the absolute `path` follows, each with its directory resolved, then the result."""
    links: list[Path] = []
    current, remaining = "/", list(reversed(path.parts[1:]))
    while remaining and len(links) < 40:  # the kernel's limit
        candidate = os.path.normpath(os.path.join(current, remaining.pop()))
        try:
            target = Path(os.readlink(candidate))
        except OSError:
            current = candidate
        else:
            links.append(Path(candidate))
            remaining += reversed(target.parts)
    return [*links, Path(current)]


def _list_prefix_entries(prefix: Path, home: Path) -> Iterator[Path]:
    if prefix == home:
        return
    if prefix.name == ".cargo":
        yield from (home / ".rustup" / name for name in _RUSTUP_ENTRIES)
    names = {"lib", "lib64", "libexec", "include"} if prefix.name == ".local" else _PREFIX_ENTRIES
    with contextlib.suppress(OSError):
        entries = (prefix / name for name in names.intersection(os.listdir(prefix)))
        yield from (entry for entry in entries if not entry.is_symlink() or entry.resolve().parent == prefix)


def _find_program_links(directory: Path, is_hidden: Callable[[Path], bool]) -> Iterator[tuple[Path, Path]]:
    """Each symlink in the resolved `directory` that leads through a hidden path to a program, with that program."""
    if str(directory) in _PACKAGE_DIRECTORIES:
        return
    with contextlib.suppress(OSError), os.scandir(directory) as entries:
        for entry in entries:
            if entry.is_symlink() and "/" in os.readlink(entry) and os.path.isfile(entry) and os.access(entry, os.X_OK):
                trace = trace_symlinks(Path(entry))
                if any(map(is_hidden, trace)):
                    yield Path(entry), trace[-1]
