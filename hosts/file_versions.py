"""Detecting whether a file still has the content that a task last read or wrote."""

import asyncio
import contextlib
import hashlib
import os
import re
import threading
from collections.abc import AsyncIterator, Iterator, Mapping
from fnmatch import fnmatchcase
from pathlib import Path
from weakref import WeakValueDictionary

from taskloom.domain.host_call import MAX_VERSIONED_PATH_BYTES
from taskloom.domain.limits import MAX_ARTIFACT_BYTES

_SHELL_SEPARATORS = re.compile(r"""[\s;&|<>()'"`=/]+""")

# Shared by all calls in this process, which run in threads.
_registry_lock = threading.Lock()
_path_locks: WeakValueDictionary[str, threading.Lock] = WeakValueDictionary()
_written_during_commands: dict[object, set[str]] = {}


def read_content(file: Path) -> tuple[bytes, str]:
    """The file's bytes, up to one more than MAX_ARTIFACT_BYTES, and its version."""
    with file.open("rb") as source:
        data, status = source.read(MAX_ARTIFACT_BYTES + 1), os.fstat(source.fileno())
    unread_part = f" {status.st_size} {status.st_mtime_ns}" if len(data) > MAX_ARTIFACT_BYTES else ""
    return data, compute_version(data) + unread_part


def compute_version(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:32]


@contextlib.contextmanager
def lock_for_writing(file: Path) -> Iterator[None]:
    """Makes checking and replacing a file atomic between this host's calls."""
    with _registry_lock:
        lock = _path_locks.setdefault(str(file).casefold(), threading.Lock())
    with lock:
        yield


def announce_write(file: Path) -> None:
    """Record that a file tool changes `file`, so that the change is not attributed to a running command."""
    with _registry_lock:
        for paths in _written_during_commands.values():
            paths.add(str(file))


class FileVersions:
    """One task's versions by resolved path: those `known` before a call, and those `updated` by it."""

    def __init__(self, known: Mapping[str, str]) -> None:
        self.known = known
        self.updated: dict[str, str] = {}

    def is_stale(self, file: Path, current_version: str) -> bool:
        return self.known.get(str(file), current_version) != current_version

    def record(self, file: Path, version: str) -> None:
        if str(file).isprintable() and len(bytes(file)) <= MAX_VERSIONED_PATH_BYTES:
            self.updated[str(file)] = version

    @contextlib.asynccontextmanager
    async def track_command(self, command: str) -> AsyncIterator[None]:
        """Record the command's own changes: those to up-to-date files that it names and that no file tool wrote."""
        if not self.known:
            yield
            return
        with _registry_lock:
            written = _written_during_commands[self] = set()
        try:
            before = await asyncio.to_thread(_read_versions, self._find_named_files(command))
            current_files = (file for file, version in before.items() if not self.is_stale(file, version))
            yield
            for file, version in (await asyncio.to_thread(_read_versions, current_files)).items():
                if str(file) not in written:
                    self.record(file, version)
        finally:
            with _registry_lock:
                del _written_during_commands[self]

    def _find_named_files(self, command: str) -> Iterator[Path]:
        patterns = {word for word in _SHELL_SEPARATORS.split(command) if "*" in word and len(word) < 100}
        for file in map(Path, self.known):
            if file.name in command or any(fnmatchcase(file.name, pattern) for pattern in patterns):
                yield file


def _read_versions(files: Iterator[Path]) -> dict[Path, str]:
    versions = {}
    for file in files:
        with contextlib.suppress(OSError):
            if file.is_file():
                with lock_for_writing(file):  # waits for a write that was announced before the command began
                    versions[file] = read_content(file)[1]
    return versions
