"""Telegram updates received, message parts sent, and the locks that assign each bot to one server."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import NamedTuple

from taskloom.store.database import Database, Sql


class Chat(NamedTuple):
    bot_key: str
    id: int


class PollerLocks:
    """Advisory locks on a connection of their own, so that they are freed the moment a server dies."""

    def __init__(self, connection: Sql) -> None:
        self._connection = connection

    async def try_acquire(self, bot_key: str) -> bool:
        return bool(await self._connection.fetchval("select pg_try_advisory_lock(hashtextextended($1, 0))", bot_key))

    async def release(self, bot_key: str) -> None:
        await self._connection.execute("select pg_advisory_unlock(hashtextextended($1, 0))", bot_key)

    async def check_connection(self) -> None:
        """Raise if the connection is lost, since its locks are then released."""
        await self._connection.execute("select")


@asynccontextmanager
async def open_poller_locks(db: Database) -> AsyncIterator[PollerLocks]:
    connection = await db.address.connect(command_timeout=5)
    try:
        # It frees the locks of a server that hangs or loses its network. PgBouncer rejects it as a startup parameter.
        await connection.execute("set idle_session_timeout = '30s'")
        yield PollerLocks(connection)
    finally:
        connection.terminate()


async def claim_update(db: Sql, bot_key: str, update_id: int) -> bool:
    """True for the first call with this `bot_key` and `update_id`."""
    return bool(
        await db.fetchval(
            "insert into taskloom.telegram_updates values ($1, $2) on conflict do nothing returning true",
            bot_key,
            update_id,
        )
    )


async def save_reply(db: Sql, bot_key: str, update_id: int, reply: str) -> str:
    """Store the reply unless the update has one, and return the stored one."""
    stored_reply: str = await db.fetchval(
        """update taskloom.telegram_updates set reply = coalesce(reply, $3)
        where (bot, update_id) = ($1, $2) returning reply""",
        bot_key, update_id, reply,
    )  # fmt: skip
    return stored_reply


async def delete_expired_records(db: Sql) -> None:
    """Telegram keeps an update for a day. What concerns a task is deleted with the task."""
    await db.execute(
        """delete from taskloom.telegram_updates where created_at < now() - interval '3 days';
        delete from taskloom.telegram_parts where task_id is null and created_at < now() - interval '3 days'"""
    )


async def count_sent_parts(db: Sql, chat: Chat, message_id: str) -> int:
    count: int = await db.fetchval(
        "select count(*) from taskloom.telegram_parts where (bot, chat_id, message_id) = ($1, $2, $3)",
        *chat,
        message_id,
    )
    return count


async def record_part(
    db: Sql,
    chat: Chat,
    message_id: str,
    part_index: int,
    telegram_message_id: int,
    task_id: str | None,
    question_id: str | None,
) -> None:
    await db.execute(
        """insert into taskloom.telegram_parts
        values ($1, $2, $3, $4, $5, (select id from taskloom.tasks where id = $6), $7) on conflict do nothing""",
        *chat, message_id, part_index, telegram_message_id, task_id, question_id,
    )  # fmt: skip


async def find_message_source(db: Sql, chat: Chat, telegram_message_id: int) -> tuple[str, str | None] | None:
    """The task that a message in the chat is about, and the id of its question if it is one."""
    row = await db.fetchrow(
        """select task_id, question_id from taskloom.telegram_parts
        where (bot, chat_id, sent_as) = ($1, $2, $3) and task_id is not null""",
        *chat, telegram_message_id,
    )  # fmt: skip
    return (row["task_id"], row["question_id"]) if row else None
