"""`AgentTask`: the state machine of one task.

The workflow proposes each transition to the `apply_transition` activity, which rejects it if the task's row holds
something with higher precedence: a cancel or pause request, an unread instruction, or no free slot. Clients write
such requests to the row and send `wake`, which only makes the workflow read the row again.
"""

import asyncio
import hashlib
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime, timedelta
from typing import Any, assert_never

from temporalio import workflow
from temporalio.common import RawValue, RetryPolicy
from temporalio.exceptions import ActivityError, ApplicationError

from taskloom.domain import cron, limits, temporal_names
from taskloom.domain.error_codes import TaskErrorCode
from taskloom.domain.errors import InvalidInput, TaskloomError
from taskloom.domain.round import RoundCompleted, RoundContinued, RoundFailed, RoundResult, RoundStopped, RoundWaiting
from taskloom.domain.state import QUESTION_ID_ALPHABET, QUESTION_ID_LENGTH, TaskState, TaskStatus
from taskloom.domain.task import TaskRecord
from taskloom.domain.wait import (
    ApprovalWait,
    EventWait,
    QuestionWait,
    SleepWait,
    SubtaskWait,
    WaitingCall,
    build_question,
    summarize_wait,
)
from taskloom.workflows import direct_start, stubs, web_ui
from taskloom.workflows.inputs import (
    CANCELLED_IN_TEMPORAL,
    Cancel,
    CloseQuestionInput,
    ReplyUpdateInput,
    RoundOutcome,
    TaskRef,
    TransitionRequest,
    TransitionResult,
    describe_runtime_limit,
    parse_reply,
)
from taskloom.workflows.local_activities import UNLIMITED_RETRY_POLICY, execute_write
from taskloom.workflows.outcome import RecordView, WorkflowResult, build_result, raise_outcome


