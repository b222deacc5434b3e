"""What a worker must know about a round that it runs without a current activity attempt."""

lazy from taskloom.store.database import Sql


async def get_running_seq(db: Sql, task_id: str, run_index: int) -> int | None:
    """The journal's last `seq`, or None if that run has ended or is being cancelled."""
    last_seq: int | None = await db.fetchval(
        """select taskloom.get_last_seq($1, $2) from taskloom.tasks
           where id = $1 and firing = $2 and status = 'running' and cancel is null""",
        *(task_id, run_index),
    )
    return last_seq
