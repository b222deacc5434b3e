"""The activities of the `Upkeep` workflow: reconciliation, which normally finds nothing to do, and retention."""

import json
import logging
import time
from datetime import UTC, datetime, timedelta

from temporalio import activity
from temporalio.client import WorkflowExecutionStatus

from taskloom.activities.heartbeat import send_heartbeats
from taskloom.activities.schedule_reconciliation import reconcile_schedules
from taskloom.activities.transitions import commit_transition
from taskloom.client.trigger_dispatch import dispatch_all_deliveries
from taskloom.connections.backend import RPC_TIMEOUT, Backend
from taskloom.connections.task_workflows import describe_workflow, get_task_id
from taskloom.domain import temporal_names
from taskloom.domain.following import FollowedTasks
from taskloom.domain.state import TERMINAL_STATUSES, TaskStatus
from taskloom.domain.task import TaskRecord, get_workflow_id
from taskloom.store import events, files, hosts, reconciliation, schedule_runs, tasks, triggers, worktrees
from taskloom.workflows.inputs import TransitionRequest

log = logging.getLogger(__name__)
_IS_RUNNING = "ExecutionStatus = 'Running'"


class ReconciliationActivities:
    def __init__(self, backend: Backend) -> None:
        self._backend, self._db, self._settings = backend, backend.db, backend.settings
        self._next_comparison_at = 0.0
        self._task_queues = {backend.settings.task_queue}
        self.all = [self.reconcile_tasks, self.reconcile_schedules, self.delete_expired_data]

    @activity.defn(name=temporal_names.RECONCILE_TASKS_ACTIVITY)
    async def reconcile_tasks(self) -> None:
        settings, db = self._settings, self._db
        followed = self._backend.get_followed_tasks and self._backend.get_followed_tasks()
        with send_heartbeats():
            now = await reconciliation.get_database_time(db)
            if followed and (last_pass := await reconciliation.get_last_pass_time(db, settings.task_queue)):
                await reconciliation.add_suspension(db, settings.task_queue, last_pass, now, followed)
            capacity = (settings.max_concurrent_tasks, settings.max_concurrent_per_owner)
            await self._backend.wake_tasks(await reconciliation.grant_free_slots(db, *capacity, followed))
            due_before = now - timedelta(seconds=3)
            self._task_queues = {settings.task_queue, *await reconciliation.list_task_queues(db)}
            await self._reconcile_overdue_tasks(due_before, followed)
            for task_id in await self._find_tasks_without_workflow():
                await self._reconcile_task(task_id)
            if undelivered_ids := await reconciliation.list_undelivered_message_ids(db):
                running_ids = await self._list_ids(temporal_names.DELIVERY_WORKFLOW, temporal_names.DELIVERY_ID_PREFIX)
                for message_id in set(undelivered_ids) - running_ids:
                    await self._backend.start_delivery(message_id)
            await reconciliation.record_pass(db, settings.task_queue)

    @activity.defn(name=temporal_names.RECONCILE_SCHEDULES_ACTIVITY)
    async def reconcile_schedules(self) -> None:
        if self._backend.get_followed_tasks:  # scheduled runs and webhook deliveries wait for `up`
            return
        with send_heartbeats():
            await reconcile_schedules(self._backend)
            await dispatch_all_deliveries(self._backend)

    @activity.defn(name=temporal_names.DELETE_EXPIRED_DATA_ACTIVITY)
    async def delete_expired_data(self) -> None:
        with send_heartbeats():
            await hosts.delete_stale_calls(self._db)
            await files.delete_expired_files(self._db)
            await events.delete_expired_events(self._db)
            await triggers.delete_expired_rows(self._db, self._settings.retention_days)
            if days := self._settings.retention_days:
                await reconciliation.delete_expired_cron_runs(self._db, days)
                await schedule_runs.delete_expired_runs(self._db, days)
                for task_id in await reconciliation.list_expired_task_ids(self._db, days):
                    if task := await tasks.get_task(self._db, task_id):
                        if task.worktree:
                            await worktrees.mark_expired(self._db, task.worktree.id)
                        await self._backend.delete_task(task)

    async def _reconcile_overdue_tasks(self, due_before: datetime, followed: FollowedTasks | None) -> None:
        """Stops at a batch whose workflows all wait for a worker, since more batches would add to the workers' load."""
        while True:
            task_ids = await reconciliation.claim_overdue_wakeups(self._db, due_before, followed)
            if not any([await self._reconcile_task(task_id) for task_id in task_ids]):
                return

    async def _find_tasks_without_workflow(self) -> set[str]:
        """Open tasks whose workflow may be gone. All ids are compared only if there are more rows than workflows."""
        workflow_type, id_prefix = temporal_names.TASK_WORKFLOW, temporal_names.TASK_ID_PREFIX
        closed_after = (datetime.now(UTC) - timedelta(minutes=5)).isoformat()
        is_aborted = f"ExecutionStatus in ('Terminated', 'TimedOut') and CloseTime > '{closed_after}'"
        aborted_ids = await self._list_ids(workflow_type, id_prefix, is_aborted)
        task_ids = set(await reconciliation.filter_open_ids(self._db, list(aborted_ids)))
        if (started_at := time.monotonic()) < self._next_comparison_at:
            return task_ids
        counts = await tasks.count_by_status(self._db, None)
        open_count = sum(count for status, count in counts.items() if status not in TERMINAL_STATUSES)
        if open_count > (await self._backend.temporal.count_workflows(self._build_query(workflow_type))).count:
            task_ids |= await tasks.list_indexed_open_ids(self._db) - await self._list_ids(workflow_type, id_prefix)
        # Temporal's count lags on a busy system, and listing thousands takes seconds. Spend 1% of the time on it.
        self._next_comparison_at = started_at + min(100 * (time.monotonic() - started_at), 600)
        return task_ids

    def _build_query(self, workflow_type: str, condition: str = _IS_RUNNING) -> str:
        task_queues = ", ".join(json.dumps(name, ensure_ascii=False) for name in self._task_queues)
        return f"WorkflowType = '{workflow_type}' and TaskQueue in ({task_queues}) and {condition}"

    async def _list_ids(self, workflow_type: str, id_prefix: str, condition: str = _IS_RUNNING) -> set[str]:
        """The ids, without `id_prefix`, of the workflows that match `condition`."""
        executions = self._backend.temporal.list_workflows(self._build_query(workflow_type, condition))
        return {get_task_id(execution).removeprefix(id_prefix) async for execution in executions}

    async def _reconcile_task(self, task_id: str) -> bool:
        """Wake the task's workflow, start it if it is missing, or cancel the task if its workflow has closed.

        False if the workflow is only waiting for a worker.
        """
        workflow_id = await tasks.find_workflow_id(self._db, task_id) or get_workflow_id(task_id)
        description = await describe_workflow(self._backend.temporal, workflow_id, RPC_TIMEOUT)
        status = description.status if description else None
        if description and description.raw_description.HasField("pending_workflow_task"):
            return False
        if description and get_task_id(description) != task_id:  # another workflow has taken a direct start's id
            status = WorkflowExecutionStatus.TERMINATED
        if status in (WorkflowExecutionStatus.RUNNING, WorkflowExecutionStatus.CONTINUED_AS_NEW):
            await self._backend.wake_task(task_id)
        elif (task := await tasks.get_task(self._db, task_id)) and not task.is_terminal():
            await (self._cancel_task(task, status.name) if status else self._restart_workflow(task))
        return True

    async def _restart_workflow(self, task: TaskRecord) -> None:
        question = await tasks.get_stored_question(self._db, task.id)
        await self._backend.start_task_workflow(task.model_copy(update={"question": question}))

    async def _cancel_task(self, task: TaskRecord, workflow_status: str) -> None:
        state, reason = task.get_state(), f"Its workflow was ended in Temporal ({workflow_status.lower()})."
        state.transition(TaskStatus.CANCELLED, "temporal", reason)
        state.error_code, state.error = "cancelled", reason
        request = TransitionRequest(
            task_id=task.id, from_version=task.version, state=state, entered=TaskStatus.CANCELLED
        )
        await commit_transition(self._backend, request)
