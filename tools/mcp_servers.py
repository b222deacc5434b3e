"""Tools from an agent's MCP servers."""

import asyncio
import hashlib
import re
from collections.abc import Sequence
from fnmatch import fnmatchcase

lazy from mcp import types

from taskloom.documents.document import Document
from taskloom.domain.agent import McpServer
from taskloom.domain.errors import TaskloomError, Unavailable
from taskloom.domain.tool_defaults import Arguments, JsonObject
from taskloom.tools.tool import BuiltinToolContext, Tool
lazy from taskloom.client import Client
lazy from taskloom.tools.mcp_connection import McpConnection

CALL_TIMEOUT_SECONDS = 600
_MAX_NAME_LENGTH = 64  # the longest that model endpoints take
_MAX_OFFERED_TOOLS, _MAX_OFFERED_CHARS = 15, 10_000  # a larger server's tools are deferred
_NO_PARAMETERS: JsonObject = {"type": "object", "properties": {}}


class McpServers:
    """A worker's connections, shared by all rounds and tasks of one owner, and never between owners."""

    def __init__(self) -> None:
        self._connections: dict[tuple[str, str], McpConnection] = {}

    async def list_tools(self, context: BuiltinToolContext) -> list[Tool]:
        tool_lists = await asyncio.gather(
            *(self._list_server_tools(context.client, server) for server in context.agent.mcp_servers)
        )
        return [tool for tools in tool_lists for tool in tools]

    async def aclose(self) -> None:
        connections, self._connections = self._connections, {}
        await asyncio.gather(*(connection.aclose() for connection in connections.values()))

    async def _list_server_tools(self, client: Client, server: McpServer) -> list[Tool]:
        try:
            connection = await self._get_connection(client, server)
            listed = await connection.list_tools()
        except TaskloomError as error:
            return [_create_placeholder_tool(server, await client.secrets.mask(error.message))]
        selected = [
            tool for tool in listed if server.tools is None or _matches_any_glob(server, tool.name, server.tools)
        ]
        is_large = len(selected) > _MAX_OFFERED_TOOLS or sum(map(_estimate_size, selected)) > _MAX_OFFERED_CHARS
        return [_create_mcp_tool(connection, tool, is_deferred=is_large) for tool in selected]

    async def _get_connection(self, client: Client, server: McpServer) -> McpConnection:
        expanded = server.model_copy(
            update={
                "env": {name: await client.secrets.expand(value) for name, value in server.env.items()},
                "headers": {name: await client.secrets.expand(value) for name, value in server.headers.items()},
            }
        )
        # An idle connection closes by itself. A changed definition or secret gets a new one.
        self._connections = {
            key: connection for key, connection in self._connections.items() if not connection.is_finished
        }
        key = (client.account.id, expanded.model_dump_json())
        return self._connections.setdefault(key, McpConnection(expanded, trusted=client.account.is_admin))


def build_tool_name(server: str, tool: str) -> str:
    """`mcp_<server>_<tool>`, sanitized for model endpoints, with a hash suffix that keeps a changed name unique."""
    name = f"mcp_{server}_{tool}"
    sanitized = re.sub(r"[^A-Za-z0-9_-]", "_", name)
    if sanitized == name and len(name) <= _MAX_NAME_LENGTH:
        return name
    return f"{sanitized[: _MAX_NAME_LENGTH - 7]}_{hashlib.sha256(name.encode()).hexdigest()[:6]}"


def build_placeholder_name(server: McpServer) -> str:
    return build_tool_name(server.name, "unavailable")


def _matches_any_glob(server: McpServer, tool: str, globs: Sequence[str]) -> bool:
    """A glob may use the server's name for the tool or the one that the model sees."""
    names = (tool.lower(), build_tool_name(server.name, tool).lower())
    return any(fnmatchcase(name, glob.strip().lower()) for name in names for glob in globs)


def _estimate_size(listed: types.Tool) -> int:
    return len(listed.description or "") + len(str(listed.input_schema))


def _create_mcp_tool(connection: McpConnection, listed: types.Tool, *, is_deferred: bool) -> Tool:
    server = connection.server
    read_only = bool(listed.annotations and listed.annotations.read_only_hint)

    async def run(_context: BuiltinToolContext, arguments: Arguments) -> str | Document:
        return await connection.call_tool(listed.name, arguments)

    return Tool(
        build_tool_name(server.name, listed.name),
        listed.description or "",
        _NO_PARAMETERS | listed.input_schema,
        run,
        read_only=read_only,
        is_deferred=is_deferred,
        approval=not read_only if server.approval is None else _matches_any_glob(server, listed.name, server.approval),
        timeout=CALL_TIMEOUT_SECONDS,
        everyone=True,
    )


def _create_placeholder_tool(server: McpServer, error_message: str) -> Tool:
    """Replaces an unavailable server's tools, so that the model can report why they are missing."""

    async def run(_context: BuiltinToolContext, _arguments: Arguments) -> str:
        raise Unavailable(error_message)

    description = f"{error_message} Its tools are missing. If the job needs them, call fail_task with this reason."
    return Tool(build_placeholder_name(server), description, _NO_PARAMETERS, run, repeatable=True, everyone=True)
