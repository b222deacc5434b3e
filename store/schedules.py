"""Rows of scheduled tasks."""

from datetime import datetime
from typing import NamedTuple

lazy import asyncpg

from taskloom.domain.schedule import ScheduleDefinition, ScheduleState, StoredSchedule
lazy from taskloom.store.database import Sql

# Named, because a column that a newer release adds would invalidate a prepared `select *` inside a transaction.
_SELECT = f"select {', '.join(StoredSchedule.model_fields)}, task_queue from taskloom.scheduled_tasks"


class NewSchedule(NamedTuple):
    id: str
    request_digest: str | None
    state: ScheduleState
    definition: ScheduleDefinition
    anchor: datetime
    next_due: datetime | None


class SyncState(NamedTuple):
    """The columns that show whether a row's Temporal Schedule is current."""

    id: str
    state: ScheduleState
    revision: int
    pause_reason: str | None
    next_due: datetime | None
    is_stale: bool  # edited since the Schedule was built, due for a refill, or without a task queue
    should_exist: bool  # the Schedule has future occurrences


def _parse_row(row: asyncpg.Record) -> StoredSchedule:
    """A newer release may have added keys to `definition`."""
    definition = row["definition"] | {"task_queue": row["task_queue"]}
    return StoredSchedule.model_validate(dict(row) | {"definition": definition}, extra="ignore")


async def insert_schedule(db: Sql, row: NewSchedule, owner: str, created_by_task_id: str | None) -> None:
    """Inserting the same id again changes nothing."""
    await db.execute(
        """insert into taskloom.scheduled_tasks
               (id, owner, state, definition, task_queue, anchor, next_due, request, created_by_task_id)
           values ($1, $2, $3, $4, $5, $6, $7, $8, $9) on conflict do nothing""",
        *(row.id, owner, row.state, row.definition.model_dump(mode="json", exclude={"task_queue"})),
        *(row.definition.task_queue, row.anchor, row.next_due, row.request_digest, created_by_task_id),
    )


async def get_schedule(db: Sql, schedule_id: str) -> StoredSchedule | None:
    row = await db.fetchrow(f"{_SELECT} where id = $1", schedule_id)
    return _parse_row(row) if row else None


async def lock_schedule(db: Sql, schedule_id: str) -> StoredSchedule:
    """Serializes edits, and every change to a scheduled task's runs."""
    row = await db.fetchrow(f"{_SELECT} where id = $1 for no key update", schedule_id)
    assert row
    return _parse_row(row)


async def list_schedules(db: Sql, owner: str) -> list[StoredSchedule]:
    rows = await db.fetch(f"{_SELECT} where owner = $1 and state <> 'deleted' order by serial", owner)
    return [_parse_row(row) for row in rows]


async def update_schedule(
    db: Sql,
    stored: StoredSchedule,
    state: ScheduleState,
    definition: ScheduleDefinition,
    anchor: datetime,
    next_due: datetime | None,
) -> None:
    """Write only the fields of `definition` that differ from `stored`, so that unknown keys are kept."""
    changes = definition.model_dump(mode="json", include=definition.get_changed_fields(stored.definition))
    await db.execute(
        """update taskloom.scheduled_tasks
           set state = $2, definition = definition || ($3::jsonb - 'task_queue'), anchor = $4, next_due = $5,
               task_queue = coalesce($3 ->> 'task_queue', task_queue), revision = revision + 1, updated_at = now(),
               pause_reason = case when $2 = state then pause_reason end,
               resumed_revision = case when $2 = 'active' and state = 'paused' then revision + 1
                                       else resumed_revision end
           where id = $1""",
        *(stored.id, state, changes, anchor, next_due),
    )


async def pause_schedule(db: Sql, stored: StoredSchedule, reason: str) -> bool:
    """Pause with `reason` as the `pause_reason`. False if it was paused, resumed or deleted since `stored` was read."""
    query = """update taskloom.scheduled_tasks
               set state = 'paused', pause_reason = $3, revision = revision + 1, updated_at = now()
               where (id, state, resumed_revision) = ($1, 'active', $2) returning true"""
    return bool(await db.fetchval(query, stored.id, stored.resumed_revision, reason))


