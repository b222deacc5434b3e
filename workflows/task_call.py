"""`execute_task`: running a task from a user's workflow.

The workflow creates the task and subscribes to its end. `TaskloomPlugin` then signals it, and it reads the outcome
from taskloom, so a forged signal changes nothing. Whatever uses the plugin's account is a local activity, which no
other Temporal client can schedule.

Users' histories store the names and fields below, through their own data converter: only add to them, as plain JSON.
"""

import asyncio
import json
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any, Final, TypeForm, Unpack

from pydantic import JsonValue, TypeAdapter, ValidationError
from pydantic_core import to_json, to_jsonable_python
from temporalio import workflow
from temporalio.common import RetryPolicy
from temporalio.exceptions import ActivityError, ApplicationError

from taskloom.workflows.local_activities import unwrap_rejection
lazy from taskloom.domain.task import TaskArguments

CHECKPOINT_ACTIVITY: Final = "taskloom_checkpoint"
CREATE_ACTIVITY: Final = "taskloom_create_task"
READ_ACTIVITY: Final = "taskloom_read_task"
CANCEL_ACTIVITY: Final = "taskloom_cancel_task"
ENDED_SIGNAL: Final = "taskloom_task_ended"

_RETRY_POLICY = RetryPolicy(initial_interval=timedelta(seconds=0.2), maximum_interval=timedelta(minutes=1))
_MAX_UNCOMMITTED_BYTES = 1_000_000  # of results in one workflow task, whose commands Temporal limits to 4 MB
# The workflow also reads the task on a doubling timer, in case a reset or a restore lost the signal.
_FIRST_READ_DELAY, _MAX_READ_DELAY = timedelta(minutes=1), timedelta(days=1)


@dataclass(frozen=True)
class TaskResult[Output = Any]:
    """A completed task.

    Attributes:
        task_id: The task's id, with which a client reads its record and history.
        status: Always "completed".
        result: The final text.
        output: The typed result. None without `output_type` or `output_schema`, or if it is too large for history.
        truncated: Whether `result` was shortened, or `output` dropped. The task's record has both in full.
    """

    task_id: str
    status: str
    result: str
    output: Output
    truncated: bool


class TaskFailedError(ApplicationError):
    """The task failed or was cancelled. Uncaught, this fails the workflow, with `error_code` as the failure's type.

    Attributes:
        task_id: The task's id.
        error_code: The record's `error_code`, such as "agent_failed" or "ask_timeout".
        error: The record's `error`. It is in the failure's details, because a payload codec does not see a message.
    """

    def __init__(self, task_id: str, error_code: str, error: str = "") -> None:
        details = {"task_id": task_id, "error_code": error_code, "error": error}
        super().__init__(f"Task {task_id} did not complete ({error_code}).", details, type=error_code)
        self.task_id, self.error_code, self.error = task_id, error_code, error


@dataclass
class CreateInput:
    idempotency_key: str
    fields: dict[str, Any]


@dataclass
class TaskReport:
    """What the plugin's activities tell the workflow about a task."""

    task_id: str
    has_ended: bool = False
    error_code: str | None = None
    error: str = ""
    result: str = ""
    output: Any = None
    truncated: bool = False


async def execute_task[Output = JsonValue](
    intent: str,
    *,
    output_type: TypeForm[Output] | None = None,
    idempotency_key: str | None = None,
    **fields: Unpack[TaskArguments],
) -> TaskResult[Output]:
    """Create a task from a workflow, and wait until it ends. The worker needs `TaskloomPlugin`.

    It holds no activity while it waits. Cancelling the call or its workflow cancels the task.

    Args:
        intent: The job, which is the model's first message.
        output_type: A type whose JSON Schema becomes `output_schema`, and as which `output` is returned.
        idempotency_key: Calls with the same key share one task, across workflows too. By default each call has its own.
        **fields: The other arguments of `tasks.create`, such as `agent_id` and `ask_timeout_min`.

    Raises:
        TaskFailedError: The task failed or was cancelled, or its output did not validate as `output_type`.
        temporalio.exceptions.ApplicationError: The request was rejected, and no task exists.
    """
    adapter = None if output_type is None else TypeAdapter[Output](output_type)
    if adapter:
        fields["output_schema"] = adapter.json_schema()
    request = CreateInput(idempotency_key or str(workflow.uuid4()), to_jsonable_python({"intent": intent, **fields}))
    report = await _TaskCall(request).run()
    if report.error_code:
        raise TaskFailedError(report.task_id, report.error_code, report.error)
    output = report.output
    if adapter and not (report.truncated and output is None):
        try:
            output = adapter.validate_json(to_json(output))
        except ValidationError as error:  # a Python validator, which the JSON Schema cannot express
            raise TaskFailedError(report.task_id, "invalid_output", str(error)) from None
    return TaskResult(report.task_id, "completed", report.result, output, report.truncated)


