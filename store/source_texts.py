"""The text that change detection read. A run holds it until it succeeds, and its scheduled task from then on."""

from datetime import timedelta

from taskloom.store.hosts import ONLINE
lazy from taskloom.store.database import Sql


async def begin_read(db: Sql, run_id: str, timeout: timedelta) -> str | None:
    """Keep reconciliation from starting a second read for `timeout`, and return the last successful run's text."""
    text: str | None = await db.fetchval(
        """with run as (
               update taskloom.scheduled_runs set read_deadline = now() + $2 where id = $1 returning scheduled_task_id
           ) select source_text from taskloom.scheduled_tasks, run where id = scheduled_task_id""",
        *(run_id, timeout),
    )
    return text


async def save_text(db: Sql, run_id: str, text: str) -> None:
    await db.execute("update taskloom.scheduled_runs set source_text = $2 where id = $1", run_id, text)


async def get_unseen_change(db: Sql, task_id: str) -> tuple[str | None, str] | None:
    """The last successful run's text and that of the run of `task_id`, unless a run has succeeded since."""
    row = await db.fetchrow(
        """select schedule.source_text, runs.source_text from taskloom.scheduled_runs runs
           join taskloom.scheduled_tasks schedule on schedule.id = scheduled_task_id
           where task_id = $1 and runs.source_text is not null""",
        task_id,
    )
    return (row[0], row[1]) if row else None


async def clear_run_texts(db: Sql, schedule_id: str) -> None:
    query = """update taskloom.scheduled_runs set source_text = null
               where scheduled_task_id = $1 and source_text is not null"""
    await db.execute(query, schedule_id)


async def clear_all_texts(db: Sql, schedule_id: str) -> None:
    """Make the next read of `schedule_id` a first one."""
    await db.execute("update taskloom.scheduled_tasks set source_text = null where id = $1", schedule_id)
    await clear_run_texts(db, schedule_id)


async def find_sandbox_host(db: Sql) -> str | None:
    """The online sandbox host that has been idle longest, for a read that belongs to no task."""
    query = f"select id from taskloom.hosts where sandbox and problem is null and {ONLINE} order by last_active_at"
    host_id: str | None = await db.fetchval(query)
    return host_id
