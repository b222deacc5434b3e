"""Reconciliation of scheduled tasks: record due occurrences, close ended runs and sync Temporal Schedules."""

import logging
from collections.abc import Awaitable, Callable
from datetime import UTC, datetime, timedelta

from temporalio.service import RPCError

from taskloom.connections.backend import Backend
from taskloom.domain.errors import Unavailable
from taskloom.domain.schedule import ScheduledRunInput
from taskloom.scheduling import temporal_sync
from taskloom.scheduling.transaction import open_schedule_transaction
from taskloom.store import schedule_runs, schedules

log = logging.getLogger(__name__)
RECONCILIATION_DELAY = timedelta(seconds=5)  # lets the usual path finish before reconciliation intervenes
RUN_RECONCILIATION_INTERVAL = timedelta(seconds=20)  # during a long rebuild, so that due occurrences do not wait for it


async def reconcile_schedules(backend: Backend) -> None:
    await _reconcile_all_runs(backend)
    drifted = await temporal_sync.find_drifted_schedules(backend)
    reconciled_at = datetime.now(UTC)
    for schedule_id in drifted:
        await _repair_or_log(temporal_sync.sync_temporal_schedule, backend, schedule_id)
        if datetime.now(UTC) - reconciled_at > RUN_RECONCILIATION_INTERVAL:
            await _reconcile_all_runs(backend)
            reconciled_at = datetime.now(UTC)


async def _reconcile_all_runs(backend: Backend) -> None:
    now = datetime.now(UTC)
    overdue = await schedule_runs.list_overdue_schedule_ids(backend.db, now - RECONCILIATION_DELAY)
    for schedule_id in dict.fromkeys([*overdue, *await schedules.list_due_ids(backend.db, now)]):
        await _repair_or_log(_reconcile_runs, backend, schedule_id)


async def _reconcile_runs(backend: Backend, schedule_id: str) -> None:
    schedule = await schedules.get_schedule(backend.db, schedule_id)
    assert schedule
    await temporal_sync.adopt_pause_before_queued_run(backend, schedule)
    async with open_schedule_transaction(backend, schedule) as transaction:
        await transaction.close_run_if_ended()
        pending = await transaction.record_skipped_runs()
        run = transaction.active_run
    cutoff = transaction.now - RECONCILIATION_DELAY
    run_inputs = [ScheduledRunInput(scheduled_task_id=schedule_id, scheduled_at=at) for at in pending if at < cutoff]
    if run and not run.conversation_id and await schedule_runs.is_launch_overdue(backend.db, run.id, cutoff):
        run_inputs.append(ScheduledRunInput(scheduled_task_id=schedule_id, run_id=run.id))
    for run_input in run_inputs:
        await temporal_sync.start_scheduled_run(backend, run_input)


async def _repair_or_log(repair: Callable[[Backend, str], Awaitable[None]], backend: Backend, schedule_id: str) -> None:
    """Call `repair` and log its error, so that one scheduled task does not block the others."""
    try:
        await repair(backend, schedule_id)
    except Unavailable:
        raise
    except RPCError as error:
        log.warning("Temporal rejected the scheduled task %s (%s); the next pass tries again", schedule_id, error)
    except Exception:
        log.exception("Could not repair the scheduled task %s; the next pass tries again", schedule_id)
