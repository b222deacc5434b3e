"""The `subscriptions` table. `routines/subscriptions.sql` makes a row due when its task ends."""

from collections.abc import Sequence

from taskloom.domain.subscription import Subscription
lazy from taskloom.store.database import Sql

DUE_CHANNEL = "taskloom_subscriptions"  # the payload is the owner's id
CLAIM_SECONDS = 5
_CLAIM_LIMIT = 100


async def insert_subscription(db: Sql, task_id: str, subscriber: str, reference: str) -> bool:
    """False if the task has ended. The row lock orders this with the transition that ends it."""
    is_open: bool = await db.fetchval(
        """with task as (select id, owner from taskloom.tasks where id = $1 and finished_at is null for share),
           inserted as (
               insert into taskloom.subscriptions (task_id, owner, subscriber, reference)
               select id, owner, $2, $3 from task on conflict do nothing
           ) select exists (select from task)""",
        *(task_id, subscriber, reference),
    )
    return is_open


async def claim_due(db: Sql, owner: str, subscriber: str) -> list[Subscription]:
    """The subscriptions that are due. No other caller gets them for `CLAIM_SECONDS`."""
    rows = await db.fetch(
        """update taskloom.subscriptions set due_at = now() + $3::integer * interval '1 second' where id in (
               select id from taskloom.subscriptions where (owner, subscriber) = ($1, $2) and due_at <= now()
               order by due_at limit $4 for update skip locked
           ) returning id, task_id, reference""",
        *(owner, subscriber, CLAIM_SECONDS, _CLAIM_LIMIT),
    )
    return [Subscription(**row) for row in rows]


async def delete_subscriptions(db: Sql, owner: str, subscriber: str, ids: Sequence[int]) -> None:
    query = "delete from taskloom.subscriptions where id = any($3) and (owner, subscriber) = ($1, $2)"
    await db.execute(query, owner, subscriber, ids)
