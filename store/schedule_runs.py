"""Rows of runs. To open, skip or close one, the caller must hold its scheduled task's lock."""

from collections import Counter
from datetime import datetime, timedelta
from typing import NamedTuple

lazy import asyncpg

from taskloom.domain.schedule import FailureCode, Run, RunStatus, SkipCode
from taskloom.domain.task import generate_id
from taskloom.store import source_texts
from taskloom.store.taint import IS_TAINTED
lazy from taskloom.store.database import Sql

_RUN_COLUMNS = """id, scheduled_task_id, status, error_code, error, task_id as conversation_id, cost_usd,
    retry_attempt, floor(extract(epoch from retry_at))::bigint as retry_at,
    floor(extract(epoch from scheduled_at))::bigint as scheduled_at,
    floor(extract(epoch from fired_at))::bigint as fired_at,
    floor(extract(epoch from finished_at))::bigint as finished_at"""
_NEWEST_FIRST = "order by runs.scheduled_at desc, runs.serial desc"
_LAUNCH_DUE_AT = "greatest(fired_at, retry_at, read_deadline)"  # a run should have its task by then
# Subtasks may incur cost after a run ends, and tasks may be deleted, so take the higher value.
# The collation is the one of the index on `family`.
_RUN_COST = """greatest(runs.cost_usd, (select sum(cost_usd) from taskloom.tasks
    where id = runs.task_id or family = (runs.task_id || ':0') collate "default"))"""


class SkippedRun(NamedTuple):
    scheduled_at: datetime
    error_code: SkipCode
    error: str


class Occurrence(NamedTuple):
    at: datetime
    is_recorded: bool
    is_overlapped: bool  # a run was active at that instant


def _parse_run(row: asyncpg.Record | None) -> Run | None:
    return Run(**row) if row else None


async def get_run(db: Sql, run_id: str) -> Run | None:
    return _parse_run(await db.fetchrow(f"select {_RUN_COLUMNS} from taskloom.scheduled_runs where id = $1", run_id))


async def find_run_at(db: Sql, schedule_id: str, at: datetime) -> Run | None:
    query = f"""select {_RUN_COLUMNS} from taskloom.scheduled_runs
                where (scheduled_task_id, scheduled_at) = ($1, $2) and not manual
                order by retry_attempt desc limit 1"""
    return _parse_run(await db.fetchrow(query, schedule_id, at))


async def find_active_run(db: Sql, schedule_id: str) -> Run | None:
    query = f"select {_RUN_COLUMNS} from taskloom.scheduled_runs where scheduled_task_id = $1 and status = 'running'"
    return _parse_run(await db.fetchrow(query, schedule_id))


async def list_runs(db: Sql, schedule_id: str, limit: int, after: str | None) -> list[Run]:
    cursor_condition = (
        "and (scheduled_at, serial) < (select scheduled_at, serial from taskloom.scheduled_runs where id = $3)"
    )
    rows = await db.fetch(
        f"""select {_RUN_COLUMNS} from taskloom.scheduled_runs runs
            where scheduled_task_id = $1 {cursor_condition if after else ""} {_NEWEST_FIRST} limit $2""",
        *(schedule_id, limit, *([after] if after else [])),
    )
    return [Run(**row) for row in rows]


async def list_recent_runs(db: Sql, owner: str, count: int) -> list[Run]:
    rows = await db.fetch(
        f"""select latest.* from taskloom.scheduled_tasks schedule, lateral (
                select {_RUN_COLUMNS} from taskloom.scheduled_runs runs
                where scheduled_task_id = schedule.id {_NEWEST_FIRST} limit $2) latest
            where owner = $1 and state <> 'deleted'""",
        *(owner, count),
    )
    return [Run(**row) for row in rows]


async def count_runs(db: Sql, schedule_id: str, boundaries: list[datetime]) -> list[Counter[RunStatus]]:
    """The number of runs by status, for each interval between consecutive `boundaries`."""
    rows = await db.fetch(
        """select width_bucket(scheduled_at, $2::timestamptz[]) - 1, status, count(*) from taskloom.scheduled_runs
           where scheduled_task_id = $1 and scheduled_at >= $3 and scheduled_at < $4 group by 1, 2""",
        *(schedule_id, boundaries, boundaries[0], boundaries[-1]),
    )
    counts = [Counter[RunStatus]() for _ in boundaries[1:]]
    for index, status, count in rows:
        counts[index][status] = count
    return counts


