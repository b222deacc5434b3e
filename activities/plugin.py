"""`TaskloomPlugin`: what a user's Temporal worker needs for `execute_task`."""

import asyncio
import dataclasses
import hashlib
import logging
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack, suppress
from typing import Any

from temporalio import activity, workflow
from temporalio.client import Client as Temporal
from temporalio.exceptions import ApplicationError
from temporalio.plugin import SimplePlugin
from temporalio.worker import (
    ExecuteWorkflowInput,
    Interceptor,
    Worker,
    WorkflowInboundInterceptor,
    WorkflowInterceptorClassInput,
    WorkflowRunner,
)
from temporalio.worker.workflow_sandbox import SandboxedWorkflowRunner

from taskloom.activities.errors import fail_on_rejection
from taskloom.client.connection import Client
from taskloom.client.tasks.service import Tasks
from taskloom.connections.backend import RPC_TIMEOUT
from taskloom.domain.errors import Conflict, Forbidden, InvalidInput, NotFound
from taskloom.domain.faults import fault_point
from taskloom.domain.state import TaskStatus
from taskloom.domain.subscription import Subscription
from taskloom.domain.task import TaskRecord
from taskloom.scheduling.temporal_sync import suppress_not_found
from taskloom.workflows import task_call
from taskloom.workflows.inputs import BoundedResult
from taskloom.workflows.task_call import CreateInput, TaskReport

log = logging.getLogger(__name__)
_POLL_SECONDS = 30
_RETRY_SECONDS = 1


class TaskloomPlugin(SimplePlugin):
    """Lets the workflows of a Temporal worker call `execute_task`: `Worker(..., plugins=[TaskloomPlugin(client)])`.

    The worker may use another namespace, cluster or data converter than taskloom does.

    Args:
        client: A taskloom client, direct or over HTTP, whose account owns the tasks. With None, the plugin calls
            `Client.connect()` when its worker starts. A `Replayer` needs no client.
    """

    def __init__(self, client: Client | None = None) -> None:
        self._activities = _TaskCallActivities()
        super().__init__(
            "taskloom",
            activities=self._activities.all,
            interceptors=[_CancellationInterceptor()],
            workflow_runner=_pass_through_taskloom,
        )
        self._given_client = client

    async def run_worker(self, worker: Worker, next: Callable[[Worker], Awaitable[None]]) -> None:
        async with AsyncExitStack() as cleanup:
            client = self._given_client or await cleanup.enter_async_context(await Client.connect())
            self._activities.client = client
            notifier = asyncio.create_task(_signal_ended_tasks(client, worker.client, worker.task_queue))
            cleanup.push_async_callback(asyncio.wait, [notifier])
            cleanup.callback(notifier.cancel)
            await next(worker)


def _pass_through_taskloom(runner: WorkflowRunner | None) -> WorkflowRunner:
    """The interceptor and the sandboxed workflow must share one `task_call` module."""
    runner = runner or SandboxedWorkflowRunner()
    if isinstance(runner, SandboxedWorkflowRunner):
        return dataclasses.replace(runner, restrictions=runner.restrictions.with_passthrough_modules("taskloom"))
    return runner


class _CancellationInterceptor(Interceptor):
    def workflow_interceptor_class(self, input: WorkflowInterceptorClassInput) -> type[WorkflowInboundInterceptor]:
        return _WorkflowCancellationInterceptor


class _WorkflowCancellationInterceptor(WorkflowInboundInterceptor):
    """Keeps a cancelled workflow open until all of its tasks are cancelled."""

    async def execute_workflow(self, input: ExecuteWorkflowInput) -> Any:
        try:
            result = await super().execute_workflow(input)
        except Exception, asyncio.CancelledError:  # not `finally`, which would also run when the SDK evicts it
            await self._cancel_tasks()
            raise
        await self._cancel_tasks()
        return result

    async def _cancel_tasks(self) -> None:
        if workflow.cancellation_reason() is not None:
            await task_call.cancel_open_calls()


