"""The HTTP and stdio transports of the MCP client, each with a limit on the size of a response."""

import json
import re
from collections.abc import AsyncIterable, AsyncIterator
from contextlib import aclosing, asynccontextmanager, suppress
from http import HTTPStatus
from typing import TextIO

import anyio
import httpx2
from anyio.abc import Process
from anyio.streams.memory import MemoryObjectReceiveStream, MemoryObjectSendStream
from mcp import types
from mcp.client.streamable_http import streamable_http_client
from mcp.os.posix.utilities import terminate_posix_process_tree
from mcp.shared.message import SessionMessage
lazy from mcp.client._transport import TransportStreams

from taskloom import network
from taskloom.domain.limits import MB
from taskloom.hosts.shell import build_command_environment

MAX_RESPONSE_BYTES = 32 * MB
UNAUTHORIZED = 401  # a JSON-RPC error code outside the range that the protocol reserves
_EXIT_TIMEOUT_SECONDS = 2
_GATEWAY_ERRORS = (502, 504, 524)  # a proxy lost the server, which may have received the request
# An escaped backslash or a surrogate pair (group 1), or else a lone surrogate.
_SURROGATE_ESCAPE = re.compile(rb"(\\\\|\\ud[89ab][0-9a-f]{2}\\ud[c-f][0-9a-f]{2})|\\ud[89a-f][0-9a-f]{2}", re.I)


class ResponseTooLargeError(httpx2.SSEError, httpx2.StreamError):
    """The mcp package fails only the affected request on these two types, for SSE and for JSON."""

    def __init__(self) -> None:
        super().__init__(f"its response is over the limit of {MAX_RESPONSE_BYTES // MB} MB")


class _LineReader:
    """Splits a stream into lines. Raises ResponseTooLargeError when `byte_count` passes MAX_RESPONSE_BYTES."""

    def __init__(self, chunks: AsyncIterable[bytes]) -> None:
        self._chunks = chunks
        self.byte_count = 0

    async def read_blocks(self) -> AsyncIterator[bytes]:
        """Yield blocks of whole lines, and then any unterminated last line."""
        buffer = bytearray()
        async for chunk in self._chunks:
            self.byte_count += len(chunk)
            if self.byte_count > MAX_RESPONSE_BYTES:
                raise ResponseTooLargeError
            end = max(chunk.rfind(b"\n"), chunk.rfind(b"\r")) + 1
            if end:
                yield _sanitize_json(bytes(buffer) + chunk[:end])
                buffer.clear()
            buffer += chunk[end:]
        yield _sanitize_json(bytes(buffer))


def _sanitize_json(content: bytes) -> bytes:
    """Replace invalid UTF-8 and lone surrogate escapes, for which the mcp package rejects the whole message."""
    content = content.decode("utf-8-sig", errors="replace").encode()
    return _SURROGATE_ESCAPE.sub(lambda match: match[1] or rb"\ufffd", content)


def _build_error(request_id: types.RequestId | None, code: int, message: str) -> types.JSONRPCError:
    return types.JSONRPCError(jsonrpc="2.0", id=request_id, error=types.ErrorData(code=code, message=message))


@asynccontextmanager
async def open_http_transport(url: str, headers: dict[str, str], *, trusted: bool) -> AsyncIterator[TransportStreams]:
    """Unless `trusted`, `url` must resolve to a public address."""
    http_client = httpx2.AsyncClient(
        headers=headers,
        timeout=httpx2.Timeout(30, read=None),
        transport=None if trusted else _PublicAddressTransport(),
        event_hooks={"response": [_replace_body]},
    )
    async with http_client, streamable_http_client(url, http_client=http_client, max_sse_event_size=None) as streams:
        yield streams


async def _replace_body(response: httpx2.Response) -> None:
    """Limit the decompressed body, and name the HTTP statuses that the mcp package reports as one generic error."""
    status = response.status_code
    original = httpx2.Response(status, headers=response.headers, stream=response.stream, request=response.request)
    response.headers.pop("Content-Encoding", None)
    is_unauthorized = status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN)
    if is_unauthorized or status in _GATEWAY_ERRORS:
        await original.aclose()
        description = f"HTTP {status} {httpx2.codes.get_reason_phrase(status)}".strip()
        error = _build_error(None, UNAUTHORIZED if is_unauthorized else types.CONNECTION_CLOSED, description)
        response.headers["Content-Type"] = "application/json"
        response.stream = httpx2.ByteStream(error.model_dump_json().encode())
    else:
        response.stream = _LimitedBody(original)


