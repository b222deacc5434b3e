"""Storing the retry of a failed or cancelled task. Imports the Temporal SDK: import it lazily.

The retry of a scheduled run, or of a subtask of one, is a run of that scheduled task.
"""

from dataclasses import dataclass
from typing import Unpack

from temporalio.service import RPCError

from taskloom.client.tasks import intake
from taskloom.client.tasks.follow_up import find_schedule, resolve_cost_limit
from taskloom.connections.backend import RPC_TIMEOUT, try_or_defer_to_reconciliation
from taskloom.connections.context import RequestContext
from taskloom.domain.errors import Conflict, Unauthorized, Unavailable
from taskloom.domain.faults import fault_point
from taskloom.domain.schedule import ScheduledRunInput, StoredSchedule
from taskloom.domain.task import RetryChanges, TaskArguments, TaskRecord, generate_id
from taskloom.scheduling.source_change import repeat_change
from taskloom.scheduling.temporal_sync import resolve_schedule_queue, start_scheduled_run, suppress_not_found
from taskloom.scheduling.transaction import open_schedule_transaction
from taskloom.store import journal, schedule_runs, taint, tasks, threads, transcripts, trigger_deliveries
from taskloom.store.database import Sql

# After these, the transcript would end the retry in the same way, unless an instruction follows it.
_MODEL_ERROR_CODES = ("agent_failed", "invalid_output", "blank_answer", "finish_not_called", "tool_call_loop")


@dataclass
class Retry:
    context: RequestContext
    previous: TaskRecord
    task_id: str
    digest: str | None  # of the request, if it had an Idempotency-Key
    is_fresh: bool
    changes: RetryChanges  # the model and limits that the request sets

    async def create(self) -> TaskRecord:
        """Store the retry in one transaction, and start it."""
        backend = self.context.backend
        origin = await tasks.get_origin(backend.db, self.previous.id)
        if schedule := await find_schedule(backend.db, origin):
            is_follow_up = await threads.is_schedule_follow_up(backend.db, self.previous.id)
            return await (self._retry_schedule_follow_up(schedule) if is_follow_up else self._create_run(schedule))
        prepared = await self._prepare_task(
            {"task_queue": await self._resolve_queue(None)},
            retries_recurring_run=origin.is_recurring,
            instructions=None if origin.scheduled_task_id else self.previous.instructions,  # a run's name its tools
        )
        async with backend.db.transaction() as sql:
            await threads.link_next_task(sql, self.previous, self.task_id)
            await self._insert_task(sql, prepared)
        fault_point("task_stored")
        await backend.start_task_workflow(prepared.record)
        return prepared.record

    async def _create_run(self, schedule: StoredSchedule) -> TaskRecord:
        backend, previous = self.context.backend, self.previous
        is_whole_run = previous.depth == 0
        prepared = await self._prepare_task(
            {
                "task_queue": await self._resolve_queue(schedule),
                "max_cost_usd": resolve_cost_limit(schedule, previous, {**self.changes}),
                "notify": schedule.definition.notify_mode
                if is_whole_run
                else "all",  # the schedule transaction reports only a whole run's failure
            },
            retries_recurring_run=True,
            scheduled_task_id=schedule.id,
            depth=previous.depth,
        )
        retry, run_id = prepared.record, generate_id()
        async with open_schedule_transaction(backend, schedule) as runs:
            await threads.link_next_task(runs.sql, previous, self.task_id)
            await runs.open_manual_run(run_id)
            await runs.apply_monthly_budget(retry)
            if is_whole_run:
                retry.instructions = runs.schedule.replace_notes(previous.instructions or "")
            await self._insert_task(runs.sql, prepared)
            await schedule_runs.attach_task(runs.sql, run_id, retry.id)
            if self.is_fresh:
                await repeat_change(runs.sql, previous.id, retry.id, run_id, backend.settings.max_tool_output_chars)
            else:
                await schedule_runs.copy_notes(runs.sql, previous.id, run_id)
            if is_whole_run and runs.schedule.host_text_in_notes:
                await taint.mark_received(runs.sql, retry.id, "aside")
        fault_point("task_stored")
        await try_or_defer_to_reconciliation(
            start_scheduled_run(backend, ScheduledRunInput(scheduled_task_id=schedule.id, run_id=run_id))
        )
        return retry

    async def _retry_schedule_follow_up(self, schedule: StoredSchedule) -> TaskRecord:
        """Like the follow-up that it retries, it is not a run, but counts against the budget of `schedule`."""
        backend, previous = self.context.backend, self.previous
        prepared = await self._prepare_task(
            {"max_cost_usd": resolve_cost_limit(schedule, previous, {**self.changes})},
            retries_recurring_run=True,
            scheduled_task_id=schedule.id,
            depth=previous.depth,
            instructions=previous.instructions,
        )
        async with open_schedule_transaction(backend, schedule) as runs:
            await threads.link_next_task(runs.sql, previous, self.task_id)
            await runs.apply_monthly_budget(prepared.record)
            await self._insert_task(runs.sql, prepared)
            await threads.add_schedule_follow_up(runs.sql, schedule.id, self.task_id)
        fault_point("task_stored")
        await backend.start_task_workflow(prepared.record)
        return prepared.record

    async def _resolve_queue(self, schedule: StoredSchedule | None) -> str | None:
        """A version 1 task has its queue only on its workflow. None, the setting, if that history is gone."""
        backend, task_queue = self.context.backend, self.previous.task_queue
        try:
            if schedule:
                return await resolve_schedule_queue(backend, schedule)
            if task_queue is None:
                with suppress_not_found():
                    handle = backend.temporal.get_workflow_handle(self.previous.workflow_id)
                    task_queue = (await handle.describe(rpc_timeout=RPC_TIMEOUT)).task_queue
        except RPCError as error:
            raise Unavailable(f"Temporal did not give the task's queue ({error}). Try again shortly.") from None
        return task_queue

    async def _prepare_task(
        self, overrides: TaskArguments, **record_fields: Unpack[intake.RecordFields]
    ) -> intake.PreparedTask:
        previous = self.previous
        changes: TaskArguments = {**self.changes, **overrides}
        return await intake.prepare_task(
            self.context,
            previous.build_retry_request(**changes),
            intake.get_placement(previous) if previous.host_id else None,
            {
                "id": self.task_id,
                "retry_of": previous.id,
                "thread_id": previous.thread_id,
                "trigger_id": previous.trigger_id,
                "reasoning_effort": previous.reasoning_effort,
                "approved_rules": previous.approved_rules,
                **record_fields,
            },
        )

    async def _insert_task(self, sql: Sql, prepared: intake.PreparedTask) -> None:
        previous = self.previous
        if not await tasks.insert_task(sql, prepared.record, prepared.streams, self.digest):
            raise Unauthorized("Your account has been removed. Ask an admin for a new one.")
        if self.is_fresh:
            if previous.trigger_id:
                await trigger_deliveries.copy_payload_output(sql, previous.id, self.task_id)
            return
        has_entries = await transcripts.continue_transcript(sql, previous.id, previous.firing, self.task_id)
        if previous.rounds and not has_entries:
            raise Conflict("The task's transcript was not kept, so it could repeat its steps. Set fresh.")
        if previous.error_code in _MODEL_ERROR_CODES:
            await journal.add_instruction(sql, self.task_id, f"That attempt failed: {previous.error} Try again.")