async def inspect_occurrences(db: Sql, schedule_id: str, instants: list[datetime]) -> list[Occurrence]:
    rows = await db.fetch(
        """select at,
               exists (select from taskloom.scheduled_runs
                       where (scheduled_task_id, scheduled_at) = ($1, at) and not manual),
               -- Runs never overlap each other, so only the last one started by then can span it.
               (select coalesce(finished_at, 'infinity') > at from taskloom.scheduled_runs
                where scheduled_task_id = $1 and fired_at <= at order by fired_at desc limit 1) is true
           from unnest($2::timestamptz[]) at order by at""",
        *(schedule_id, instants),
    )
    return [Occurrence(*row) for row in rows]


async def open_run(db: Sql, schedule_id: str, run_id: str, scheduled_at: datetime | None) -> None:
    """With `scheduled_at` None, the run is manual."""
    await db.execute(
        """with run as (
               insert into taskloom.scheduled_runs (id, scheduled_task_id, manual, status, scheduled_at, fired_at)
               values ($2, $1, $3::timestamptz is null, 'running', coalesce($3, now()), now())
           ) update taskloom.scheduled_tasks
           set last_run_at = now(), last_run_status = 'running', last_run_task_id = null
           where id = $1""",
        *(schedule_id, run_id, scheduled_at),
    )


async def open_retry_attempt(db: Sql, failed_run_id: str, run_id: str, backoff: timedelta) -> None:
    """Open the next attempt at the occurrence of `failed_run_id`. It is active during its `backoff` too."""
    await db.execute(
        """with run as (
               insert into taskloom.scheduled_runs
                   (id, scheduled_task_id, manual, status, scheduled_at, fired_at, retry_attempt, retry_at)
               select $2, scheduled_task_id, manual, 'running', scheduled_at, clock_timestamp(), retry_attempt + 1,
                   now() + $3
               from taskloom.scheduled_runs where id = $1 returning scheduled_task_id
           ) update taskloom.scheduled_tasks set last_run_status = 'running' from run where id = scheduled_task_id""",
        *(failed_run_id, run_id, backoff),
    )


async def skip_open_run(db: Sql, run_id: str, error_code: SkipCode, error: str) -> None:
    """Close a run that has no task as skipped. It changes neither `failing` nor `skipping`."""
    await db.execute(
        """with run as (
               update taskloom.scheduled_runs set status = 'skipped', error_code = $2, error = $3, finished_at = now()
               where id = $1 returning scheduled_task_id
           ) update taskloom.scheduled_tasks set last_run_status = 'skipped' from run where id = scheduled_task_id""",
        *(run_id, error_code, error),
    )


async def attach_task(db: Sql, run_id: str, task_id: str) -> None:
    await db.execute(
        """with run as (
               update taskloom.scheduled_runs set task_id = $2 where id = $1 returning scheduled_task_id
           ) update taskloom.scheduled_tasks set last_run_task_id = $2, skipping = false
           from run where id = run.scheduled_task_id""",
        *(run_id, task_id),
    )


