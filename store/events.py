"""The `events` table: sending, receiving and retention."""

from datetime import datetime
from typing import NamedTuple

lazy from taskloom.store.database import Sql

_MIN_RETENTION_DAYS = 7  # for which an Idempotency-Key is remembered


class Reception(NamedTuple):
    data: str | None  # JSON; None if no event has arrived
    has_timed_out: bool


async def send_event(
    db: Sql, event_id: str, owner: str, name: str, data: str, request_digest: str | None = None
) -> list[str] | None:
    """Store an event with the JSON `data`. Returns the ids of the tasks to wake, or None if `event_id` exists."""
    query = "select taskloom.send_event($1, $2, $3, $4, $5)"
    wake_ids: list[str] | None = await db.fetchval(query, event_id, owner, name, data, request_digest)
    return wake_ids


async def get_request_digest(db: Sql, event_id: str) -> str | None:
    digest: str | None = await db.fetchval("select request from taskloom.events where id = $1", event_id)
    return digest


async def receive_event(db: Sql, task_id: str, call_key: str, name: str, deadline: datetime) -> Reception:
    """The task's next event named `name`, sent by `deadline`. The same `call_key` gets the same event."""
    query = "select * from taskloom.receive_event($1, $2, $3, $4)"
    return Reception(*await db.fetchrow(query, task_id, call_key, name, deadline))


async def delete_expired_events(db: Sql) -> None:
    """Delete old events that no task can receive, because all open tasks of their owner were created later."""
    await db.execute(
        """delete from taskloom.events where serial = any(array(
               select expired.serial from taskloom.accounts, lateral (
                   select serial from taskloom.events
                   where owner = accounts.id and created_at < now() - $1 * interval '1 day'
                   order by created_at limit 1000) expired
               where not exists (
                   select from taskloom.tasks where owner = accounts.id and serial < expired.serial
                       and status in ('scheduled', 'pending', 'running', 'waiting_input', 'paused'))))""",
        _MIN_RETENTION_DAYS,
    )
