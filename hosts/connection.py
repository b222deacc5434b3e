"""A host's outbound WebSocket connection to a server. It needs only the server's URL and the host's token."""

import asyncio
import contextlib
import logging
import random
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from pathlib import Path
from urllib.parse import urlsplit

from websockets.asyncio.client import ClientConnection, connect
from websockets.exceptions import ConnectionClosed, InvalidStatus, WebSocketException

from taskloom.domain import host_call as calls
from taskloom.domain.errors import Conflict, InvalidInput, Unauthorized
from taskloom.domain.host_capabilities import list_capabilities
from taskloom.hosts.confinement import BubblewrapFinder, find_system_bubblewrap
from taskloom.hosts.executor import HostExecutor
from taskloom.hosts.held_calls import HeldCalls
from taskloom.hosts.sandbox import Sandboxes
from taskloom.network import is_loopback_url, parse_host

log = logging.getLogger(__name__)

_MIN_RETRY_SECONDS, _MAX_RETRY_SECONDS = 0.2, 5.0
_INVALID_TOKEN_MESSAGE = "The host token is wrong or was revoked. Register the host again and set TASKLOOM_HOST_TOKEN."


async def connect_host(
    url: str,
    token: str,
    *,
    protected: Sequence[Path] = (),
    sandboxes: Sandboxes | None = None,
    on_connected: Callable[[], None] | None = None,
    home: Path | None = None,
    find_bubblewrap: BubblewrapFinder = find_system_bubblewrap,
    find_ripgrep: Callable[[str], Awaitable[Path]] | None = None,
) -> None:
    """Execute calls from the server at `url` until cancelled, reconnecting as needed. Raises on a permanent error.

    File tools cannot access the `protected` directories. `home` is the default workspace. `find_bubblewrap` is
    called when a task first needs `workspaceWrite`.
    """
    websocket_url, token = _build_websocket_url(url), token.strip()
    if not (token and token.isascii() and token.isprintable()):
        raise Unauthorized(_INVALID_TOKEN_MESSAGE)
    held_calls = HeldCalls(HostExecutor(home or Path.home(), protected, sandboxes, find_bubblewrap, find_ripgrep))
    retry_seconds = _MIN_RETRY_SECONDS
    async with contextlib.aclosing(held_calls):
        while True:
            try:
                async with connect(
                    websocket_url,
                    additional_headers={"Authorization": f"Bearer {token}"},
                    proxy=None if is_loopback_url(url) else True,
                    compression=None,
                    max_size=calls.OUTPUT_BYTES,
                    ping_interval=10,
                    close_timeout=1,
                ) as socket:
                    session = _Session(socket, held_calls)
                    welcome = await session.send_hello()
                    log.info("Connected as a %s", "sandbox host" if sandboxes else "host")
                    retry_seconds = _MIN_RETRY_SECONDS
                    if on_connected:
                        on_connected()
                    await session.serve(welcome)
            except (OSError, EOFError, WebSocketException) as error:
                _raise_if_permanent(error)
                if retry_seconds == _MIN_RETRY_SECONDS:
                    log.warning("No connection to the server (%s). Trying again until there is.", error)
            await asyncio.sleep(retry_seconds * random.uniform(0.5, 1))
            retry_seconds = min(retry_seconds * 2, _MAX_RETRY_SECONDS)


def _build_websocket_url(url: str) -> str:
    parse_host(url)
    parts = urlsplit(url.strip())
    if parts.scheme not in ("http", "https"):
        raise InvalidInput("The server's URL must begin with http:// or https://.")
    prefix = parts.path.rstrip("/").removesuffix("/v1")
    return f"{parts.scheme.replace('http', 'ws')}://{parts.netloc}{prefix}{calls.CONNECT_PATH}"


def _raise_if_permanent(error: Exception) -> None:
    if isinstance(error, InvalidStatus) and (status := error.response.status_code) < 500 and status not in (408, 429):
        raise InvalidInput(f"That URL answered {status}. Give the address of a taskloom server.") from None
    if isinstance(error, ConnectionClosed) and error.rcvd:
        if error.rcvd.code == calls.CLOSED_REVOKED:
            raise Unauthorized(error.rcvd.reason or _INVALID_TOKEN_MESSAGE) from None
        if error.rcvd.code == calls.CLOSED_REPLACED:
            raise Conflict("Another process connected with this host's token. Give each its own token.") from None


class _Session:
    """One connection. When it drops, its calls keep running, and the next session sends their results."""

    def __init__(self, socket: ClientConnection, held_calls: HeldCalls) -> None:
        self.socket, self.held_calls = socket, held_calls
        self.jobs: dict[str, asyncio.Task[None]] = {}

    async def send_hello(self) -> calls.Welcome:
        executor = self.held_calls.executor
        hello = calls.Hello(
            home=str(executor.home),
            sandboxes=bool(executor.sandboxes),
            capabilities=list_capabilities(),
            process_id=self.held_calls.process_id,
            held_call_ids=self.held_calls.get_ids(),
        )
        await self.socket.send(hello.model_dump_json())
        return calls.Welcome.model_validate_json(await self.socket.recv())

    async def serve(self, welcome: calls.Welcome) -> None:
        for call_id in self.held_calls.get_ids():
            if call_id in welcome.resumed_call_ids:
                self._start_job(call_id, self._send_result(call_id, self.held_calls.get(call_id)))
            else:
                self.held_calls.release(call_id)
        sandboxes = self.held_calls.executor.sandboxes
        if sandboxes:
            self._start_job("report", self._report_sandboxes(sandboxes, welcome.report_seconds))
        try:
            while True:
                match calls.FromServer.model_validate_json(await self.socket.recv()).root:
                    case calls.Start(id=call_id, request=request):
                        self._start_job(call_id, self._send_result(call_id, self.held_calls.start(call_id, request)))
                    case calls.Release(id=call_id):
                        self.held_calls.release(call_id)
                    case calls.RemoveSandboxes(ids=sandbox_ids) if sandboxes and "remove" not in self.jobs:
                        self._start_job("remove", sandboxes.remove(sandbox_ids))
        except asyncio.CancelledError:
            await self.held_calls.aclose()
            await self.socket.close(calls.CLOSED_EXITING)
            raise
        finally:
            for job in self.jobs.values():
                job.cancel()
            await asyncio.gather(*self.jobs.values(), return_exceptions=True)

    def _start_job(self, name: str, coroutine: Coroutine[None, None, None]) -> None:
        self.jobs[name] = asyncio.create_task(coroutine)
        self.jobs[name].add_done_callback(lambda _: self.jobs.pop(name))

    async def _send_result(self, call_id: str, call: asyncio.Task[calls.CallResult]) -> None:
        result = await asyncio.shield(call)
        finished = calls.Finished(
            id=call_id, status=result.status, file_versions=result.file_versions, file_changes=result.file_changes
        )
        with contextlib.suppress(ConnectionClosed):
            for start in range(0, len(result.output), calls.FRAME_BYTES):
                await self.socket.send(call_id.encode() + result.output[start : start + calls.FRAME_BYTES])
            await self.socket.send(finished.model_dump_json())

    async def _report_sandboxes(self, sandboxes: Sandboxes, interval_seconds: float) -> None:
        with contextlib.suppress(ConnectionClosed):
            while True:
                if sandbox_ids := sandboxes.list_ids():
                    await self.socket.send(calls.SandboxesHeld(ids=sandbox_ids[:20_000]).model_dump_json())
                await asyncio.sleep(interval_seconds)
