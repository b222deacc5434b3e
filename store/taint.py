"""Taint: whether a task holds text from a host. A task is marked before it can receive or pass on that text."""

from typing import Literal

lazy from taskloom.domain.webhook_payload import PAYLOAD_HEADING
lazy from taskloom.store.database import Sql

type TaintSource = Literal[
    "intent", "aside"
]  # stored values; "aside" is an instruction, a title or an earlier run's notes
IS_TAINTED = "(given_host_text is not null or read_host_in = firing) is true"


async def is_tainted(db: Sql, task_id: str) -> bool:
    return bool(await db.fetchval(f"select {IS_TAINTED} from taskloom.tasks where id = $1", task_id))


async def mark_read(db: Sql, task_id: str) -> None:
    query = "update taskloom.tasks set read_host_in = firing where id = $1 and read_host_in is distinct from firing"
    await db.execute(query, task_id)


async def mark_received(db: Sql, task_id: str, source: TaintSource) -> None:
    query = "update taskloom.tasks set given_host_text = $2 where id = $1 and given_host_text is distinct from 'intent'"
    await db.execute(query, task_id, source)


async def is_any_tainted(db: Sql, task_ids: list[str], titles_only: bool) -> bool:
    """Whether any of `task_ids` is tainted or deleted. With `titles_only`, their own host reads do not count."""
    query = """select count(*) < cardinality($1::text[]) from taskloom.tasks
               where id = any($1) and given_host_text is null and (read_host_in is null or $2)"""
    return bool(await db.fetchval(query, task_ids, titles_only))


async def get_trusted_intent(db: Sql, task_id: str) -> str:
    """The intents in the thread of the task tree's root, except those of deleted tasks and by tainted ones.

    A webhook's payload, which ends an intent, is left out.
    """
    query = """select string_agg(split_part(spec ->> 'intent', $2, 1), E'\\n') from taskloom.tasks
               where given_host_text is distinct from 'intent' and parent_id is null and thread_id = (
                   select thread_id from taskloom.tasks where id = (
                       select split_part(coalesce(family, id collate "default"), ':', 1) collate "C"
                       from taskloom.tasks where id = $1))"""
    return await db.fetchval(query, task_id, PAYLOAD_HEADING) or ""
