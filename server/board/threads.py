"""A task's thread on its page: its neighbours, the follow-up form and late answers."""

from dataclasses import dataclass

from taskloom.client import Client
from taskloom.client.tasks.late_answers import answer_late, find_late_question
from taskloom.domain.task import TaskRecord
from taskloom.store import tasks, threads


@dataclass(frozen=True)
class ThreadView:
    previous: TaskRecord | None  # None if it was deleted
    newest: TaskRecord
    late_task: TaskRecord | None  # the task with the question that can be answered late as its `question`


async def get_thread_view(client: Client, task: TaskRecord) -> ThreadView:
    db = client.backend.db
    previous = await tasks.get_task(db, task.previous_task_id) if task.previous_task_id else None
    newest = await threads.get_newest_task(db, task.thread_id) if task.next_task_id else None
    return ThreadView(previous, newest or task, await attach_late_question(client, task))


async def attach_late_question(client: Client, task: TaskRecord, question_id: str | None = None) -> TaskRecord | None:
    """`task` with its timed-out question, for a card. None if that cannot be answered late."""
    question = await find_late_question(client.context, task, question_id)
    return task.model_copy(update={"question": question}) if question else None


async def submit_late_answer(
    client: Client, task_id: str, question_id: str | None, form: dict[str, str]
) -> TaskRecord | None:
    """The follow-up that a card's `form` creates. None unless `question_id` can be answered late."""
    task = await client.tasks.get(task_id)
    if not (question_id and (question := await find_late_question(client.context, task, question_id))):
        return None
    text, note = (form["text"], form.get("note")) if "text" in form else (form.get("note", ""), None)
    return await answer_late(client.context, task, question, text, note)
