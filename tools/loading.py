"""Deferred tools: the system prompt names them, and a request has their schemas only after `load_tools`."""

import re
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from typing import Annotated

from pydantic import WithJsonSchema

from taskloom.domain.agent import Agent
from taskloom.domain.base import truncate_text
from taskloom.domain.builtin_tools import BUILTIN_TOOL_NAMES
from taskloom.domain.errors import NotFound
from taskloom.domain.journal import ToolResultEntry
from taskloom.tools.tool import BuiltinToolContext, Tool, builtin_tool

_LOADED_PREFIX = "Loaded: "
_MAX_SUMMARY_CHARS = 80
_NAMES_SCHEMA = {"type": "array", "items": {"type": "string"}}  # one string is accepted too


# In no module's TOOLS: the session offers it when the task has deferred tools.
@builtin_tool(repeatable=True)
async def load_tools(
    context: BuiltinToolContext, names: Annotated[list[str] | str, WithJsonSchema(_NAMES_SCHEMA)]
) -> str:
    """Load more tools by name."""
    requested = re.findall(r"[\w*?-]+", " ".join([names] if isinstance(names, str) else names).lower())
    if found := [name for name in context.tool_names if any(fnmatchcase(name.lower(), glob) for glob in requested)]:
        return _LOADED_PREFIX + ", ".join(found)
    raise NotFound(
        f"No tool is named {truncate_text(', '.join(requested), 200)!r}. Use the names in your instructions."
    )


def list_loaded_names(entry: ToolResultEntry) -> list[str]:
    """The tools that `entry` loads. A failed call loads its own tool, since the model may have guessed its schema."""
    if entry.is_error:
        return [entry.tool_name]
    return entry.text.removeprefix(_LOADED_PREFIX).split(", ") if entry.tool_name == load_tools.name else []


def list_deferred_tools(tools: Iterable[Tool], agent: Agent) -> list[Tool]:
    """A tool that the agent's `tools` names exactly, and not by a glob, is never deferred."""
    listed_names = {name.strip().lower() for name in agent.tools or ()}
    return [tool for tool in tools if tool.is_deferred and tool.name.lower() not in listed_names]


def describe_deferred_tools(deferred: Sequence[Tool]) -> str:
    """The system prompt's list. A built-in tool's name says enough, and any other gets a summary."""
    builtin_names = ", ".join(tool.name for tool in deferred if tool.name in BUILTIN_TOOL_NAMES)
    summaries = [
        f"{tool.name}: {truncate_text(' '.join(tool.description.split()), _MAX_SUMMARY_CHARS)}"
        for tool in deferred
        if tool.name not in BUILTIN_TOOL_NAMES
    ]
    return "\n".join(filter(None, ["Tools to load:", builtin_names, *summaries])) if deferred else ""
