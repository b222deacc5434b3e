"""Queries for reconciliation after a crash or a restore, for retention, and for health metrics."""

from datetime import datetime

from taskloom.domain.following import FollowedTasks
from taskloom.domain.state import TERMINAL_STATUSES, TaskStatus
from taskloom.store import transcripts
from taskloom.store.tasks import IS_AWAITED
from taskloom.store.transitions import dump_followed
lazy from taskloom.store.database import Sql


async def _fetch_ids(db: Sql, query: str, *args: object) -> list[str]:
    return [row[0] for row in await db.fetch(query, *args)]


async def claim_overdue_wakeups(db: Sql, due_before: datetime, followed: FollowedTasks | None) -> list[str]:
    """Up to 50 tasks whose workflow should have read the row by `due_before`. Their `wake_due` is reset to now."""
    return await _fetch_ids(
        db,
        """update taskloom.tasks set wake_due = now() where id in (
               select id from taskloom.tasks where wake_due < $1 and finished_at is null
                   and (cancel is not null or taskloom.is_followed(id, $2))
               order by wake_due limit 50 for no key update skip locked) returning id""",
        *(due_before, dump_followed(followed)),
    )


async def record_pass(db: Sql, task_queue: str) -> None:
    await db.execute(
        """insert into taskloom.upkeep_passes values ($1, now())
           on conflict (task_queue) do update set completed_at = now()""",
        task_queue,
    )


async def get_last_pass_time(db: Sql, task_queue: str) -> datetime | None:
    query = "select completed_at from taskloom.upkeep_passes where task_queue = $1"
    completed_at: datetime | None = await db.fetchval(query, task_queue)
    return completed_at


async def get_seconds_since_last_pass(db: Sql, task_queue: str | None = None) -> float | None:
    """On `task_queue`, or else on any queue. None before the first pass."""
    seconds: float | None = await db.fetchval(
        """select extract(epoch from now() - max(completed_at))::float from taskloom.upkeep_passes
           where task_queue = coalesce($1, task_queue)""",
        task_queue,
    )
    return seconds


async def list_task_queues(db: Sql) -> list[str]:
    """Every queue on which reconciliation has run."""
    return await _fetch_ids(db, "select task_queue from taskloom.upkeep_passes")


async def add_suspension(
    db: Sql, task_queue: str, started_at: datetime, ended_at: datetime, followed: FollowedTasks | None = None
) -> None:
    """Credit an interval to the queue's running tasks, except `followed`. Overlapping reports count once."""
    await db.execute(
        """update taskloom.tasks set suspended_until = $3, suspended_seconds = suspended_seconds
               + extract(epoch from $3 - greatest($2, suspended_until, (state ->> 'updated_at')::timestamptz))
           where id in (
               select id from taskloom.tasks where status = 'running' and coalesce(task_queue, $1) = $1
                   and $3 > greatest(suspended_until, (state ->> 'updated_at')::timestamptz)
                   and ($4::jsonb is null or not taskloom.is_followed(id, $4))
               order by id for no key update)""",
        *(task_queue, started_at, ended_at, dump_followed(followed)),
    )


async def get_database_time(db: Sql) -> datetime:
    now: datetime = await db.fetchval("select now()")
    return now


async def filter_open_ids(db: Sql, task_ids: list[str]) -> list[str]:
    return await _fetch_ids(db, "select id from taskloom.tasks where id = any($1) and finished_at is null", task_ids)


async def grant_free_slots(db: Sql, capacity: int, per_owner: int, followed: FollowedTasks | None) -> list[str]:
    """Returns the ids of the tasks that got a slot. There are some only after the limits were raised."""
    return await _fetch_ids(
        db,
        """with granted as materialized (select unnest(taskloom.grant_slots($1, $2, $3)) as id)
           update taskloom.tasks set wake_due = now() from granted where tasks.id = granted.id returning tasks.id""",
        *(capacity, per_owner, dump_followed(followed)),
    )


async def list_undelivered_message_ids(db: Sql) -> list[str]:
    query = "select id from taskloom.messages where delivery = 'pending' and created_at < now() - interval '3 seconds'"
    return await _fetch_ids(db, query)


async def list_expired_task_ids(db: Sql, days: float) -> list[str]:
    """Ended tasks whose thread's newest task ended more than `days` ago, newest first."""
    query = f"""select id from taskloom.tasks
                where finished_at < now() - $1 * interval '1 day' and not {IS_AWAITED} and (next_task_id is null or (
                    select finished_at < now() - $1 * interval '1 day' from taskloom.tasks newest
                    where newest.thread_id = tasks.thread_id order by serial desc limit 1))
                order by finished_at desc limit 2000"""
    return await _fetch_ids(db, query, days)


async def delete_expired_cron_runs(db: Sql, days: float) -> None:
    """A cron task never ends, so its earlier transcripts, long outputs and messages expire by their own age."""
    await db.execute(
        """delete from taskloom.messages where created_at < now() - $1 * interval '1 day' and delivery <> 'pending'
               and (task_id is null or task_id in (
                   select id from taskloom.tasks where status = any($2) and firing > 0))""",
        *(days, [status for status in TaskStatus if status not in TERMINAL_STATUSES]),
    )
    await transcripts.delete_expired_cron_transcripts(db, days)


async def get_metrics(db: Sql) -> dict[str, float]:
    row = await db.fetchrow("""
        select (select coalesce(extract(epoch from now() - min((state ->> 'updated_at')::timestamptz)), 0)
                from taskloom.tasks where status = 'pending') as oldest_pending_seconds,
               (select count(*) from taskloom.messages where delivery in ('pending', 'failed')) as undelivered_messages,
               (select coalesce(extract(epoch from now() - max(completed_at)), 0) from taskloom.upkeep_passes)
                   as upkeep_age_seconds,
               coalesce(sum(errors), 0) as model_errors, coalesce(sum(cost_usd), 0) as cost_usd
        from taskloom.spend""")
    return {name: float(value) for name, value in row.items()}


async def pause_all(db: Sql) -> None:
    """After a restore: nothing runs or is sent again until someone resumes it."""
    await db.execute("""
        update taskloom.tasks set pause_by = coalesce(pause_by, 'restore'), wake_due = '-infinity'
        where finished_at is null;
        update taskloom.messages set delivery = 'failed' where delivery = 'pending';
        update taskloom.triggers set state = 'paused' where state = 'active';
        update taskloom.scheduled_tasks set state = 'paused' where state = 'active'
    """)
