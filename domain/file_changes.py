"""The files that a task changed, and counting the lines that differ between two versions of one."""

from collections import Counter
from typing import Annotated

from pydantic import Field

from taskloom.domain.base import Model

MAX_FILE_CHANGES = 1000  # on one record
MAX_PATH_CHARS = 600  # in UTF-8, this fits a Postgres index entry
_MAX_ALIGNED_LINES = 10_000  # aligning takes quadratic memory
_LineCount = Annotated[int, Field(gt=-(10**9), lt=10**9)]


class FileChange(Model):
    """A changed file. `path` is relative to the workspace. A binary file in a worktree has 0 for both counts."""

    path: str = Field(pattern=r"^[^\x00]+$", max_length=MAX_PATH_CHARS)
    lines_added: _LineCount
    lines_removed: _LineCount

    def __str__(self) -> str:
        return f"{self.path} (+{self.lines_added} -{self.lines_removed})"


def count_changed_lines(old: bytes, new: bytes) -> tuple[int, int]:
    """The numbers of added and removed lines in a minimal diff from `old` to `new`."""
    old_lines, new_lines = old.splitlines(keepends=True), new.splitlines(keepends=True)
    common_count = _count_common_lines(old_lines, new_lines)
    return len(new_lines) - common_count, len(old_lines) - common_count


def _count_common_lines(old_lines: list[bytes], new_lines: list[bytes]) -> int:
    """The length of the longest common subsequence. Above `_MAX_ALIGNED_LINES`, a moved line counts as common."""
    if len(old_lines) > _MAX_ALIGNED_LINES or len(new_lines) > _MAX_ALIGNED_LINES:
        return (Counter(old_lines) & Counter(new_lines)).total()
    # Hyyrö's bit-parallel algorithm. difflib takes cubic time on repeated lines, and its diff is not minimal.
    positions: dict[bytes, int] = {}
    for index, line in enumerate(old_lines):
        positions[line] = positions.get(line, 0) | 1 << index
    unmatched = all_bits = (1 << len(old_lines)) - 1
    for line in new_lines:
        matches = unmatched & positions.get(line, 0)
        unmatched = ((unmatched + matches) | (unmatched - matches)) & all_bits
    return len(old_lines) - unmatched.bit_count()
