"""Matching a resolved path against the pattern of a file tool's rule."""

import glob
import re
import unicodedata
from collections.abc import Iterator
from fnmatch import fnmatchcase
from pathlib import PurePosixPath

from taskloom.domain.base import Model

type _Parts = tuple[str, ...]


class ResolvedPath(Model):
    """A path as its host resolved it. Every field is absolute, and only `workspace_aliases` may contain symlinks."""

    path: str
    workspace: str
    home: str
    workspace_aliases: list[str] = []  # other names of the workspace, by which an absolute pattern may refer to it

    @property
    def relative_parts(self) -> _Parts:
        return PurePosixPath(self.path).relative_to(self.workspace).parts


def validate_path_pattern(pattern: str) -> None:
    """Raises ValueError if `pattern` could not match what it seems to name."""
    if ".." in PurePosixPath(pattern).parts:
        raise ValueError("has `..`, which no resolved path has. Write the path from the workspace or from /")
    if any("**" in part.removeprefix("**") for part in PurePosixPath(pattern).parts):
        raise ValueError("has `**` after the start of a name. Write it as in docs/** or docs/**/*.md")
    if "\\" in pattern:
        raise ValueError("has a backslash. Separate directories with /")
    if pattern[0] in "'\"!" or ", " in pattern or ("{" in pattern and "," in pattern):
        raise ValueError("must hold one path, without quotes, `!` or a list. Write a rule for each path")


def build_path_pattern(path: ResolvedPath) -> str:
    """The pattern that matches only `path`."""
    pattern = glob.escape("/".join(path.relative_parts) or ".")
    return f"./{pattern}" if pattern[0] in "~'\"! " else pattern


def allows_path(pattern: str, path: ResolvedPath, *, includes_directory: bool) -> bool:
    """Whether `pattern` matches `path` and names each of its hidden components below the workspace.

    With `includes_directory`, `docs/**` also matches `docs`.
    """
    return any(
        _match_parts(pattern_parts, parts, len(parts) - len(path.relative_parts), includes_directory)
        for pattern_parts, parts in _align_pattern(pattern, path)
    )


def denies_path(pattern: str, path: ResolvedPath) -> bool:
    """Whether `pattern` matches `path`, hidden or not, or names a directory above it.

    Letter case and Unicode normalization are ignored, as some file systems ignore them.
    """
    for pattern_parts, parts in _align_pattern(pattern, path):
        descendants = () if pattern_parts and "*" in pattern_parts[-1] else ("**",)
        if _match_parts(_fold_parts(pattern_parts + descendants), _fold_parts(parts), len(parts), True):
            return True
    return False


def _align_pattern(pattern: str, path: ResolvedPath) -> Iterator[tuple[_Parts, _Parts]]:
    """The components of `pattern`, with those of each spelling of `path` that it could match."""
    if pattern == "~" or pattern.startswith("~/"):
        pattern = glob.escape(path.home) + pattern[1:]
    pattern = re.sub(r"(?<![^/])\*\*(?=[^/])", "**/*", pattern)  # `**.md`
    pattern_parts = PurePosixPath(pattern).parts + (("**",) if pattern.endswith("/") else ())
    for root in (path.workspace, *path.workspace_aliases) if pattern.startswith("/") else ("",):
        yield pattern_parts, PurePosixPath(root).parts + path.relative_parts


def _fold_parts(parts: _Parts) -> _Parts:
    return tuple(unicodedata.normalize("NFC", part).casefold() for part in parts)


def _match_parts(pattern_parts: _Parts, parts: _Parts, hidden_from_index: int, includes_directory: bool) -> bool:
    """From `hidden_from_index` on, a hidden part matches only a pattern part that begins with a dot."""
    is_visible = [index < hidden_from_index or not part.startswith(".") for index, part in enumerate(parts)]
    matched_counts = {0}
    for pattern_index, pattern_part in enumerate(pattern_parts):
        previous_counts, matched_counts = matched_counts, set()
        for index, part in enumerate(parts):
            if pattern_part == "**":
                if is_visible[index] and (index in previous_counts or index in matched_counts):
                    matched_counts.add(index + 1)
            elif (
                index in previous_counts
                and (is_visible[index] or pattern_part.startswith("."))
                and (part == pattern_part or fnmatchcase(part, pattern_part))  # `[id]` may be a directory's name
            ):
                matched_counts.add(index + 1)
        if pattern_part == "**" and (includes_directory or pattern_index < len(pattern_parts) - 1):
            matched_counts |= previous_counts
    return len(parts) in matched_counts
