"""Searching the contents of a workspace's files with ripgrep."""

import os
import subprocess
import tempfile
import threading
from collections.abc import Iterator
from fnmatch import fnmatchcase
from itertools import islice
from pathlib import Path
from typing import IO, NamedTuple

from taskloom.domain.base import sanitize_text, truncate_text
from taskloom.domain.errors import InvalidInput
from taskloom.domain.host_call import SearchFiles
from taskloom.hosts.command_output import decode_output
from taskloom.hosts.files import Workspace
from taskloom.hosts.ignore_rules import IgnoreRules, find_repository_root

MAX_MATCHES = 200
_MAX_LINE_BYTES = 20_000  # a longer line is omitted whole, since part of a secret could not be masked
_TIMEOUT_SECONDS = 120
_OPTIONS = (
    "--no-config", "--no-ignore-dot", "--no-messages", "--crlf", "--color=never", "--no-heading", "--with-filename",
    "--line-number", "--null", f"--max-columns={_MAX_LINE_BYTES}", f"--max-count={MAX_MATCHES + 1}",
)  # fmt: skip


class _Match(NamedTuple):
    path: str  # relative to the workspace
    line_number: int
    line: bytes


def search_files(ripgrep: Path, workspace: Workspace, search: SearchFiles) -> str:
    """The lines that match `search`, as `PATH:LINE:TEXT`, up to `MAX_MATCHES`."""
    root, target = workspace.real_root, workspace.resolve_path(search.path)
    target.stat()  # raises if it is missing
    if not (target.is_dir() or target.is_file()):
        raise InvalidInput(f"{search.path} is a pipe, socket or device, not a file.")
    if "\0" in search.pattern + (search.glob or ""):
        raise InvalidInput("pattern and glob cannot hold a NUL character.")
    directory_glob, glob_options = _parse_glob(search.glob)
    # The last glob wins, even over a `!` line of .gitignore that names a hidden file.
    options = [*_OPTIONS, *glob_options, "--glob=!.*"]
    parent_rules = IgnoreRules.load_parents(target, root)
    if parent_rules.is_suspended or not find_repository_root(target):
        # Outside a repository, ripgrep would read every .gitignore up to the file system's root.
        options += ["--no-ignore-parent", "--no-require-git"]
    else:
        parent_rules = IgnoreRules()  # ripgrep applies them
    with tempfile.TemporaryFile() as errors:
        process = subprocess.Popen(
            [ripgrep, *options, f"--regexp={search.pattern}", "--", f"./{target.relative_to(root)}".removesuffix("/.")],
            cwd=root, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=errors,
        )  # fmt: skip
        timer = threading.Timer(_TIMEOUT_SECONDS, process.kill)
        timer.start()
        with process:
            try:
                assert process.stdout
                visible_matches = _filter_matches(
                    _read_matches(process.stdout), workspace, target, directory_glob, parent_rules
                )
                matches = list(islice(visible_matches, MAX_MATCHES + 1))
                is_complete = len(matches) <= MAX_MATCHES and process.wait() >= 0
            finally:
                timer.cancel()
                process.kill()
        errors.seek(0)
        # With --no-messages, an unreadable file sets the exit code and prints nothing.
        if process.returncode == 2 and not matches and (error := errors.read(2000).decode(errors="replace").strip()):
            raise InvalidInput(f"The search did not run. Correct pattern or glob. {error}")
    lines = [
        f"{_format_path(match.path)}:{match.line_number}:{decode_output(match.line)}"
        for match in sorted(matches[:MAX_MATCHES])
    ]
    if not is_complete:
        reason = f"at {MAX_MATCHES} matches" if len(matches) > MAX_MATCHES else f"after {_TIMEOUT_SECONDS} seconds"
        lines.append(f"[Stopped {reason}. Narrow pattern, path or glob.]")
    return "\n".join(lines) or f"No line in {search.path} matches {truncate_text(search.pattern, 200)}."


def _parse_glob(glob: str | None) -> tuple[str, list[str]]:
    """The directory part of `glob`, and ripgrep's options for the file name. Its own --glob overrides .gitignore."""
    glob = (glob or "").strip().removeprefix("./")
    if not glob or glob.startswith("!"):
        return "", [f"--glob={glob}"] if glob else []
    directory, _, name = glob.rpartition("/")
    name = "*" if name in ("", "**") else name.replace(":", "?")  # a colon separates the parts of --type-add
    return directory, [f"--type-add=selected:{name}", "--type=selected"]


def _read_matches(output: IO[bytes]) -> Iterator[_Match]:
    """Parse `PATH NUL LINE:TEXT` records. A line without a NUL is a notice about a binary file, or part of a path."""
    path_start = b""
    for record in output:
        path, separator, rest = record.partition(b"\0")
        line_number, _, line = rest.partition(b":")
        if not separator:
            path_start = record if record.startswith(b"./") else path_start + record
        elif line_number.isdigit():
            path = path if path.startswith(b"./") else path_start + path
            yield _Match(os.fsdecode(path.removeprefix(b"./")), int(line_number), line.rstrip(b"\r\n"))


def _filter_matches(
    matches: Iterator[_Match], workspace: Workspace, target: Path, directory_glob: str, rules: IgnoreRules
) -> Iterator[_Match]:
    """Those in files that `workspace` may read, `rules` do not ignore, and `directory_glob` is above."""
    root, last_path, is_visible = workspace.real_root, "", False
    glob = f"{directory_glob}/*".replace("**/", "*") if directory_glob else "*"
    for match in matches:
        if match.path != last_path:
            last_path, file = match.path, root / match.path
            names = (match.path, os.path.relpath(file, target))
            is_visible = any(fnmatchcase(name, glob) for name in names) and workspace.is_readable(file)
            is_visible = is_visible and not rules.is_ignored(file, is_directory=False)
        if is_visible:
            yield match


def _format_path(path: str) -> str:
    return sanitize_text(path).replace("\n", "\\n")
