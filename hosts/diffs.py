"""The unified diff that an approval shows."""

import io
from collections.abc import Iterator
from difflib import SequenceMatcher

from taskloom.domain.approval import DIFF_TRUNCATION_NOTICE
from taskloom.domain.limits import KB

MAX_DIFF_CHARS = 48 * KB
_CONTEXT_LINES = 3
_MAX_COMPARED_LINES = 5000  # matching is quadratic at worst, so a longer changed range is shown as replaced whole


def build_unified_diff(path: str, old_text: str | None, new_text: str) -> str:
    """The diff of the file `path` from `old_text`, which is None for a new file, to `new_text`.

    It is cut at the last line end before `MAX_DIFF_CHARS`, and is empty if the file would not change.
    """
    if old_text == new_text:
        return ""
    name = path if path.isprintable() else ascii(path)[1:-1]
    diff = io.StringIO(newline="")
    diff.write(f"--- {'/dev/null' if old_text is None else f'a/{name}'}\n+++ b/{name}\n")
    for line in _generate_hunks(_split_lines(old_text or ""), _split_lines(new_text)):
        if diff.tell() + len(line) > MAX_DIFF_CHARS:
            diff.write(f"{DIFF_TRUNCATION_NOTICE}\n")
            break
        diff.write(line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n")
    return diff.getvalue()


def _split_lines(text: str) -> list[str]:
    return io.StringIO(text, newline="\n").readlines()


def _generate_hunks(old_lines: list[str], new_lines: list[str]) -> Iterator[str]:
    prefix_count = _count_equal_lines(old_lines, new_lines)
    suffix_count = _count_equal_lines(old_lines[prefix_count:][::-1], new_lines[prefix_count:][::-1])
    offset, trimmed_count = max(prefix_count - _CONTEXT_LINES, 0), max(suffix_count - _CONTEXT_LINES, 0)
    old, new = (lines[offset : len(lines) - trimmed_count] for lines in (old_lines, new_lines))
    if max(len(old), len(new)) > _MAX_COMPARED_LINES:
        groups = [[("replace", 0, len(old), 0, len(new))]]
    else:
        groups = [list(group) for group in SequenceMatcher(None, old, new).get_grouped_opcodes(_CONTEXT_LINES)]
    for group in groups:
        old_range = _format_range(offset + group[0][1], offset + group[-1][2])
        new_range = _format_range(offset + group[0][3], offset + group[-1][4])
        yield f"@@ -{old_range} +{new_range} @@\n"
        for tag, old_start, old_end, new_start, new_end in group:
            yield from (f"{' ' if tag == 'equal' else '-'}{line}" for line in old[old_start:old_end])
            if tag != "equal":
                yield from (f"+{line}" for line in new[new_start:new_end])


def _count_equal_lines(old_lines: list[str], new_lines: list[str]) -> int:
    differences = (index for index, (old, new) in enumerate(zip(old_lines, new_lines, strict=False)) if old != new)
    return next(differences, min(len(old_lines), len(new_lines)))


def _format_range(start: int, end: int) -> str:
    return f"{start + 1}" if end - start == 1 else f"{start + (end > start)},{end - start}"
