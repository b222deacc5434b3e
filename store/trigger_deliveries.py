"""A trigger's deliveries. To change a pending one, the caller must hold its trigger's lock."""

import json
from dataclasses import dataclass
from typing import NamedTuple

from taskloom.domain.trigger import Delivery, DeliveryDetails, DeliveryStatus
lazy from taskloom.domain.webhook_payload import ParsedDelivery
lazy from taskloom.store.database import Sql

_COLUMNS = """id, status, task_id, dispatch_due is not null as is_pending, external_id, thread_key, event_name,
    coalesce(dispatch_error, error) as error, created_at"""
# A thread gets its deliveries in order, so one that is postponed holds back those after it.
_IS_DUE = """dispatch_due <= now() and not exists (
    select from taskloom.trigger_deliveries earlier
    where (earlier.trigger_id, earlier.thread_key) = (delivery.trigger_id, delivery.thread_key)
        and earlier.serial < delivery.serial and earlier.dispatch_due is not null)"""


class StoredDelivery(NamedTuple):
    status: DeliveryStatus | None  # None if the trigger was deleted
    wake_ids: list[str] | None  # the tasks that wait for its event


@dataclass(frozen=True)
class PendingDelivery:
    id: str
    thread_key: str | None
    headers: dict[str, str]
    body: str  # JSON


async def store_delivery(
    db: Sql, delivery_id: str, trigger_id: str, parsed: ParsedDelivery, external_id: str | None, digests: list[bytes]
) -> StoredDelivery:
    """Store `parsed` with its status, in one transaction. It is a duplicate if any of `digests` was stored before."""
    fields = {name: value for name, value in vars(parsed).items() if name != "body"} | {"external_id": external_id}
    query = "select * from taskloom.store_delivery($1, $2, $3, $4, $5)"
    return StoredDelivery(*await db.fetchrow(query, delivery_id, trigger_id, digests, fields, parsed.body))


async def list_deliveries(db: Sql, trigger_id: str, limit: int, after: str | None) -> list[Delivery]:
    """Newest first, from the one before the delivery `after`."""
    rows = await db.fetch(
        f"""select {_COLUMNS} from taskloom.trigger_deliveries where trigger_id = $1 and serial < coalesce(
                (select serial from taskloom.trigger_deliveries where id = $3), 9223372036854775807)
            order by serial desc limit $2""",
        *(trigger_id, limit, after),
    )
    return [Delivery(**row) for row in rows]


async def find_delivery(db: Sql, trigger_id: str, id_prefix: str) -> DeliveryDetails | None:
    """None unless exactly one id has `id_prefix`."""
    rows = await db.fetch(
        f"""select {_COLUMNS}, headers, body from taskloom.trigger_deliveries
            where trigger_id = $1 and id >= $2 and id < $2 || 'g' limit 2""",
        *(trigger_id, id_prefix),
    )
    return DeliveryDetails(**{**rows[0], "body": json.loads(rows[0]["body"] or "null")}) if len(rows) == 1 else None


async def get_next_due(db: Sql, trigger_id: str) -> PendingDelivery | None:
    row = await db.fetchrow(
        f"""select id, thread_key, headers, body from taskloom.trigger_deliveries delivery
            where trigger_id = $1 and {_IS_DUE} order by serial limit 1""",
        trigger_id,
    )
    return PendingDelivery(**row) if row else None


async def list_due_trigger_ids(db: Sql) -> list[str]:
    rows = await db.fetch(
        """select id from taskloom.triggers where state <> 'paused' and id in (
               select trigger_id from taskloom.trigger_deliveries where dispatch_due <= now())"""
    )
    return [row["id"] for row in rows]


async def is_due(sql: Sql, delivery_id: str) -> bool:
    query = "select dispatch_due <= clock_timestamp() from taskloom.trigger_deliveries where id = $1"
    return bool(await sql.fetchval(query, delivery_id))


async def count_recent_tasks(sql: Sql, trigger_id: str) -> int:
    """The tasks that the trigger started in the last hour."""
    task_count: int = await sql.fetchval("select taskloom.count_recent_trigger_tasks($1)", trigger_id)
    return task_count


async def mark_dispatched(sql: Sql, delivery_id: str, task_id: str) -> None:
    """The delivery started `task_id` if that equals `delivery_id`, and otherwise instructed it."""
    await sql.execute(
        """with dispatched as (
               update taskloom.trigger_deliveries set task_id = $2, dispatch_due = null, headers = null, body = null,
                   dispatch_error = null, task_started_at = case when id = $2 then now() end
               where id = $1 returning trigger_id
           ) update taskloom.triggers set failure_count = 0 from dispatched
           where id = trigger_id and failure_count > 0 and $1 = $2""",
        *(delivery_id, task_id),
    )


async def copy_payload_output(sql: Sql, task_id: str, retry_id: str) -> None:
    """Give `retry_id`, a fresh retry of `task_id`, the output with the long payload that its intent truncates."""
    await sql.execute(
        """insert into taskloom.blob_references (task_id, kind, name, blob_id)
           select retry.id, kind, name, blob_id from taskloom.blob_references, taskloom.tasks retry
           where task_id = $1 and retry.id = $2 and kind = 'output' and strpos(retry.spec ->> 'intent', name) > 0""",
        *(task_id, retry_id),
    )


async def postpone_delivery(sql: Sql, delivery_id: str, seconds: float | None, error: str) -> None:
    """With `seconds` None, it is never dispatched."""
    await sql.execute(
        """update taskloom.trigger_deliveries set dispatch_due = now() + make_interval(secs => $2), dispatch_error = $3
           where id = $1""",
        *(delivery_id, seconds, error),
    )


async def postpone_thread_deliveries(
    sql: Sql, trigger_id: str, thread_id: str | None, seconds: float | None, error: str
) -> None:
    """Like `postpone_delivery`, for the due deliveries to `thread_id`, or with None those that have no thread yet."""
    await sql.execute(
        """update taskloom.trigger_deliveries delivery
           set dispatch_due = now() + make_interval(secs => $3), dispatch_error = $4
           where trigger_id = $1 and dispatch_due <= clock_timestamp() and $2::text is not distinct from (
               select thread_id from taskloom.trigger_threads
               where (trigger_id, thread_key) = (delivery.trigger_id, delivery.thread_key))""",
        *(trigger_id, thread_id, seconds, error),
    )
