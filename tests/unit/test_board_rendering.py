"""How the board reads a tool's result and a model's Markdown."""

from datetime import UTC, datetime, timedelta

import pytest

from taskloom.domain.journal import Message, TaskOutcome
from taskloom.server.board.markdown import render_markdown
from taskloom.server.board.transcript import classify_result

UPGRADE_TIME = datetime(2027, 1, 1, tzinfo=UTC)
DAY = timedelta(days=1)


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize(
    ("content", "duration", "expected"),
    [
        ("ok\n[exit code 0]", 1, "succeeded"),
        ("Error: only output\n[exit code 3]\n[exit code 0]", 1, "succeeded"),
        ("[exit code 3]", 1, "failed"),
        ("Error: the push is refused\n[exit code 128]", 1, "failed"),
        ("out\n[killed by signal 9]", 1, "failed"),
        ("[stopped, with all it had started: it ran for over 5 seconds]", 5, "failed"),
        ("Error: command: Field required", None, "failed"),
        ("Error: The call was not approved, so it did not run. The user said: no", None, "refused"),
        ("Error: The call was not approved. The user said: it may or may not have taken effect", None, "refused"),
        ("Error: Running a command is refused: this task's permission_mode is dontAsk.", None, "refused"),
        ("Error: Outcome unknown: this call was cut off and was not run again.", None, "unknown"),
        ("Error: the call timed out after 5 seconds. It may or may not have taken effect.", 5, "unknown"),
        ("Not run: an earlier call ended the task.", None, "skipped"),
    ],
)
def test_a_commands_result_is_classified(version, content, duration, expected):
    result = Message(
        role="tool",
        name="run_command",
        content=content,
        duration=duration,
        time=UPGRADE_TIME + (DAY if version == 2 else -DAY),
        is_error=version == 2 and expected not in ("succeeded", "skipped"),
    )
    assert classify_result(result, UPGRADE_TIME) == expected


def test_a_file_that_reads_like_an_error_is_a_success():
    result = Message(role="tool", name="read_file", content="Error: disk full", time=UPGRADE_TIME + DAY)
    assert classify_result(result, UPGRADE_TIME) == "succeeded"


def test_giving_up_is_a_failure():
    result = Message(role="tool", name="fail_task", ending=TaskOutcome(result="no", error_code="agent_failed"))
    assert classify_result(result, UPGRADE_TIME) == "failed"


@pytest.mark.parametrize(
    "text",
    ["Delete src/__init__.py and *.log and *.tmp? Is 2*3*4 right?", "src/*.py, lib/*/a and **/*.js", "x**2 + y**2"],
)
def test_markdown_keeps_names_globs_and_formulas(text):
    assert render_markdown(text) == f"<p>{text}</p>\n"


@pytest.mark.parametrize(
    ("text", "html"),
    [
        ("**a**. *b*. _c_ __d e__", "<strong>a</strong>. <em>b</em>. <em>c</em> <strong>d e</strong>"),
        ("**/etc/hosts** and **src/**", "<strong>/etc/hosts</strong> and <strong>src/</strong>"),
        ("**__init__.py** `*.log`", "<strong>__init__.py</strong> <code>*.log</code>"),
        ("这是**重点**内容", "这是<strong>重点</strong>内容"),
    ],
)
def test_markdown_keeps_emphasis(text, html):
    assert render_markdown(text) == f"<p>{html}</p>\n"
