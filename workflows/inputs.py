"""The inputs and results of workflows and activities. Histories store the field names: only add, with defaults."""

from datetime import datetime
from typing import Literal, Self, assert_never

from pydantic import JsonValue, SkipValidation
from pydantic_core import to_json

from taskloom.domain.approval import ApprovalCall
from taskloom.domain.base import Model, truncate_text
from taskloom.domain.error_codes import TaskErrorCode
from taskloom.domain.errors import InvalidInput
from taskloom.domain.journal import Usage
from taskloom.domain.limits import KB
from taskloom.domain.round import (
    RoundCompleted,
    RoundContinued,
    RoundFailed,
    RoundReport,
    RoundResult,
    RoundStopped,
    RoundWaiting,
)
from taskloom.domain.schedule import ScheduledRunInput
from taskloom.domain.state import TaskState, TaskStatus
from taskloom.domain.stream import Destination
from taskloom.domain.task import TaskRecord
from taskloom.domain.wait import (
    ApprovalWait,
    EventWait,
    QuestionWait,
    SleepWait,
    SubtaskWait,
    WaitCondition,
    WaitingCall,
)

MAX_RESULT_BYTES = 200 * KB  # of `result`, and of `output`, as JSON in history. Temporal warns at 512 KB for both.


class TaskRef(Model):
    task_id: str
    firing: int = 0  # the index of a cron task's run


class TransitionRequest(Model):
    """A status change that the workflow proposes. With no `entered`, it only reads the pending control requests."""

    task_id: str
    from_version: int
    intent_md5: str | None = None
    state: TaskState | None = None
    entered: TaskStatus | None = None


class Cancel(Model):
    actor: str
    reason: str
    code: TaskErrorCode = "cancelled"


CANCELLED_IN_TEMPORAL = Cancel(actor="temporal", reason="Its workflow was cancelled in Temporal.")


def describe_runtime_limit(max_runtime_min: float) -> str:
    return f"It ran past its limit of {max_runtime_min:g} minutes. Raise max_runtime_min."


