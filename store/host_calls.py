"""Calls on their way from any worker, through any server, to a host and back. Each is dispatched at most once."""

from typing import Literal, NamedTuple

from taskloom.domain.host_call import CallResult, CallStatus, FileVersionMap, Hello
from taskloom.store.hosts import ONLINE, WAKE_HOST
lazy from taskloom.store.database import Sql

WAKE_CALLER = "taskloom_host_calls"
# A cancel shows in the task's row even when no worker is alive to withdraw the call.
_IS_ACTIVE = """(calls.task_id is null or exists (
    select from taskloom.tasks
    where tasks.id = calls.task_id and cancel is null and tasks.finished_at is null and status <> 'scheduled'))"""

# `waiting`: not yet sent to the host. `sent`: sent, with no result yet. `lost`: it will never have a result.
CallState = CallStatus | Literal["waiting", "sent", "lost"]


class ClaimedCall(NamedTuple):
    id: str
    owner: str
    request: str
    file_versions: FileVersionMap | None


async def submit_call(
    db: Sql, call_id: str, host_id: str, task_id: str | None, owner: str, request: str, start_timeout: float
) -> bool:
    """False when the owner has no such host. A sandbox host serves everyone."""
    query = f"""insert into taskloom.host_calls (id, host_id, task_id, owner, request, start_by)
                select $1, id, $3, $4, $5, now() + make_interval(secs => $6) from taskloom.hosts
                where id = $2 and (owner = $4 or sandbox) returning true, pg_notify('{WAKE_HOST}', host_id)"""
    return bool(await db.fetchval(query, call_id, host_id, task_id, owner, request, start_timeout))


async def claim_calls(db: Sql, host_id: str, connection: str, process_id: str | None) -> list[ClaimedCall]:
    """The waiting calls, now claimed by `connection`. The host's row is rewritten only if it is stale or outranked."""
    query = f"""
        with claimed as (
            update taskloom.host_calls as calls set state = 'sent', connection = $2, host_process_id = $3
            where host_id = $1 and state = 'waiting' and start_by > now() and {_IS_ACTIVE}
                and exists (select from taskloom.hosts where (id, connection) = ($1, $2))
            returning id, owner, request, (
                select jsonb_object_agg(path, version) from taskloom.file_versions where task_id = calls.task_id)
        ), touched as (
            update taskloom.hosts as host set last_active_at = now()
            where id = $1 and exists (select from claimed) and (last_active_at < now() - interval '1 minute' or exists (
                select from taskloom.hosts
                where (owner, sandbox) = (host.owner, host.sandbox) and last_active_at > host.last_active_at))
        )
        select * from claimed"""
    return [ClaimedCall(*row) for row in await db.fetch(query, host_id, connection, process_id)]


async def resume_calls(db: Sql, host_id: str, connection: str, hello: Hello) -> list[str]:
    """Move a host's sent calls to its new connection, and return the ids of those that continue.

    A process holds a call until its result is stored, so one that it does not hold never reached it, and is
    sent once more. A call that was sent to another process is lost.
    """
    query = f"""
        update taskloom.host_calls as calls
        set connection = $2, redelivered = redelivered or id <> all($4), state = case
            when host_process_id is distinct from $3 or not {_IS_ACTIVE} then 'lost'
            when id = any($4) then 'sent'
            when redelivered then 'lost'
            else 'waiting' end
        where host_id = $1 and state = 'sent' and exists (select from taskloom.hosts where (id, connection) = ($1, $2))
        returning id, state, pg_notify('{WAKE_CALLER}', id)"""
    rows = await db.fetch(query, host_id, connection, hello.process_id, hello.held_call_ids)
    return [row["id"] for row in rows if row["state"] == "sent"]


async def filter_active_calls(db: Sql, call_ids: list[str]) -> set[str]:
    query = f"select id from taskloom.host_calls as calls where id = any($1) and {_IS_ACTIVE}"
    return {row["id"] for row in await db.fetch(query, call_ids)}


async def finish_call(db: Sql, call_id: str, result: CallResult) -> None:
    query = f"""
        with finished as (
            update taskloom.host_calls set state = $2, output = $3, request = '', finished_at = now()
            where id = $1 returning id, task_id
        ), recorded as (
            insert into taskloom.file_versions
            select tasks.id, key, value from finished join taskloom.tasks on tasks.id = task_id, jsonb_each_text($4)
            on conflict (task_id, path) do update set version = excluded.version
        ), counted as (
            insert into taskloom.file_changes as total
            select tasks.id, change.* from finished join taskloom.tasks on tasks.id = task_id,
                jsonb_to_recordset($5) as change (path text, lines_added bigint, lines_removed bigint)
            where not exists (select from taskloom.host_calls where id = $1 and finished_at is not null)
            on conflict (task_id, path) do update set
                lines_added = total.lines_added + excluded.lines_added,
                lines_removed = total.lines_removed + excluded.lines_removed,
                is_reverted = total.lines_added + excluded.lines_added = 0
                    and total.lines_removed + excluded.lines_removed = 0
        )
        select pg_notify('{WAKE_CALLER}', id) from finished"""
    changes = [change.model_dump() for change in result.file_changes]
    await db.execute(query, call_id, result.status, result.output, result.file_versions, changes)


async def abandon_calls(db: Sql, call_ids: list[str]) -> None:
    """Tell the callers at once that these calls will have no result."""
    query = f"""update taskloom.host_calls set state = 'lost'
                where id = any($1) and state = 'sent' returning pg_notify('{WAKE_CALLER}', id)"""
    await db.execute(query, call_ids)


async def collect_result(db: Sql, call_id: str, force: bool) -> tuple[CallState, bytes] | None:
    """Delete and return a call that has ended or whose host was removed, or with `force` any call. Otherwise None."""
    query = """
        with deleted as (
            delete from taskloom.host_calls where id = $1 and (
                $2 or state not in ('waiting', 'sent') or not exists (select from taskloom.hosts where id = host_id))
            returning state, output
        )
        select state, output from deleted
        union all select 'lost', null where not exists (select from taskloom.host_calls where id = $1)"""
    row = await db.fetchrow(query, call_id, force)
    return (row["state"], row["output"] or b"") if row else None


async def extend_start_deadline(db: Sql, call_id: str, start_timeout: float) -> bool:
    """Postpone `start_by`, so that it passes only when the caller is gone. True if a connected host has the call."""
    query = f"""update taskloom.host_calls as calls set start_by = now() + make_interval(secs => $2) where id = $1
                returning state <> 'waiting' and exists (
                    select from taskloom.hosts where id = host_id and connection = calls.connection and {ONLINE})"""
    return bool(await db.fetchval(query, call_id, start_timeout))


async def cancel_call(db: Sql, call_id: str) -> None:
    query = f"delete from taskloom.host_calls where id = $1 returning pg_notify('{WAKE_HOST}', host_id || ' changed')"
    await db.execute(query, call_id)
