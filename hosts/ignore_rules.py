"""Which entries of a directory tree git's ignore files exclude."""

import contextlib
import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Self

lazy from pathspec import GitIgnoreSpec

from taskloom.domain.limits import KB

_MAX_IGNORE_FILE_BYTES = 256 * KB
_MAX_WILDCARDS = 4  # matching a name takes time that is exponential in their number


def find_repository_root(directory: Path) -> Path | None:
    """The nearest of `directory` and its parents that has a `.git`."""
    return next((path for path in (directory, *directory.parents) if os.path.lexists(path / ".git")), None)


@dataclass(frozen=True)
class IgnoreRules:
    """The ignore files that apply in one directory, outermost first, each with the directory that it is relative to."""

    specs: tuple[tuple[Path, GitIgnoreSpec], ...] = ()
    is_suspended: bool = False  # the parents' rules were dropped, because they ignore the directory itself

    @classmethod
    def load_parents(cls, directory: Path, workspace: Path) -> Self:
        """The rules that `directory` inherits, from its repository's root or else from `workspace`.

        An ignored directory that is asked for by name inherits none, so that its entries are shown.
        """
        rules, root = cls(), find_repository_root(directory) or workspace
        for parent in reversed(directory.parents):
            if parent.is_relative_to(root):
                rules = rules.enter_directory(parent)
        return cls(is_suspended=True) if rules.is_ignored(directory, is_directory=True) else rules

    def enter_directory(self, directory: Path) -> Self:
        """These rules with those of `directory`. A repository inherits none."""
        is_repository = os.path.lexists(directory / ".git")
        files = [directory / ".git/info/exclude"] * is_repository + [directory / ".gitignore"]
        own_specs = [(directory, spec) for file in files if (spec := _read_spec(file))]
        return type(self)((*(() if is_repository else self.specs), *own_specs))

    def is_ignored(self, path: Path, *, is_directory: bool) -> bool:
        for directory, spec in reversed(self.specs):
            relative_path = str(path).removeprefix(str(directory)).lstrip("/")
            if (is_match := spec.check_file(relative_path + "/" * is_directory).include) is not None:
                return is_match
        return False


def _read_spec(file: Path) -> GitIgnoreSpec | None:
    """Like git, it skips an invalid pattern and does not follow a symlink."""
    with contextlib.suppress(OSError):
        if file.is_file(follow_symlinks=False):
            with file.open(encoding="utf-8-sig", errors="surrogateescape") as source:
                lines = source.read(_MAX_IGNORE_FILE_BYTES).splitlines()
            return GitIgnoreSpec.from_lines(filter(_is_usable_pattern, lines), backend="simple")
    return None


def _is_usable_pattern(line: str) -> bool:
    try:
        GitIgnoreSpec.from_lines([line], backend="simple")
    except ValueError, re.PatternError:
        return False
    return len(re.findall(r"\*+", line)) <= _MAX_WILDCARDS
