"""File operations, confined to one workspace."""

import functools
import os
import stat
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from itertools import islice
from pathlib import Path
from typing import TextIO

from taskloom.domain.base import truncate_text
from taskloom.domain.errors import Conflict, Forbidden, InvalidInput, TooLarge
from taskloom.domain.host_call import has_hidden_component
from taskloom.domain.limits import KB, MAX_ARTIFACT_BYTES, MB
from taskloom.domain.path_rules import ResolvedPath, denies_path
from taskloom.domain.text_encoding import replace_undecodable
from taskloom.hosts.atomic_write import replace_file
from taskloom.hosts.change_tracking import ChangeTracker
from taskloom.hosts.file_versions import FileVersions, announce_write, compute_version, lock_for_writing, read_content
from taskloom.hosts.ignore_rules import IgnoreRules
from taskloom.hosts.text_file import TextFile

MAX_READ_CHARS = 8 * MB
MAX_LISTED_ENTRIES = 2000
MAX_SEARCHED_ENTRIES = 200_000


@dataclass(frozen=True)
class Workspace:
    root: Path
    hidden_allowed: bool = False
    protected_directories: Sequence[Path] = ()
    mount_point: str | None = None  # the path of `root` inside a sandbox
    versions: FileVersions = field(default_factory=lambda: FileVersions({}))
    authorized_path: str | None = None  # if set, the only path that `resolve_path` accepts, as `describe_path` names it
    denied_paths: Sequence[str] = ()  # the patterns of `deny` rules
    aliases: Sequence[str] = ()  # other names of `root` in rules
    changes: ChangeTracker = field(default_factory=ChangeTracker)

    @functools.cached_property
    def real_root(self) -> Path:
        return Path(os.path.realpath(self.root))

    def read_text(self, path: str, start_line: int | None = None, end_line: int | None = None) -> str:
        first_line = 1 if start_line is None else start_line
        if first_line < 1 or (end_line is not None and end_line < first_line):
            raise InvalidInput("Lines count from 1, and end_line cannot come before start_line.")
        file = self._resolve_regular_file(path)
        data, version = read_content(file)
        text_file = TextFile(path, data)
        if text_file.is_binary:
            self.versions.record(file, version)
            return f"{path} is a binary file of {file.stat().st_size:,} bytes, so it is not shown."
        with file.open(encoding=text_file.encoding.name, errors=text_file.encoding.errors) as source:
            source.read(1 if text_file.encoding.has_bom else 0)
            text = replace_undecodable(_read_lines(source, first_line, end_line))
            is_whole_file = first_line == 1 and (end_line is None or not source.read(1))
        # A part of a changed file does not show what changed elsewhere in it.
        if is_whole_file or not self.versions.is_stale(file, version):
            self.versions.record(file, version)
        if not text:
            return f"{path} is empty." if first_line == 1 else f"{path} has fewer than {first_line} lines."
        return text_file.encoding_notice + text

    def read_bytes(self, path: str) -> bytes:
        with self._resolve_regular_file(path).open("rb") as file:
            content = file.read(MAX_ARTIFACT_BYTES + 1)
        if len(content) > MAX_ARTIFACT_BYTES:
            raise TooLarge(f"{path} is over the limit of {MAX_ARTIFACT_BYTES // MB} MB. Split or compress it.")
        return content

    def write_file(self, path: str, content: str, convert_to_utf8: bool = False) -> str:
        file = self.resolve_path(path)
        with lock_for_writing(file):
            old_data, version = read_content(self._resolve_regular_file(path)) if file.exists() else (b"", None)
            data = TextFile(path, old_data).rewrite(content, convert_to_utf8)
            if version and data != old_data and self.versions.is_stale(file, version):
                raise Conflict(
                    f"{path} was not written: it has changed since this task read it. Call read_file for the whole "
                    "file and apply your change to the new content, or use edit_file."
                )
            file.parent.mkdir(parents=True, exist_ok=True)
            announce_write(file)
            notes = replace_file(file, data)
            if data != old_data or not version:
                self._record_change(file, old_data, data)
        self.versions.record(file, compute_version(data))
        return f"Wrote {len(data):,} bytes to {path}.{notes}"

    def edit_file(self, path: str, old_text: str, new_text: str, replace_all: bool = False) -> str:
        file = self.resolve_path(path)
        with lock_for_writing(file):
            old_data = self.read_bytes(path)
            data, match_count, line_number = TextFile(path, old_data).replace(old_text, new_text, replace_all)
            if data == old_data:
                return f"{path} is unchanged: new_text equals old_text, apart from line ends, which are kept."
            announce_write(file)
            notes = replace_file(file, data)
            self._record_change(file, old_data, data)
        # An edit keeps another writer's changes, but does not show them to the task.
        if self.versions.known.get(str(file)) == compute_version(old_data):
            self.versions.record(file, compute_version(data))
        location = f"at line {line_number}" if match_count == 1 else f"in {match_count} places"
        return f"Edited {path} {location}.{notes}"

    def list_files(self, path: str = ".", pattern: str | None = None) -> str:
        """The entries of the directory `path` or, with `pattern`, the matching entries at any depth below it.

        Hidden entries, and those that git ignores, are left out.
        """
        directory = self.resolve_path(path)
        lines = []
        entries = self._walk_directory(directory, recursive=bool(pattern))
        for searched_count, (name, entry, rules) in enumerate(entries):
            if (not pattern or _matches_pattern(name, pattern)) and not self._is_omitted(entry, rules):
                lines.append(name + _format_entry_suffix(entry))
            if len(lines) > MAX_LISTED_ENTRIES or searched_count > MAX_SEARCHED_ENTRIES:
                return "\n".join(
                    [*lines[:MAX_LISTED_ENTRIES], "[Stopped here. Name a smaller directory or a narrower pattern.]"]
                )
        if lines or pattern:
            return "\n".join(lines) or f"Nothing in {path} matches {pattern}."
        return f"{path} has only hidden or ignored entries." if os.listdir(directory) else f"{path} is empty."

    def resolve_path(self, path: str) -> Path:
        """Resolve symlinks in `path`. Raises Forbidden if the file tools may not access the result."""
        if "\x00" in path or len(path) > 4 * KB:
            raise InvalidInput("That is not a path: it is too long or holds a NUL.")
        requested = Path(path)
        if self.mount_point and requested.is_relative_to(self.mount_point):
            requested = requested.relative_to(self.mount_point)
        elif requested.parts[:1] == ("~",):
            requested = Path(*requested.parts[1:]) if self.mount_point else requested.expanduser()
        root = Path(os.path.realpath(self.root))
        resolved = Path(os.path.realpath(root / requested))
        # After a loop of links, realpath leaves the rest of a path unresolved.
        if not resolved.is_relative_to(root) or os.path.realpath(resolved) != str(resolved):
            workspace = self.mount_point or root
            raise Forbidden(f"{truncate_text(path, 200)} leads outside the workspace, {workspace}. Use a path inside.")
        if any(map(self._is_protected, (resolved, *resolved.parents))):
            raise Forbidden(f"{path} is in taskloom's own data, which no file tool may reach.")
        if not self.hidden_allowed and has_hidden_component(resolved.relative_to(root).parts):
            raise Forbidden(f"{path} leads to the hidden path {resolved.relative_to(root)}. Ask for it by that name.")
        if self.authorized_path and self.authorized_path != self.describe_path(resolved).path:
            raise Forbidden(f"{path} led to another file when this call was allowed, so nothing was done.")
        return resolved

    def describe_path(self, file: Path) -> ResolvedPath:
        """`file`, which is below `real_root`, as rules are matched against it."""
        workspace = self.mount_point or str(self.real_root)
        return ResolvedPath(
            path=str(Path(workspace, file.relative_to(self.real_root))),
            workspace=workspace,
            home=self.mount_point or str(Path.home()),
            workspace_aliases=[
                *self.aliases,
                *([] if self.mount_point or self.root == self.real_root else [str(self.root)]),
            ],
        )

    def is_denied(self, file: Path) -> bool:
        """Whether a listing or a search must leave out `file`, which is below `real_root`."""
        path = self.describe_path(file) if self.denied_paths else None
        return path is not None and any(denies_path(pattern, path) for pattern in self.denied_paths)

    def is_readable(self, resolved: Path) -> bool:
        """Whether a search may show the content of `resolved`, which it found in the workspace."""
        return not (self.is_denied(resolved) or any(map(self._is_protected, resolved.parents)))

    def _record_change(self, file: Path, old_data: bytes, new_data: bytes) -> None:
        self.changes.record_change(str(file.relative_to(self.real_root)), old_data, new_data)

    def _is_protected(self, path: Path) -> bool:
        # Compare inodes too, since a file system may ignore letter case.
        return any(
            path == directory or (path.exists() and directory.exists() and path.samefile(directory))
            for directory in self.protected_directories
        )

    def _resolve_regular_file(self, path: str) -> Path:
        file = self.resolve_path(path)
        mode = file.stat().st_mode
        if stat.S_ISDIR(mode):
            raise InvalidInput(f"{path} is a directory. Use list_files to see what it holds.")
        if not stat.S_ISREG(mode):
            raise InvalidInput(f"{path} is a pipe, socket or device, not a file.")
        return file

    def _walk_directory(self, root: Path, recursive: bool) -> Iterator[tuple[str, os.DirEntry[str], IgnoreRules]]:
        """Each entry with the rules that apply to it. Matching them is slow, so here only directories are tested."""
        directories = [(root, IgnoreRules.load_parents(root, self.real_root))]
        for directory, inherited_rules in directories:
            try:
                with os.scandir(directory) as scan:
                    entries = sorted(islice(scan, MAX_SEARCHED_ENTRIES + 1), key=lambda entry: entry.name)
            except OSError:
                if directory == root:
                    raise
                continue
            rules = inherited_rules.enter_directory(directory)
            for entry in entries:
                child = Path(entry.path)
                yield str(child.relative_to(root)), entry, rules
                is_searched = recursive and entry.is_dir(follow_symlinks=False)
                if is_searched and not (self._is_omitted(entry, rules) or self._is_protected(child)):
                    directories.append((child, rules))

    def _is_omitted(self, entry: os.DirEntry[str], rules: IgnoreRules) -> bool:
        path, is_directory = Path(entry.path), entry.is_dir(follow_symlinks=False)
        return entry.name.startswith(".") or rules.is_ignored(path, is_directory=is_directory) or self.is_denied(path)


def _read_lines(text: TextIO, first_line: int, last_line: int | None) -> str:
    chunks: list[str] = []
    line_number, remaining_chars = 1, MAX_READ_CHARS
    while (last_line is None or line_number <= last_line) and (chunk := text.readline(64 * KB)):
        if line_number >= first_line:
            if (remaining_chars := remaining_chars - len(chunk)) < 0:
                chunks.append(
                    f"\n[Stopped in line {line_number}, at {MAX_READ_CHARS // MB} MB. Go on with start_line.]"
                )
                break
            chunks.append(chunk)
        line_number += chunk.endswith("\n")
    return "".join(chunks)


def _matches_pattern(name: str, pattern: str) -> bool:
    pattern = pattern.removeprefix("./").replace("**/", "*")
    return fnmatchcase(name, pattern) or fnmatchcase(os.path.basename(name), pattern)


def _format_entry_suffix(entry: os.DirEntry[str]) -> str:
    if entry.is_symlink():
        return " (link)"
    return "/" if entry.is_dir() else f" ({entry.stat().st_size:,} bytes)"
