"""Runs Temporal's development server, which has no authentication, and relays only this user's connections to it.

Usage: `python -m taskloom.embedded.relay GRPC_PORT UI_PORT COMMAND...`, or `--check` to exit with 0 if the server can
be isolated. The server runs in a private network namespace, which hides all its ports. The relay is a separate
process so that a blocked event loop in the worker cannot stall it, and exits when the server does.
"""

import os
import re
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
lazy import http.client
lazy import io
lazy from email.message import Message

from taskloom.embedded.namespace import can_enter_namespace, enter_namespace
from taskloom.embedded.peers import LOOPBACK, PeerFilter, create_peer_filter

type Address = tuple[str, int]

BUFFER_BYTES = 64 * 1024
MAX_HEAD_BYTES = 256 * 1024
_LOOPBACK_HOST = re.compile(r"(localhost|127\.0\.0\.1|\[::1\])(:\d+)?", re.IGNORECASE)
_FORBIDDEN = (
    b"HTTP/1.1 403 Forbidden\r\nContent-Type: text/plain\r\nConnection: close\r\n\r\n"
    b"The Temporal Web UI accepts only same-origin requests to localhost or 127.0.0.1.\n"
)


def run_server(grpc_port: int, ui_port: int, command: list[str]) -> int:
    """Run `command` behind the two public ports, and return its exit status."""
    peer_filter = create_peer_filter()
    ui_listener = socket.create_server((LOOPBACK, ui_port))
    # With no way to identify peers, relaying gRPC would filter nothing.
    grpc_listener = socket.create_server((LOOPBACK, grpc_port), backlog=1024) if peer_filter else None
    if peer_filter and can_enter_namespace():
        enter_namespace()
    # Without a namespace, a web page could scan 127.0.0.1 for the unfiltered Web UI, but not all of 127.0.0.0/8.
    ui_ip = socket.inet_ntoa(bytes([127, *(byte % 254 + 1 for byte in os.urandom(3))])) if peer_filter else LOOPBACK
    with socket.create_server((LOOPBACK, 0)) as grpc_probe, socket.create_server((ui_ip, 0)) as ui_probe:
        grpc_address = grpc_probe.getsockname() if grpc_listener else (LOOPBACK, grpc_port)
        ui_address = ui_probe.getsockname()
    options = [f"--ip={LOOPBACK}", f"--port={grpc_address[1]}", f"--ui-ip={ui_ip}", f"--ui-port={ui_address[1]}"]
    server = subprocess.Popen([*command, *options])
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: server.send_signal(signal.SIGINT))
    if grpc_listener:
        _start_thread(partial(accept_connections, grpc_listener, peer_filter, partial(relay_bytes, grpc_address)))
    _start_thread(partial(accept_connections, ui_listener, peer_filter, partial(relay_http_request, ui_address)))
    return server.wait()


def accept_connections(
    listener: socket.socket, peer_filter: PeerFilter | None, handler: Callable[[socket.socket], None]
) -> None:
    def handle_connection(client: socket.socket) -> None:
        with client, suppress(OSError):
            if peer_filter is None or peer_filter.is_allowed(client):
                handler(client)

    while True:
        try:
            _start_thread(partial(handle_connection, listener.accept()[0]))
        except OSError, RuntimeError:  # out of file descriptors or threads
            time.sleep(0.1)


def relay_bytes(address: Address, client: socket.socket, prefix: bytes = b"") -> None:
    """Send `prefix` to `address`, then copy both ways until the server closes."""
    with socket.create_connection(address) as server:
        for end in (client, server):
            end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        server.sendall(prefix)
        upload = _start_thread(partial(_copy_bytes, client, server, socket.SHUT_WR))
        _copy_bytes(server, client, socket.SHUT_RDWR)
        upload.join()


def relay_http_request(address: Address, client: socket.socket) -> None:
    """Relay one request, with `Connection: close` so that no unchecked request can follow it."""
    received = b""
    while b"\r\n\r\n" not in received:
        if len(received) > MAX_HEAD_BYTES or not (chunk := client.recv(BUFFER_BYTES)):
            return None
        received += chunk
    request_line, _, remainder = received.partition(b"\r\n")
    with suppress(http.client.HTTPException):
        if is_request_allowed(request_line.partition(b" ")[0], http.client.parse_headers(io.BytesIO(remainder))):
            return relay_bytes(address, client, request_line + b"\r\nConnection: close\r\n" + remainder)
    client.sendall(_FORBIDDEN)


def is_request_allowed(method: bytes, headers: Message) -> bool:
    """Reject foreign host names (DNS rebinding), and all that another origin sends except a followed link."""
    host = str(headers.get("Host", ""))
    if not _LOOPBACK_HOST.fullmatch(host) or headers.get("Origin", f"http://{host}") != f"http://{host}":
        return False
    is_navigation = method == b"GET" and headers.get("Sec-Fetch-Dest") == "document"
    return is_navigation or headers.get("Sec-Fetch-Site", "none") in ("same-origin", "none")


def _copy_bytes(source: socket.socket, destination: socket.socket, shutdown_mode: int) -> None:
    """Two blocking system calls a message, both outside the GIL."""
    buffer = memoryview(bytearray(BUFFER_BYTES))
    with suppress(OSError):
        while byte_count := source.recv_into(buffer):
            destination.sendall(buffer[:byte_count])
    with suppress(OSError):
        destination.shutdown(shutdown_mode)


def _start_thread(target: Callable[[], None]) -> threading.Thread:
    thread = threading.Thread(target=target, daemon=True)
    thread.start()
    return thread


if __name__ == "__main__":
    if sys.argv[1:] == ["--check"]:
        sys.exit(not (create_peer_filter() and can_enter_namespace()))
    sys.exit(run_server(int(sys.argv[1]), int(sys.argv[2]), sys.argv[3:]))
