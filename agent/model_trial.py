"""A trial of a model: one tool call and the round after it, with the schemas that tasks send. No tool runs."""

import asyncio
from contextlib import aclosing, suppress

from taskloom.domain.errors import InvalidInput
from taskloom.domain.journal import ToolResultEntry, UserEntry
from taskloom.llm.api import RequestOptions, ToolSchema
from taskloom.llm.endpoint import Endpoint
from taskloom.llm.errors import ModelError
from taskloom.tools.core import finish_task
from taskloom.tools.registry import BUILTIN_TOOLS, ToolRegistry

_INSTRUCTIONS = "You do one task for a user. Use the tools to do it."
_INTENT = "Call the tool list_files for the current directory. Then tell me the name of the file in it."
_RESULT = "notes.txt"
_TIMEOUT_SECONDS = 600  # a local model on a CPU needs minutes to read the schemas


async def try_tool_call(endpoint: Endpoint, model: str) -> str | None:
    """Return None if `model` calls a tool and accepts the result, and else what went wrong.

    Raises `ModelError` if its provider rejects either request.
    """
    schemas = await _list_tool_schemas(endpoint.settings.tools)
    conversation = endpoint.create_conversation(RequestOptions(model, _INSTRUCTIONS, schemas))
    conversation.add_entry(UserEntry(content=_INTENT))
    try:
        async with asyncio.timeout(_TIMEOUT_SECONDS):
            turn = await conversation.request_turn(lambda _: None)
            if not turn.tool_calls:
                return f"{model} answers, but called no tool when told to. Use a model that supports tools."
            conversation.add_entry(turn)
            for call in turn.tool_calls:
                conversation.add_entry(ToolResultEntry(tool_call_id=call.id, content=call.problem or _RESULT))
            await conversation.request_turn(lambda _: None)
    except TimeoutError:
        raise ModelError(f"{model} did not answer twice within {_TIMEOUT_SECONDS} seconds.") from None
    if problem := next(filter(None, (call.problem for call in turn.tool_calls)), None):
        return f"{model} made an invalid tool call. {problem}"
    return " ".join(turn.warnings or ()) or None


async def _list_tool_schemas(tool_sources: list[str]) -> list[ToolSchema]:
    tools = BUILTIN_TOOLS | {finish_task.name: finish_task}
    with suppress(InvalidInput):  # `doctor` reports a source that cannot be loaded separately
        async with aclosing(ToolRegistry(tool_sources)) as registry:
            tools |= registry.user_tools
    return [tool.schema for tool in tools.values()]
