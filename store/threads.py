"""Threads: the linear chains of tasks that retries and follow-ups form."""

from datetime import datetime

from taskloom.domain.errors import Conflict, NotFound
from taskloom.domain.task import TaskRecord
from taskloom.store import tasks
lazy from taskloom.store.database import Sql


async def get_newest_task(db: Sql, thread_id: str) -> TaskRecord | None:
    """The newest task of `thread_id`, which is the only one that can be open. None if all were deleted."""
    rows = await tasks.list_tasks(db, 1, thread_id=thread_id)
    return rows[0][1] if rows else None


async def check_can_continue(db: Sql, task: TaskRecord) -> None:
    """Raise `Conflict`, naming the thread's newest task, unless that is `task` and it had ended when it was read."""
    query = "select id, status, finished_at from taskloom.tasks where thread_id = $1 order by serial desc limit 1"
    newest = await db.fetchrow(query, task.thread_id)
    if newest and (newest["finished_at"] is None or (newest["id"] == task.id and not task.is_terminal())):
        status = task.status if newest["id"] == task.id else newest["status"]
        raise Conflict(
            f"The thread's newest task, {newest['id']}, is {status}. "
            "Wait for it to end, or instruct, answer or cancel it.",
            reason="thread_open",
        )
    if newest and newest["id"] != task.id:
        raise Conflict(
            f"The thread has continued. Its newest task is {newest['id']}: follow up or retry that one.",
            reason="not_newest",
        )


async def link_next_task(sql: Sql, previous: TaskRecord, next_task_id: str) -> None:
    """Make `next_task_id` the only successor of `previous`, whose row lock serializes concurrent requests."""
    if not await sql.fetchval("select true from taskloom.tasks where id = $1 for no key update", previous.id):
        raise NotFound("The task was deleted, so it cannot be continued. Create a new one.")
    await check_can_continue(sql, previous)
    await sql.execute("update taskloom.tasks set next_task_id = $2 where id = $1", previous.id, next_task_id)


async def are_in_same_thread(db: Sql, task_id: str, other_task_id: str) -> bool:
    """Whether the two tasks have a common origin, following `parent_id` and `thread_id`. It may have been deleted."""
    query = """with recursive origins (start_id, id) as (
                   select id, id collate "C" from unnest(array[$1, $2]::text[]) as id
                   union
                   select start_id, origin_id collate "C" from origins join taskloom.tasks using (id),
                       unnest(array[parent_id collate "C", thread_id]) as origin_id
                   where origin_id is not null
               ) select exists (select from origins group by id having count(*) = 2)"""
    return task_id == other_task_id or bool(await db.fetchval(query, task_id, other_task_id))


async def add_schedule_follow_up(sql: Sql, schedule_id: str, task_id: str) -> None:
    """Count the cost of `task_id` against the budget of `schedule_id`, and delete rows of earlier months."""
    await sql.execute(
        """with expired as (
               delete from taskloom.schedule_follow_ups
               where scheduled_task_id = $1 and task_id <> $2 and created_at < now() - interval '32 days'
           ) insert into taskloom.schedule_follow_ups (scheduled_task_id, task_id) values ($1, $2)
           on conflict (task_id) do update set scheduled_task_id = $1, created_at = now()""",
        *(schedule_id, task_id),
    )


async def is_schedule_follow_up(db: Sql, task_id: str) -> bool:
    """Whether `task_id` follows up a scheduled run without being a run itself."""
    return bool(await db.fetchval("select true from taskloom.schedule_follow_ups where task_id = $1", task_id))


async def get_follow_up_cost_since(db: Sql, schedule_id: str, since: datetime) -> float:
    """The cost of the follow-ups of the runs of `schedule_id` that were created at or after `since`."""
    query = """select sum(greatest(cost_usd, taskloom.get_task_tree_cost(task_id))) from taskloom.schedule_follow_ups
               where scheduled_task_id = $1 and created_at >= $2"""
    return await db.fetchval(query, schedule_id, since) or 0.0
