"""A chat line that is addressed to a thread: it answers, instructs or follows up the thread's newest task."""

from dataclasses import dataclass

from taskloom.client.agents import Agents
from taskloom.client.chat_files import list_pending_ids
from taskloom.client.tasks.follow_up import FollowUp
from taskloom.client.tasks.late_answers import answer_late, describe_late_answer, find_late_question
from taskloom.client.tasks.service import Tasks
from taskloom.connections.context import RequestContext
from taskloom.domain.approval import split_note
from taskloom.domain.base import truncate_text
from taskloom.domain.chat import ChatAnswer
from taskloom.domain.errors import Conflict, Forbidden, NotFound, Unauthorized
from taskloom.domain.faults import fault_point
from taskloom.domain.reply import AnsweredTask
from taskloom.domain.state import Question
from taskloom.domain.stream import format_answer_hint
from taskloom.domain.task import NewTask, TaskRecord
from taskloom.store import agents, conversations, tasks, threads
from taskloom.store.streams import StreamKey


@dataclass
class Conversation:
    """The caller's side of the chat in `stream`, which the caller addresses as `address`."""

    context: RequestContext
    stream: StreamKey
    address: str

    async def start_thread(self, intent: str, stream_agent_id: str | None) -> ChatAnswer:
        """Create a task from `intent` with the stream's agent, and make it the caller's latest thread."""
        backend = self.context.backend
        agent_id = await self._resolve_agent_id(stream_agent_id) if stream_agent_id else "default"
        files = await list_pending_ids(self.context, self.stream)
        request = NewTask.parse({"intent": intent, "stream_id": self.address, "agent_id": agent_id, "files": files})
        prepared = await Tasks(self.context).prepare(request)
        task = prepared.record
        async with backend.db.transaction() as sql:
            if not await tasks.insert_task(sql, task, prepared.streams, None):
                raise Unauthorized("Your account has been removed. Ask an admin for a new one.")
            await conversations.set_thread(sql, self.stream, task.owner, task.thread_id)
        fault_point("task_stored")
        await backend.start_task_workflow(task)
        return ChatAnswer(reply=f"Created task {task.id[:8]}{_list_files(task)}.", task_id=task.id)

    async def end_thread(self, thread_id: str | None) -> ChatAnswer:
        """Make the caller's next plain line start a thread. An open task of `thread_id` continues."""
        db = self.context.backend.db
        task = await threads.get_newest_task(db, thread_id) if thread_id else None
        await conversations.end_thread(db, self.stream, self.context.account.id, task.id if task else None)
        reply = "Your next line starts a new thread."
        if task and not task.is_terminal():
            reply += f" Task {task.id[:8]} is still {task.status}: `/task cancel {task.id[:8]}` stops it."
        return ChatAnswer(reply=reply)

    async def continue_thread(self, thread_id: str, text: str) -> ChatAnswer | None:
        """Give `text` to the newest task of `thread_id`, which the caller may see. None if the thread was deleted."""
        db = self.context.backend.db
        while task := await threads.get_newest_task(db, thread_id):
            if task.owner != self.context.account.id:
                raise Forbidden(f"Task {task.id[:8]} is another account's, so only its owner can reply to it.")
            await conversations.set_thread(db, self.stream, task.owner, thread_id)
            try:
                return await self._send_to_task(task, text)
            except Conflict:
                current = await threads.get_newest_task(db, thread_id)
                if current and (current.id, current.is_terminal()) == (task.id, task.is_terminal()):
                    raise  # otherwise the task ended or was followed up meanwhile, and the line applies to that state
        return None

    async def answer_question(self, task: TaskRecord, question_id: str, text: str) -> ChatAnswer:
        """Answer the question `question_id` of `task` with `text`: late, if it has timed out."""
        if question := await find_late_question(self.context, task, question_id):
            return await self._answer_late(task, question, text)
        text, note = split_note(text) if task.question and task.question.kind == "approval" else (text, None)
        return _confirm_answer(await Tasks(self.context).reply(task.id, text, question_id=question_id, note=note), text)

    async def answer_unnamed_question(self, task_id: str, question: Question, text: str) -> ChatAnswer:
        """Answer the open `question` of `task_id` with a line that does not name it, unless it is an approval."""
        if question.kind == "approval":
            hint = format_answer_hint(task_id, question)
            return ChatAnswer(reply=f"An approval must be named: {question.text}\n{hint}")
        try:
            answered = await Tasks(self.context).reply(task_id, text)
        except Conflict as error:
            if error.reason != "repeated_answer":
                raise
            return ChatAnswer(
                reply="That repeats your previous answer, so it was not used for the new question: "
                f"{truncate_text(question.text, 1000)}\nTo use it, send it again with `{question.id}` at the end."
            )
        return _confirm_answer(answered, text)

    async def _send_to_task(self, task: TaskRecord, text: str) -> ChatAnswer:
        if task.question:
            return await self.answer_unnamed_question(task.id, task.question, text)
        if not task.is_terminal():
            await Tasks(self.context).inject(task.id, text)
            return ChatAnswer(reply=f"Task {task.id[:8]} will see that before its next round.", task_id=task.id)
        files = await list_pending_ids(self.context, self.stream)
        follow_up = await FollowUp(self.context, task, text, {"notify": "all", "files": files}).create()
        reply = f"Task {follow_up.id[:8]} follows up {task.id[:8]}{_list_files(follow_up)}."
        return ChatAnswer(reply=reply, task_id=follow_up.id)

    async def _answer_late(self, task: TaskRecord, question: Question, text: str) -> ChatAnswer:
        await conversations.set_thread(self.context.backend.db, self.stream, task.owner, task.thread_id)
        follow_up = await answer_late(self.context, task, question, text)
        return ChatAnswer(reply=describe_late_answer(question, follow_up), task_id=follow_up.id)

    async def _resolve_agent_id(self, stream_agent_id: str) -> str:
        """An agent belongs to one account, so a member uses its own agent with the name of the stream's."""
        name = (await agents.get_agent(self.context.backend.db, stream_agent_id)).name
        try:
            return (await Agents(self.context).get(name)).id
        except NotFound:
            raise NotFound(
                f"This stream's agent is {name!r}, and you have none with that name. "
                "Create one, or have the stream's owner change its agent_id."
            ) from None


def _list_files(task: TaskRecord) -> str:
    return f" with {', '.join(task.file_names)}" if task.files else ""


def _confirm_answer(task: AnsweredTask, text: str) -> ChatAnswer:
    echo = f"Task {task.id[:8]} has your answer: {truncate_text(text, 200)}"
    return ChatAnswer(reply=task.format_confirmation() if task.approval else echo, task_id=task.id)
