"""The `triggers` table, and each trigger's threads and cost."""

from datetime import datetime

lazy import asyncpg

from taskloom.domain.trigger import StoredTrigger, TriggerDefinition, TriggerState
lazy from taskloom.store.database import Sql

_COLUMNS = "id, owner, state, definition, sealed_secret, request, revision, created_at, updated_at"


def _parse_row(row: asyncpg.Record) -> StoredTrigger:
    return StoredTrigger.model_validate(dict(row), extra="ignore")


async def insert_trigger(
    db: Sql, trigger_id: str, owner: str, definition: TriggerDefinition, sealed_secret: str, request_digest: str | None
) -> None:
    """Does nothing if `trigger_id` exists, or `owner` was removed."""
    await db.execute(
        """insert into taskloom.triggers (id, owner, definition, sealed_secret, request)
           select $1, id, $3, $4, $5 from taskloom.accounts where id = $2 and deleted_at is null for share
           on conflict do nothing""",
        *(trigger_id, owner, definition.model_dump(mode="json"), sealed_secret, request_digest),
    )


async def get_trigger(db: Sql, trigger_id: str) -> StoredTrigger | None:
    row = await db.fetchrow(f"select {_COLUMNS} from taskloom.triggers where id = $1", trigger_id)
    return _parse_row(row) if row else None


async def lock_trigger(sql: Sql, trigger_id: str) -> int | None:
    """Lock the row, which orders the trigger's deliveries, and return its `revision`."""
    query = "select revision from taskloom.triggers where id = $1 for no key update"
    revision: int | None = await sql.fetchval(query, trigger_id)
    return revision


async def list_triggers(db: Sql, owner: str) -> list[StoredTrigger]:
    query = f"select {_COLUMNS} from taskloom.triggers where owner = $1 and state <> 'deleted' order by serial"
    return [_parse_row(row) for row in await db.fetch(query, owner)]


async def update_trigger(
    db: Sql, stored: StoredTrigger, state: TriggerState, definition: TriggerDefinition, sealed_secret: str | None
) -> StoredTrigger | None:
    """Also makes its pending deliveries due. None if the row has changed since `stored` was read."""
    row = await db.fetchrow(
        f"""with updated as (
                update taskloom.triggers set state = $3, definition = definition || $4, sealed_secret = $5,
                    revision = revision + 1, updated_at = now()
                where id = $1 and revision = $2 returning {_COLUMNS}
            ), due as (
                update taskloom.trigger_deliveries set dispatch_due = now() from updated
                where trigger_id = updated.id and dispatch_due is not null
            ) select * from updated""",
        *(stored.id, stored.revision, state, definition.model_dump(mode="json"), sealed_secret),
    )
    return _parse_row(row) if row else None


async def mark_deleted(db: Sql, owner: str, trigger_id: str | None = None) -> None:
    """Delete `trigger_id`, or every trigger of `owner`. Only an active one still dispatches its pending deliveries."""
    await db.execute(
        """with deleted as (
               update taskloom.triggers set state = 'deleted', sealed_secret = null, revision = revision + 1,
                   updated_at = now()
               from (select id, state from taskloom.triggers where owner = $1 and id = coalesce($2, id)) previous
               where triggers.id = previous.id and triggers.state <> 'deleted' returning triggers.id, previous.state
           ) update taskloom.trigger_deliveries
           set dispatch_due = case when deleted.state = 'active' and $2::text is not null then now() end
           from deleted where trigger_id = deleted.id and dispatch_due is not null""",
        *(owner, trigger_id),
    )


async def add_failure(sql: Sql, trigger_id: str) -> int:
    """Returns the number of consecutive failures to start a task, with this one."""
    query = "update taskloom.triggers set failure_count = failure_count + 1 where id = $1 returning failure_count"
    failure_count: int = await sql.fetchval(query, trigger_id)
    return failure_count


async def get_thread_id(db: Sql, trigger_id: str, thread_key: str) -> str | None:
    query = "select thread_id from taskloom.trigger_threads where (trigger_id, thread_key) = ($1, $2)"
    thread_id: str | None = await db.fetchval(query, trigger_id, thread_key)
    return thread_id


async def set_thread_id(sql: Sql, trigger_id: str, thread_key: str, thread_id: str) -> None:
    await sql.execute(
        """insert into taskloom.trigger_threads values ($1, $2, $3)
           on conflict (trigger_id, thread_key) do update set thread_id = $3""",
        *(trigger_id, thread_key, thread_id),
    )


async def get_cost_since(db: Sql, trigger_id: str, since: datetime) -> float:
    """The cost of the model calls of the trigger's threads and their subtasks, deleted ones too."""
    query = "select sum(cost_usd) from taskloom.trigger_spend where trigger_id = $1 and period_start >= $2"
    return await db.fetchval(query, trigger_id, since) or 0.0


async def delete_expired_rows(db: Sql, retention_days: float | None) -> None:
    """Delete what deleted triggers left, past months' cost, old filtered payloads, and expired deliveries."""
    await db.execute(
        """with purged as (
               delete from taskloom.triggers where state = 'deleted' and updated_at < now() - interval '1 day'
                   and not exists (
                       select from taskloom.trigger_deliveries
                       where trigger_id = triggers.id and dispatch_due is not null)
           ), spend as (
               delete from taskloom.trigger_spend using taskloom.triggers
               where trigger_id = id and (period_start < now() - interval '32 days'
                   or state = 'deleted' and updated_at < now() - interval '1 day')
           ) update taskloom.trigger_deliveries set headers = null, body = null where id = any(array(
               select id from taskloom.trigger_deliveries
               where status = 'filtered' and body is not null and created_at < now() - interval '7 days' limit 5000))"""
    )
    if retention_days:
        await db.execute(
            """delete from taskloom.trigger_deliveries where id = any(array(
                   select id from taskloom.trigger_deliveries
                   where created_at < now() - $1 * interval '1 day' and dispatch_due is null
                       and (task_started_at > now() - interval '1 hour') is not true
                   limit 5000))""",
            retention_days,
        )
