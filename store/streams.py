"""Streams, their messages, and each message's progress to each destination."""

from dataclasses import dataclass
from typing import NamedTuple

from taskloom.domain.state import Question
from taskloom.domain.stream import (
    DeliveryState,
    Destination,
    OutgoingMessage,
    StoredDestinations,
    StreamMessage,
    format_message_text,
)
lazy from taskloom.store.database import Sql

CHANNEL = "taskloom_streams"
StreamKey = tuple[str, str]  # the owner's id and the stream's name

_SELECT_STREAMS = """
    select s.owner as owner_id, a.name as owner_name, s.name, s.members as member_ids, s.destinations, s.agent_id
    from taskloom.streams s join taskloom.accounts a on a.id = s.owner and a.deleted_at is null
"""
# An account in the `users` of any destination is a member too.
_IS_MEMBER = """(s.owner = $1 or $1 = any(s.members)
    or jsonb_path_exists(s.destinations, '$.*.users.* ? (@ == $id)', jsonb_build_object('id', $1::text)))"""
_NEEDS_POLISH = "m.kind = 'result' and m.polished is null and taskloom.wants_polish(t.spec)"


@dataclass
class StoredStream:
    owner_id: str
    owner_name: str
    name: str
    member_ids: list[str]
    destinations: StoredDestinations
    agent_id: str | None

    @property
    def address(self) -> str:
        return f"{self.owner_name}:{self.name}"


@dataclass(frozen=True)
class PendingMessage:
    """An undelivered message, with its stream's current owner and destinations."""

    message: OutgoingMessage
    owner_id: str
    destinations: StoredDestinations
    needs_polish: bool


class OpenQuestion(NamedTuple):
    task_id: str
    question: Question


async def list_visible_streams(db: Sql, account_id: str) -> list[StoredStream]:
    query = f"{_SELECT_STREAMS} where {_IS_MEMBER} order by s.owner <> $1, a.name, s.name"
    return [StoredStream(**row) for row in await db.fetch(query, account_id)]


async def find_owner_for_member(db: Sql, account_id: str, owner_name: str, name: str) -> str | None:
    query = f"{_SELECT_STREAMS} where lower(a.name) = $2 and s.name = $3 and {_IS_MEMBER}"
    row = await db.fetchrow(query, account_id, owner_name, name)
    return StoredStream(**row).owner_id if row else None


async def list_streams_with_destination(db: Sql, destination: Destination) -> list[StoredStream]:
    query = f"{_SELECT_STREAMS} where s.destinations ? $1 order by s.created_at"
    return [StoredStream(**row) for row in await db.fetch(query, destination)]


async def ensure_stream(db: Sql, key: StreamKey) -> None:
    await db.execute("insert into taskloom.streams (owner, name) values ($1, $2) on conflict do nothing", *key)


async def lock_stream(db: Sql, key: StreamKey) -> StoredStream:
    await ensure_stream(db, key)
    query = f"{_SELECT_STREAMS} where (s.owner, s.name) = ($1, $2) for update of s"
    return StoredStream(**await db.fetchrow(query, *key))


async def save_stream(db: Sql, stream: StoredStream) -> None:
    query = "update taskloom.streams set members = $3, destinations = $4, agent_id = $5 where (owner, name) = ($1, $2)"
    await db.execute(query, stream.owner_id, stream.name, stream.member_ids, stream.destinations, stream.agent_id)
    await db.execute("select pg_notify($1, '')", CHANNEL)


async def get_account_names(db: Sql, references: list[str]) -> dict[str, str]:
    """Id to name, for the live accounts among these ids and lower-case names."""
    if not references:
        return {}
    rows = await db.fetch(
        "select id, name from taskloom.accounts where deleted_at is null and (id = any($1) or lower(name) = any($1))",
        references,
    )
    return {row["id"]: row["name"] for row in rows}


async def post_message(db: Sql, key: StreamKey, message_id: str, kind: str, text: str, task_id: str | None) -> bool:
    """Whether the message needs delivering. Repeating its id adds nothing, and its task may be gone."""
    query = "select taskloom.post_message($1, $2, (select id from taskloom.tasks where id = $3), $4, $5)"
    return bool(await db.fetchval(query, message_id, list(key), task_id, kind, text))


async def list_messages(db: Sql, key: StreamKey, limit: int, before: str | None) -> list[StreamMessage]:
    """The newest messages, oldest first."""
    rows = await db.fetch(
        """
        select id, task_id, kind, coalesce(polished, text) as text, file_names, warnings, question, delivery,
            created_at, (
            select coalesce(jsonb_agg(to_jsonb(d) - 'message_id' - 'parts_sent' order by destination), '[]')
            from taskloom.deliveries d where message_id = m.id) as deliveries
        from taskloom.messages m
        where (stream_owner, stream_name) = ($1, $2)
            and ($4::text is null or serial < (select serial from taskloom.messages where id = $4))
        order by serial desc limit $3
        """,
        *key,
        limit,
        before,
    )
    return [
        StreamMessage.model_validate(
            {**row, "text": format_message_text(row["text"], row["file_names"], row["warnings"])}, extra="ignore"
        )
        for row in reversed(rows)
    ]


async def list_open_questions(db: Sql, key: StreamKey, account_id: str, limit: int) -> list[OpenQuestion]:
    rows = await db.fetch(
        """
        select id, question from taskloom.tasks
        where owner = $1 and status = 'waiting_input' and ask_stream = $2 and question is not null
        order by serial limit $3
        """,
        account_id,
        list(key),
        limit,
    )
    return [OpenQuestion(row["id"], Question.model_validate(row["question"], extra="ignore")) for row in rows]


