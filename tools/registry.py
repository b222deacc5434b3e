"""Which tools exist in a worker, and which of them a task gets."""

import re
from collections.abc import Callable, Iterable, Iterator
from fnmatch import fnmatchcase
from pathlib import Path

from taskloom.domain.agent_permissions import ALWAYS_SELECTED_TOOLS
from taskloom.domain.builtin_tools import BUILTIN_TOOL_NAMES
from taskloom.domain.errors import InvalidInput
from taskloom.settings.user_modules import describe_load_error, import_user_module
from taskloom.tools import core, fetch, host_tools, planner, schedules, waiting
from taskloom.tools.mcp_servers import McpServers, build_placeholder_name
from taskloom.tools.tool import BuiltinToolContext, Tool, tool

_BUILTIN_MODULES = (core, fetch, host_tools, schedules, planner, waiting)
BUILTIN_TOOLS = {builtin.name: builtin for module in _BUILTIN_MODULES for builtin in module.TOOLS}

type ToolSource = Tool | Callable[..., object] | str | Path  # a tool, a plain function, a module name or a file


class ToolRegistry:
    def __init__(self, sources: Iterable[ToolSource]) -> None:
        self.user_tools: dict[str, Tool] = {}
        self._mcp_servers = McpServers()
        for source in sources:
            for user_tool in _load_tools(source):
                self._register_tool(user_tool)

    def _register_tool(self, user_tool: Tool) -> None:
        name = user_tool.name
        if name in BUILTIN_TOOL_NAMES or self.user_tools.setdefault(name, user_tool) is not user_tool:
            raise InvalidInput(f"Two tools are named {name}. Rename yours.")
        if not re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name):
            raise InvalidInput(f"A model cannot call a tool named {name!r}. Use up to 64 ASCII letters, digits and _.")

    async def select_tools(self, context: BuiltinToolContext) -> dict[str, Tool]:
        """The tools that `context.task` may call, by name."""
        is_admin, agent = context.client.account.is_admin, context.agent
        tools = [
            candidate
            for candidate in (*BUILTIN_TOOLS.values(), *self.user_tools.values())
            if (candidate.everyone or is_admin) and (not candidate.is_available or candidate.is_available(context.task))
        ]
        if agent.mcp_servers:
            tools = [*await self._mcp_servers.list_tools(context), *tools]  # first, so that none overrides a local tool
        if agent.tools is not None:
            placeholders = [build_placeholder_name(server) for server in agent.mcp_servers]
            globs = [name.strip().lower() for name in (*ALWAYS_SELECTED_TOOLS, *placeholders, *agent.tools)]
            tools = [
                candidate for candidate in tools if any(fnmatchcase(candidate.name.lower(), glob) for glob in globs)
            ]
        return {selected.name: selected for selected in tools}

    async def aclose(self) -> None:
        await self._mcp_servers.aclose()


def _load_tools(source: ToolSource) -> Iterator[Tool]:
    if not isinstance(source, str | Path):
        yield source if isinstance(source, Tool) else tool(source)
        return
    try:
        tools = [value for value in vars(import_user_module(str(source))).values() if isinstance(value, Tool)]
    except (Exception, SystemExit) as error:
        raise InvalidInput(
            f"The tools in {source} cannot be loaded ({describe_load_error(error)}). "
            "Fix it, or take it out of the tools setting."
        ) from None
    if not tools:
        raise InvalidInput(f"{source} has no tools. Mark each function with @tool from taskloom.agent.")
    yield from tools
