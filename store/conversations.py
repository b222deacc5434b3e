"""Each account's conversation in a stream: the thread that its plain chat lines continue."""

from typing import NamedTuple

from taskloom.store.streams import StreamKey
lazy from taskloom.store.database import Sql

_MAX_ENDED_TASKS = 50
_NEWEST_SERIAL = """coalesce((select serial from taskloom.messages
    where (stream_owner, stream_name) = (($1::text[])[1], ($1::text[])[2]) order by serial desc limit 1), 0)"""


class ConversationState(NamedTuple):
    agent_id: str | None  # the stream's
    thread_id: str | None
    ended_task_ids: list[str]  # the newest task of each thread that `/new` ended


async def get_conversation(db: Sql, stream: StreamKey, account_id: str) -> ConversationState:
    """The account's latest thread in `stream` is the last that it wrote to, or that posted a message there.

    Subtasks, reminders and cron tasks do not count: a line to one would get no answer in the conversation.
    """
    row = await db.fetchrow(
        """select streams.agent_id, coalesce((
                   select tasks.thread_id from taskloom.messages join taskloom.tasks on tasks.id = task_id
                   where (stream_owner, stream_name) = ($1, $2) and streams.agent_id is not null
                       and tasks.owner = $3 and tasks.parent_id is null
                       and spec ->> 'level' = 'agent' and spec ->> 'cron_expr' is null
                       and messages.serial > coalesce(message_serial, 0)
                       and tasks.id <> all(coalesce(ended_task_ids, '{}'))
                   order by messages.serial desc limit 1
               ), conversations.thread_id), coalesce(ended_task_ids, '{}')
           from taskloom.streams
           left join taskloom.conversations on (stream, account_id) = (array[$1, $2], $3)
           where (streams.owner, name) = ($1, $2)""",
        *(*stream, account_id),
    )
    return ConversationState(*row)


async def set_thread(db: Sql, stream: StreamKey, account_id: str, thread_id: str) -> None:
    """Make `thread_id` the account's latest thread in `stream`."""
    await db.execute(
        f"""insert into taskloom.conversations values ($1, $2, $3, {_NEWEST_SERIAL})
           on conflict (stream, account_id) do update set thread_id = $3, message_serial = excluded.message_serial""",
        *(list(stream), account_id, thread_id),
    )


async def end_thread(db: Sql, stream: StreamKey, account_id: str, newest_task_id: str | None) -> None:
    """Leave the account with no latest thread in `stream`, even if `newest_task_id` posts there later."""
    await db.execute(
        f"""insert into taskloom.conversations as stored values ($1, $2, null, {_NEWEST_SERIAL}, $3)
           on conflict (stream, account_id) do update set thread_id = null, message_serial = excluded.message_serial,
               ended_task_ids = ($3 || stored.ended_task_ids)[:$4]""",
        *(list(stream), account_id, [newest_task_id] if newest_task_id else [], _MAX_ENDED_TASKS),
    )


async def find_message_source(db: Sql, stream: StreamKey, message_id: str) -> tuple[str, str | None] | None:
    """The task that posted `message_id` to `stream`, and the id of its question if it is one."""
    row = await db.fetchrow(
        """select task_id, case when kind = 'question' then question ->> 'id' end from taskloom.messages
           where (stream_owner, stream_name, id) = ($1, $2, $3) and task_id is not null""",
        *(*stream, message_id),
    )
    return (row[0], row[1]) if row else None