async def close_run(
    db: Sql, run: Run, error_code: FailureCode | None, error: str | None, at: datetime | None, *, is_whole_run: bool
) -> None:
    """A success publishes its notes and source text, and discards those that failed runs kept for their retries.

    `failing` is unchanged by a person's cancel, and without `is_whole_run`.
    """
    await db.execute(
        f"""with run as (
                update taskloom.scheduled_runs runs
                set status = case when $2::text is null then 'succeeded' else 'failed' end, error_code = $2, error = $3,
                    finished_at = coalesce($4, now()), cost_usd = {_RUN_COST}
                where id = $1
                returning scheduled_task_id, status, task_id, case when $2::text is null then notes end as notes,
                    case when $2::text is null then source_text end as source_text
            ) update taskloom.scheduled_tasks schedule
            set last_run_status = run.status, notes = coalesce(run.notes, schedule.notes),
                source_text = coalesce(run.source_text, schedule.source_text),
                skipping = skipping and run.task_id is not null,
                host_text_in_notes = case when run.notes is null then host_text_in_notes else run.notes <> ''
                    and (select {IS_TAINTED} from taskloom.tasks where id = run.task_id) is not false end,
                failing = case when $2::text = 'cancelled' or not $5 then failing else run.status = 'failed' end
            from run where id = run.scheduled_task_id""",
        *(run.id, error_code, error, at, is_whole_run),
    )
    if error_code is None and is_whole_run:
        query = "update taskloom.scheduled_runs set notes = null where scheduled_task_id = $1 and notes is not null"
        await db.execute(query, run.scheduled_task_id)
        await source_texts.clear_run_texts(db, run.scheduled_task_id)


async def copy_notes(db: Sql, source_task_id: str, run_id: str) -> None:
    """Give a retry's run the notes and source text of the run whose transcript it continues."""
    await db.execute(
        """update taskloom.scheduled_runs
           set (notes, source_text) = (select notes, source_text from taskloom.scheduled_runs where task_id = $1)
           where id = $2""",
        *(source_task_id, run_id),
    )


async def insert_skipped_runs(db: Sql, schedule_id: str, skips: list[SkippedRun]) -> None:
    await db.execute(
        """with runs as (
               insert into taskloom.scheduled_runs
                   (id, scheduled_at, error_code, error, scheduled_task_id, manual, status, finished_at)
               select *, $1, false, 'skipped', now() from unnest($2::text[], $3::timestamptz[], $4::text[], $5::text[])
           ) update taskloom.scheduled_tasks set skipping = true where id = $1""",
        *(schedule_id, [generate_id() for _ in skips], *zip(*skips, strict=True)),
    )


async def save_notes(db: Sql, task_id: str, notes: str) -> bool:
    query = "update taskloom.scheduled_runs set notes = $2 where task_id = $1 and status = 'running' returning true"
    return bool(await db.fetchval(query, task_id, notes))


async def get_cost_since(db: Sql, schedule_id: str, since: datetime) -> float:
    query = f"select sum({_RUN_COST}) from taskloom.scheduled_runs runs where scheduled_task_id = $1 and fired_at >= $2"
    return await db.fetchval(query, schedule_id, since) or 0.0


async def list_overdue_schedule_ids(db: Sql, before: datetime) -> list[str]:
    """The scheduled tasks whose active run never got a task or has one that ended, or whose queue may have stalled."""
    rows = await db.fetch(
        f"""select scheduled_task_id from taskloom.scheduled_runs
            where status = 'running' and case when task_id is null then {_LAUNCH_DUE_AT} < $1
                else not exists (select from taskloom.tasks where id = task_id and finished_at is null) end
            union select id from taskloom.scheduled_tasks schedule
            where queued_at is not null and (state <> 'active' or not exists (
                select from taskloom.scheduled_runs where scheduled_task_id = schedule.id and status = 'running'))""",
        before,
    )
    return [row[0] for row in rows]


async def is_launch_overdue(db: Sql, run_id: str, before: datetime) -> bool:
    query = f"select task_id is null and {_LAUNCH_DUE_AT} < $2 from taskloom.scheduled_runs where id = $1"
    return bool(await db.fetchval(query, run_id, before))


async def delete_expired_runs(db: Sql, days: float) -> None:
    """Delete runs older than `days`, except those needed to detect an overlap or a duplicate, or by a budget."""
    await db.execute(
        f"""delete from taskloom.scheduled_runs where id = any(array(
                select runs.id from taskloom.scheduled_runs runs
                join taskloom.scheduled_tasks schedule on schedule.id = scheduled_task_id
                where finished_at < now() - $1 * interval '1 day'
                    and (state = 'active' and greatest(finished_at, scheduled_at) >= next_due) is not true
                    and scheduled_at < now() - (definition ->> 'grace_min')::float * interval '1 minute'
                    and (fired_at > now() - interval '32 days' and {_RUN_COST} > 0) is not true
                limit 5000))""",
        days,
    )
