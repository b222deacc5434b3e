"""What a tool call can wait for. A tool returns a condition, and is called again once that condition is met.

To add a kind, define its model here and list it in `WaitCondition`. mypy then reports each `match` that must handle it:
how it is stored in history (`workflows/inputs.py`), verified (`activities/transition_checks.py`), awaited
(`workflows/task.py`) and displayed (`workflows/web_ui.py`). The `waits` table stores any kind unchanged.
"""

from datetime import datetime
from typing import Annotated, Literal

from pydantic import Field

from taskloom.domain.approval import ApprovalCall
from taskloom.domain.base import Model
from taskloom.domain.state import Question, WaitSummary


class QuestionWait(Model):
    """Waits for a person's answer, which the next call finds in its context's `answer`."""

    kind: Literal["question"] = "question"
    text: str
    choices: list[str] | None = None


class ApprovalWait(Model):
    """Waits for a person to approve or deny `call`."""

    kind: Literal["approval"] = "approval"
    text: str
    call: ApprovalCall | None  # None only in a workflow history of version 1
    rule: str | None = None


class SubtaskWait(Model):
    """Waits for the subtask `task_id` to end. The tool must be repeatable."""

    kind: Literal["subtask"] = "subtask"
    task_id: str


class SleepWait(Model):
    """Waits until `deadline`, or until the task has an unread instruction."""

    kind: Literal["sleep"] = "sleep"
    deadline: datetime


class EventWait(Model):
    """Waits for an event named `name`, until `deadline`."""

    kind: Literal["event"] = "event"
    name: str
    deadline: datetime


# Not a `type` alias, which `isinstance` rejects.
WaitCondition = QuestionWait | ApprovalWait | SubtaskWait | SleepWait | EventWait


class WaitingCall(Model):
    """A tool call that has no result yet, and the condition that it returned."""

    tool_call_id: str
    condition: Annotated[WaitCondition, Field(discriminator="kind")]


def build_question(
    condition: QuestionWait | ApprovalWait, tool_call_id: str, question_id: str, expires_at: datetime
) -> Question:
    """The record's `question` for `condition`."""
    choices, call = (["yes", "no"], condition.call) if condition.kind == "approval" else (condition.choices, None)
    return Question(
        id=question_id,
        kind=condition.kind,
        text=condition.text,
        choices=choices,
        expires_at=expires_at,
        tool_call_id=tool_call_id,
        call=call,
        rule=condition.rule if condition.kind == "approval" else None,
    )


def get_blocking_call(calls: list[WaitingCall]) -> WaitingCall:
    """The call whose condition the workflow awaits. All of a turn's waiting `calls` but the last wait for subtasks."""
    return calls[0] if calls[-1].condition.kind == "subtask" else calls[-1]


def summarize_wait(condition: WaitCondition, question: Question | None = None) -> WaitSummary:
    """The record's `wait_condition`. `question` is the one that was built for `condition`, if any."""
    match condition:
        case QuestionWait() | ApprovalWait():
            return WaitSummary(kind=condition.kind, deadline=question.expires_at if question else None)
        case SubtaskWait():
            return WaitSummary(kind="subtasks")
        case SleepWait():
            return WaitSummary(kind="sleep", deadline=condition.deadline)
        case EventWait():
            return WaitSummary(kind="event", deadline=condition.deadline, event_name=condition.name)
