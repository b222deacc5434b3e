"""Resolving a task id or id prefix among the tasks that the caller may see."""

import re

from taskloom.connections.context import RequestContext
from taskloom.domain.base import truncate_text
from taskloom.domain.errors import InvalidInput, NotFound
from taskloom.domain.task import TaskRecord
from taskloom.domain.temporal_names import TASK_ID_PREFIX
lazy from taskloom.store import tasks as store


def get_owner_filter(context: RequestContext) -> str | None:
    """The owner whose tasks the caller may see, or None for an admin, who sees all."""
    return None if context.account.is_admin else context.account.id


async def get_visible_task(context: RequestContext, task_id: str) -> TaskRecord:
    """The task with the id or unique prefix `task_id`. Raises NotFound for one that the caller may not see, too."""
    db, owner_filter = context.backend.db, get_owner_filter(context)
    prefix = task_id.strip().lower().removeprefix(TASK_ID_PREFIX).replace("-", "")
    ids = [prefix] if len(prefix) == 32 else []
    if re.fullmatch("[0-9a-f]{1,31}", prefix):
        ids = await store.find_ids_by_prefix(db, prefix, owner_filter)
    if len(ids) > 1:
        raise InvalidInput(f"Several tasks' ids begin with {prefix}. Give more of the id.")
    task = await store.get_task(db, ids[0]) if ids else None
    if task is None or owner_filter not in (None, task.owner):
        raise NotFound(f"There is no task {truncate_text(task_id, 60)!r}. `taskloom task list` shows the ids.")
    return task
