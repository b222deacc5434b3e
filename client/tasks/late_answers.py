"""Answering a question after its timeout, which follows up its task."""

from dataclasses import dataclass
from typing import override

from taskloom.client.tasks.follow_up import FollowUp
from taskloom.client.tasks.intake import PreparedTask
from taskloom.connections.context import RequestContext
from taskloom.domain import limits
from taskloom.domain.base import truncate_text
from taskloom.domain.errors import Conflict
from taskloom.domain.state import Question
from taskloom.domain.task import TaskRecord
from taskloom.store import late_answers as store
from taskloom.store.database import Sql

_QUOTED_CHARS = 2000
_CLOSED_MESSAGE = "That question timed out, and a late answer works once, for a week. Follow the task up instead."


async def find_late_question(
    context: RequestContext, task: TaskRecord, question_id: str | None = None
) -> Question | None:
    """The question `question_id` of `task`, or with None its last, if the caller can answer it late now."""
    if not task.is_terminal() or task.next_task_id or task.owner != context.account.id:
        return None
    timed_out = await store.find_timed_out_question(context.backend.db, task, question_id)
    return timed_out.question if timed_out and timed_out.is_answerable else None


async def answer_late(
    context: RequestContext, task: TaskRecord, question: Question, text: str, note: str | None = None
) -> TaskRecord:
    """Follow up `task` with the answer `text` and its `note`. `question` comes from `find_late_question`."""
    limits.check_text("answer", text)
    quoted = truncate_text(question.text, _QUOTED_CHARS)
    if question.kind == "approval":
        preamble = (
            f"[The user answered this request after it timed out: {quoted}\nThe call did not run, and this answer "
            "approves nothing. If the user agrees and the call is still needed, make it again.]"
        )
    else:
        preamble = f"[The user answered this question after it timed out: {quoted}]"
    message = f"{text}\n\n{note.strip()}" if note and note.strip() else text
    follow_up = _LateAnswer(context, task, message, {"notify": "all"}, preamble=preamble, question_id=question.id)
    return await follow_up.create()


def describe_late_answer(question: Question, follow_up: TaskRecord) -> str:
    """What the sender of a late answer to `question` is told."""
    consequence = " Nothing is approved: it will ask again." if question.kind == "approval" else ""
    return f"The question had timed out, so task {follow_up.id[:8]} continues with your answer.{consequence}"


@dataclass(kw_only=True)
class _LateAnswer(FollowUp):
    question_id: str

    @override
    async def insert(self, sql: Sql, prepared: PreparedTask, preamble: str | None) -> None:
        await super().insert(sql, prepared, preamble)
        if not await store.claim_late_answer(sql, self.previous.id, self.question_id):
            raise Conflict(_CLOSED_MESSAGE)
