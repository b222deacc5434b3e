"""A transaction that holds one scheduled task's lock, to open, skip and close its runs and to alert its owner.

A run and its alert are committed together, so neither is lost or repeated without the other.
"""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from itertools import takewhile

from taskloom.domain.errors import Conflict
from taskloom.domain.faults import fault_point
from taskloom.domain.schedule import FailureCode, LaunchErrorCode, Run, ScheduledRunInput, SkipCode, StoredSchedule
from taskloom.domain.state import TaskStatus
from taskloom.domain.task import TaskRecord, generate_id
from taskloom.scheduling.alerts import AlertKind, Alerts
from taskloom.store import schedule_runs, schedules, tasks, threads
from taskloom.store.schedule_runs import SkippedRun
lazy from taskloom.connections.backend import Backend, try_or_defer_to_reconciliation
lazy from taskloom.scheduling.temporal_sync import start_scheduled_run
lazy from taskloom.store.database import Sql

_OVERLAP_ERROR = "The run before it had not ended. Answer or cancel that run, or space the occurrences further apart."
THREAD_OPEN_ERROR = "A task of the thread that its runs continue has not ended."
_SUPERSEDED_ERROR = "A later occurrence was due before it could start, and only the newest runs late."
_DEQUEUED_ERROR = "It was waiting for the run before it when the scheduled task was paused or edited."
_FIRST_BACKOFF, _BACKOFF_FACTOR = timedelta(seconds=5), 3


