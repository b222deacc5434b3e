"""The activities of the `ScheduledRun` workflow: open a run and create its task, then record the task's outcome.

Any Temporal client can call these with any input, so the input only selects among the runs that the rows allow.
"""

import asyncio
import time
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from typing import Any

from temporalio import activity
from temporalio.exceptions import ApplicationError, ApplicationErrorCategory

from taskloom.activities.heartbeat import send_heartbeats
from taskloom.activities.run_task import create_run_task
from taskloom.connections.backend import Backend
from taskloom.domain import temporal_names
from taskloom.domain.base import sanitize_text
from taskloom.domain.faults import fault_point
from taskloom.domain.recurrence.series import FIRST_YEAR
from taskloom.domain.schedule import Run, ScheduledRunInput, StoredSchedule
from taskloom.domain.state import TaskStatus
from taskloom.scheduling.temporal_sync import (
    adopt_external_pause,
    adopt_pause_before_queued_run,
    is_started_by_schedule,
)
from taskloom.scheduling.transaction import open_schedule_transaction
from taskloom.store import schedule_runs, schedules, tasks
from taskloom.workflows.inputs import LaunchResult

# How far Temporal's clock may be ahead of this worker's. Past it, reconciliation starts the occurrence once it is due.
_MAX_CLOCK_SKEW = timedelta(seconds=5)


class ScheduledRunActivities:
    def __init__(self, backend: Backend) -> None:
        self.backend = backend
        self.all: list[Callable[..., Any]] = [self.launch_run, self.finish_run]

    @activity.defn(name=temporal_names.LAUNCH_RUN_ACTIVITY)
    async def launch_run(self, run_input: ScheduledRunInput) -> LaunchResult | None:
        """None when there is nothing to wait for. Each attempt resumes from what the previous one stored."""
        with send_heartbeats():
            return await self._launch_run(run_input)

    async def _launch_run(self, run_input: ScheduledRunInput) -> LaunchResult | None:
        db = self.backend.db
        schedule = await schedules.get_schedule(db, sanitize_text(run_input.scheduled_task_id))
        if schedule is None:
            return None
        run = await schedule_runs.get_run(db, sanitize_text(run_input.run_id)) if run_input.run_id else None
        self._defer_unless_followed(run)
        if not run_input.run_id:
            run = await self._open_timed_run(schedule, run_input)
        if run is None or run.scheduled_task_id != schedule.id or run.status != "running":
            return None
        if run.retry_at and (run_input.run_id is None or run.retry_at > time.time() + _MAX_CLOCK_SKEW.total_seconds()):
            return None  # a retry attempt has a workflow of its own, which starts when the backoff ends
        task_id = run.conversation_id or await create_run_task(self.backend, run)
        if task_id is None:
            return None
        task = await tasks.get_task(db, task_id)
        return LaunchResult(
            run=ScheduledRunInput(scheduled_task_id=run.scheduled_task_id, run_id=run.id),
            task=task if task and task.status is TaskStatus.PENDING else None,
            searchable=self.backend.searchable,
        )

    @activity.defn(name=temporal_names.FINISH_RUN_ACTIVITY)
    async def finish_run(self, run_input: ScheduledRunInput) -> bool:
        """Whether the run's end is recorded. An on-demand worker records nothing."""
        fault_point("run_task_ended")
        schedule = await schedules.get_schedule(self.backend.db, sanitize_text(run_input.scheduled_task_id))
        if schedule is None:
            return True
        if self.backend.get_followed_tasks:
            return False
        await adopt_pause_before_queued_run(self.backend, schedule)
        async with open_schedule_transaction(self.backend, schedule) as transaction:
            await transaction.close_run_if_ended()
            await transaction.record_skipped_runs()
        return transaction.active_run is None or transaction.active_run.id != run_input.run_id

    def _defer_unless_followed(self, run: Run | None) -> None:
        """An on-demand worker starts only a retry that a command follows. Other runs are retried until `up` runs."""
        get_followed_tasks = self.backend.get_followed_tasks
        if get_followed_tasks and not (run and run.conversation_id in get_followed_tasks().task_ids):
            raise ApplicationError("Scheduled runs wait for `taskloom up`.", category=ApplicationErrorCategory.BENIGN)

    async def _open_timed_run(self, schedule: StoredSchedule, run_input: ScheduledRunInput) -> Run | None:
        """The run of an occurrence that is due by the row, or of a trigger of the Temporal Schedule."""
        at = run_input.scheduled_at
        if at is None or at.tzinfo is None or at.year < FIRST_YEAR or at > datetime.now(UTC) + _MAX_CLOCK_SKEW:
            return None
        if (seconds_early := (at - datetime.now(UTC)).total_seconds()) > 0:
            await asyncio.sleep(seconds_early + 0.01)
        if run_input.revision is None:  # reconciliation started it, perhaps because the Schedule is paused
            await adopt_external_pause(self.backend, schedule)
        # A Schedule of an older revision may still fire at a time that the rule no longer has.
        is_trigger = (
            run_input.revision == schedule.revision
            and not schedule.is_occurrence(at)
            and await is_started_by_schedule(self.backend, schedule.id, activity.info())
        )
        async with open_schedule_transaction(self.backend, schedule) as transaction:
            if transaction.schedule.state == "active":
                await transaction.close_run_if_ended()
                await transaction.open_or_skip_run(at, is_trigger=is_trigger)
            run = await schedule_runs.find_run_at(transaction.sql, schedule.id, at)
        fault_point("run_opened")
        return run
