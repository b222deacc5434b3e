"""The planner's tools over MCP: at `/mcp` with a bearer token, and on stdio.

`mcp` is slow to import, so nothing here imports it before the first request.
"""

import asyncio
import importlib
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from importlib.metadata import version

lazy from fastapi import FastAPI
lazy from mcp import types
lazy from mcp.server import Server, ServerRequestContext
lazy from mcp.server.stdio import stdio_server
lazy from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
lazy from starlette.requests import Request
lazy from starlette.types import Receive, Scope, Send

from taskloom.client.planner import format_error, get_planner_tools
from taskloom.domain.errors import TaskloomError
from taskloom.domain.limits import MAX_REQUEST_BYTES
lazy from taskloom.client.connection import Client
lazy from taskloom.server.auth import CredentialWatch, watch_token

_INSTRUCTIONS = (
    "Hand work to durable agent tasks. Create one with subagent_create, follow it with subagent_status, "
    "and pass a person's answer to its question with task_reply."
)


async def serve_stdio(client: Client) -> None:
    """Serve as the client's account until stdin closes."""
    planner = client.with_interface("mcp").planner
    server = _build_server(lambda _, name, arguments: planner.call(name, arguments))
    async with stdio_server() as (reader, writer):
        await server.run(reader, writer, server.create_initialization_options())


def install_routes(app: FastAPI) -> None:
    app.state.mcp = _Endpoint()
    app.add_route("/mcp", app.state.mcp, include_in_schema=False)


@asynccontextmanager
async def run_endpoint(app: FastAPI) -> AsyncIterator[None]:
    endpoint_task = asyncio.create_task(app.state.mcp.run())
    try:
        yield
    finally:
        endpoint_task.cancel()
        with suppress(asyncio.CancelledError):
            await endpoint_task


class _Endpoint:
    """Keeps no sessions, so any server can take any request, and each request is checked by its own token."""

    def __init__(self) -> None:
        self._requested = asyncio.Event()
        self._ready = asyncio.Event()
        self._manager: StreamableHTTPSessionManager

    async def run(self) -> None:
        await self._requested.wait()
        try:
            manager_module = await asyncio.to_thread(importlib.import_module, "mcp.server.streamable_http_manager")
            server = _build_server(_call_over_http)
            self._manager = manager_module.StreamableHTTPSessionManager(
                server, stateless=True, max_request_body_size=MAX_REQUEST_BYTES
            )
            async with self._manager.run():
                self._ready.set()
                await asyncio.Future()
        finally:
            self._ready.set()  # a request must fail rather than wait for a failed startup

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope)
        async with watch_token(request, "mcp") as request.state.credential_watch:
            self._requested.set()
            await self._ready.wait()
            await self._manager.handle_request(scope, receive, send)


async def _call_over_http(context: ServerRequestContext[object], name: str, arguments: dict[str, object] | None) -> str:
    """A tool can wait for a task, so the call ends when the request's token is revoked."""
    watch: CredentialWatch = context.request.state.credential_watch  # type: ignore[union-attr]
    return await watch.run_until_revoked(watch.client.planner.call(name, arguments))


def _build_server(
    call: Callable[[ServerRequestContext[object], str, dict[str, object] | None], Awaitable[str]],
) -> Server[object]:
    tools = [
        types.Tool(
            name=tool.name,
            description=tool.description,
            input_schema=tool.parameters.schema,
            annotations=types.ToolAnnotations(read_only_hint=tool.read_only),
        )
        for tool in get_planner_tools().values()
    ]

    async def list_tools(_context: object, _params: object) -> types.ListToolsResult:
        return types.ListToolsResult(tools=tools)

    async def call_tool(
        context: ServerRequestContext[object], params: types.CallToolRequestParams
    ) -> types.CallToolResult:
        try:
            text, is_error = await call(context, params.name, params.arguments), False
        except TaskloomError as error:
            text, is_error = format_error(error), True
        return types.CallToolResult(content=[types.TextContent(text=text)], is_error=is_error)

    return Server(
        "taskloom",
        version=version("taskloom"),
        instructions=_INSTRUCTIONS,
        on_list_tools=list_tools,
        on_call_tool=call_tool,
    )