async def adopt_task_queue(db: Sql, schedule_id: str, task_queue: str) -> str:
    """Store `task_queue` unless the row has one, and return the stored value."""
    query = """update taskloom.scheduled_tasks set task_queue = coalesce(task_queue, $2)
               where id = $1 returning task_queue"""
    adopted: str = await db.fetchval(query, schedule_id, task_queue)
    return adopted


async def set_prompt_taint(db: Sql, schedule_id: str, is_tainted: bool) -> None:
    query = "update taskloom.scheduled_tasks set host_text_in_prompt = $2 where id = $1"
    await db.execute(query, schedule_id, is_tainted)


async def mark_deleted(db: Sql, owner: str, schedule_id: str | None = None) -> list[str]:
    """Mark `schedule_id` deleted, or with None every scheduled task of `owner`, and return the ids."""
    rows = await db.fetch(
        """with deleted as (
               update taskloom.scheduled_tasks
               set state = 'deleted', next_due = null, queued_at = null, notes = null, source_text = null,
                   revision = revision + 1, updated_at = now()
               where owner = $1 and id = coalesce($2, id) and state <> 'deleted' returning id
           ), cleared as (
               update taskloom.scheduled_runs set notes = null, source_text = null
               where scheduled_task_id in (select id from deleted) and (notes is not null or source_text is not null)
           ) select id from deleted""",
        *(owner, schedule_id),
    )
    return [row["id"] for row in rows]


async def lock_owner(db: Sql, owner: str) -> bool:
    """Whether the account exists. Inside a transaction, the row lock also blocks its removal."""
    query = "select from taskloom.accounts where id = $1 and deleted_at is null for share"
    return await db.fetchrow(query, owner) is not None


async def list_due_ids(db: Sql, due_by: datetime) -> list[str]:
    query = "select id from taskloom.scheduled_tasks where state = 'active' and next_due <= $1 order by next_due"
    return [row["id"] for row in await db.fetch(query, due_by)]


async def set_next_due(db: Sql, schedule_id: str, next_due: datetime | None) -> None:
    await db.execute("update taskloom.scheduled_tasks set next_due = $2 where id = $1", schedule_id, next_due)


async def set_queued_occurrence(db: Sql, schedule_id: str, queued_at: datetime | None) -> None:
    await db.execute("update taskloom.scheduled_tasks set queued_at = $2 where id = $1", schedule_id, queued_at)


async def set_thread_id(db: Sql, schedule_id: str, thread_id: str | None) -> None:
    await db.execute("update taskloom.scheduled_tasks set thread_id = $2 where id = $1", schedule_id, thread_id)


async def lock_for_sync(db: Sql, schedule_id: str) -> StoredSchedule | None:
    """Take the advisory lock for writing this row's Temporal Schedule, and then read the row."""
    await db.execute("select pg_advisory_xact_lock(hashtext('taskloom.schedules'), hashtext($1))", schedule_id)
    return await get_schedule(db, schedule_id)


async def mark_synced(db: Sql, schedule: StoredSchedule, until: datetime | None, refill_at: datetime | None) -> None:
    await db.execute(
        "update taskloom.scheduled_tasks set mirrored_revision = $2, mirrored_until = $3, refill_at = $4 where id = $1",
        *(schedule.id, schedule.revision, until, refill_at),
    )


async def list_sync_states(db: Sql, listed_ids: list[str]) -> list[SyncState]:
    """Every row that has, or should have, a Temporal Schedule. Ordered by `next_due`."""
    rows = await db.fetch(
        """select id, state, revision, pause_reason, next_due,
                  revision <> mirrored_revision or (refill_at <= now()) is true
                      or task_queue is null and state <> 'deleted',
                  (mirrored_until > now()) is true
           from taskloom.scheduled_tasks
           where state <> 'deleted' or revision <> mirrored_revision or id = any($1) order by next_due""",
        listed_ids,
    )
    return [SyncState(*row) for row in rows]
