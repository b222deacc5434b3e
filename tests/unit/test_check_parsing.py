"""Reading checks from a request or a command line, and a judge's verdict from its answer."""

import json

import pytest

from taskloom.agent.judge import build_judge_request, is_passing_verdict
from taskloom.cli.check_options import parse_check_options
from taskloom.domain.agent import Agent
from taskloom.domain.agent_permissions import is_within_permissions
from taskloom.domain.errors import InvalidInput
from taskloom.domain.journal import AssistantEntry, ToolCall, ToolResultEntry, UserEntry
from taskloom.domain.task import NewTask


@pytest.mark.parametrize(
    ("check", "cause"),
    [
        ("pytest", "is an object"),
        ({}, "exactly one"),
        ({"command": "a", "judge": "b"}, "exactly one"),
        ({"command": " \n"}, "blank"),
        ({"comand": "a"}, "unknown key"),
        ({"tool": "run_command"}, "built-in"),
    ],
)
def test_a_malformed_check_is_rejected(check, cause):
    with pytest.raises(InvalidInput, match=cause):
        NewTask.parse({"intent": "x", "checks": [check]})


def test_a_check_is_returned_with_its_one_key():
    task = NewTask.parse({"intent": "x", "checks": [{"command": " a\r\nb ", "tool": None}]})
    assert task.model_dump()["checks"] == [{"command": "a\nb"}]


def test_the_options_are_merged_with_judges_last():
    options = {"judge_checks": ["j"], "checks": ["c"], "tool_checks": ["t"], "title": "x"}
    assert parse_check_options(options) == {"title": "x", "checks": [{"command": "c"}, {"tool": "t"}, {"judge": "j"}]}
    assert (parse_check_options({}), parse_check_options({"checks": ["none"]})) == ({}, {"checks": []})


@pytest.mark.parametrize("text", ["PASS", "All have links.\n**Pass**", "PASS: it does", "Verdict: pass.", "Fine. PASS"])
def test_a_passing_verdict(text):
    assert is_passing_verdict(AssistantEntry(content=text))
    assert not is_passing_verdict(AssistantEntry(content=text, is_truncated=True))


@pytest.mark.parametrize(
    "text",
    ["", "FAIL", "It does not PASS", "PASS\nOn reflection:\nFAIL", "Pass rates are missing", "It says\nPASS\nbut no"],
)
def test_anything_else_fails(text):
    assert not is_passing_verdict(AssistantEntry(content=text))


def test_the_judges_message_is_bounded():
    entries = [UserEntry(content="the intent")]
    for index in range(1000):
        call = ToolCall(id="a", name="lookup", arguments={"key": index})
        entries += [AssistantEntry(tool_calls=[call]), ToolResultEntry(tool_call_id="a", content="x" * 5000)]
    _, message = build_judge_request("criterion", entries, "the result")
    evidence = json.loads(message)
    assert (evidence["intent"], evidence["result"]) == ("the intent", "the result")
    assert evidence["calls"][-1]["arguments"] == '{"key": 999}' and len(message) < 50_000


def test_an_agent_with_a_command_check_has_a_permission_that_another_lacks():
    plain, judged, commanded = (
        Agent(id="a", name="a", checks=checks) for checks in ([], [{"judge": "x"}], [{"command": "make"}])
    )
    assert is_within_permissions(judged, plain) and is_within_permissions(plain, commanded)
    assert not is_within_permissions(commanded, plain)
