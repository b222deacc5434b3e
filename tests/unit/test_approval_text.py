"""An approval's diff and text."""

import difflib

import pytest

from taskloom.domain.approval import DIFF_TRUNCATION_NOTICE, ApprovalCall, format_approval_text
from taskloom.hosts.diffs import MAX_DIFF_CHARS, build_unified_diff

LINES = [f"line {number}\n" for number in range(40)]


@pytest.mark.parametrize(
    "new_lines", [[], LINES[1:], LINES[:-1], [*LINES, "end\n"], [*LINES[:9], "a\n", *LINES[10:30], "b\n", *LINES[30:]]]
)
def test_the_diff_is_a_unified_diff(new_lines):
    expected = "".join(difflib.unified_diff(LINES, new_lines, "a/f", "b/f"))
    assert build_unified_diff("f", "".join(LINES), "".join(new_lines)) == expected


def test_the_diff_marks_a_new_file_and_a_missing_line_end():
    expected = "--- /dev/null\n+++ b/f\n@@ -0,0 +1 @@\n+a\n\\ No newline at end of file\n"
    assert (build_unified_diff("f", None, "a"), build_unified_diff("f", "a", "a")) == (expected, "")


def test_a_long_diff_is_cut_and_the_arguments_are_shown_too():
    diff = build_unified_diff("f", "a\n" * 200_000, "b\n" * 200_000)
    assert diff.endswith(f"-a\n{DIFF_TRUNCATION_NOTICE}\n") and len(diff) < MAX_DIFF_CHARS + 100
    assert "content: b" in format_approval_text(ApprovalCall(tool="write_file", arguments={"content": "b"}, diff=diff))


def test_the_text_has_real_lines_and_escapes_what_is_invisible():
    arguments = {"command": "ls\n  timeout: 1\x1b[2K\u202e", "timeout": 5, "name": " a"}
    assert format_approval_text(ApprovalCall(tool="run", arguments=arguments, workspace="/app")).split("\n") == [
        "Allow run?",
        "  command:",
        "    | ls",
        "    |   timeout: 1\\u001b[2K\\u202e",
        "  timeout: 5",
        '  name: " a"',
        "In /app",
    ]


def test_the_diff_replaces_the_text_arguments():
    call = ApprovalCall(tool="write_file", arguments={"path": "f", "content": "a\n"}, diff="+++ b/f\n+a\r\n")
    assert format_approval_text(call) == "Allow write_file?\n  path: f\n\n+++ b/f\n+a"
