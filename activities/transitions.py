"""The task workflow's local activities: committing a status transition, and closing a question."""

import asyncio
import logging
from collections.abc import Callable

import asyncpg
from temporalio import activity
from temporalio.exceptions import ApplicationError, ApplicationErrorCategory

from taskloom import logs
from taskloom.activities.replies import store_signal_reply
from taskloom.activities.suspension import SuspensionMonitor
from taskloom.activities.transition_checks import verify_state
from taskloom.connections.backend import Backend
from taskloom.domain import temporal_names
from taskloom.domain.faults import fault_point
from taskloom.domain.state import TRANSITIONS, TaskState, TaskStatus
from taskloom.store import transitions
from taskloom.workflows.inputs import CloseQuestionInput, TransitionRequest, TransitionResult

log = logging.getLogger(__name__)


class _StoredTransition(TransitionResult):
    wake: list[str] = []  # task ids
    delivery: str | None = None  # a message id
    is_early: bool = False


class TransitionActivities:
    def __init__(self, backend: Backend, suspensions: SuspensionMonitor | None = None) -> None:
        self._backend, self._db, self._suspensions = backend, backend.db, suspensions
        self.all: list[Callable[..., object]] = [self.apply_transition, self.close_question]

    @activity.defn(name=temporal_names.APPLY_TRANSITION_ACTIVITY)
    async def apply_transition(self, request: TransitionRequest) -> TransitionResult:
        logs.current_task.set(request.task_id)
        state = None
        if request.state and request.entered:
            state = await verify_state(self._db, request.task_id, request.entered, request.state)
        elif self._suspensions:
            await self._suspensions.flush()  # the workflow may be checking its runtime limit
        verified = request.model_copy(update={"state": state, "entered": state and request.entered})
        return await commit_transition(self._backend, verified)

    @activity.defn(name=temporal_names.CLOSE_QUESTION_ACTIVITY)
    async def close_question(self, request: CloseQuestionInput) -> None:
        if request.text is None:
            if not await transitions.expire_question(self._db, request.task_id, request.question_id or ""):
                raise _build_early_error()
            return
        await store_signal_reply(self._backend, request)


async def commit_transition(backend: Backend, request: TransitionRequest) -> TransitionResult:
    """Store a request whose question and error are trusted, then wake the tasks and start the delivery that follow."""
    fields = request.model_dump(mode="json") | {"task_queue": backend.settings.task_queue}
    if request.state and request.entered:
        fields["sources"] = [source for source, targets in TRANSITIONS.items() if request.entered in targets]
        fields |= _build_message(request.task_id, request.entered, request.state)
    followed = backend.get_followed_tasks and backend.get_followed_tasks()
    try:
        stored = await transitions.apply_transition(backend.db, request.task_id, fields, backend.settings, followed)
    except asyncpg.PostgresError as error:
        log.error("Postgres rejected a transition, which will be retried: %s", error.message)
        raise
    result = _StoredTransition.model_validate(stored, extra="ignore")
    if result.is_early:
        raise _build_early_error()
    result.outcome = result.outcome and result.outcome.truncate()
    if result.accepted:
        has_ended = request.state and request.state.finished_at
        log.log(logging.INFO if has_ended else logging.DEBUG, "The task is %s", request.entered)
        fault_point("transition_committed")
    deliveries = [backend.start_delivery(result.delivery)] if result.delivery else []
    await asyncio.gather(*map(backend.wake_task, result.wake), *deliveries)
    return TransitionResult.model_construct(**{name: getattr(result, name) for name in TransitionResult.model_fields})


def _build_early_error() -> ApplicationError:
    """Temporal retries it, which also absorbs skew between the two servers' clocks."""
    return ApplicationError("It is not due yet by Postgres's clock.", category=ApplicationErrorCategory.BENIGN)


def _build_message(task_id: str, entered: TaskStatus, state: TaskState) -> dict[str, str]:
    """The message that a transition posts to the task's streams. Postgres adds the text of a result."""
    if state.question:
        return {"message_kind": "question", "message_text": state.question.text}
    if entered is TaskStatus.COMPLETED:
        return {"message_kind": "result"}
    if entered not in (TaskStatus.FAILED, TaskStatus.CANCELLED):
        return {}
    short_id = task_id[:12]
    if state.error_code == "cancelled":
        return {"message_kind": "notice", "message_text": f"Task {short_id} was cancelled. {state.error}"}
    retry_hint = f"To go on from where it stopped: taskloom task retry {short_id}"
    text = f"Task {short_id} did not finish ({state.error_code}). {state.error}"
    return {"message_kind": "failure", "message_text": f"{text}\n{retry_hint}" if state.is_terminal() else text}
