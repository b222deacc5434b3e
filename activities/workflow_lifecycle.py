"""The local activities at the two ends of `AgentTask`: storing a direct start's task, and cancelling the workflow."""

from collections.abc import Callable
from typing import cast

from temporalio import activity

from taskloom.activities.errors import fail_on_rejection
from taskloom.client.routes import IDEMPOTENCY_KEY
from taskloom.client.tasks.service import Tasks
from taskloom.connections.backend import RPC_TIMEOUT, Backend
from taskloom.connections.context import RequestContext
from taskloom.domain import temporal_names
from taskloom.domain.errors import Forbidden, InvalidInput
from taskloom.domain.task import NewTaskArguments
from taskloom.scheduling.temporal_sync import suppress_not_found
from taskloom.store import accounts
from taskloom.workflows.inputs import DirectStartInput, DirectStartResult


class WorkflowLifecycleActivities:
    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self.all: list[Callable[..., object]] = [self.create_task, self.cancel_workflow]

    @activity.defn(name=temporal_names.CREATE_TASK_ACTIVITY)
    async def create_task(self, start: DirectStartInput) -> DirectStartResult:
        """Store a task of `temporal_start_account` for the calling workflow. Every attempt returns the same task."""
        with fail_on_rejection():
            context = await self._build_context()
            if IDEMPOTENCY_KEY in start.request:
                raise InvalidInput(f"{IDEMPOTENCY_KEY}: unknown key. Temporal deduplicates starts by workflow id.")
            key = f"{context.workflow_id} {start.original_run_id}"
            task = await Tasks(context).submit(idempotency_key=key, **cast(NewTaskArguments, start.request))
        record = task.model_copy(update={"result": None, "output": None})
        return DirectStartResult(task=record, searchable=self._backend.searchable)

    @activity.defn(name=temporal_names.CANCEL_WORKFLOW_ACTIVITY)
    async def cancel_workflow(self) -> None:
        """Request the cancellation of the calling workflow."""
        info = activity.info()
        handle = self._backend.temporal.get_workflow_handle(info.workflow_id or "", run_id=info.workflow_run_id)
        with suppress_not_found():
            await handle.cancel(reason="Its task was cancelled.", rpc_timeout=RPC_TIMEOUT)

    async def _build_context(self) -> RequestContext:
        info, account_name = activity.info(), self._backend.settings.temporal_start_account
        if info.workflow_type != temporal_names.TASK_WORKFLOW:
            raise Forbidden(f"Only {temporal_names.TASK_WORKFLOW} may run this activity. Use execute_task.")
        if not account_name:
            raise Forbidden(
                "Direct starts are disabled. To enable them, set temporal_start_account on taskloom's workers to "
                "the account that is to own the tasks."
            )
        account = await accounts.find_account(self._backend.db, account_name)
        if account is None:
            raise Forbidden(f"temporal_start_account names {account_name!r}, which is no account. Correct the setting.")
        return RequestContext(self._backend, account, "temporal", workflow_id=info.workflow_id)