class _LimitedBody(httpx2.AsyncByteStream):
    def __init__(self, response: httpx2.Response) -> None:
        self._response = response

    async def __aiter__(self) -> AsyncIterator[bytes]:
        async with aclosing(self._response.aiter_bytes()) as chunks:
            async for block in _LineReader(chunks).read_blocks():
                yield block

    async def aclose(self) -> None:
        await self._response.aclose()


class _PublicAddressTransport(httpx2.AsyncHTTPTransport):
    """Connects to the very address that was checked, while TLS still verifies the name."""

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        name = request.url.raw_host.decode()
        addresses = await network.resolve_public_addresses(name)
        pinned = httpx2.Request(
            request.method,
            request.url.copy_with(host=min(addresses, key=lambda address: ":" in address)),  # IPv4 first
            headers=request.headers,
            stream=request.stream,
            extensions={**request.extensions, "sni_hostname": name},
        )
        return await super().handle_async_request(pinned)


@asynccontextmanager
async def open_stdio_transport(
    command: list[str], env: dict[str, str], stderr: TextIO
) -> AsyncIterator[TransportStreams]:
    """Replaces the mcp package's `stdio_client`, which buffers a line of any length."""
    process = await anyio.open_process(
        command, env=build_command_environment() | env, stderr=stderr, start_new_session=True
    )
    incoming_sender, incoming = anyio.create_memory_object_stream[SessionMessage | Exception]()
    outgoing, outgoing_receiver = anyio.create_memory_object_stream[SessionMessage]()
    pending_ids: set[types.RequestId] = set()
    try:
        async with incoming, outgoing, anyio.create_task_group() as task_group:
            task_group.start_soon(_read_messages, process, incoming_sender, pending_ids)
            task_group.start_soon(_write_messages, process, outgoing_receiver, incoming_sender, pending_ids)
            yield incoming, outgoing
            task_group.cancel_scope.cancel()
    finally:
        with anyio.CancelScope(shield=True):
            await _stop_process(process)


async def _read_messages(
    process: Process, incoming: MemoryObjectSendStream[SessionMessage | Exception], pending_ids: set[types.RequestId]
) -> None:
    assert process.stdout
    reader = _LineReader(process.stdout)
    with incoming, suppress(anyio.BrokenResourceError, anyio.ClosedResourceError):
        try:
            async for block in reader.read_blocks():
                for message in filter(None, map(_parse_message, re.findall(rb"(?m)^[ \t]*\{.*", block))):
                    if isinstance(message, types.JSONRPCResponse | types.JSONRPCError) and message.id in pending_ids:
                        pending_ids.remove(message.id)
                        reader.byte_count = 0
                    await incoming.send(SessionMessage(message))
        except ResponseTooLargeError as error:
            for request_id in list(pending_ids):
                await incoming.send(SessionMessage(_build_error(request_id, types.CONNECTION_CLOSED, str(error))))


def _parse_message(line: bytes) -> types.JSONRPCMessage | None:
    """A malformed response becomes an error for its request. Any other output, such as a log line, gives None."""
    with suppress(ValueError):
        return types.jsonrpc_message_adapter.validate_json(line, by_name=False)
    with suppress(ValueError, LookupError, RecursionError):
        fields = json.loads(line, strict=False)
        if "result" in fields or "error" in fields:
            return _build_error(fields["id"], types.PARSE_ERROR, f"its response is not JSON-RPC: {line[:200]!r}")
    return None


async def _write_messages(
    process: Process,
    outgoing: MemoryObjectReceiveStream[SessionMessage],
    incoming: MemoryObjectSendStream[SessionMessage | Exception],
    pending_ids: set[types.RequestId],
) -> None:
    """Closes `incoming` when stdin fails, so that pending requests fail too."""
    assert process.stdin
    with incoming, outgoing, suppress(anyio.BrokenResourceError, anyio.ClosedResourceError, OSError):
        async for item in outgoing:
            if isinstance(item.message, types.JSONRPCRequest):
                pending_ids.add(item.message.id)
            await process.stdin.send(f"{item.message.model_dump_json(by_alias=True, exclude_unset=True)}\n".encode())


async def _stop_process(process: Process) -> None:
    """The protocol's shutdown sequence: close stdin, wait, then SIGTERM and SIGKILL."""
    assert process.stdin
    with anyio.move_on_after(_EXIT_TIMEOUT_SECONDS), suppress(anyio.BrokenResourceError, OSError):
        await process.stdin.aclose()
        await process.wait()
    if process.returncode is None:
        await terminate_posix_process_tree(process, _EXIT_TIMEOUT_SECONDS)
    with anyio.move_on_after(_EXIT_TIMEOUT_SECONDS), suppress(anyio.BrokenResourceError, OSError):
        await process.aclose()