@dataclass
class ScheduleTransaction:
    sql: Sql
    schedule: StoredSchedule
    alerts: Alerts | None  # None when the owner's account was removed
    active_run: Run | None
    now: datetime
    # A queued occurrence or retry attempt that this transaction opened, with the delay of its workflow.
    unstarted_runs: dict[str, timedelta | None] = field(default_factory=dict)

    async def open_manual_run(self, run_id: str) -> None:
        """Open a run that has no occurrence: run-now, or a retry. Raises `Conflict` if it would overlap."""
        await self.close_run_if_ended()
        await self.record_skipped_runs()
        if (run := self.active_run) and run.retry_at and not run.conversation_id:
            retry_at = self.schedule.series.format_local(datetime.fromtimestamp(run.retry_at, UTC))
            raise Conflict(f"A run of this scheduled task could not start, and is retried at {retry_at}. Wait for it.")
        if self.active_run or (self.schedule.queued_at and self.schedule.state == "active"):
            raise Conflict("A run of this scheduled task is in flight. Wait for it to end, or cancel its task.")
        if await self._is_busy():
            raise Conflict(f"{THREAD_OPEN_ERROR} Wait for it to end, or cancel it.")
        await self._open_run(run_id, None)

    async def open_or_skip_run(self, at: datetime, *, is_trigger: bool) -> None:
        """Open, queue or skip the run of `at`, if that is an unrecorded due occurrence or a trigger in Temporal."""
        if at in await (self.record_skipped_runs(at) if is_trigger else self.record_skipped_runs()):
            await self.open_queued_run()
            if not await self._is_busy():
                await self._open_run(generate_id(), at)
            elif not await self._try_queue(at):
                error = _OVERLAP_ERROR if self.active_run else THREAD_OPEN_ERROR
                await self._insert_skipped_runs([SkippedRun(at, "overlap", error)])
            await self.record_skipped_runs()

    async def open_queued_run(self) -> None:
        """Open the run of the queued occurrence, if there is one and nothing would overlap it."""
        if (at := self.schedule.queued_at) is None:
            return
        if self.schedule.state != "active":
            await self.skip_queued_occurrence()
        elif not await self._is_busy():
            await self.record_skipped_runs()  # occurrences that came while this one waited must not be queued
            await self._set_queued_occurrence(None)
            await self._open_run(run_id := generate_id(), at)
            self.unstarted_runs[run_id] = None

    async def skip_queued_occurrence(self) -> None:
        if at := self.schedule.queued_at:
            await self._set_queued_occurrence(None)
            await self._insert_skipped_runs([SkippedRun(at, "overlap", _DEQUEUED_ERROR)])

    async def get_thread_task(self) -> TaskRecord | None:
        """With `session_mode: continue`, the newest task of the thread that the next run follows up."""
        thread_id = self.schedule.thread_id if self.schedule.definition.session_mode == "continue" else None
        return await threads.get_newest_task(self.sql, thread_id) if thread_id else None

    async def apply_monthly_budget(self, task: TaskRecord) -> None:
        """Cap the task's `max_cost_usd` at what is left of this month's budget. Raises `Conflict` if nothing is."""
        if (budget := self.schedule.definition.monthly_budget_usd) is None:
            return
        month_start = self.schedule.get_month_start(self.now)
        spent = await schedule_runs.get_cost_since(self.sql, self.schedule.id, month_start)
        spent += await threads.get_follow_up_cost_since(self.sql, self.schedule.id, month_start)
        if spent >= budget:
            raise Conflict(
                f"The scheduled task has spent this month's budget of ${budget:,.10g}. "
                "Raise monthly_budget_usd, or wait for the 1st.",
                reason="budget_exceeded",
            )
        if task.max_cost_usd is None or budget - spent <= task.max_cost_usd:
            task.max_cost_usd, task.cost_limit_source = budget - spent, "monthly_budget_usd"

    async def record_skipped_runs(self, *trigger_times: datetime) -> list[datetime]:
        """Record each due occurrence, or one of `trigger_times`, that can no longer run, and return the others."""
        schedule = self.schedule
        due = self._list_due_occurrences()
        skips, pending = [], []
        for at, is_recorded, is_overlapped in await schedule_runs.inspect_occurrences(
            self.sql, schedule.id, [*{*due, *trigger_times}]
        ):
            if is_recorded or at == schedule.queued_at:
                continue
            if is_overlapped:
                if not await self._try_queue(at):
                    skips.append(SkippedRun(at, "overlap", _OVERLAP_ERROR))
            elif self.now - at > schedule.grace:
                cause = f"It could not start within {schedule.definition.grace_min:g} minutes of its time."
                skips.append(
                    SkippedRun(at, "missed", f"{cause} Keep Temporal and a worker running, or raise grace_min.")
                )
            elif at not in trigger_times and at < due[-1]:
                skips.append(SkippedRun(at, "missed", _SUPERSEDED_ERROR))
            else:
                pending.append(at)
        await self._insert_skipped_runs(skips)
        if due:
            schedule.next_due = min({*pending} & {*due}, default=None) or next(
                schedule.series.iterate_after(self.now), None
            )
            await schedules.set_next_due(self.sql, schedule.id, schedule.next_due)
        return pending

    async def skip_pending_occurrences(self, pending: list[datetime]) -> None:
        """Record `pending` as missed before the rule changes, since the new rule would not produce them."""
        await self._insert_skipped_runs(
            [SkippedRun(at, "missed", "Its timing was changed before it could start.") for at in pending]
        )

    async def close_run_if_ended(self) -> None:
        """Close the active run with its task's outcome, if that task has ended."""
        if not (self.active_run and self.active_run.conversation_id):
            return
        task = await tasks.get_task(self.sql, self.active_run.conversation_id)
        if task is None:
            await self.close_run("task_deleted", "Its task was deleted before the outcome was recorded.")
        elif task.status is TaskStatus.COMPLETED:
            await self.close_run(None, None, task.finished_at, is_whole_run=task.depth == 0)
        elif task.is_terminal():
            error_code: FailureCode = task.error_code or ("failed" if task.status is TaskStatus.FAILED else "cancelled")
            await self.close_run(error_code, task.error, task.finished_at, is_whole_run=task.depth == 0)

    async def fail_launch(self, error_code: LaunchErrorCode, error: str) -> None:
        """Close the active run, which has no task. Within `max_retries`, open its next attempt instead of alerting."""
        run = self.active_run
        assert run
        is_last_attempt = run.retry_attempt >= self.schedule.definition.max_retries
        await self.close_run(error_code, error, is_whole_run=is_last_attempt)
        if not is_last_attempt:
            backoff = _FIRST_BACKOFF * _BACKOFF_FACTOR**run.retry_attempt
            await schedule_runs.open_retry_attempt(self.sql, run.id, run_id := generate_id(), backoff)
            self.active_run = await schedule_runs.get_run(self.sql, run_id)
            self.unstarted_runs[run_id] = backoff

    async def skip_active_run(self, error_code: SkipCode, error: str) -> None:
        """Close the active run, which has no task, with no alert and no effect on a streak."""
        run, self.active_run = self.active_run, None
        assert run
        await schedule_runs.skip_open_run(self.sql, run.id, error_code, error)

    async def close_run(
        self,
        error_code: FailureCode | None,
        error: str | None,
        at: datetime | None = None,
        *,
        is_whole_run: bool = True,
    ) -> None:
        """Close the active run. Without `is_whole_run`, as for a subtask's retry, no alert or streak follows."""
        run, self.active_run = self.active_run, None
        assert run
        await schedule_runs.close_run(self.sql, run, error_code, error, at, is_whole_run=is_whole_run)
        if not is_whole_run:
            return
        task_id, failing = run.conversation_id, self.schedule.failing
        if error_code == "cancelled":
            await self._post_alert("notice", "had its run cancelled.", task_id)
        elif error_code is None and failing:
            await self._post_alert("notice", "is working again.", task_id)
        elif error_code and not failing:
            command = f"task retry {task_id[:8]}" if task_id else f"schedule run {self.schedule.id[:8]}"
            advice = f"Try again with `taskloom {command}`. You will hear no more of this until a run succeeds."
            await self._post_alert("failure", f"failed ({error_code}). {error}\n\n{advice}", task_id)

    async def _is_busy(self) -> bool:
        """Whether a new run would be an overlap."""
        if self.active_run:
            return True
        thread_task = await self.get_thread_task()
        return thread_task is not None and not thread_task.is_terminal()

    async def _try_queue(self, at: datetime) -> bool:
        can_queue = self.schedule.definition.overlap_mode == "queue" and self.schedule.queued_at is None
        if can_queue:
            await self._set_queued_occurrence(at)
        return can_queue

    async def _set_queued_occurrence(self, at: datetime | None) -> None:
        self.schedule.queued_at = at
        await schedules.set_queued_occurrence(self.sql, self.schedule.id, at)

    async def _open_run(self, run_id: str, scheduled_at: datetime | None) -> None:
        await schedule_runs.open_run(self.sql, self.schedule.id, run_id, scheduled_at)
        self.active_run = await schedule_runs.find_active_run(self.sql, self.schedule.id)

    def _list_due_occurrences(self) -> list[datetime]:
        first = self.schedule.next_due
        if self.schedule.state != "active" or first is None or first > self.now:
            return []
        return list(
            takewhile(lambda at: at <= self.now, self.schedule.series.iterate_after(first - timedelta(seconds=1)))
        )

    async def _insert_skipped_runs(self, skips: list[SkippedRun]) -> None:
        if not skips:
            return
        await schedule_runs.insert_skipped_runs(self.sql, self.schedule.id, skips)
        if not self.schedule.skipping:
            at, code, error = skips[0]
            advice = f"Later skips in a row are only listed, by `taskloom schedule runs {self.schedule.id[:8]}`."
            await self._post_alert(
                "notice", f"skipped its run of {self.schedule.series.format_local(at)} ({code}). {error}\n\n{advice}"
            )
        self.schedule.skipping = True

    async def _post_alert(self, kind: AlertKind, summary: str, task_id: str | None = None) -> None:
        if self.alerts:
            await self.alerts.post(self.sql, self.schedule, kind, summary, task_id)


@asynccontextmanager
async def open_schedule_transaction(backend: Backend, schedule: StoredSchedule) -> AsyncIterator[ScheduleTransaction]:
    """Lock the scheduled task and read it again. Inside the block, query only through the transaction's `sql`.

    If the block leaves no run active, the queued occurrence is opened in the same commit.
    """
    alerts = await Alerts.for_schedule(backend, schedule)
    async with backend.db.transaction() as sql:
        has_owner = await schedules.lock_owner(sql, schedule.owner)
        locked = await schedules.lock_schedule(sql, schedule.id)
        active_run = await schedule_runs.find_active_run(sql, schedule.id)
        transaction = ScheduleTransaction(sql, locked, alerts if has_owner else None, active_run, datetime.now(UTC))
        yield transaction
        await transaction.open_queued_run()
    await alerts.start_deliveries(backend)
    for run_id, delay in transaction.unstarted_runs.items():
        fault_point("next_run_opened")
        run_input = ScheduledRunInput(scheduled_task_id=schedule.id, run_id=run_id)
        await try_or_defer_to_reconciliation(start_scheduled_run(backend, run_input, delay))
