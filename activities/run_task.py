"""Creating the task of a scheduled run, or closing the run with the reason that it has none."""

from dataclasses import dataclass
from datetime import UTC, datetime
from typing import get_args

from taskloom.activities.change_detection import detect_change
from taskloom.activities.source_reading import SourceReadError
from taskloom.client.connection import Client
from taskloom.client.tasks.follow_up import insert_follow_up
from taskloom.client.tasks.intake import PreparedTask
from taskloom.connections.backend import Backend
from taskloom.connections.context import RequestContext
from taskloom.domain.errors import Conflict, NotFound, TaskloomError, Unavailable
from taskloom.domain.faults import fault_point
from taskloom.domain.schedule import LaunchErrorCode, Run, StoredSchedule
from taskloom.scheduling.source_change import SourceChange
from taskloom.scheduling.temporal_sync import resolve_schedule_queue
from taskloom.scheduling.transaction import THREAD_OPEN_ERROR, ScheduleTransaction, open_schedule_transaction
from taskloom.store import accounts, schedule_runs, schedules, source_texts, taint, tasks


@dataclass
class _Launch:
    """What is prepared before the scheduled task is locked, since preparing may call a host or fetch a URL."""

    schedule: StoredSchedule
    task: PreparedTask
    change: SourceChange | None  # None without change detection, or if the source is unchanged


async def create_run_task(backend: Backend, run: Run) -> str | None:
    """The id of the task of `run`, or None if the run was closed without one."""
    schedule = await schedules.get_schedule(backend.db, run.scheduled_task_id)
    assert schedule
    account = await accounts.get_account(backend.db, schedule.owner)
    launch = None
    # Run-now works while paused, and so do its retries.
    is_paused_retry = run.retry_attempt and schedule.state == "paused" and schedule.is_occurrence(_get_due_time(run))
    if account and schedule.state != "deleted" and not is_paused_retry:
        launch = await _prepare_launch(Client(RequestContext(backend, account, "system")), schedule, run)
    async with open_schedule_transaction(backend, schedule) as transaction:
        if transaction.active_run is None or transaction.active_run.id != run.id:
            return None
        if transaction.active_run.conversation_id:
            return transaction.active_run.conversation_id
        task_id = None
        if transaction.alerts is None:
            await transaction.close_run("owner_deleted", "Its owner's account was removed.")
            await transaction.skip_queued_occurrence()
            await schedules.mark_deleted(transaction.sql, schedule.owner, schedule.id)
        elif is_paused_retry:
            await transaction.skip_active_run("missed", "The scheduled task was paused before this retry began.")
        elif launch is None or transaction.schedule.state == "deleted":
            await transaction.close_run("cancelled", "The scheduled task was deleted before this run began.")
        elif isinstance(launch, TaskloomError):
            await transaction.fail_launch(_get_launch_error_code(launch), launch.message)
        else:
            task_id = await _store_task(transaction, run, launch, backend.settings.max_tool_output_chars)
    if task_id:
        fault_point("run_task_stored")
    return task_id


async def _prepare_launch(owner: Client, schedule: StoredSchedule, run: Run) -> _Launch | TaskloomError:
    definition = schedule.definition
    definition.task_queue = await resolve_schedule_queue(owner.backend, schedule)
    try:
        placement = await owner.hosts.select_execution_target(
            definition.execution_target, definition.host_id, definition.workspace, definition.sandbox, need_host=True
        )
        prepared = await owner.tasks.prepare(
            definition.build_task_request(),
            placement=placement,
            scheduled_task_id=schedule.id,
            instructions=schedule.build_instructions(_get_due_time(run)),
            reasoning_effort=definition.reasoning_effort,
        )
        source = definition.change_detection
        change = await detect_change(owner.context, source, run.id, prepared.record) if source else None
    except Unavailable:
        raise  # an outage is retried, and does not fail the run
    except TaskloomError as error:
        return error
    return _Launch(schedule, prepared, change)


async def _store_task(transaction: ScheduleTransaction, run: Run, launch: _Launch, max_text_chars: int) -> str | None:
    sql, schedule, record = transaction.sql, launch.schedule, launch.task.record
    source = schedule.definition.change_detection
    if source and not launch.change:
        await transaction.skip_active_run("unchanged", "Its source is as the last successful run saw it.")
        return None
    try:
        await transaction.apply_monthly_budget(record)
    except Conflict as error:
        await transaction.fail_launch("budget_exceeded", error.message)
        return None
    if not await _insert_task(transaction, launch.task):
        await transaction.skip_active_run("overlap", THREAD_OPEN_ERROR)
        return None
    has_host_text = source and source.command and record.execution_target == "connected_host"
    if schedule.host_text_in_prompt or schedule.host_text_in_notes or has_host_text:
        await taint.mark_received(sql, record.id, "intent" if schedule.host_text_in_prompt else "aside")
    if launch.change:
        await launch.change.add_to_task(sql, record.id, max_text_chars)
        if source == transaction.schedule.definition.change_detection:  # it was not edited during the read
            await source_texts.save_text(sql, run.id, launch.change.text)
    await schedule_runs.attach_task(sql, run.id, record.id)
    return record.id


async def _insert_task(transaction: ScheduleTransaction, prepared: PreparedTask) -> bool:
    """Insert the run's task, as a follow-up if its scheduled task has a thread. False if that thread is in use."""
    sql, schedule, record = transaction.sql, transaction.schedule, prepared.record
    if previous := await transaction.get_thread_task():
        try:
            await insert_follow_up(sql, previous, prepared)
        except (Conflict, NotFound) as error:
            if error.reason in ("thread_open", "not_newest"):
                return False
        else:
            return True
    # The first run, or the thread or its transcript was deleted.
    if schedule.definition.session_mode == "continue":
        record.instructions = schedule.build_instructions(None)  # the system prompt of the later runs too
        await schedules.set_thread_id(sql, schedule.id, record.id)
    await tasks.insert_task(sql, record, prepared.streams, None)
    return True


def _get_due_time(run: Run) -> datetime:
    return datetime.fromtimestamp(run.scheduled_at, UTC)


def _get_launch_error_code(error: TaskloomError) -> LaunchErrorCode:
    codes: tuple[LaunchErrorCode, ...] = get_args(LaunchErrorCode)
    default: LaunchErrorCode = "change_detection_failed" if isinstance(error, SourceReadError) else "invalid_input"
    return next((code for code in codes if code == error.reason), default)
