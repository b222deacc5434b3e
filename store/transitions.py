"""Status transitions, the round failures that authorize them, and closing questions."""

from dataclasses import asdict
from datetime import datetime
from typing import Literal, NamedTuple

from pydantic import JsonValue

from taskloom.domain.approval import is_always_answer
from taskloom.domain.following import FollowedTasks
from taskloom.domain.round import RoundFailed
lazy from taskloom.settings import Settings
lazy from taskloom.store.database import Sql

type JsonObject = dict[str, JsonValue]
type AnswerOutcome = Literal["accepted", "closed", "repeated"]


class TransitionEvidence(NamedTuple):
    """The reasons, stored on the task's row, for which it may fail or be cancelled."""

    round_failure: RoundFailed | None
    cancel: JsonObject | None


def dump_followed(followed: FollowedTasks | None) -> JsonObject | None:
    return followed.model_dump() if followed else None


async def store_round_failure(db: Sql, task_id: str, run_index: int, failure: RoundFailed) -> None:
    """Store `failure`, so that the next transition need not trust Temporal's copy."""
    query = "update taskloom.tasks set round_failure = $3 where id = $1 and firing = $2 and status = 'running'"
    await db.execute(query, task_id, run_index, asdict(failure))


async def get_evidence(db: Sql, task_id: str) -> TransitionEvidence:
    row = await db.fetchrow("select round_failure, cancel from taskloom.tasks where id = $1", task_id)
    failure, cancel = row or (None, None)
    return TransitionEvidence(RoundFailed(failure["error_code"], failure["error"]) if failure else None, cancel)


async def apply_transition(
    db: Sql, task_id: str, request: JsonObject, settings: Settings, followed: FollowedTasks | None
) -> JsonObject:
    result: JsonObject = await db.fetchval(
        "select taskloom.apply_transition($1, $2, $3, $4, $5, $6)",
        *(task_id, request, settings.max_concurrent_tasks, settings.max_concurrent_per_owner),
        *(settings.persist_history, dump_followed(followed)),
    )
    return result


async def is_followed(db: Sql, task_id: str, followed: FollowedTasks | None) -> bool:
    """Whether a worker that is limited to `followed` may run the task. None is no limit, and costs no query."""
    query = "select taskloom.is_followed($1, $2)"
    return followed is None or bool(await db.fetchval(query, task_id, dump_followed(followed)))


async def list_followed_ids(db: Sql, followed: FollowedTasks) -> list[str]:
    """The open tasks among `followed` and their subtasks."""
    rows = await db.fetch(
        """with roots as (select id, firing from taskloom.tasks where id = any($1) or group_name = any($2))
           select id from taskloom.tasks where finished_at is null and (id = any(array(select id from roots))
               or family = any(array(select (id || ':' || firing) collate "default" from roots)))""",
        *(followed.task_ids, followed.groups),
    )
    return [row["id"] for row in rows]


async def answer_question(
    db: Sql,
    task_id: str,
    question_id: str,
    text: str,
    actor: str,
    *,
    note: str | None = None,
    is_named: bool,
    signaled_at: datetime | None = None,
) -> AnswerOutcome:
    """Close the open question with an answer.

    `is_named` is whether the sender named `question_id`. If not, a repeat of the previous answer just after the
    question opened is "repeated". `signaled_at` is when Temporal received it as a signal, which grants no approval.
    """
    query = "select taskloom.answer_question($1, $2, $3, $4, $5, $6, $7, $8)"
    outcome: AnswerOutcome = await db.fetchval(
        query, task_id, question_id, text, actor, note, is_named, signaled_at, is_always_answer(text)
    )
    return outcome


async def expire_question(db: Sql, task_id: str, question_id: str) -> bool:
    """Apply `on_ask_timeout`. False if the question is still open because it has not expired."""
    return bool(await db.fetchval("select taskloom.expire_question($1, $2)", task_id, question_id))
