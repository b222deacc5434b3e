"""`RoundOutcome`, the form in which workflow histories store a round's result."""

import pytest
from pydantic_core import to_json

from taskloom.domain.approval import ApprovalCall
from taskloom.domain.round import RoundCompleted, RoundContinued, RoundFailed, RoundReport, RoundStopped, RoundWaiting
from taskloom.domain.wait import ApprovalWait, QuestionWait, SubtaskWait, WaitingCall
from taskloom.workflows.inputs import MAX_RESULT_BYTES, BoundedResult, RoundOutcome


def build_waiting(condition):
    return RoundWaiting([WaitingCall(tool_call_id="call_1", condition=condition)])


@pytest.mark.parametrize(
    ("stored", "result"),
    [
        ({"kind": "next", "text": "lookup"}, RoundContinued("lookup")),
        ({"kind": "held"}, RoundStopped()),
        ({"kind": "completed"}, RoundCompleted("")),
        ({"kind": "failed", "text": "No key", "error_code": "model_error"}, RoundFailed("model_error", "No key")),
        (
            {"kind": "question", "text": "Which?", "choices": ["a"], "tool_call_id": "call_1"},
            build_waiting(QuestionWait(text="Which?", choices=["a"])),
        ),
        (
            {"kind": "approval", "text": "Allow", "call": {"tool": "t", "arguments": {}}, "tool_call_id": "call_1"},
            build_waiting(ApprovalWait(text="Allow", call=ApprovalCall(tool="t", arguments={}))),
        ),
        ({"kind": "subtask", "text": "abc", "tool_call_id": "call_1"}, build_waiting(SubtaskWait(task_id="abc"))),
    ],
)
def test_each_result_has_a_fixed_stored_form(stored, result):
    assert RoundOutcome.from_report(RoundReport(result)).model_dump(exclude_defaults=True) == stored
    assert RoundOutcome.model_validate(stored).to_result() == result


def test_an_approval_of_version_1_has_no_call():
    stored = {"kind": "approval", "text": "Allow", "choices": ["yes", "no"], "tool_call_id": "call_1"}
    assert RoundOutcome.model_validate(stored).to_result() == build_waiting(ApprovalWait(text="Allow", call=None))


def test_a_rounds_result_stays_out_of_history():
    assert RoundOutcome.from_report(RoundReport(RoundCompleted("42"))).text == ""


@pytest.mark.parametrize("character", ["x", "é", "\x01", "😀"])
def test_a_long_result_is_truncated_to_the_limit(character):
    bounded = BoundedResult(result=character * MAX_RESULT_BYTES, output={"small": True}).truncate()
    assert MAX_RESULT_BYTES - 100 < len(to_json(bounded.result)) <= MAX_RESULT_BYTES
    assert (bounded.truncated, bounded.output) == (True, {"small": True})


def test_an_output_is_kept_whole_or_dropped():
    assert BoundedResult(output=["x" * MAX_RESULT_BYTES]).truncate() == BoundedResult(truncated=True)
    assert BoundedResult(result="[1]", output=[1]).truncate() == BoundedResult(result="[1]", output=[1])
