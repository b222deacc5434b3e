"""The tools for an outside planner, as OpenAI schemas with a dispatcher. The MCP server serves the same ones."""

import functools
import json
from collections.abc import Mapping
from typing import Any, Literal

from pydantic import JsonValue
from pydantic_core import to_json

from taskloom.client.service import Service
from taskloom.client.toolset import ClientTool
from taskloom.domain.base import truncate_text
from taskloom.domain.errors import InvalidInput, NotFound, TaskloomError, TooLarge
from taskloom.domain.limits import MAX_REQUEST_BYTES
lazy from taskloom.client.schedules import schedule_tools
lazy from taskloom.client.tasks import task_tools


@functools.cache
def get_planner_tools() -> dict[str, ClientTool]:
    return {tool.name: tool for tool in (*task_tools.TOOLS, task_tools.REPLY, *schedule_tools.TOOLS)}


class Planner(Service):
    """Calls only routes, so it works over HTTP too."""

    def tools(self, api: Literal["chat", "responses"] = "chat") -> list[dict[str, Any]]:
        """Return the `tools` argument for the OpenAI `api`: Chat Completions or Responses."""
        functions = [
            {"name": tool.name, "description": tool.description, "parameters": tool.parameters.schema, "strict": False}
            for tool in get_planner_tools().values()
        ]
        return [
            {"type": "function"} | ({"function": function} if api == "chat" else function) for function in functions
        ]

    async def call(self, name: str, arguments: str | Mapping[str, object] | None = None) -> str:
        """Run the tool `name` with `arguments`, an object or its JSON. Returns text, or raises TaskloomError."""
        tool = get_planner_tools().get(name)
        if tool is None:
            raise NotFound(
                f"There is no tool {truncate_text(name, 60)!r}. Use one of: {', '.join(get_planner_tools())}."
            )
        result = await tool.function(
            self.caller, **tool.parameters.validate_arguments(_parse_arguments(arguments or {}))
        )
        return result if isinstance(result, str) else to_json(result).decode()

    async def dispatch(self, name: str, arguments: str | Mapping[str, object] | None = None) -> str:
        """Run the tool `name` with `arguments`. Returns the text for the model: the result, or an error as JSON."""
        try:
            return await self.call(name, arguments)
        except TaskloomError as error:
            return format_error(error)


def format_error(error: TaskloomError) -> str:
    return json.dumps({"error": {"code": error.code, "message": error.message}})


def _parse_arguments(arguments: str | Mapping[str, object]) -> dict[str, JsonValue]:
    if isinstance(arguments, str) and len(arguments) > MAX_REQUEST_BYTES:
        raise TooLarge(f"The arguments are over the limit of {MAX_REQUEST_BYTES:,} bytes. Shorten them.")
    try:
        parsed = json.loads(arguments) if isinstance(arguments, str) else arguments
    except ValueError, RecursionError:
        parsed = None
    if not isinstance(parsed, dict):
        raise InvalidInput("The arguments are not a JSON object. Fix them and call again.")
    return parsed
