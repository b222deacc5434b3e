"""Propagating taint between tasks, so that `fetch_url` needs approval wherever a URL could leak text from a host."""

from taskloom.client.service import Caller
from taskloom.client.task_lookup import get_visible_task
from taskloom.store import taint as store


async def is_tainted(caller: Caller) -> bool:
    """Whether the caller is a tainted task."""
    return caller.task is not None and await store.is_tainted(caller.backend.db, caller.task.id)


async def mark_tainted(caller: Caller) -> None:
    if caller.task:
        await store.mark_read(caller.backend.db, caller.task.id)


async def propagate_from_tasks(caller: Caller, *task_ids: str, titles_only: bool = False) -> None:
    if caller.task and await store.is_any_tainted(caller.backend.db, list(task_ids), titles_only):
        await mark_tainted(caller)


async def propagate_to_task(caller: Caller, task_id: str, *, intent: bool) -> None:
    if caller.task and await is_tainted(caller):
        target = await get_visible_task(caller, task_id)
        await store.mark_received(caller.backend.db, target.id, "intent" if intent else "aside")
