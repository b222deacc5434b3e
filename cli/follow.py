"""Following a task to its end: progress and questions on stderr, and only the result on stdout."""

import asyncio
import json
from collections.abc import Awaitable, Callable
from contextlib import suppress

import typer
lazy from rich.console import Console
lazy from rich.status import Status
lazy from rich.text import Text

from taskloom.cli.answers import build_reply_command, format_question, read_answer
from taskloom.cli.output import (
    format_count,
    format_dollars,
    print_json,
    print_result,
    print_status,
    shorten_id,
    to_single_line,
)
from taskloom.cli.task_changes import print_change_summary
from taskloom.domain.errors import Conflict, TaskloomError
lazy from taskloom.client import Client
lazy from taskloom.domain.events import TaskEvent
lazy from taskloom.domain.journal import Message, ToolCall
lazy from taskloom.domain.state import Question
lazy from taskloom.domain.task import TaskRecord

type AnswerReader = Callable[[Question], Awaitable[str | None]]
_SPINNER_TEXT_BY_STATUS = {
    "pending": "Waiting for a worker or a free slot",
    "waiting_input": "Waiting",
    "running": "Working",
}
_MAX_PIPED_LINE_LENGTH = 160
_HIDDEN_TOOLS = ("ask_user", "finish_task")  # the question and the result are printed in full


class TaskFollower:
    """Prints a task's events. If `answer_reader` is set, it supplies the answer to each question."""

    def __init__(self, client: Client, task_id: str, answer_reader: AnswerReader | None) -> None:
        self._client, self._task_id, self._answer_reader = client, task_id, answer_reader
        self._console = Console(stderr=True)
        self._spinner = Status("Starting", console=self._console)
        self._prompt_task: asyncio.Task[None] | None = None
        self._streamed_text = ""

    async def follow_until_terminal(self) -> TaskRecord:
        self._spinner.start()
        try:
            async for event in self._client.tasks.watch(self._task_id):
                await self._handle_event(event)
        finally:
            await self._cancel_prompt()
            self._spinner.stop()
        return await self._client.tasks.get(self._task_id)

    async def _handle_event(self, event: TaskEvent) -> None:
        if event.status:
            await self._cancel_prompt()
            status = event.status.status
            wait_reason = status == "waiting_input" and to_single_line(event.status.reason or "")
            self._update_spinner(wait_reason or _SPINNER_TEXT_BY_STATUS.get(status, status.capitalize()))
            if status in ("paused", "scheduled"):
                self._print_progress(f"The task is {status}.")
            if event.question:
                self._spinner.stop()
                print_status("\n".join(["", *format_question(event.question, numbered=bool(self._answer_reader))]))
                self._prompt_task = asyncio.create_task(self._prompt_for_answer(event.question))
        elif event.message:
            self._streamed_text = ""
            self._update_spinner("Working")
            for line in format_progress_lines(event.message):
                self._print_progress(line)
        else:
            self._streamed_text = self._streamed_text[: event.offset] + (event.text or "")
            self._update_spinner(to_single_line(self._streamed_text[-400:])[-(self._console.width - 4) :])

    async def _prompt_for_answer(self, question: Question) -> None:
        while self._answer_reader and (answer := await self._answer_reader(question)) is not None:
            try:
                await asyncio.shield(self._send_reply(question, answer))
            except TaskloomError as error:
                print_status(error.message)
                if not isinstance(error, Conflict):
                    continue
            return
        print_status(f"Waiting for `{build_reply_command(self._task_id, question)}`")

    async def _send_reply(self, question: Question, answer: str) -> None:
        answered = await self._client.tasks.reply(self._task_id, answer, question_id=question.id)
        if question.kind == "approval":
            print_status(answered.format_confirmation())

    async def _cancel_prompt(self) -> None:
        if prompt_task := self._prompt_task:
            self._prompt_task = None
            prompt_task.cancel()
            await asyncio.wait([prompt_task])
            self._spinner.start()

    def _update_spinner(self, text: str) -> None:
        self._spinner.update(Text(text, style="dim", no_wrap=True, overflow="ellipsis"))

    def _print_progress(self, line: str) -> None:
        limit = self._console.width if self._console.is_terminal else _MAX_PIPED_LINE_LENGTH
        line = line if line.startswith("!") or len(line) <= limit else f"{line[: limit - 1]}…"
        self._console.print(line, markup=False, highlight=False, emoji=False, soft_wrap=True, style="dim")


async def follow_task(client: Client, task_id: str) -> TaskRecord:
    """Follow a task that this command started. Ctrl-C cancels it."""
    try:
        return await TaskFollower(client, task_id, read_answer).follow_until_terminal()
    except asyncio.CancelledError:
        with suppress(Conflict):  # the task has just ended
            await client.tasks.cancel(task_id, reason="Cancelled with Ctrl-C.")
            print_status(f"Cancelled. {_format_retry_hint(task_id)}")
        raise


def format_progress_lines(message: Message) -> list[str]:
    text = to_single_line((message.content or "")[:1000])
    if message.role == "failure":
        return [f"! {text}"]
    if message.role == "check":
        return [f"Check {to_single_line(message.name or '')}: {text}"]
    if message.role == "user" and message.name == "check_failure":  # the output follows its first line
        return [f"  ← {to_single_line(line)}" for line in (message.content or "").splitlines()[1:][-3:]]
    if message.role == "tool" and (message.name not in _HIDDEN_TOOLS or message.is_error):
        return [f"  ← {text}"]
    if message.role == "assistant" and message.tool_calls:
        visible_calls = [call for call in message.tool_calls if call.name not in _HIDDEN_TOOLS]
        calls = [f"→ {to_single_line(format_call(call)[:1000])}" for call in visible_calls]
        return [text, *calls] if text else calls
    return []


def format_call(call: ToolCall) -> str:
    arguments = (f"{name}={json.dumps(value, ensure_ascii=False)}" for name, value in call.arguments.items())
    return f"{call.name}({', '.join(arguments)})"


def report_outcome(task: TaskRecord, as_json: bool = False) -> None:
    """Print the result or error of `task`, and exit with 1 unless it completed."""
    short_id = shorten_id(task.id)
    cost = format_dollars(task.usage.cost_usd)
    usage_summary = (
        f"{format_count(task.rounds, 'round')}, {task.usage.total_tokens:,} tokens{f', {cost}' if cost else ''}"
    )
    error_code = f" ({task.error_code})" if task.error_code else ""
    print_status(f"Task {short_id} {task.status}{error_code}: {usage_summary}.")
    if task.artifacts:
        file_names = ", ".join(to_single_line(file.name) for file in task.artifacts)
        print_status(f"Files: {file_names}. `taskloom task download {short_id}`")
    print_change_summary(task)
    for warning in task.warnings:
        print_status(f"Warning: {warning}")
    if as_json:
        print_json(task)
    elif task.status == "completed":
        print_json(task.output) if task.output_schema else print_result(task.result or "")
    if task.status != "completed":
        if task.error:
            print_status(task.error)
        print_status(_format_retry_hint(task.id))
        raise typer.Exit(1)


def _format_retry_hint(task_id: str) -> str:
    return f"To go on from there: taskloom task retry {shorten_id(task_id)} --wait"