class _TaskCallActivities:
    client: Client  # set when the worker starts

    def __init__(self) -> None:
        self.all: list[Callable[..., object]] = [self.checkpoint, self.create_task, self.read_task, self.cancel_task]

    @activity.defn(name=task_call.CHECKPOINT_ACTIVITY)
    async def checkpoint(self) -> None:
        """Only its round trip through Temporal matters."""
        fault_point("task_call_started")

    @activity.defn(name=task_call.CREATE_ACTIVITY)
    async def create_task(self, request: CreateInput) -> str:
        with fail_on_rejection():
            if request.fields.get("cron_expr") is not None:
                raise InvalidInput("execute_task cannot wait for a task with cron_expr, which never ends. Remove it.")
            task = await self._get_tasks().create(idempotency_key=request.idempotency_key, **request.fields)
        fault_point("task_call_created")
        return task.id

    @activity.defn(name=task_call.READ_ACTIVITY)
    async def read_task(self, task_id: str) -> TaskReport:
        """Report the task's outcome or, if it is open, subscribe the calling workflow to its end."""
        info = activity.info()
        subscriber = _get_subscriber(info.namespace, info.task_queue)
        try:
            report = _build_report(await self._get_tasks().subscribe(task_id, subscriber, info.workflow_id or ""))
        except NotFound:
            error = "The task was deleted, or the plugin's client now has another account."
            return TaskReport(task_id, has_ended=True, error_code=NotFound.code, error=error)
        fault_point("task_call_read")
        return report

    @activity.defn(name=task_call.CANCEL_ACTIVITY)
    async def cancel_task(self, task_id: str) -> None:
        fault_point("task_call_cancelling")
        with suppress(Conflict, NotFound):  # it has ended
            await self._get_tasks().cancel(task_id, reason="The workflow that called it was cancelled.")

    def _get_tasks(self) -> Tasks:
        """Any Temporal client can schedule an ordinary activity on this queue, so only a local one gets the account."""
        if not activity.info().is_local:
            raise ApplicationError("Only execute_task may run this activity.", type=Forbidden.code, non_retryable=True)
        return self.client.tasks


def _build_report(task: TaskRecord) -> TaskReport:
    if task.status is TaskStatus.COMPLETED:
        bounded = BoundedResult(result=task.result or "", output=task.output).truncate()
        return TaskReport(task.id, True, result=bounded.result, output=bounded.output, truncated=bounded.truncated)
    if task.is_terminal():
        error = BoundedResult(result=task.error or "").truncate().result
        return TaskReport(task.id, True, error_code=task.error_code or task.status.value, error=error)
    return TaskReport(task.id)


def _get_subscriber(namespace: str, task_queue: str) -> str:
    """The same for every worker of a queue, so that any of them signals the workflow."""
    return "temporal-" + hashlib.sha256(f"{namespace}\n{task_queue}".encode()).hexdigest()[:32]


async def _signal_ended_tasks(client: Client, temporal: Temporal, task_queue: str) -> None:
    """Signal each workflow of `task_queue` whose task has ended, until cancelled."""
    subscriber, is_failing = _get_subscriber(temporal.namespace, task_queue), False
    signaled_ids: list[int] = []
    while True:
        try:
            due = await client.tasks.claim_subscriptions(subscriber, signaled_ids, _POLL_SECONDS)
        except Exception as error:
            log.log(logging.DEBUG if is_failing else logging.WARNING, "Cannot poll taskloom; retrying: %s", error)
            is_failing = True
            await asyncio.sleep(_RETRY_SECONDS)
        else:
            is_failing = False
            results = await asyncio.gather(*(_send_signal(temporal, subscription) for subscription in due))
            signaled_ids = [subscription.id for subscription, is_sent in zip(due, results, strict=True) if is_sent]


async def _send_signal(temporal: Temporal, subscription: Subscription) -> bool:
    """Whether the signal was sent, or its workflow has closed. If not, the subscription is claimed again."""
    fault_point("task_call_claimed")
    try:
        with suppress_not_found():
            handle = temporal.get_workflow_handle(subscription.reference)
            await handle.signal(task_call.ENDED_SIGNAL, subscription.task_id, rpc_timeout=RPC_TIMEOUT)
    except Exception as error:
        log.warning("Cannot signal workflow %s; retrying: %s", subscription.reference, error)
        return False
    fault_point("task_call_signaled")
    return True