async def find_task_by_question(
    db: Sql, account_id: str, question_id: str, *, stream: StreamKey | None = None, task_id: str | None = None
) -> str | None:
    """The account's task that asked this question, in that stream or with that id, even if it is closed now."""
    found_task_id: str | None = await db.fetchval(
        """
        select t.id from taskloom.messages m join taskloom.tasks t on t.id = m.task_id
        where m.kind = 'question' and m.question ->> 'id' = $2 and t.owner = $1 and (t.ask_stream = $3 or t.id = $4)
        order by m.serial desc limit 1
        """,
        account_id,
        question_id,
        stream and list(stream),
        task_id,
    )
    return found_task_id


async def find_pending_message(db: Sql, message_id: str) -> PendingMessage | None:
    """None if the message is no longer pending, or it or its stream's owner was deleted."""
    row = await db.fetchrow(
        f"""
        select m.*, s.destinations, a.name as owner_name, t.title, {_NEEDS_POLISH} as needs_polish
        from taskloom.messages m
        join taskloom.streams s on (s.owner, s.name) = (m.stream_owner, m.stream_name)
        join taskloom.accounts a on a.id = s.owner and a.deleted_at is null
        left join taskloom.tasks t on t.id = m.task_id
        where m.id = $1 and m.delivery = 'pending'
        """,
        message_id,
    )
    if row is None:
        return None
    message = OutgoingMessage(
        id=row["id"],
        kind=row["kind"],
        stream_address=f"{row['owner_name']}:{row['stream_name']}",
        task_id=row["task_id"],
        title=row["title"],
        body=row["polished"] or row["text"],
        file_names=row["file_names"],
        warnings=row["warnings"],
        question=Question.model_validate(row["question"], extra="ignore") if row["question"] else None,
        created_at=row["created_at"],
    )
    return PendingMessage(message, row["stream_owner"], row["destinations"], bool(row["needs_polish"]))


async def save_polished_text(db: Sql, message_id: str, text: str) -> None:
    await db.execute("update taskloom.messages set polished = $2 where id = $1 and polished is null", message_id, text)


async def plan_deliveries(db: Sql, message_id: str, destinations: list[str]) -> list[Destination]:
    """Add a row for each destination, and return those that are still pending."""
    await db.execute(
        """
        insert into taskloom.deliveries (message_id, destination)
        select id, unnest($2::text[]) from taskloom.messages where id = $1 on conflict do nothing
        """,
        message_id,
        destinations,
    )
    rows = await db.fetch(
        "select destination from taskloom.deliveries where message_id = $1 and state = 'pending' order by 1", message_id
    )
    return [row["destination"] for row in rows]


async def begin_attempt(db: Sql, message_id: str, destination: Destination) -> int | None:
    """The number of parts already sent, or None when nothing is left to do."""
    sent_part_count: int | None = await db.fetchval(
        """
        update taskloom.deliveries set attempts = attempts + 1
        where (message_id, destination) = ($1, $2) and state = 'pending' returning parts_sent
        """,
        message_id,
        destination,
    )
    return sent_part_count


async def record_sent_parts(db: Sql, message_id: str, destination: Destination, sent_part_count: int) -> None:
    await db.execute(
        "update taskloom.deliveries set parts_sent = $3 where (message_id, destination) = ($1, $2)",
        message_id,
        destination,
        sent_part_count,
    )


async def end_attempt(
    db: Sql, message_id: str, destination: Destination, state: DeliveryState, error: str | None
) -> None:
    await db.execute(
        """
        update taskloom.deliveries set state = $3, error = $4
        where (message_id, destination) = ($1, $2) and state = 'pending'
        """,
        message_id,
        destination,
        state,
        error,
    )


async def delete_pending_delivery(db: Sql, message_id: str, destination: Destination) -> None:
    await db.execute(
        "delete from taskloom.deliveries where (message_id, destination) = ($1, $2) and state = 'pending'",
        message_id,
        destination,
    )


async def finalize_delivery(db: Sql, message_id: str, max_attempts: int) -> None:
    """Fail each destination that has had `max_attempts`, and set the message's state once none is left to try.

    A message that still has work stays pending, and reconciliation starts its delivery again.
    """
    await db.execute(
        f"""
        with message as (
            select s.destinations, a.deleted_at is not null as is_orphan, {_NEEDS_POLISH} as needs_polish
            from taskloom.messages m
            join taskloom.streams s on (s.owner, s.name) = (m.stream_owner, m.stream_name)
            join taskloom.accounts a on a.id = s.owner
            left join taskloom.tasks t on t.id = m.task_id
            where m.id = $1
        ), failed as (
            update taskloom.deliveries set state = 'failed' from message
            where message_id = $1 and state = 'pending' and (attempts >= $2 or is_orphan) returning destination
        )
        update taskloom.messages set delivery = (
            select case when count(*) = 0 then 'none'
                when bool_and(state = 'delivered') then 'delivered' else 'failed' end
            from taskloom.deliveries where message_id = $1)
        from message
        where id = $1 and delivery = 'pending' and (is_orphan or needs_polish is not true and not exists (
            select from jsonb_object_keys(destinations) name
            where name not in (select destination from failed) and name not in (
                select destination from taskloom.deliveries where message_id = $1 and state <> 'pending')))
        """,
        message_id,
        max_attempts,
    )
