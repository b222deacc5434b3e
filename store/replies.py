"""Answers that arrive as `reply` updates, which Temporal delivers again if a worker dies before it reports one."""

lazy from taskloom.store.database import Sql


async def find_answered_question(db: Sql, task_id: str, update_id: str) -> str | None:
    """The id of the question that `update_id` answered, if it is the last update that the task accepted."""
    query = "select last_reply_update[2] from taskloom.tasks where id = $1 and last_reply_update[1] = $2"
    question_id: str | None = await db.fetchval(query, task_id, update_id)
    return question_id


async def record_update(sql: Sql, task_id: str, update_id: str, question_id: str) -> None:
    """Call it in the transaction that stores the answer."""
    query = "update taskloom.tasks set last_reply_update = $2 where id = $1"
    await sql.execute(query, task_id, [update_id, question_id])