@workflow.defn(name=temporal_names.TASK_WORKFLOW)
class AgentTaskWorkflow:
    # The input and the handlers' parameters are `Any`: on a type mismatch, Temporal retries a workflow forever and
    # drops a signal.
    @workflow.init
    def __init__(self, task_input: Any = None, *_: Any) -> None:
        self._task = direct_start.parse_record(task_input) or TaskRecord(id="", intent="")  # no id until it is stored
        self._is_result_truncated = False
        self._row = TransitionResult()  # what the latest `apply_transition` read from the task's row
        self._is_row_stale = True
        self._is_workflow_cancelled = False
        self._has_run_ended = False  # a cron task then continues as new
        self._previous_round: RoundResult | None = None
        self._reply_count = 0
        self._question_lock = asyncio.Lock()  # FIFO, so a reply that preceded the timeout is stored first
        self._title_writer: asyncio.Task[None] | None = None

    @workflow.run
    async def run(self, task_input: Any = None, *_: Any) -> WorkflowResult | str:
        """A parent decodes the result with this annotation, and version 1 returned only the status."""
        state_machine = asyncio.create_task(self._run_task(task_input))
        try:
            await asyncio.shield(state_machine)
        except asyncio.CancelledError:
            self._is_workflow_cancelled = True
            await state_machine
            if self._task.status is TaskStatus.CANCELLED or not workflow.patched(temporal_names.OUTCOME_PATCH):
                raise
        if self._task.status is not TaskStatus.COMPLETED and workflow.patched(temporal_names.OUTCOME_PATCH):
            await raise_outcome(self._task)
        return build_result(self._task, self._is_result_truncated)

    @workflow.signal(name=temporal_names.WAKE_SIGNAL)
    def wake(self, *_: Any) -> None:
        self._is_row_stale = True

    @workflow.signal(name=temporal_names.USER_REPLY_SIGNAL)
    async def receive_reply(self, reply: Any = None, *_: Any) -> None:
        """Answer the open question. `reply` is a string, or `{"text": ..., "question_id": ...}`."""
        self._reply_count += 1
        with suppress(InvalidInput):  # a signal has no caller to report to
            text, question_id = parse_reply(reply)
            await self._close_question(question_id, text, self._reply_count)

    @workflow.update(name=temporal_names.REPLY_UPDATE)
    async def store_reply(self, reply: Any = None, *_: Any) -> dict[str, str]:
        """Like the signal, but returns the `question_id` that was answered, or fails with the reason."""
        (text, question_id), update = parse_reply(reply), workflow.current_update_info()
        assert update
        request = ReplyUpdateInput(
            task_id=self._task.id, question_id=question_id, text=text, update_id=update.id, received_at=workflow.now()
        )
        async with self._question_lock:
            answered_id = await execute_write(stubs.store_reply, request)
        self._is_row_stale = True
        return {"question_id": answered_id}

    @store_reply.validator
    def validate_reply(self, reply: Any = None, *_: Any) -> None:
        try:
            limits.check_text("answer", parse_reply(reply)[0])
        except TaskloomError as error:
            raise ApplicationError(error.message, type=error.code) from None

    @workflow.query(name=temporal_names.RECORD_QUERY)
    def get_record(self) -> RecordView | None:
        """None if a direct start has not stored its task."""
        view = RecordView.model_construct(**dict(self._task), truncated=self._is_result_truncated)
        return view if self._task.id else None

    async def _run_task(self, task_input: Any) -> None:
        if self._task.id:
            direct_start.check_record_owner(self._task)
            self._is_result_truncated = task_input.get("truncated") is True
        else:
            self._task = await direct_start.create_task(task_input)
            if self._task.task_queue != workflow.info().task_queue:
                await self._continue_as_new(self._task.task_queue)
        await self._run_state_machine()
        is_result_missing = self._task.status is TaskStatus.COMPLETED and self._row.outcome is None
        if is_result_missing and workflow.patched(temporal_names.OUTCOME_PATCH):  # an earlier release completed it
            await self._read_row()
        web_ui.update_details(self._task)
        if self._title_writer:
            await self._title_writer
        await workflow.wait_condition(workflow.all_handlers_finished)

    async def _run_state_machine(self) -> None:
        handlers = {
            TaskStatus.SCHEDULED: self._handle_scheduled,
            TaskStatus.PENDING: self._handle_pending,
            TaskStatus.RUNNING: self._handle_running,
            TaskStatus.WAITING_INPUT: self._handle_waiting_input,
            TaskStatus.PAUSED: self._handle_paused,
        }
        while not (self._task.is_terminal() or self._row.gone):
            if cancel := self._cancel_request:
                await self._end_run(TaskStatus.CANCELLED, cancel.code, cancel.reason, cancel.actor)
            elif self._must_pause:
                await self._transition_to(TaskStatus.PAUSED, actor=self._row.pause_by or "")
            elif self._row.is_deferred:
                await self._wait_for_wakeup()
                await self._read_row()
            elif self._is_row_stale and self._task.status is not TaskStatus.PENDING:  # its transition reads the row
                await self._read_row()
            else:
                await self._continue_as_new_if_needed()
                await handlers[self._task.status]()

    # One handler for each open status. Each makes at most one step, and returns to the loop above.

    async def _handle_scheduled(self) -> None:
        self._start_title_writer()
        if await self._wait_for_wakeup(deadline=self._task.scheduled_at):
            return
        state = self._build_state(TaskStatus.PENDING)
        if state.finished_at:  # a cron task's next run
            state.firing, state.running_seconds = state.firing + 1, 0
            state.started_at = state.finished_at = state.error = state.error_code = None
        await self._apply_transition(state, TaskStatus.PENDING)

    async def _handle_pending(self) -> None:
        if not await self._transition_to(TaskStatus.RUNNING) and not self._row.is_deferred:
            await self._wait_for_wakeup()

    async def _handle_running(self) -> None:
        if self._task.level == "instant":
            return await self._end_run(TaskStatus.COMPLETED)
        self._start_title_writer()
        version = self._task.version
        round_handle = workflow.start_activity(
            stubs.run_round,
            TaskRef(task_id=self._task.id, firing=self._task.firing),
            summary=web_ui.build_round_summary(self._task.rounds + 1, self._previous_round),
            start_to_close_timeout=timedelta(days=30),
            heartbeat_timeout=timedelta(seconds=10),
            retry_policy=UNLIMITED_RETRY_POLICY,
        )
        is_within_limit = await self._wait_for_round(round_handle, version)
        if not round_handle.done():
            round_handle.cancel()
            await asyncio.gather(round_handle, return_exceptions=True)
            if not is_within_limit:
                error = describe_runtime_limit(self._task.max_runtime_min or 0)
                await self._end_run(TaskStatus.FAILED, "runtime_limit", error)
        elif failure := round_handle.exception():
            await self._end_run(TaskStatus.FAILED, "internal_error", f"A round was stopped: {failure.__cause__}")
        elif version == self._task.version:
            await self._apply_round_outcome(round_handle.result())

    async def _handle_waiting_input(self) -> None:
        question = self._task.question
        if question and self._row.question_open:
            if not await self._wait_for_wakeup(deadline=question.expires_at):
                await self._close_question(question.id)
        elif self._task.waiting_for and not self._row.child_ended:
            await self._wait_for_wakeup()
        elif self._row.wait_seconds:
            if not await self._wait_for_wakeup(deadline=workflow.now() + timedelta(seconds=self._row.wait_seconds)):
                self._row.wait_seconds = 0
        elif not await self._transition_to(TaskStatus.RUNNING) and self._task.status is TaskStatus.WAITING_INPUT:
            await self._transition_to(TaskStatus.PENDING, reason="Waiting for a slot")

    async def _handle_paused(self) -> None:
        task, actor = self._task, self._row.resume_by or "system"
        if self._row.pause_by:
            await self._wait_for_wakeup()
        elif task.cron_expr and (task.finished_at or not task.started_at):
            state = self._build_state(TaskStatus.SCHEDULED, actor)
            state.scheduled_at = self._get_next_occurrence()
            await self._apply_transition(state, TaskStatus.SCHEDULED)
        else:
            is_early = task.scheduled_at and task.scheduled_at > workflow.now()
            await self._transition_to(TaskStatus.SCHEDULED if is_early else TaskStatus.PENDING, actor=actor)

    # Rounds

    async def _wait_for_round(self, round_handle: asyncio.Future[RoundOutcome], version: int) -> bool:
        """Wait for the round's end, a cancel request or a change from `version`. False at `max_runtime_min`."""
        is_within_limit = True
        while (
            is_within_limit and not round_handle.done() and not self._cancel_request and version == self._task.version
        ):
            is_within_limit = await self._wait_until(
                lambda: round_handle.done() or self._is_row_stale or bool(self._cancel_request),
                self._get_runtime_deadline(),
            )
            if not is_within_limit and workflow.patched(temporal_names.SUSPENSION_PATCH):
                suspended_seconds = self._row.suspended_seconds
                await self._read_row()
                is_within_limit = self._row.suspended_seconds > suspended_seconds
            elif self._is_row_stale:
                await self._read_row()
        return is_within_limit

    async def _apply_round_outcome(self, outcome: RoundOutcome) -> None:
        self._previous_round = result = outcome.to_result()
        if outcome.usage:
            self._task.rounds, self._task.usage = outcome.rounds, outcome.usage
        self._task.waiting_for = None
        match result:
            case RoundContinued():
                pass
            case RoundStopped():
                self._is_row_stale = True
            case RoundCompleted():
                await self._end_run(TaskStatus.COMPLETED)
            case RoundFailed(error_code, error):
                await self._end_run(TaskStatus.FAILED, error_code, error)
            case RoundWaiting(calls):
                await self._start_waiting(calls[0])
            case _:
                assert_never(result)

    async def _start_waiting(self, call: WaitingCall) -> None:
        question = reason = None
        match call.condition:
            case SubtaskWait(task_id=subtask_id):
                self._task.waiting_for = subtask_id  # kept if the transition is rejected, so that a cancel reaches it
                reason = summarize_wait(call.condition).describe()
            case SleepWait() | EventWait():
                reason = summarize_wait(call.condition).describe()
            case QuestionWait() | ApprovalWait():
                question_id = "".join(workflow.random().choices(QUESTION_ID_ALPHABET, k=QUESTION_ID_LENGTH))
                expires_at = workflow.now() + timedelta(minutes=self._task.ask_timeout_min or 0)
                question = build_question(call.condition, call.tool_call_id, question_id, expires_at)
            case _:
                assert_never(call.condition)
        state = self._build_state(TaskStatus.WAITING_INPUT, reason=reason)
        state.question, state.wait_condition = question, summarize_wait(call.condition, question)
        await self._apply_transition(state, TaskStatus.WAITING_INPUT)

    async def _close_question(self, question_id: str | None, text: str | None = None, signal_number: int = 0) -> None:
        """Store the answer `text` or, if it is None, the question's timeout."""
        request = CloseQuestionInput(
            task_id=self._task.id, question_id=question_id, text=text, signal_number=signal_number
        )
        async with self._question_lock:
            await execute_write(stubs.close_question, request)
        self._is_row_stale = True

    # Transitions

    async def _end_run(
        self,
        status: TaskStatus,
        error_code: TaskErrorCode | None = None,
        error: str | None = None,
        actor: str = "system",
    ) -> None:
        """Propose a terminal `status`. A cron task returns to `scheduled` instead, unless a person cancelled it."""
        state = self._build_state(status, actor, error)
        state.error_code, state.error = error_code, error
        if self._task.cron_expr and error_code != "cancelled":
            state.force(TaskStatus.SCHEDULED, "Waiting for its next firing", now=workflow.now())
            state.scheduled_at = self._get_next_occurrence()
        self._has_run_ended = await self._apply_transition(state, status)

    async def _transition_to(self, status: TaskStatus, actor: str = "system", reason: str | None = None) -> bool:
        return await self._apply_transition(self._build_state(status, actor, reason), status)

    def _build_state(self, status: TaskStatus, actor: str = "system", reason: str | None = None) -> TaskState:
        state = self._task.get_state()
        state.transition(status, actor, reason, now=workflow.now())
        return state

    async def _read_row(self) -> None:
        await self._apply_transition(None, None)

    async def _apply_transition(self, state: TaskState | None, entered: TaskStatus | None) -> bool:
        """Propose `state`, and update `_task` from the row. Returns whether `state` was committed."""
        self._is_row_stale = False
        digest = hashlib.md5(self._task.intent.encode(), usedforsecurity=False).hexdigest()
        request = TransitionRequest(
            task_id=self._task.id, from_version=self._task.version, intent_md5=digest, state=state, entered=entered
        )
        self._row = row = await execute_write(stubs.apply_transition, request)
        stored_state = state if row.accepted else row.newer
        edits = row.model_dump(include={"title", "priority", "intent"}, exclude_none=True)
        self._task = self._task.model_copy(update=dict(stored_state or {}) | edits)
        if row.outcome:
            self._task.result, self._task.output = row.outcome.result, row.outcome.output
            self._is_result_truncated = row.outcome.truncated
        if row.newer is not None:
            self._is_row_stale = True
        return row.accepted

    # Control requests and timers

    @property
    def _cancel_request(self) -> Cancel | None:
        return CANCELLED_IN_TEMPORAL if self._is_workflow_cancelled else self._row.cancel

    @property
    def _must_pause(self) -> bool:
        return bool(self._row.pause_by) and self._task.status is not TaskStatus.PAUSED

    async def _wait_for_wakeup(self, deadline: datetime | None = None) -> bool:
        """Wait for a `wake` signal or a control request. False if `deadline` passed first."""
        return await self._wait_until(
            lambda: self._is_row_stale or self._must_pause or self._row.gone or bool(self._cancel_request), deadline
        )

    async def _wait_until(self, condition: Callable[[], bool], deadline: datetime | None) -> bool:
        timeout = deadline - workflow.now() if deadline else None
        if timeout is not None and timeout <= timedelta():
            return False
        web_ui.update_details(self._task)
        try:
            await workflow.wait_condition(condition, timeout=timeout)
        except TimeoutError:
            pass
        except asyncio.CancelledError:  # the SDK may raise the workflow's cancellation in a shielded wait too
            if workflow.cancellation_reason() is None:
                raise
            self._is_workflow_cancelled = True
        return condition()

    def _get_runtime_deadline(self) -> datetime | None:
        if not self._task.max_runtime_min:
            return None
        used_seconds = self._task.running_seconds - self._row.suspended_seconds
        return self._task.updated_at + timedelta(seconds=self._task.max_runtime_min * 60 - used_seconds)

    def _get_next_occurrence(self) -> datetime:
        return cron.get_next_occurrence(self._task.cron_expr or "", self._task.timezone, workflow.now())

    # The title and the history's size

    def _start_title_writer(self) -> None:
        if self._task.level == "agent" and not self._task.titled:
            self._task.titled = True
            self._title_writer = asyncio.create_task(self._write_title())

    async def _write_title(self) -> None:
        with suppress(ActivityError):  # the default title, from the intent, is kept
            title = await workflow.execute_activity(
                stubs.write_title,
                TaskRef(task_id=self._task.id),
                summary="Title",
                schedule_to_close_timeout=timedelta(minutes=2),
                heartbeat_timeout=timedelta(seconds=10),
                retry_policy=RetryPolicy(maximum_attempts=1),
            )
            self._task.title = title
            web_ui.update_details(self._task)

    async def _continue_as_new_if_needed(self) -> None:
        """Continue as new after each cron run, and when Temporal suggests it."""
        if self._has_run_ended or workflow.info().is_continue_as_new_suggested():
            await self._continue_as_new()

    async def _continue_as_new(self, task_queue: str | None = None) -> None:
        """Returns only if the workflow was cancelled, since the next run would not get that request."""
        web_ui.update_details(self._task)
        await workflow.wait_condition(workflow.all_handlers_finished)
        if not self._is_workflow_cancelled:
            # By default the next run would get the memo that this one started with.
            memo = {key: RawValue(payload) for key, payload in workflow.info().raw_memo.items()}
            workflow.continue_as_new(self.get_record(), task_queue=task_queue, memo=memo)
