"""Questions that timed out. A task's row drops a closed question, so they are read from its messages."""

from datetime import timedelta
from typing import NamedTuple

from taskloom.domain.state import Question
from taskloom.domain.task import TaskRecord
from taskloom.store import transcripts
lazy from taskloom.store.database import Sql

LATE_ANSWER_PERIOD = timedelta(weeks=1)


class TimedOutQuestion(NamedTuple):
    question: Question
    is_answerable: bool  # it has no late answer, and timed out less than `LATE_ANSWER_PERIOD` ago


async def find_timed_out_question(db: Sql, task: TaskRecord, question_id: str | None) -> TimedOutQuestion | None:
    """The question `question_id` of `task`, or with None its last, if nobody answered it in time."""
    row = await db.fetchrow(
        """select question, created_at, is_last,
               not has_late_answer and (question ->> 'expires_at')::timestamptz > now() - $3::interval as is_answerable
           from (select *, serial = max(serial) over () as is_last from taskloom.messages
                 where task_id = $1 and kind = 'question') as questions
           where question ->> 'id' = $2 or $2 is null and is_last""",
        *(task.id, question_id, LATE_ANSWER_PERIOD),
    )
    if row is None:
        return None
    question = Question.model_validate(row["question"], extra="ignore")
    if not (row["is_last"] and task.error_code == "ask_timeout"):
        # With `on_ask_timeout: continue`, the journal has an answer with no text. A pause withdraws a question and
        # asks another for the same call, so the time must match too.
        answer = await transcripts.find_answer(db, task.id, task.firing, question.tool_call_id, row["created_at"])
        if not (answer and answer.content is None and answer.time and answer.time >= question.expires_at):
            return None
    return TimedOutQuestion(question, row["is_answerable"])


async def claim_late_answer(sql: Sql, task_id: str, question_id: str) -> bool:
    """True for the first call with this `task_id` and `question_id`."""
    query = """update taskloom.messages set has_late_answer = true
               where task_id = $1 and kind = 'question' and question ->> 'id' = $2 and not has_late_answer
               returning true"""
    return bool(await sql.fetchval(query, task_id, question_id))
