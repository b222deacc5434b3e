"""The eight states of a task, and the part of its record that its workflow owns."""

from datetime import datetime
from enum import StrEnum
from typing import Literal

from taskloom.domain.approval import ApprovalCall
from taskloom.domain.base import Model, truncate_text
from taskloom.domain.error_codes import TaskErrorCode
from taskloom.domain.errors import TaskStatusError

_MAX_STATUS_LOG_ENTRIES = 100
QUESTION_ID_ALPHABET = "abcdefghjkmnpqrstuvwxyz23456789"  # without characters that look alike
QUESTION_ID_LENGTH = 6
QUESTION_ID_PATTERN = f"[{QUESTION_ID_ALPHABET}]{{{QUESTION_ID_LENGTH}}}"


class TaskStatus(StrEnum):
    SCHEDULED = "scheduled"
    PENDING = "pending"
    RUNNING = "running"
    WAITING_INPUT = "waiting_input"
    PAUSED = "paused"
    COMPLETED = "completed"
    FAILED = "failed"
    CANCELLED = "cancelled"


_S = TaskStatus
TRANSITIONS: dict[TaskStatus, set[TaskStatus]] = {
    _S.SCHEDULED: {_S.PENDING, _S.PAUSED, _S.CANCELLED},
    _S.PENDING: {_S.RUNNING, _S.SCHEDULED, _S.PAUSED, _S.FAILED, _S.CANCELLED},
    _S.RUNNING: {_S.WAITING_INPUT, _S.PAUSED, _S.COMPLETED, _S.FAILED, _S.CANCELLED},
    _S.WAITING_INPUT: {_S.RUNNING, _S.PENDING, _S.PAUSED, _S.FAILED, _S.CANCELLED},
    _S.PAUSED: {_S.PENDING, _S.SCHEDULED, _S.CANCELLED},
    _S.COMPLETED: set(),
    _S.FAILED: set(),
    _S.CANCELLED: set(),
}
TERMINAL_STATUSES = tuple(status for status, targets in TRANSITIONS.items() if not targets)


class StatusEntry(Model):
    timestamp: datetime
    status: TaskStatus
    actor: str
    reason: str | None = None


class Question(Model):
    id: str
    kind: Literal["question", "approval"] = "question"
    text: str
    choices: list[str] | None = None
    expires_at: datetime
    tool_call_id: str
    call: ApprovalCall | None = None  # on an approval
    rule: str | None = None  # on an approval: the `allow` rule that the answer `always` adds


class WaitSummary(Model):
    """What a task in `waiting_input` is waiting for."""

    kind: Literal["question", "approval", "subtasks", "sleep", "event"]
    deadline: datetime | None = None  # None for subtasks
    event_name: str | None = None

    def describe(self) -> str:
        """A phrase for people, without `deadline`."""
        match self.kind:
            case "question":
                return "Waiting for an answer"
            case "approval":
                return "Waiting for an approval"
            case "subtasks":
                return "Waiting for a subtask"
            case "sleep":
                return "Sleeping"
            case "event":
                return f"Waiting for the event {self.event_name}"


class TaskState(Model):
    status: TaskStatus = TaskStatus.PENDING
    status_log: list[StatusEntry] = []
    version: int = 0  # the number of transitions so far
    firing: int = 0  # the index of a cron task's current run
    scheduled_at: datetime | None = None
    updated_at: datetime
    started_at: datetime | None = None
    finished_at: datetime | None = None
    running_seconds: float = 0  # this run's time in `running`, up to the last transition
    question: Question | None = None
    wait_condition: WaitSummary | None = None
    waiting_for: str | None = None  # the id of the first subtask that it waits for
    error_code: TaskErrorCode | None = None
    error: str | None = None

    def __setattr__(self, name: str, value: object) -> None:
        if name == "status":
            self.transition(TaskStatus(str(value)))
        else:
            super().__setattr__(name, value)

    def transition(
        self, status: TaskStatus | str, actor: str = "system", reason: str | None = None, now: datetime | None = None
    ) -> None:
        """Enter `status`, and log `actor`, `reason` and the time `now`, which defaults to the current time.

        Raises `TaskStatusError` if `TRANSITIONS` does not allow it.
        """
        if status not in TRANSITIONS[self.status]:
            raise TaskStatusError(f"A task that is {self.status} cannot become {status}.")
        self._enter(TaskStatus(status), actor, reason, now)

    def force(self, status: TaskStatus | str, reason: str, actor: str = "system", now: datetime | None = None) -> None:
        """Like `transition`, but to any `status`. Raises `TaskStatusError` if `reason` is blank."""
        if not reason.strip():
            raise TaskStatusError("Forcing a status needs a reason.")
        self._enter(TaskStatus(status), actor, reason, now)

    def _enter(self, status: TaskStatus, actor: str, reason: str | None, now: datetime | None) -> None:
        now = now or self._get_current_time()
        if self.status is _S.RUNNING:
            self.running_seconds += (now - self.updated_at).total_seconds()
        super().__setattr__("status", status)
        entry = StatusEntry(timestamp=now, status=status, actor=actor, reason=reason and truncate_text(reason, 200))
        self.status_log = [*self.status_log[1 - _MAX_STATUS_LOG_ENTRIES :], entry]
        self.version += 1
        self.updated_at = now
        self.question = self.wait_condition = None
        if status is _S.RUNNING:
            self.started_at, self.waiting_for = self.started_at or now, None
        elif self.is_terminal():
            self.finished_at = now

    def _get_current_time(self) -> datetime:
        # Not deterministic, so workflows always pass `now`.
        return datetime.now(self.updated_at.tzinfo)

    def is_terminal(self) -> bool:
        return self.status in TERMINAL_STATUSES

    def runtime_seconds(self, now: datetime | None = None) -> float | None:
        """Seconds spent in `running` until `now`, which defaults to the current time. None in any other status."""
        if self.status is not _S.RUNNING:
            return None
        return self.running_seconds + ((now or self._get_current_time()) - self.updated_at).total_seconds()

    def status_info(self) -> dict[str, str | None]:
        """`status`, with `started_at` if running, `updated_at` if waiting, or `scheduled_at` if scheduled."""
        time_fields = {_S.RUNNING: "started_at", _S.WAITING_INPUT: "updated_at", _S.SCHEDULED: "scheduled_at"}
        return self.model_dump(mode="json", include={"status", time_fields.get(self.status, "status")})
