"""The Temporal Schedule that is derived from each scheduled task's row.

Temporal's own time zones skip or repeat occurrences around clock changes, so it is given dated UTC times instead.
This module imports the Temporal SDK: import it lazily.
"""

import logging
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from functools import partial
from itertools import groupby

from temporalio import activity
from temporalio.api.schedule.v1 import ScheduleListInfo
from temporalio.api.workflowservice.v1 import ListSchedulesRequest
from temporalio.client import (
    Schedule,
    ScheduleActionExecutionStartWorkflow,
    ScheduleActionStartWorkflow,
    ScheduleAlreadyRunningError,
    ScheduleCalendarSpec,
    ScheduleHandle,
    ScheduleOverlapPolicy,
    SchedulePolicy,
    ScheduleRange,
    ScheduleSpec,
    ScheduleState,
    ScheduleUpdate,
    ScheduleUpdateInput,
)
from temporalio.common import WorkflowIDConflictPolicy
from temporalio.exceptions import WorkflowAlreadyStartedError
from temporalio.service import RPCError, RPCStatusCode
from tenacity import retry, retry_if_not_result, stop_after_delay, wait_fixed

from taskloom.connections.backend import RPC_TIMEOUT, Backend
from taskloom.domain.base import sanitize_text, truncate_text
from taskloom.domain.faults import fault_point
from taskloom.domain.recurrence import describe_series
from taskloom.domain.recurrence.series import LAST_YEAR
from taskloom.domain.schedule import ScheduledRunInput, StoredSchedule
from taskloom.domain.temporal_names import SCHEDULE_ID_PREFIX, SCHEDULED_RUN_WORKFLOW
from taskloom.scheduling.alerts import Alerts
from taskloom.store import schedules

log = logging.getLogger(__name__)
SYNCED_OCCURRENCE_COUNT = 1000  # at least 41 days' worth; refilled when half are used
_MIN_CATCHUP_WINDOW = timedelta(seconds=10)
_MAX_PAUSE_REASON_CHARS = 500
_ACTIVE_NOTE = "Edit it in taskloom. A pause made here holds; other changes are undone."
_PAUSED_NOTE = "Resume it in taskloom; changes made here are undone."
_CALENDAR_FIELDS = ("hour", "day_of_month", "month", "year", "minute", "second")


@contextmanager
def suppress_not_found() -> Iterator[None]:
    try:
        yield
    except RPCError as error:
        if error.status is not RPCStatusCode.NOT_FOUND:
            raise


async def resolve_schedule_queue(backend: Backend, schedule: StoredSchedule) -> str:
    """The stored queue. A version 1 row stores its Temporal Schedule's, or with no Schedule this process's."""
    if schedule.definition.task_queue:
        return schedule.definition.task_queue
    task_queue = backend.settings.task_queue
    with suppress_not_found():
        handle = _get_handle(backend, schedule.id)
        action = (await handle.describe(rpc_timeout=RPC_TIMEOUT)).schedule.action
        if isinstance(action, ScheduleActionStartWorkflow):
            task_queue = action.task_queue
    return await schedules.adopt_task_queue(backend.db, schedule.id, task_queue)


async def sync_temporal_schedule(backend: Backend, schedule_id: str) -> None:
    """Make the Schedule match the row, except that a pause made in Temporal is copied to the row."""
    if (unlocked := await schedules.get_schedule(backend.db, schedule_id)) and unlocked.state != "deleted":
        await resolve_schedule_queue(backend, unlocked)
    while external_pause := await _write_schedule(backend, schedule_id):
        await _store_external_pause(backend, *external_pause)


async def adopt_external_pause(backend: Backend, row: StoredSchedule) -> None:
    """Pause `row` if its Schedule was paused in Temporal. Call it before opening a run that Temporal did not start."""
    if reason := await _fetch_external_pause_reason(backend, row):
        await _store_external_pause(backend, row, reason)


