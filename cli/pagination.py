"""Reading more tasks than one page holds."""

import math
from datetime import datetime
from typing import TypedDict, Unpack

lazy from taskloom.client import Client
lazy from taskloom.domain.limits import MAX_PAGE_SIZE
lazy from taskloom.domain.task import TaskRecord


class TaskFilters(TypedDict, total=False):
    status: str | None
    group: str | None
    scheduled_task_id: str
    parent_id: str
    thread_id: str
    since: datetime | None
    search: str | None
    mine: bool


async def list_newest_tasks(
    client: Client, count: float = math.inf, **filters: Unpack[TaskFilters]
) -> list[TaskRecord]:
    """Return up to `count` tasks, newest first."""
    tasks: list[TaskRecord] = []
    after = None
    while len(tasks) < count:
        page = await client.tasks.list(limit=int(min(MAX_PAGE_SIZE, count - len(tasks))), after=after, **filters)
        tasks += page.tasks
        if (after := page.next_cursor) is None:
            break
    return tasks