@dataclass
class _WorkflowState:
    """What the calls of one workflow run share."""

    signal_counts: Counter[str] = field(default_factory=Counter)  # by task id
    open_call_count: int = 0
    is_closing: bool = False
    read_lock: asyncio.Lock = field(default_factory=asyncio.Lock)
    uncommitted_bytes: int = 0

    def receive_signal(self, task_id: Any = None, *_: Any) -> None:
        self.signal_counts[str(task_id)] += 1

    @contextmanager
    def count_call(self) -> Iterator[None]:
        workflow.set_signal_handler(ENDED_SIGNAL, self.receive_signal)
        self.open_call_count += 1
        try:
            yield
        finally:
            self.open_call_count -= 1


def _get_state() -> _WorkflowState:
    """Stored on the event loop, of which each workflow run has its own."""
    state: _WorkflowState = vars(asyncio.get_running_loop()).setdefault("_taskloom_state", _WorkflowState())
    return state


async def cancel_open_calls() -> None:
    """Cancel the task of each call that is still waiting. `asyncio.gather` and `create_task` leave such calls."""
    if (state := _get_state()).open_call_count:
        state.is_closing = True
        await workflow.wait_condition(lambda: not state.open_call_count)


class _TaskCall:
    def __init__(self, request: CreateInput) -> None:
        self._request, self._state = request, _get_state()
        self._cancelled_at: int | None = None  # the history's length when the call was cancelled

    async def run(self) -> TaskReport:
        """The steps are shielded, since a cancelled activity could leave a task whose id the workflow never learns."""
        with self._state.count_call():
            steps = asyncio.create_task(self._run_steps())
            while not steps.done():
                try:
                    await asyncio.shield(steps)
                except asyncio.CancelledError:
                    self._cancelled_at = self._cancelled_at or workflow.info().get_current_history_length()
        report = steps.result()
        if self._cancelled_at is not None or report is None:
            raise asyncio.CancelledError
        return report

    @property
    def _must_cancel(self) -> bool:
        return self._cancelled_at is not None or self._state.is_closing

    async def _run_steps(self) -> TaskReport | None:
        """None if the call was cancelled."""
        await _commit_workflow_task()  # or a repeated workflow task could compute another request or key
        # If the cancellation came in this workflow task, a lost attempt of it may have created the task.
        if self._cancelled_at is not None and self._cancelled_at < workflow.info().get_current_history_length():
            return None
        task_id, read_delay = await _execute_step(CREATE_ACTIVITY, self._request, str), _FIRST_READ_DELAY
        while not self._must_cancel:
            signal_count = self._state.signal_counts[task_id]
            if (report := await self._read_task(task_id)).has_ended:
                return report
            await self._wait_for_signal(task_id, signal_count, read_delay)
            read_delay = min(2 * read_delay, _MAX_READ_DELAY)
        await _execute_step(CANCEL_ACTIVITY, task_id, type(None))
        return None

    async def _read_task(self, task_id: str) -> TaskReport:
        async with self._state.read_lock:
            if self._state.uncommitted_bytes > _MAX_UNCOMMITTED_BYTES:
                await _commit_workflow_task()
                self._state.uncommitted_bytes = 0
            report = await _execute_step(READ_ACTIVITY, task_id, TaskReport)
            self._state.uncommitted_bytes += len(json.dumps([report.error, report.result, report.output]))
        return report

    async def _wait_for_signal(self, task_id: str, seen_count: int, timeout: timedelta) -> None:
        def is_ready() -> bool:
            return self._must_cancel or self._state.signal_counts[task_id] > seen_count

        if not is_ready():
            # The SDK may raise a workflow's cancellation in a shielded wait too. `run` acts on it.
            with suppress(TimeoutError, asyncio.CancelledError):
                await workflow.wait_condition(is_ready, timeout=timeout, timeout_summary=f"Task {task_id}")


async def _commit_workflow_task() -> None:
    """Returns once history holds everything that the workflow has done so far."""
    await workflow.execute_activity(CHECKPOINT_ACTIVITY, start_to_close_timeout=timedelta(seconds=5))


async def _execute_step[Result](name: str, argument: CreateInput | str, result_type: type[Result]) -> Result:
    try:
        result: Result = await workflow.execute_local_activity(
            name,
            argument,
            result_type=result_type,
            start_to_close_timeout=timedelta(minutes=10),  # for uploads
            retry_policy=_RETRY_POLICY,
            local_retry_threshold=timedelta(seconds=2),  # a longer backoff is a timer, which holds no slot
        )
    except (ActivityError, ApplicationError) as error:
        raise unwrap_rejection(error) from None
    return result