async def adopt_pause_before_queued_run(backend: Backend, row: StoredSchedule) -> None:
    """Call it before a transaction that may close the active run of `row`, since that opens the queued one."""
    is_next_due = row.queued_at or (row.next_due and row.next_due <= datetime.now(UTC))
    if row.definition.overlap_mode == "queue" and is_next_due:
        await adopt_external_pause(backend, row)


async def _write_schedule(backend: Backend, schedule_id: str) -> tuple[StoredSchedule, str] | None:
    """One writer at a time, since Temporal lets an older update win. Returns an external pause's row and reason."""
    async with backend.db.transaction() as sql:
        row = await schedules.lock_for_sync(sql, schedule_id)
        if row is None:
            return None
        upcoming = (
            [] if row.state == "deleted" else row.series.list_upcoming(datetime.now(UTC), SYNCED_OCCURRENCE_COUNT)
        )
        if occurrences := [occurrence for occurrence in upcoming if occurrence.year <= LAST_YEAR]:
            if pause_reason := await _upsert_schedule(backend, row, occurrences):
                return row, pause_reason
        elif pause_reason := await _fetch_external_pause_reason(backend, row):  # its last occurrence may be pending
            return row, pause_reason
        else:
            with suppress_not_found():
                await _get_handle(backend, schedule_id).delete(rpc_timeout=RPC_TIMEOUT)
        refill_at = occurrences[SYNCED_OCCURRENCE_COUNT // 2] if len(occurrences) == SYNCED_OCCURRENCE_COUNT else None
        await schedules.mark_synced(sql, row, max(occurrences, default=None), refill_at)
    return None


async def find_drifted_schedules(backend: Backend) -> list[str]:
    """The scheduled tasks whose Schedule is missing, stale or running out. Two reads, however many there are."""
    listed = await _list_temporal_schedules(backend)
    now = datetime.now(UTC)
    rows = await schedules.list_sync_states(backend.db, list(listed))
    return [row.id for row in rows if row.is_stale or _has_drifted(row, listed.get(row.id), now)]


async def start_scheduled_run(backend: Backend, run_input: ScheduledRunInput, delay: timedelta | None = None) -> None:
    """Start `ScheduledRun` directly. An occurrence gets the Schedule's workflow id for it, so it starts once."""
    schedule = await schedules.get_schedule(backend.db, run_input.scheduled_task_id)
    assert schedule
    suffix = run_input.run_id or f"{run_input.scheduled_at:%Y-%m-%dT%H:%M:%SZ}"
    workflow_id, task_queue = (
        f"{_get_workflow_id_prefix(schedule.id)}-{suffix}",
        await resolve_schedule_queue(backend, schedule),
    )
    start = partial(
        backend.temporal.start_workflow,
        SCHEDULED_RUN_WORKFLOW,
        run_input,
        id=workflow_id,
        task_queue=task_queue,
        start_delay=delay,
        rpc_timeout=RPC_TIMEOUT,
    )
    try:
        await start()
    except WorkflowAlreadyStartedError:
        existing = await backend.temporal.get_workflow_handle(workflow_id).describe(rpc_timeout=RPC_TIMEOUT)
        if existing.task_queue != task_queue:  # `task_queue` was edited, and the previous one may have no worker
            await start(id_conflict_policy=WorkflowIDConflictPolicy.TERMINATE_EXISTING)


async def is_started_by_schedule(backend: Backend, schedule_id: str, caller: activity.Info) -> bool:
    """Whether Temporal's own Schedule started the calling workflow, as a trigger in the Web UI does."""
    if not (caller.workflow_id or "").startswith(_get_workflow_id_prefix(schedule_id)):
        return False
    with suppress_not_found():
        return await _has_action(_get_handle(backend, schedule_id), caller.workflow_run_id)
    return False


# A Schedule records an action just after it has started the workflow.
@retry(
    retry=retry_if_not_result(bool),
    stop=stop_after_delay(2),
    wait=wait_fixed(0.2),
    retry_error_callback=lambda _: False,
)
async def _has_action(handle: ScheduleHandle, workflow_run_id: str | None) -> bool:
    info = (await handle.describe(rpc_timeout=RPC_TIMEOUT)).info
    actions = [*info.running_actions, *(result.action for result in info.recent_actions)]
    return any(
        isinstance(action, ScheduleActionExecutionStartWorkflow) and action.first_execution_run_id == workflow_run_id
        for action in actions
    )


def build_calendar_specs(occurrences: Iterable[datetime]) -> list[ScheduleCalendarSpec]:
    """Specs that match exactly these times. Two that differ in a single field become one."""
    specs: list[tuple[tuple[int, ...], ...]] = [
        ((at.hour,), (at.day,), (at.month,), (at.year,), (at.minute,), (at.second,)) for at in occurrences
    ]
    for axis in range(len(_CALENDAR_FIELDS)):
        merged: dict[tuple[tuple[int, ...], ...], list[int]] = defaultdict(list)
        for spec in specs:
            merged[spec[:axis] + spec[axis + 1 :]] += spec[axis]
        specs = [
            (*other_axes[:axis], tuple(sorted(values)), *other_axes[axis:]) for other_axes, values in merged.items()
        ]
    return [
        ScheduleCalendarSpec(**dict(zip(_CALENDAR_FIELDS, map(_build_ranges, spec), strict=True)), comment=None)
        for spec in specs
    ]


def _build_ranges(values: tuple[int, ...]) -> list[ScheduleRange]:
    sequences = ([value for _, value in group] for _, group in groupby(enumerate(values), lambda at: at[1] - at[0]))
    return [ScheduleRange(sequence[0], sequence[-1]) for sequence in sequences]


def _get_workflow_id_prefix(schedule_id: str) -> str:
    return f"scheduled-run-{schedule_id}"


def _format_note(row: StoredSchedule | schedules.SyncState) -> str:
    note = f"Revision {row.revision}. {_PAUSED_NOTE if row.state == 'paused' else _ACTIVE_NOTE}"
    return f"{row.pause_reason} | {note}" if row.pause_reason else note


async def _fetch_external_pause_reason(backend: Backend, row: StoredSchedule) -> str | None:
    if row.state == "active":
        with suppress_not_found():
            description = await _get_handle(backend, row.id).describe(rpc_timeout=RPC_TIMEOUT)
            return _get_external_pause_reason(row, description.schedule.state)
    return None


def _get_external_pause_reason(row: StoredSchedule, state: ScheduleState) -> str | None:
    """The reason of a pause that was made in Temporal and that `row` lacks, or else None."""
    note = " ".join(sanitize_text(state.note or "").split())
    is_own_pause = row.resumed_revision > row.mirrored_revision or note.endswith(_PAUSED_NOTE)
    if row.state != "active" or not state.paused or is_own_pause:
        return None
    has_reason = note and not note.endswith(_ACTIVE_NOTE)
    return truncate_text(note, _MAX_PAUSE_REASON_CHARS) if has_reason else "Paused in Temporal"


async def _store_external_pause(backend: Backend, row: StoredSchedule, reason: str) -> None:
    """Commit the pause before the Schedule is rewritten, which would make it look like taskloom's own."""
    alerts = await Alerts.for_schedule(backend, row)
    async with backend.db.transaction() as sql:
        has_owner = await schedules.lock_owner(sql, row.owner)
        if not await schedules.pause_schedule(sql, row, reason):
            return
        if has_owner:
            advice = f"It starts no runs until `taskloom schedule resume {row.id[:8]}`."
            await alerts.post(sql, row, "notice", f"was paused in Temporal: {reason}\n\n{advice}")
    log.warning("The scheduled task %s was paused in Temporal: %r", row.id, reason)
    fault_point("external_pause_stored")
    await alerts.start_deliveries(backend)


def _build_schedule(row: StoredSchedule, occurrences: list[datetime], task_queue: str) -> Schedule:
    return Schedule(
        action=ScheduleActionStartWorkflow(
            SCHEDULED_RUN_WORKFLOW,
            ScheduledRunInput(scheduled_task_id=row.id, revision=row.revision),
            id=_get_workflow_id_prefix(row.id),
            task_queue=task_queue,
            static_summary=truncate_text(describe_series(row.series), 200),
        ),
        spec=ScheduleSpec(calendars=build_calendar_specs(occurrences)),
        policy=SchedulePolicy(overlap=ScheduleOverlapPolicy.SKIP, catchup_window=max(row.grace, _MIN_CATCHUP_WINDOW)),
        state=ScheduleState(note=_format_note(row), paused=row.state == "paused"),
    )


def _get_handle(backend: Backend, schedule_id: str) -> ScheduleHandle:
    return backend.temporal.get_schedule_handle(SCHEDULE_ID_PREFIX + schedule_id)


async def _upsert_schedule(backend: Backend, row: StoredSchedule, occurrences: list[datetime]) -> str | None:
    """If the Schedule was paused in Temporal, change nothing and return the reason."""
    task_queue = row.definition.task_queue
    assert task_queue
    pause_reason = None
    schedule = _build_schedule(row, occurrences, task_queue)

    async def replace_schedule(update: ScheduleUpdateInput) -> ScheduleUpdate | None:
        nonlocal pause_reason
        if pause_reason := _get_external_pause_reason(row, update.description.schedule.state):
            return None
        previous = update.description.schedule.action
        if isinstance(previous, ScheduleActionStartWorkflow) and previous.task_queue != task_queue:
            # On a queue with no worker, a ScheduledRun never ends, and SKIP would drop every later one.
            # Terminating it does not stop its task.
            for action in update.description.info.running_actions:
                if isinstance(action, ScheduleActionExecutionStartWorkflow):
                    with suppress_not_found():
                        handle = backend.temporal.get_workflow_handle(action.workflow_id)
                        await handle.terminate(reason="task_queue was changed", rpc_timeout=RPC_TIMEOUT)
        return ScheduleUpdate(schedule)

    try:
        await backend.temporal.create_schedule(SCHEDULE_ID_PREFIX + row.id, schedule, rpc_timeout=RPC_TIMEOUT)
    except ScheduleAlreadyRunningError:
        # In place, because SKIP forgets the run in flight when a Schedule is deleted and made again.
        await _get_handle(backend, row.id).update(replace_schedule, rpc_timeout=RPC_TIMEOUT)
    return pause_reason


async def _list_temporal_schedules(backend: Backend) -> dict[str, ScheduleListInfo]:
    # The raw call, because converting each spec to the SDK's classes would dominate an idle reconciliation.
    request = ListSchedulesRequest(namespace=backend.temporal.namespace, maximum_page_size=1000)
    listed = {}
    while True:
        page = await backend.temporal.workflow_service.list_schedules(request, retry=True, timeout=4 * RPC_TIMEOUT)
        for entry in page.schedules:
            if entry.schedule_id.startswith(SCHEDULE_ID_PREFIX):
                listed[entry.schedule_id.removeprefix(SCHEDULE_ID_PREFIX)] = entry.info
        if not page.next_page_token:
            return listed
        request.next_page_token = page.next_page_token


def _has_drifted(row: schedules.SyncState, info: ScheduleListInfo | None, now: datetime) -> bool:
    """Whether `info` differs from `row`. The listing lags, so a change may cause one harmless extra rebuild."""
    if info is None:
        return row.should_exist
    if row.state == "deleted" or (info.notes, info.paused) != (_format_note(row), row.state == "paused"):
        return True
    if row.state == "paused" or row.next_due is None or row.next_due <= now:
        return False
    # Just after an occurrence, the listing may still begin with it.
    listed_times = (time.ToDatetime(UTC) for time in info.future_action_times)
    return next((at for at in listed_times if at > now), None) != row.next_due
