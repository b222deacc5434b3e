"""Answers that arrive through Temporal: the `user_reply` signal and the `reply` update."""

from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from datetime import UTC, datetime

from temporalio import activity
from temporalio.api.enums.v1 import EventType, WorkflowTaskFailedCause
from temporalio.api.history.v1 import HistoryEvent

from taskloom.activities.errors import fail_on_rejection
from taskloom.connections.backend import Backend
from taskloom.domain import limits, temporal_names
from taskloom.domain.base import sanitize_text
from taskloom.domain.errors import Conflict, Forbidden, InvalidInput, TooLarge
from taskloom.domain.faults import fault_point
from taskloom.domain.reply import resolve_question
from taskloom.store import replies, tasks, transitions
from taskloom.workflows.inputs import CloseQuestionInput, ReplyUpdateInput


async def store_signal_reply(backend: Backend, request: CloseQuestionInput) -> None:
    """Store the answer of a `user_reply` signal, or drop it: a signal has no caller to report to."""
    signals = [
        (event, is_reapplied)
        async for event, is_reapplied in _read_history(backend)
        if event.workflow_execution_signaled_event_attributes.signal_name == temporal_names.USER_REPLY_SIGNAL
    ]
    sent_at = datetime.now(UTC)
    if 0 < request.signal_number <= len(signals):
        event, is_reapplied = signals[request.signal_number - 1]
        if is_reapplied and request.question_id is None:
            return
        sent_at = event.event_time.ToDatetime(UTC)  # a workflow knows only when a worker saw it, maybe much later
    with suppress(Conflict, Forbidden, InvalidInput, TooLarge):
        await _store_answer(backend, request.task_id, request.question_id, request.text or "", sent_at)


class ReplyActivities:
    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self.all: list[Callable[..., object]] = [self.store_reply]

    @activity.defn(name=temporal_names.STORE_REPLY_ACTIVITY)
    async def store_reply(self, request: ReplyUpdateInput) -> str:
        """Store the answer of a `reply` update, and return its question's id."""
        backend, update_id = self._backend, sanitize_text(request.update_id)
        if question_id := await replies.find_answered_question(backend.db, request.task_id, update_id):
            return question_id
        with fail_on_rejection():
            async for event, is_reapplied in _read_history(backend):
                admitted = event.workflow_execution_update_admitted_event_attributes.request
                if is_reapplied and admitted.meta.update_id == request.update_id and request.question_id is None:
                    raise Conflict("A reset repeated this update, which names no question_id, so it was not used.")
            return await _store_answer(
                backend, request.task_id, request.question_id, request.text, request.received_at, update_id
            )


async def _store_answer(
    backend: Backend, task_id: str, question_id: str | None, text: str, sent_at: datetime, update_id: str | None = None
) -> str:
    """Returns the id of the question that `text` answered. Raises a `TaskloomError` with the reason otherwise."""
    text = limits.check_text("answer", sanitize_text(text))
    task = await tasks.get_task(backend.db, task_id)
    if task is None:
        raise Conflict("The workflow has no task yet, and so no open question.")
    if task.question and task.question.kind == "approval":
        raise Forbidden("An approval cannot be answered through Temporal. Use the board or `taskloom task reply`.")
    question_id = (question_id or "").strip().lower() or None
    question = resolve_question(task, question_id)
    async with backend.db.transaction() as sql:
        outcome = await transitions.answer_question(
            sql, task_id, question.id, text, "temporal", is_named=question_id is not None, signaled_at=sent_at
        )
        if outcome == "accepted" and update_id:
            await replies.record_update(sql, task_id, update_id, question.id)
    if outcome == "repeated":
        raise Conflict(f"That repeats the previous answer. Read the new question, then give question_id {question.id}.")
    if outcome != "accepted":
        raise Conflict("The question was not open when this answer was sent. Read the task's record again.")
    fault_point("temporal_reply_stored")
    return question.id


async def _read_history(backend: Backend) -> AsyncIterator[tuple[HistoryEvent, bool]]:
    """The calling workflow's events, each with whether a reset copied it from the previous run.

    Such a copy has the time of the reset, so it would otherwise answer a question that was asked after it was sent.
    """
    info, is_reapplied = activity.info(), False
    handle = backend.temporal.get_workflow_handle(info.workflow_id or "", run_id=info.workflow_run_id)
    async for event in handle.fetch_history_events():
        cause = event.workflow_task_failed_event_attributes.cause
        if cause == WorkflowTaskFailedCause.WORKFLOW_TASK_FAILED_CAUSE_RESET_WORKFLOW:
            is_reapplied = True
        elif event.event_type == EventType.EVENT_TYPE_WORKFLOW_TASK_SCHEDULED:
            is_reapplied = False
        yield event, is_reapplied
