"""Chat lines: commands, replies to a task's message, and plain lines."""

from functools import partial
from typing import Annotated

from pydantic import Field

from taskloom.client.service import Service, route
from taskloom.domain.base import truncate_text
from taskloom.domain.chat import HELP, ChatAnswer, Command, parse_line, split_question_id
from taskloom.domain.errors import Conflict, InvalidInput, NotFound
from taskloom.domain.journal import Message
from taskloom.domain.limits import check_text
from taskloom.domain.stream import format_answer_hint
from taskloom.domain.task import TaskRecord
from taskloom.store import conversations
from taskloom.store import streams as store
lazy from taskloom.client.chat_files import handle_with_files, list_pending_ids
lazy from taskloom.client.conversations import Conversation
lazy from taskloom.client.tasks.late_answers import find_late_question
lazy from taskloom.client.tasks.service import Tasks
lazy from taskloom.connections.streams import resolve_stream

_LIST_LIMIT = 20
_CONFIRMATIONS = {"pause": "will pause", "resume": "goes on", "cancel": "is being cancelled"}


class Chat(Service):
    @route("POST", "/streams/{stream_id}/messages")
    async def send(
        self,
        stream_id: str,
        text: str,
        reply_to: Annotated[str | None, Field(max_length=100)] = None,
        files: list[str] | None = None,
    ) -> ChatAnswer:
        """Handle `text` as one chat line in the stream `stream_id`. An error in it is returned as `reply`.

        `reply_to` is the id of a task's message there. The line then answers, instructs or follows up that task.
        `files` lists uploads for the next task or follow-up that you start there, which may be this line's.
        """
        if files:
            return await handle_with_files(
                self.context, stream_id, files, partial(self.send, stream_id, text, reply_to)
            )
        conversation = await self._open_conversation(stream_id)
        check_text("line", text)
        try:
            if command := parse_line(text):
                return await self._run_command(conversation, command)
            if not reply_to:
                return await self._handle_plain_line(conversation, text.strip())
            source = await conversations.find_message_source(self.db, conversation.stream, reply_to.strip())
            if source is None:
                raise NotFound("reply_to names no task's message in this stream. Its task may have been deleted.")
            return await self.reply_to_message(stream_id, *source, text)
        except (InvalidInput, NotFound, Conflict) as error:
            return ChatAnswer(reply=error.message)

    async def reply_to_message(self, stream_id: str, task_id: str, question_id: str | None, text: str) -> ChatAnswer:
        """Handle `text` as a reply to a message of `task_id` in `stream_id`, which asked `question_id` if it is set."""
        conversation, task = await self._open_conversation(stream_id), await Tasks(self.context).get(task_id)
        text = check_text("line", text).strip()
        answer, named_id = split_question_id(text)
        if named_id and await store.find_task_by_question(self.db, self.account.id, named_id, task_id=task.id):
            return await conversation.answer_question(task, named_id, answer)
        # While another question is open, a reply to a closed one is rejected, not given to the open one.
        if question_id and (task.question or await find_late_question(self.context, task, question_id)):
            return await conversation.answer_question(task, question_id, text)
        return await conversation.continue_thread(task.thread_id, text) or ChatAnswer(reply="The task was deleted.")

    async def answer_question(self, stream_id: str, task_id: str, question_id: str, text: str) -> ChatAnswer:
        """Answer the question `question_id` of `task_id` from `stream_id` with `text`: late, if it has timed out."""
        conversation, task = await self._open_conversation(stream_id), await Tasks(self.context).get(task_id)
        return await conversation.answer_question(task, question_id, text)

    async def _open_conversation(self, stream_id: str) -> Conversation:
        stream = await resolve_stream(self.backend, self.account, stream_id)
        await store.ensure_stream(self.db, stream)
        return Conversation(self.context, stream, stream[1] if stream[0] == self.account.id else stream_id)

    async def _run_command(self, conversation: Conversation, command: Command) -> ChatAnswer:
        tasks = Tasks(self.context)
        if command.verb == "help":
            return ChatAnswer(reply=HELP)
        if command.verb == "list":
            page = await tasks.list(limit=_LIST_LIMIT, mine=True)
            return ChatAnswer(reply="\n".join(map(_format_headline, page.tasks)) or "You have no tasks.")
        if command.verb in ("create", "new"):
            return await self._start_or_end_thread(conversation, command)
        task = await tasks.get(command.task_id)
        match command.verb:
            case "status":
                reply = _format_status(task)
            case "history":
                reply = (
                    "\n".join(map(_format_history_line, await tasks.last_messages(task.id, _LIST_LIMIT)))
                    or "It has no history."
                )
            case "reply":
                return await self._handle_reply_command(conversation, task, command.text)
            case "inject":
                await tasks.inject(task.id, command.text)
                reply = f"Task {task.id[:8]} will see that before its next round."
            case verb:
                await getattr(tasks, verb)(task.id)
                reply = f"Task {task.id[:8]} {_CONFIRMATIONS[verb]}."
        return ChatAnswer(reply=reply, task_id=task.id)

    async def _start_or_end_thread(self, conversation: Conversation, command: Command) -> ChatAnswer:
        state = await conversations.get_conversation(self.db, conversation.stream, self.account.id)
        if command.verb == "new":
            if state.agent_id is None:
                raise Conflict("This stream has no agent_id, so it has no thread to end. Use `/task create INTENT`.")
            confirmation = await conversation.end_thread(state.thread_id)
            if not command.text:
                return confirmation
        return await conversation.start_thread(command.text, state.agent_id)

    async def _handle_reply_command(self, conversation: Conversation, task: TaskRecord, text: str) -> ChatAnswer:
        answer, question_id = split_question_id(text)
        if question_id and await store.find_task_by_question(self.db, self.account.id, question_id, task_id=task.id):
            return await conversation.answer_question(task, question_id, answer)
        if task.question:
            return await conversation.answer_unnamed_question(task.id, task.question, text)
        if late_question := await find_late_question(self.context, task):
            return await conversation.answer_question(task, late_question.id, text)
        raise Conflict(f"Task {task.id[:8]} is {task.status} and has no open question.")

    async def _handle_plain_line(self, conversation: Conversation, text: str) -> ChatAnswer:
        stream, (answer, question_id) = conversation.stream, split_question_id(text)
        # A closed question counts too: a late answer to it must not be given to the next one.
        if question_id and (
            task_id := await store.find_task_by_question(self.db, self.account.id, question_id, stream=stream)
        ):
            return await conversation.answer_question(await Tasks(self.context).get(task_id), question_id, answer)
        state = await conversations.get_conversation(self.db, stream, self.account.id)
        open_questions = [
            open_question
            for open_question in await store.list_open_questions(self.db, stream, self.account.id, _LIST_LIMIT)
            if open_question.task_id not in state.ended_task_ids
        ]
        if not (state.agent_id or open_questions) and await list_pending_ids(self.context, stream):
            return await conversation.start_thread(text, None)  # the line says what to do with the files
        if len(open_questions) == 1 and not (state.agent_id and open_questions[0].question.kind == "approval"):
            return await conversation.answer_unnamed_question(*open_questions[0], text)
        if state.agent_id:
            return await self._converse(conversation, state, text)
        lines = [
            f"{task_id[:8]}: {truncate_text(question.text, 150)} {format_answer_hint(task_id, question)}"
            for task_id, question in open_questions
        ]
        return ChatAnswer(reply="\n".join(["Which question does that answer?", *lines]) if lines else None)

    async def _converse(
        self, conversation: Conversation, state: conversations.ConversationState, text: str
    ) -> ChatAnswer:
        try:
            if state.thread_id and (answer := await conversation.continue_thread(state.thread_id, text)):
                return answer
        except Conflict as error:
            if error.reason != "no_transcript":
                raise
        return await conversation.start_thread(text, state.agent_id)


def _format_headline(task: TaskRecord) -> str:
    return f"{task.id[:8]}  {task.status}  {' '.join(task.title.split())}"


def _format_status(task: TaskRecord) -> str:
    lines = [_format_headline(task), task.waiting_reason, task.error or truncate_text(task.result or "", 1000)]
    if task.question:
        lines += [task.question.text, format_answer_hint(task.id, task.question)]
    if task.status == "scheduled" and task.scheduled_at:
        lines.append(f"Next run: {task.scheduled_at:%Y-%m-%d %H:%M %Z}")
    return "\n".join(filter(None, lines))


def _format_history_line(message: Message) -> str:
    parts = [message.content or "", *(f"[{call.name}]" for call in message.tool_calls)]
    return f"{message.role}: {' '.join(truncate_text(' '.join(parts), 200).split())}"
