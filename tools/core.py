"""The tools for talking to the user, ending the task, and reading a long result."""

import json
from typing import Annotated

from pydantic import Field, JsonValue, WithJsonSchema

from taskloom.connections.streams import resolve_stream
from taskloom.domain.base import truncate_text
from taskloom.domain.errors import NotFound
from taskloom.domain.limits import check_text
from taskloom.domain.wait import QuestionWait
from taskloom.llm.reasoning import split_reasoning
from taskloom.store import journal
from taskloom.tools.tool import BuiltinToolContext, Finish, Tool, builtin_tool

Choice = Annotated[str, Field(min_length=1, max_length=200)]


@builtin_tool(repeatable=True)
async def ask_user(
    context: BuiltinToolContext, question: str, choices: Annotated[list[Choice] | None, Field(max_length=20)] = None
) -> str | QuestionWait:
    """Ask the user and wait, only if you cannot go on without them."""
    if context.answer is None:
        return QuestionWait(text=check_text("question", question), choices=choices or None)
    return context.answer.content or "Nobody answered in time. Go on without an answer, or call fail_task."


# Not in TOOLS: the session offers it, and `agent.completion` evaluates the text that it returns.
# Any JSON value is accepted, but some providers reject a parameter that has no type.
@builtin_tool(repeatable=True)
def finish_task(result: Annotated[JsonValue, WithJsonSchema({"type": "string"})] = "") -> str:
    """End the task as done. result is your whole answer, unless you wrote that as text."""
    if isinstance(result, str):
        return split_reasoning(result)[1].strip()
    return "" if result is None else json.dumps(result, ensure_ascii=False)


@builtin_tool(repeatable=True)
async def fail_task(reason: str) -> Finish:
    """End the task as failed. Say why, and what would make it possible."""
    return Finish(
        truncate_text(reason.strip(), 4000) or "The model gave up and did not say why.", error_code="agent_failed"
    )


@builtin_tool(repeatable=True)
async def send_message(context: BuiltinToolContext, text: str) -> str:
    """Tell the user something now, without waiting. Your final answer is sent by itself."""
    stream = await resolve_stream(context.client.backend, context.client.account, context.task.reply_target)
    text = check_text("message", text)
    await context.client.backend.post_message(
        stream, "notice", text, task_id=context.task_id, message_id=context.idempotency_key
    )
    return "Sent."


@builtin_tool(read_only=True)
async def read_output(
    context: BuiltinToolContext, output_id: str, offset: Annotated[int, Field(ge=0, lt=10**9)] = 0
) -> str:
    """Read more of a long result."""
    backend = context.client.backend
    length = backend.settings.max_tool_output_chars - 100  # with the note appended, a page is still not shortened
    page = await journal.read_output(backend.db, context.task_id, output_id.strip(), offset, length)
    if page is None:
        raise NotFound(
            f"There is no stored output {truncate_text(output_id, 60)!r}. Use the id that the long result gave."
        )
    text, total_length = page
    end = offset + len(text)
    return text + (
        f"\n[Go on from offset {end}, of {total_length}.]" if end < total_length else "\n[End of the output.]"
    )


TOOLS: list[Tool] = [ask_user, fail_task, send_message, read_output]
