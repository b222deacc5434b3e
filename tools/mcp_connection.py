"""A persistent connection to an MCP server, reopened after a failure or an idle timeout."""

import asyncio
import os
import tempfile
import time
from typing import IO, TextIO

import mcp
from mcp import types

from taskloom.documents.document import Document
from taskloom.domain.agent import McpServer
from taskloom.domain.base import truncate_text
from taskloom.domain.errors import InvalidInput, OutcomeUnknown, Unavailable
from taskloom.domain.tool_defaults import JsonObject
from taskloom.tools.mcp_results import attach_files, normalize_result
from taskloom.tools.mcp_transports import (
    MAX_RESPONSE_BYTES,
    UNAUTHORIZED,
    ResponseTooLargeError,
    open_http_transport,
    open_stdio_transport,
)

CONNECT_TIMEOUT_SECONDS = 60  # `uvx` and `npx` may first have to download the server
IDLE_TIMEOUT_SECONDS = 600
_PROBE_TIMEOUT_SECONDS = 10
_RETRY_SECONDS = 15
_MAX_TOOL_PAGES = 20
_OUTCOME_UNKNOWN_CODES = (types.CONNECTION_CLOSED, types.PARSE_ERROR)


class McpConnection:
    def __init__(self, server: McpServer, trusted: bool) -> None:
        self.server = server
        self.trusted = trusted
        self._tools: list[types.Tool] | None = None
        self._client: mcp.Client | None = None
        self._connection_task: asyncio.Task[None] | None = None
        self._lock = asyncio.Lock()
        self._active_call_count = 0
        self._used_at = time.monotonic()
        self._failure_message, self._retry_at = "", 0.0

    @property
    def is_idle(self) -> bool:
        return not self._active_call_count and time.monotonic() - self._used_at > IDLE_TIMEOUT_SECONDS

    @property
    def is_finished(self) -> bool:
        return (
            self.is_idle and not self._lock.locked() and (self._connection_task is None or self._connection_task.done())
        )

    async def list_tools(self) -> list[types.Tool]:
        """The cached tool list. It is kept after the server fails, so that a call reports the failure."""
        self._used_at = time.monotonic()
        async with self._lock:
            if self._tools is None:
                if time.monotonic() < self._retry_at:  # or every round would wait for a dead server
                    raise Unavailable(self._failure_message)
                await self._connect()
            return self._tools or []

    async def call_tool(self, name: str, arguments: JsonObject) -> str | Document:
        """The result's text and files. Raises InvalidInput if the tool or the server reports an error."""
        async with self._lock:
            client = await self._get_live_client() or await self._connect()
            self._active_call_count += 1
        try:
            result = await client.call_tool(name, arguments)
        except Exception as error:
            if isinstance(error, mcp.MCPError) and error.code not in _OUTCOME_UNKNOWN_CODES:
                raise InvalidInput(f"The MCP server {self.server.name} answered with an error: {error}") from None
            raise OutcomeUnknown(
                f"Outcome unknown: the MCP server {self.server.name} failed during this call "
                f"({_describe_error(error)}). It was not run again."
            ) from None
        finally:
            self._active_call_count -= 1
            self._used_at = time.monotonic()
        text = "".join(block.text for block in result.content if block.type == "text")
        if result.is_error:
            raise InvalidInput(text or "The tool failed and gave no reason.")
        return await attach_files(text, result.content)

    async def aclose(self) -> None:
        if self._connection_task:
            self._connection_task.cancel()
            await asyncio.wait([self._connection_task])

    async def _get_live_client(self) -> mcp.Client | None:
        """Listing first finds a dead server before a call is sent, when the call is still certain not to have run."""
        client = self._client
        try:
            if client and not self._active_call_count:  # a busy server may be too slow to answer
                async with asyncio.timeout(_PROBE_TIMEOUT_SECONDS):
                    self._tools = await _list_tools(client)
        except Exception:
            return None
        return client

    async def _connect(self) -> mcp.Client:
        await self.aclose()
        opened: asyncio.Future[mcp.Client | str] = asyncio.get_running_loop().create_future()
        self._connection_task = asyncio.create_task(self._run_connection(opened))
        await asyncio.wait([opened], timeout=CONNECT_TIMEOUT_SECONDS)
        outcome = (
            opened.result()
            if opened.done()
            else self._describe_failure(f"no answer in {CONNECT_TIMEOUT_SECONDS} seconds")
        )
        if not isinstance(outcome, str):
            return outcome
        await self.aclose()
        self._failure_message = outcome
        self._retry_at = time.monotonic() + _RETRY_SECONDS
        raise Unavailable(self._failure_message)

    def _describe_failure(self, cause: str, *, is_unauthorized: bool = False) -> str:
        field = "credentials (`headers`)" if is_unauthorized else "url" if self.server.url else "command"
        return (
            f"The MCP server {self.server.name} is not available: {cause.rstrip('.')}. Check its {field} in the agent."
        )

    async def _run_connection(self, opened: asyncio.Future[mcp.Client | str]) -> None:
        """Runs in its own asyncio task, because the mcp package requires one task to open and close a connection."""
        with tempfile.TemporaryFile("a+") as stderr:
            try:
                async with self._create_client(stderr) as client:
                    self._tools, self._client = await _list_tools(client), client
                    opened.set_result(client)
                    while not self.is_idle:
                        await asyncio.sleep(IDLE_TIMEOUT_SECONDS / 10)
                    self._client = None
            except Exception as error:
                if not opened.done():
                    is_unauthorized = getattr(_get_first_error(error), "code", None) == UNAUTHORIZED
                    cause = _describe_error(error) + _read_last_line(stderr)
                    opened.set_result(self._describe_failure(cause, is_unauthorized=is_unauthorized))
            finally:
                self._client = None

    def _create_client(self, stderr: TextIO) -> mcp.Client:
        server = self.server
        if server.url:
            headers = {name.strip(): value.strip() for name, value in server.headers.items()}
            transport = open_http_transport(server.url.strip(), headers, trusted=self.trusted)
        elif self.trusted and server.command:
            transport = open_stdio_transport([server.command.strip(), *server.args], server.env, stderr)
        else:
            raise InvalidInput("only an admin's agent may start a program")
        # The call has already run when its result arrives, so a result that misses its outputSchema is kept.
        return mcp.Client(transport, cache=None, validate_tool_results=False, middleware=[normalize_result])


async def _list_tools(client: mcp.Client) -> list[types.Tool]:
    tools: dict[str, types.Tool] = {}
    cursor, byte_count = None, 0
    for _ in range(_MAX_TOOL_PAGES):
        page = await client.list_tools(cursor=cursor)
        tools |= {tool.name: tool for tool in page.tools}
        if not (cursor := page.next_cursor):
            break
        byte_count += len(page.model_dump_json())
        if byte_count > MAX_RESPONSE_BYTES:
            raise ResponseTooLargeError
    return list(tools.values())


def _get_first_error(error: BaseException) -> BaseException:
    return _get_first_error(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error


def _describe_error(error: BaseException) -> str:
    error = _get_first_error(error)
    return truncate_text(str(error) or type(error).__name__, 300)


def _read_last_line(stderr: IO[str]) -> str:
    size = os.fstat(stderr.fileno()).st_size
    lines = os.pread(stderr.fileno(), 2000, max(size - 2000, 0)).decode(errors="replace").strip().splitlines()
    return f"; it printed: {lines[-1]}" if lines else ""
