"""An HTTP proxy that connects only to public addresses. It is a sandbox's only network access."""

import asyncio
import contextlib
import socket
from urllib.parse import urlsplit

from taskloom import network
from taskloom.domain.errors import InvalidInput
from taskloom.domain.limits import KB

_MAX_CONNECTIONS = 128
_CONNECT_TIMEOUT_SECONDS = 20

type _Stream = tuple[asyncio.StreamReader, asyncio.StreamWriter]


async def serve_proxy(listener: socket.socket) -> None:
    """Serve on `listener` until cancelled."""
    relays: set[asyncio.Task[None]] = set()

    def accept_connection(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        if len(relays) >= _MAX_CONNECTIONS:
            writer.close()
            return
        relays.add(relay := asyncio.create_task(_relay_connection(reader, writer)))
        relay.add_done_callback(relays.discard)

    server = await asyncio.start_server(accept_connection, sock=listener)
    try:
        await asyncio.Future()
    finally:
        server.close()
        for relay in relays:
            relay.cancel()
        await asyncio.gather(*relays, return_exceptions=True)


async def _relay_connection(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with contextlib.closing(writer):
        try:
            async with asyncio.timeout(_CONNECT_TIMEOUT_SECONDS):
                upstream_reader, upstream_writer = await _open_upstream(await reader.readuntil(b"\r\n\r\n"), writer)
        except InvalidInput as error:
            writer.write(_build_error_response("403 Forbidden", error.message))
        except (OSError, ValueError, EOFError, asyncio.LimitOverrunError) as error:
            writer.write(_build_error_response("502 Bad Gateway", f"The proxy could not connect: {error!r}"))
        else:
            with contextlib.closing(upstream_writer):
                await asyncio.gather(_copy_stream(reader, upstream_writer), _copy_stream(upstream_reader, writer))


async def _open_upstream(head: bytes, client: asyncio.StreamWriter) -> _Stream:
    request, *headers = head.decode("latin-1").rstrip("\r\n").split("\r\n")
    method, target, version = request.split(" ")
    if method == "CONNECT":
        upstream = await _connect_to_public_address(f"//{target}", 443)
        client.write(b"HTTP/1.1 200 Connected\r\n\r\n")
        return upstream
    upstream, url = await _connect_to_public_address(target, 80), urlsplit(target)
    path = (url.path or "/") + (f"?{url.query}" if url.query else "")
    forwarded_headers = [line for line in headers if not line.lower().startswith(("proxy-", "connection:"))]
    # One request a connection, since the client's next may be for another host.
    upstream[1].write(
        "\r\n".join([f"{method} {path} {version}", *forwarded_headers, "Connection: close", "", ""]).encode("latin-1")
    )
    return upstream


async def _connect_to_public_address(url: str, default_port: int) -> _Stream:
    *other_addresses, last_address = await network.resolve_public_addresses(network.parse_host(url))
    port = urlsplit(url).port or default_port
    for address in other_addresses:
        with contextlib.suppress(OSError):
            return await asyncio.open_connection(address, port)
    return await asyncio.open_connection(last_address, port)


async def _copy_stream(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    try:
        while chunk := await reader.read(64 * KB):
            writer.write(chunk)
            await writer.drain()
        writer.write_eof()
    except OSError, RuntimeError:  # uvloop raises the second for a closed transport
        writer.close()


def _build_error_response(status: str, reason: str) -> bytes:
    return f"HTTP/1.1 {status}\r\nContent-Type: text/plain\r\nConnection: close\r\n\r\n{reason}\n".encode()