class BoundedResult(Model):
    """A completed task's result as history stores it. Postgres has all of it."""

    result: str = ""
    output: SkipValidation[JsonValue] = None
    truncated: bool = False

    def truncate(self) -> Self:
        """A copy whose `result` is shortened, and whose `output` is dropped, if it exceeds `MAX_RESULT_BYTES`."""
        result = self.result
        while (size := len(to_json(result))) > MAX_RESULT_BYTES:
            result = truncate_text(result, len(result) * MAX_RESULT_BYTES // size - 8)
        output = self.output if len(to_json(self.output)) <= MAX_RESULT_BYTES else None
        truncated = self.truncated or result is not self.result or output is not self.output
        return self.model_copy(update={"result": result, "output": output, "truncated": truncated})


class TransitionResult(Model):
    """Whether the transition was committed, and any pending pause, resume or cancel request."""

    accepted: bool = False
    gone: bool = False  # the task's row was deleted
    newer: TaskState | None = None  # the row's state, if the workflow's copy is stale
    title: str | None = None
    priority: int | None = None
    intent: str | None = None  # only when it was edited
    pause_by: str | None = None
    resume_by: str | None = None
    cancel: Cancel | None = None
    question_open: bool = False
    child_ended: bool = False  # every subtask that it waits for has ended
    wait_seconds: float = 0  # what remains of a sleep or an event's timeout, by Postgres's clock
    is_deferred: bool = False  # the worker is on demand, and no command is following this task
    suspended_seconds: float = 0  # time in `running` that does not count against `max_runtime_min`
    outcome: BoundedResult | None = None  # only once the task, or this cron run, has completed


class RoundOutcome(Model):
    """A `RoundReport` as history stores it. Use `from_report` and `to_result`, since `kind` decides what `text` is."""

    kind: Literal["next", "held", "completed", "failed", "question", "approval", "subtask", "sleep", "event"]
    text: str = ""
    error_code: TaskErrorCode | None = None
    choices: list[str] | None = None
    tool_call_id: str = ""
    call: ApprovalCall | None = None
    deadline: datetime | None = None
    rounds: int = 0
    usage: Usage | None = None

    @classmethod
    def from_report(cls, report: RoundReport) -> Self:
        return cls._from_result(report.result).model_copy(update={"rounds": report.round_count, "usage": report.usage})

    @classmethod
    def _from_result(cls, result: RoundResult) -> Self:
        match result:
            case RoundContinued(summary):
                return cls(kind="next", text=summary)
            case RoundStopped():
                return cls(kind="held")
            case RoundCompleted():
                return cls(kind="completed")  # the transition reads the result from the row
            case RoundFailed(error_code, error):
                return cls(kind="failed", error_code=error_code, text=error)
            case RoundWaiting():
                return cls._from_waiting_call(result.blocking_call)

    @classmethod
    def _from_waiting_call(cls, call: WaitingCall) -> Self:
        """The question is in history only because the `record` query and the Web UI show it."""
        match call.condition:
            case QuestionWait(text=text, choices=choices):
                return cls(kind="question", tool_call_id=call.tool_call_id, text=text, choices=choices)
            case ApprovalWait(text=text, call=approval_call):
                return cls(kind="approval", tool_call_id=call.tool_call_id, text=text, call=approval_call)
            case SubtaskWait(task_id=task_id):
                return cls(kind="subtask", tool_call_id=call.tool_call_id, text=task_id)
            case SleepWait(deadline=deadline):
                return cls(kind="sleep", tool_call_id=call.tool_call_id, deadline=deadline)
            case EventWait(name=name, deadline=deadline):
                return cls(kind="event", tool_call_id=call.tool_call_id, text=name, deadline=deadline)

    def to_result(self) -> RoundResult:
        condition: WaitCondition
        match self.kind:
            case "next":
                return RoundContinued(self.text)
            case "held":
                return RoundStopped()
            case "completed":
                return RoundCompleted(self.text)
            case "failed":
                return RoundFailed(self.error_code or "internal_error", self.text)
            case "question":
                condition = QuestionWait(text=self.text, choices=self.choices)
            case "approval":
                condition = ApprovalWait(text=self.text, call=self.call)
            case "subtask":
                condition = SubtaskWait(task_id=self.text)
            case "sleep":
                assert self.deadline
                condition = SleepWait(deadline=self.deadline)
            case "event":
                assert self.deadline
                condition = EventWait(name=self.text, deadline=self.deadline)
            case _:
                assert_never(self.kind)
        return RoundWaiting([WaitingCall(tool_call_id=self.tool_call_id, condition=condition)])


class CloseQuestionInput(Model):
    """A `user_reply` signal's answer to a question or, if `text` is None, the question's timeout."""

    task_id: str
    question_id: str | None = None
    text: str | None = None
    signal_number: int = 0  # which `user_reply` of this run it is


def parse_reply(reply: object) -> tuple[str, str | None]:
    """The text and question id in the argument of `user_reply` or `reply`. Raises InvalidInput for another shape."""
    fields = reply if isinstance(reply, dict) else {"text": reply}
    text, question_id = fields.get("text"), fields.get("question_id")
    if not isinstance(text, str | int | float):
        raise InvalidInput('The reply has no text. Send a JSON string, or {"text": "...", "question_id": "..."}.')
    if not isinstance(question_id, str | None):
        raise InvalidInput("question_id must be a string. Quote it, or leave it out.")
    return str(text), question_id


class ReplyUpdateInput(Model):
    """A `reply` update's answer to a question."""

    task_id: str
    question_id: str | None = None
    text: str
    update_id: str
    received_at: datetime


class DirectStartInput(Model):
    """The input of an `AgentTask` that a Temporal client started, which has no task yet."""

    request: dict[str, SkipValidation[JsonValue]]  # the fields of `NewTask`, not yet validated
    original_run_id: str  # unlike the run id, it survives a reset


class DirectStartResult(Model):
    task: TaskRecord
    searchable: bool  # whether the namespace has taskloom's search attributes


class DeliveryInput(Model):
    message_id: str


class DestinationInput(Model):
    message_id: str
    destination: Destination


class LaunchResult(Model):
    run: ScheduledRunInput
    task: TaskRecord | None  # None if its workflow has already started
    searchable: bool  # whether the namespace has taskloom's search attributes
