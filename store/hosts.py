"""Registered hosts, whether each is connected, and which one holds a task's sandbox."""

lazy import asyncpg

from taskloom.domain.host import Host
lazy from taskloom.store.database import Sql

WAKE_HOST = "taskloom_hosts"
HEARTBEAT_SECONDS = 4
ONLINE = "(connection is not null and seen_at > now() - interval '15 seconds')"
_COLUMNS = f"id, name, owner, sandbox, home, last_active_at, {ONLINE} as online"


def _to_host(row: asyncpg.Record | None) -> Host | None:
    return Host(**row) if row else None


async def insert_host(db: Sql, host_id: str, owner: str, name: str, token_hash: bytes, sandbox: bool) -> Host | None:
    """None when the owner has a host of that name."""
    query = f"""insert into taskloom.hosts (id, owner, name, token_hash, sandbox) values ($1, $2, $3, $4, $5)
                on conflict do nothing returning {_COLUMNS}"""
    return _to_host(await db.fetchrow(query, host_id, owner, name, token_hash, sandbox))


async def upsert_host(
    db: Sql, host_id: str, owner: str, name: str, token_hash: bytes | None, sandbox: bool, problem: str | None = None
) -> Host:
    """Register a host, or give the one of that name a new token and keep its id."""
    query = f"""insert into taskloom.hosts (id, owner, name, token_hash, sandbox, problem)
                values ($1, $2, $3, $4, $5, $6) on conflict (owner, lower(name))
                do update set token_hash = $4, problem = $6, connection = null returning {_COLUMNS}"""
    return Host(**await db.fetchrow(query, host_id, owner, name, token_hash, sandbox, problem))


async def find_host(db: Sql, owner: str, reference: str) -> Host | None:
    """Anyone's host by its id, or the owner's by its name or by the short id that listings show."""
    query = f"""select {_COLUMNS} from taskloom.hosts
                where id = lower($2) or owner = $1 and lower($2) in (lower(name), left(id, 8))
                order by id = lower($2) desc, lower(name) = lower($2) desc limit 1"""
    return _to_host(await db.fetchrow(query, owner, reference))


async def find_by_token(db: Sql, token_hash: bytes) -> Host | None:
    return _to_host(await db.fetchrow(f"select {_COLUMNS} from taskloom.hosts where token_hash = $1", token_hash))


async def list_hosts(db: Sql, owner: str) -> list[Host]:
    query = f"select {_COLUMNS} from taskloom.hosts where owner = $1 and problem is null order by created_at"
    return [Host(**row) for row in await db.fetch(query, owner)]


async def find_most_recently_active(db: Sql, owner: str) -> Host | None:
    query = f"""select {_COLUMNS} from taskloom.hosts where owner = $1 and not sandbox and {ONLINE}
                order by last_active_at desc limit 1"""
    return _to_host(await db.fetchrow(query, owner))


async def delete_hosts(db: Sql, owner: str, host_id: str | None = None) -> None:
    """One of the owner's hosts, or all. Their servers are notified and close the connections."""
    query = f"""with deleted as (delete from taskloom.hosts where owner = $1 and id = coalesce($2, id) returning id)
                select pg_notify('{WAKE_HOST}', id || ' changed') from deleted"""
    await db.execute(query, owner, host_id)


async def mark_connected(db: Sql, host_id: str, connection: str, home: str) -> None:
    query = f"""update taskloom.hosts set connection = $2, home = $3, seen_at = now(), last_active_at = now()
                where id = $1 returning pg_notify('{WAKE_HOST}', id || ' changed')"""
    await db.execute(query, host_id, connection, home)


async def record_heartbeat(db: Sql, host_id: str, connection: str) -> bool:
    """False when the host was revoked, or has a newer connection."""
    query = "update taskloom.hosts set seen_at = now() where (id, connection) = ($1, $2) returning true"
    return bool(await db.fetchval(query, host_id, connection))


