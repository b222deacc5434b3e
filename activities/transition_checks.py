"""Checking a proposed state against Postgres, since any Temporal client can propose one.

The SQL function `is_transition_allowed` checks every request's shape. This covers those that carry content: a
question, an error or a due time.
"""

import re
from datetime import UTC, datetime, timedelta
from typing import assert_never

from taskloom.domain import cron
from taskloom.domain.error_codes import TaskErrorCode
from taskloom.domain.round import RoundFailed
from taskloom.domain.state import QUESTION_ID_PATTERN, TaskState, TaskStatus
from taskloom.domain.task import TaskRecord
from taskloom.domain.wait import (
    ApprovalWait,
    EventWait,
    QuestionWait,
    SleepWait,
    SubtaskWait,
    WaitingCall,
    build_question,
    get_blocking_call,
    summarize_wait,
)
from taskloom.store import tasks, transitions, waits
from taskloom.store.database import Sql
from taskloom.workflows.inputs import CANCELLED_IN_TEMPORAL, Cancel, describe_runtime_limit

_STATUSES_WITH_CONTENT = (TaskStatus.WAITING_INPUT, TaskStatus.FAILED, TaskStatus.CANCELLED)
_MAX_CLOCK_SKEW = timedelta(minutes=5)
_INTERNAL_ERROR = "A round failed with an unexpected error. See the worker's log."


async def verify_state(db: Sql, task_id: str, entered: TaskStatus, proposed: TaskState) -> TaskState | None:
    """`proposed` with its question and error taken from Postgres, or None if the row gives no reason for it."""
    state = proposed.model_copy(update={"question": None, "wait_condition": None})
    if entered not in _STATUSES_WITH_CONTENT and state.status is not TaskStatus.SCHEDULED:
        return state
    task = await tasks.get_task(db, task_id)
    if task is None or (state.status is TaskStatus.SCHEDULED and not _is_next_due_time(task, state.scheduled_at)):
        return None
    if entered not in _STATUSES_WITH_CONTENT:
        return state
    if entered is TaskStatus.WAITING_INPUT:
        calls = await waits.list_waiting_calls(db, task_id)
        return _apply_waiting_call(task, get_blocking_call(calls), proposed) if calls else None
    evidence = await transitions.get_evidence(db, task_id)
    if entered is TaskStatus.CANCELLED:
        cancels = [Cancel.model_validate(evidence.cancel, extra="ignore")] if evidence.cancel else []
        errors = {cancel.code: cancel.reason for cancel in (CANCELLED_IN_TEMPORAL, *cancels)}
    else:
        errors = _list_possible_failures(task, evidence.round_failure)
    error = errors.get(state.error_code) if state.error_code else None
    return None if error is None else state.model_copy(update={"error": error})


def _is_next_due_time(task: TaskRecord, due_at: datetime | None) -> bool:
    if not (task.cron_expr and task.scheduled_at and due_at and due_at.tzinfo):
        return due_at == task.scheduled_at
    if due_at != cron.get_next_occurrence(task.cron_expr, task.timezone, due_at - timedelta(seconds=1)):
        return False
    now = datetime.now(UTC)
    has_run = task.started_at is not None and task.finished_at is None
    is_unused = due_at > task.scheduled_at or (not has_run and (due_at == task.scheduled_at or due_at > now))
    return is_unused and due_at <= cron.get_next_occurrence(task.cron_expr, task.timezone, now + _MAX_CLOCK_SKEW)


def _apply_waiting_call(task: TaskRecord, call: WaitingCall, proposed: TaskState) -> TaskState | None:
    """`proposed` with the stored condition. Only a question's id and deadline come from the workflow."""
    question, waiting_for = None, None
    match call.condition:
        case SubtaskWait(task_id=subtask_id):
            waiting_for = subtask_id
        case SleepWait() | EventWait():
            pass
        case QuestionWait() | ApprovalWait():
            question = proposed.question
            if question is None or question.tool_call_id != call.tool_call_id:
                return None
            if question.expires_at.tzinfo is None or not re.fullmatch(QUESTION_ID_PATTERN, question.id):
                return None
            max_deadline = datetime.now(UTC) + timedelta(minutes=task.ask_timeout_min or 0) + _MAX_CLOCK_SKEW
            question = build_question(
                call.condition, call.tool_call_id, question.id, min(question.expires_at, max_deadline)
            )
        case _:
            assert_never(call.condition)
    summary = summarize_wait(call.condition, question)
    return proposed.model_copy(update={"question": question, "waiting_for": waiting_for, "wait_condition": summary})


def _list_possible_failures(task: TaskRecord, round_failure: RoundFailed | None) -> dict[TaskErrorCode, str]:
    """The error text for each code with which the task may fail now."""
    errors: dict[TaskErrorCode, str] = {"internal_error": _INTERNAL_ERROR}
    if task.max_runtime_min:
        errors["runtime_limit"] = describe_runtime_limit(task.max_runtime_min)
    if round_failure:
        errors[round_failure.error_code] = round_failure.error
    return errors
