"""A process's connections to Postgres and Temporal, and the second step of each two-step write."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, Self

from temporalio.api.common.v1 import WorkflowExecution
from temporalio.api.taskqueue.v1 import TaskQueue
from temporalio.api.workflowservice.v1 import DeleteWorkflowExecutionRequest, DescribeTaskQueueRequest
from temporalio.client import Client as Temporal
from temporalio.common import WorkflowIDConflictPolicy
from temporalio.service import RPCError, RPCStatusCode

from taskloom.connections import task_workflows, temporal
from taskloom.connections.cipher import SecretCipher
from taskloom.connections.temporal_binding import bind_database
from taskloom.connections.temporal_config import get_external_temporal_address
from taskloom.domain import temporal_names
from taskloom.domain.errors import Unavailable
from taskloom.domain.faults import fault_point
from taskloom.domain.following import FollowedTasks
from taskloom.domain.task import TaskRecord, generate_id, get_workflow_id
from taskloom.settings import Runtime, Settings
from taskloom.store import streams, tasks
from taskloom.store.database import Database
from taskloom.store.migrate import apply_migrations
from taskloom.workflows import web_ui
from taskloom.workflows.inputs import DeliveryInput

log = logging.getLogger(__name__)
RPC_TIMEOUT = timedelta(seconds=5)
_SIGNAL_BATCH_SIZE = 20


@dataclass
class Backend:
    settings: Settings
    db: Database
    temporal: Temporal
    cipher: SecretCipher
    searchable: bool  # whether Temporal knows our search attributes
    get_followed_tasks: Callable[[], FollowedTasks] | None = None  # set on demand: the only tasks that may run

    @classmethod
    @asynccontextmanager
    async def open(
        cls, settings: Settings, temporal_address: str | None = None, temporal_client: Temporal | None = None
    ) -> AsyncIterator[Self]:
        """Connect to the servers that the settings name, or else to those of the running `up`, and migrate.

        `temporal_address` is that of the home's embedded server, if the caller started it. `temporal_client` is a
        connection of the user's, which replaces any address.
        """
        embedded_home = settings.home if temporal_address else None
        runtime = None if temporal_address else Runtime.read(settings.home)
        if runtime and settings.database_url in (None, runtime.database_url):
            temporal_address = None if get_external_temporal_address(settings) else runtime.temporal_address
            settings = settings.inherit_from(runtime)
        if not settings.database_url:
            raise Unavailable("taskloom is not running. Start `taskloom up`, or set database_url and TEMPORAL_ADDRESS.")
        db = await Database.open(settings.database_url)
        try:
            await apply_migrations(db)
            if temporal_client:
                client = await temporal.adopt_client(temporal_client, settings.temporal_plugins)
            else:
                client = await temporal.connect(temporal_address, settings.temporal_plugins)
            await bind_database(db, client, embedded_home)
            yield cls(settings, db, client, SecretCipher(settings), await temporal.register_search_attributes(client))
        finally:
            await db.close()

    async def start_task_workflow(self, task: TaskRecord) -> None:
        """Start the workflow of a stored task, unless it is running."""
        argument = task.model_copy(update={"result": None, "output": None})
        options = web_ui.build_start_options(task, self.searchable)
        await self._start_workflow(temporal_names.TASK_WORKFLOW, argument, task.workflow_id, task.task_queue, **options)

    async def wake_task(self, task_id: str) -> None:
        """Signal the workflow of `task_id` to read its row again."""
        await try_or_defer_to_reconciliation(self._signal_task(task_id))

    async def _signal_task(self, task_id: str, workflow_id: str | None = None) -> None:
        """Tries the default workflow id first, so that only a direct start's task costs a query."""
        handle = self.temporal.get_workflow_handle(workflow_id or get_workflow_id(task_id))
        try:
            await handle.signal(temporal_names.WAKE_SIGNAL, rpc_timeout=RPC_TIMEOUT)
        except RPCError as error:
            if error.status is not RPCStatusCode.NOT_FOUND:
                raise
            task = None if workflow_id else await tasks.get_task(self.db, task_id)
            if task and not task.is_terminal() and task.workflow_id != handle.id:
                await self._signal_task(task_id, task.workflow_id)

    async def wake_tasks(self, task_ids: Sequence[str]) -> None:
        for start in range(0, len(task_ids), _SIGNAL_BATCH_SIZE):
            await asyncio.gather(*map(self.wake_task, task_ids[start : start + _SIGNAL_BATCH_SIZE]))

    async def post_message(
        self,
        stream: tuple[str, str],
        kind: str,
        text: str,
        *,
        task_id: str | None = None,
        message_id: str | None = None,
    ) -> str:
        """Post to the stream (owner id, name) and start the delivery. Repeating a message id adds nothing."""
        message_id = message_id or generate_id()
        if await streams.post_message(self.db, stream, message_id, kind, text, task_id):
            fault_point("message_stored")
            await self.start_delivery(message_id)
        return message_id

    async def start_delivery(self, message_id: str) -> None:
        workflow_id = temporal_names.DELIVERY_ID_PREFIX + message_id
        await self._start_workflow(temporal_names.DELIVERY_WORKFLOW, DeliveryInput(message_id=message_id), workflow_id)

    async def start_reconciliation(self) -> None:
        """Start the reconciliation workflow unless it is running, and signal it to run a pass now."""
        queue = self.settings.task_queue
        await self.temporal.start_workflow(
            temporal_names.RECONCILIATION_WORKFLOW,
            id=temporal_names.RECONCILIATION_ID_PREFIX + queue,
            task_queue=queue,
            start_signal=temporal_names.WAKE_SIGNAL,
        )

    async def count_live_workers(self) -> int:
        queue = TaskQueue(name=self.settings.task_queue)
        request = DescribeTaskQueueRequest(namespace=self.temporal.namespace, task_queue=queue)
        try:
            response = await self.temporal.workflow_service.describe_task_queue(request, timeout=RPC_TIMEOUT)
        except RPCError as error:
            raise Unavailable(f"Temporal is not answering ({error}). Try again shortly.") from None
        # A poll lasts a minute, and Temporal keeps listing a worker for five.
        return sum(poller.last_access_time.seconds > time.time() - 70 for poller in response.pollers)

    async def delete_task(self, task: TaskRecord) -> None:
        """Delete an ended task. Its history is deleted first, so that a failure leaves the row for a retry."""
        try:
            for run_id in await task_workflows.list_run_ids(self.temporal, task, RPC_TIMEOUT):
                await self._delete_run(WorkflowExecution(workflow_id=task.workflow_id, run_id=run_id))
        except RPCError as error:
            raise Unavailable(f"Temporal did not delete the task's history ({error}). Try again.") from None
        fault_point("history_deleted")
        await tasks.delete_task(self.db, task.id)

    async def _delete_run(self, run: WorkflowExecution) -> None:
        request = DeleteWorkflowExecutionRequest(namespace=self.temporal.namespace, workflow_execution=run)
        try:
            await self.temporal.workflow_service.delete_workflow_execution(request, timeout=RPC_TIMEOUT)
        except RPCError as error:
            if error.status is not RPCStatusCode.NOT_FOUND:
                raise

    async def _start_workflow(
        self, name: str, argument: object, workflow_id: str, task_queue: str | None = None, **options: Any
    ) -> None:
        start_request = self.temporal.start_workflow(
            name,
            argument,
            id=workflow_id,
            task_queue=task_queue or self.settings.task_queue,
            id_conflict_policy=WorkflowIDConflictPolicy.USE_EXISTING,
            request_eager_start=True,
            rpc_timeout=RPC_TIMEOUT,
            **options,
        )
        await try_or_defer_to_reconciliation(start_request)


async def try_or_defer_to_reconciliation(second_step: Awaitable[object]) -> None:
    """Await `second_step`, logging a Temporal failure: the row is committed, so reconciliation repeats the step."""
    try:
        # The SDK keeps retrying a server that is down, whatever each call's timeout.
        async with asyncio.timeout(RPC_TIMEOUT.total_seconds()):
            await second_step
    except TimeoutError:
        log.warning("Temporal did not answer in time; upkeep will try again")
    except RPCError as error:
        if error.status is not RPCStatusCode.NOT_FOUND:
            log.warning("Temporal did not answer (%s); upkeep will try again", error)
