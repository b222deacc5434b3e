"""The tool calls that a task is waiting on. `store_transition` deletes them when the task stops waiting."""

from datetime import datetime

from taskloom.domain.wait import WaitingCall
lazy from taskloom.store.database import Sql


async def replace_waiting_calls(db: Sql, task_id: str, run_index: int, calls: list[WaitingCall]) -> None:
    """Make `calls` the task's waiting calls. Does nothing unless the run `run_index` is `running`."""
    query = "select taskloom.replace_waiting_calls($1, $2, $3)"
    await db.execute(query, task_id, run_index, [call.model_dump(mode="json") for call in calls])


async def list_waiting_calls(db: Sql, task_id: str) -> list[WaitingCall]:
    query = "select tool_call_id, condition from taskloom.waits where task_id = $1 order by call_index"
    return [WaitingCall.model_validate(dict(row), extra="ignore") for row in await db.fetch(query, task_id)]


async def get_sleep_status(db: Sql, task_id: str) -> tuple[datetime, bool]:
    """Postgres's time, by which every deadline is judged, and whether the task has an unread instruction."""
    query = "select clock_timestamp(), exists (select from taskloom.instructions where task_id = $1)"
    now, has_instruction = await db.fetchrow(query, task_id)
    return now, has_instruction


async def interrupt_sleep(sql: Sql, task_id: str) -> bool:
    """Call it in the transaction that adds an instruction. True if the task is sleeping, and must be woken."""
    query = """update taskloom.tasks set wake_due = now()
               where id = $1 and state -> 'wait_condition' ->> 'kind' = 'sleep' returning true"""
    return bool(await sql.fetchval(query, task_id))
