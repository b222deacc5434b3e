"""Closing `AgentTask` with its task's outcome."""

import asyncio
from typing import NoReturn, TypedDict

from pydantic import JsonValue
from temporalio import workflow
from temporalio.api.failure.v1 import Failure
from temporalio.converter import FailureConverter
from temporalio.exceptions import ApplicationError, CancelledError

from taskloom.domain.errors import NotFound
from taskloom.domain.state import TaskStatus
from taskloom.domain.task import TaskRecord
from taskloom.workflows import stubs
from taskloom.workflows.local_activities import execute_write


class WorkflowResult(TypedDict):
    task_id: str
    status: str
    result: str | None
    output: JsonValue
    truncated: bool


class RecordView(TaskRecord):
    """What the `record` query returns."""

    truncated: bool = False  # `result` or `output` was too large for history


def build_result(task: TaskRecord, truncated: bool) -> WorkflowResult:
    return {
        "task_id": task.id,
        "status": task.status.value,
        "result": task.result,
        "output": task.output,
        "truncated": truncated,
    }


async def raise_outcome(task: TaskRecord) -> NoReturn:
    """Close the workflow of `task`, which did not complete, as Canceled or Failed."""
    details = {"task_id": task.id, "error_code": task.error_code}
    if task.status is TaskStatus.CANCELLED:
        await _request_cancellation()
        raise CancelledError("Cancelled", details | {"error": task.error})
    if task.status is not TaskStatus.FAILED:
        raise ApplicationError(f"There is no task {task.id}.", type=NotFound.code, non_retryable=True)
    # Non-retryable, because a retry policy on the workflow would repeat the task's side effects.
    raise omit_stack_trace(ApplicationError(task.error or "", details, type=task.error_code, non_retryable=True))


def omit_stack_trace(error: ApplicationError) -> BaseException:
    """The Web UI would show the SDK's frames above the error code. An error that was converted back gains none."""
    failure = Failure()
    FailureConverter.default.to_failure(error, workflow.payload_converter(), failure)
    return FailureConverter.default.from_failure(failure, workflow.payload_converter())


async def _request_cancellation() -> None:
    """The SDK closes a workflow as Canceled only after a cancel request, which a workflow cannot send to itself."""
    if workflow.cancellation_reason() is None:
        try:
            await asyncio.shield(execute_write(stubs.cancel_workflow))
            await asyncio.Future()
        except asyncio.CancelledError:
            if workflow.cancellation_reason() is None:
                raise