async def probe_stale_hosts(db: Sql, owner: str) -> bool:
    """Request a heartbeat for each connected host whose last one is old, as it is just after a suspend.

    True while a request is unanswered and recent. It is not repeated, since the server may be dead.
    """
    query = f"""
        with stale as (
            select id, probed_at, seen_at from taskloom.hosts
            where (owner = $1 or sandbox) and connection is not null and not {ONLINE}
        ), probed as (
            update taskloom.hosts set probed_at = now()
            where id in (select id from stale where probed_at is null or probed_at < seen_at)
            returning pg_notify('{WAKE_HOST}', id || ' changed')
        )
        select exists (select from probed)
            or exists (select from stale where probed_at > now() - interval '3 seconds')"""
    return bool(await db.fetchval(query, owner))


async def mark_disconnected(db: Sql, host_id: str, connection: str) -> None:
    query = "update taskloom.hosts set connection = null where (id, connection) = ($1, $2)"
    await db.execute(query, host_id, connection)


async def list_sandbox_hosts(db: Sql) -> list[tuple[bool, str | None]]:
    """For each: whether it is online, and why it cannot work."""
    return [tuple(row) for row in await db.fetch(f"select {ONLINE}, problem from taskloom.hosts where sandbox")]


async def find_previous_sandbox_task(db: Sql, task_id: str) -> str | None:
    """The newest earlier task that shares the transcript of `task_id` and has used a sandbox."""
    previous_id: str | None = await db.fetchval(
        """select earlier.task_id from taskloom.transcript_ranges own
           join taskloom.transcript_ranges earlier using (transcript_id)
           join taskloom.sandboxes on sandboxes.task_id = earlier.task_id
           where own.task_id = $1 and earlier.first_seq < own.first_seq order by earlier.first_seq desc limit 1""",
        task_id,
    )
    return previous_id


async def assign_sandbox_host(db: Sql, task_id: str, previous_task_id: str | None) -> str | None:
    """The task's sandbox host, chosen on first use: that of `previous_task_id`, else the one idle longest."""
    if host_id := await db.fetchval("select host_id from taskloom.sandboxes where task_id = $1", task_id):
        return str(host_id)
    query = f"""insert into taskloom.sandboxes as assigned select $1, id from taskloom.hosts
                where sandbox and problem is null
                order by id in (select host_id from taskloom.sandboxes where task_id = $2) desc,
                         {ONLINE} desc, last_active_at limit 1
                on conflict (task_id) do update set host_id = assigned.host_id returning host_id"""
    assigned_host_id: str | None = await db.fetchval(query, task_id, previous_task_id)
    return assigned_host_id


async def filter_idle_sandboxes(db: Sql, ids: list[str], idle_min: float) -> list[str]:
    """Those whose run has been over for the idle time, or for a day if it failed, and those of deleted tasks."""
    query = """
        select sandbox_id from unnest($1::text[]) as sandbox_id
        left join taskloom.tasks on id = split_part(sandbox_id, '-', 1) collate "C"
        where id is null or (
            (finished_at is not null or firing::text <> split_part(sandbox_id, '-', 2)
                or status = 'scheduled')
            and (firing - split_part(sandbox_id, '-', 2)::numeric > 2 or
                coalesce(finished_at, (state ->> 'updated_at')::timestamptz) < now() - interval '1 minute'
                * case when status = 'failed' or status = 'scheduled' and state ->> 'error_code' is not null
                       then greatest($2::float, 24 * 60) else $2::float end))"""
    return [row["sandbox_id"] for row in await db.fetch(query, ids, idle_min)]


async def delete_stale_calls(db: Sql) -> None:
    """Delete the calls that a dead worker left behind. Age alone proves nothing, since a suspend advances the clock."""
    await db.execute(
        """delete from taskloom.host_calls as calls where start_by < now() - interval '5 minutes' and not exists (
               select from taskloom.tasks
               where tasks.id = calls.task_id and tasks.finished_at is null and status <> 'scheduled')"""
    )
