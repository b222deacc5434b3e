"""The server's end of a host's connection: sends it the calls queued in Postgres, and stores its results."""

import asyncio
import contextlib
import time

from fastapi import APIRouter, WebSocket, WebSocketDisconnect, status
from pydantic import ValidationError

from taskloom.client import Client
from taskloom.client.hosts import expand_sandbox_secrets
from taskloom.connections.backend import Backend
from taskloom.domain import host_call as calls
from taskloom.domain.base import Model
from taskloom.domain.errors import InvalidInput, NotFound, Unavailable
from taskloom.domain.host import Host
from taskloom.domain.host_capabilities import encode_start
from taskloom.domain.task import generate_id
from taskloom.hosts.worktree_calls import maintain_worktrees
from taskloom.store import accounts, host_calls, hosts
from taskloom.store.listener import Notification

router = APIRouter()

_HELLO_TIMEOUT_SECONDS = 10


class _CloseConnectionError(Exception):
    def __init__(self, code: int, reason: str = "") -> None:
        self.code, self.reason = code, reason


@router.websocket(calls.CONNECT_PATH)
async def accept_host(socket: WebSocket) -> None:
    # Accepted before the token is checked, because only a close frame can tell the host why it is rejected.
    await socket.accept()
    try:
        await _serve_host(socket, socket.app.state.backend)
    except WebSocketDisconnect:
        return
    except _CloseConnectionError as error:
        code, reason = error.code, error.reason
    except Unavailable, TimeoutError:
        code, reason = status.WS_1013_TRY_AGAIN_LATER, ""
    except ValidationError:
        code, reason = calls.CLOSED_REVOKED, "The server cannot read this host's messages. Run one release on both."
    with contextlib.suppress(WebSocketDisconnect):
        await socket.close(code, reason)


async def _serve_host(socket: WebSocket, backend: Backend) -> None:
    token_hash = accounts.hash_token(socket.headers.get("authorization", "").partition(" ")[2])
    host = await hosts.find_by_token(backend.db, token_hash)
    if host is None:
        raise _CloseConnectionError(calls.CLOSED_REVOKED)
    async with asyncio.timeout(_HELLO_TIMEOUT_SECONDS):
        hello = calls.Hello.model_validate_json(await _receive_frame(socket))
    if hello.sandboxes != host.sandbox:
        hint = "a sandbox host's. Add --sandbox." if host.sandbox else "not a sandbox host's. Leave out --sandbox."
        raise _CloseConnectionError(calls.CLOSED_REVOKED, f"This token is {hint}")
    if missing := [name for name in calls.CAPABILITIES if name not in hello.capabilities]:
        raise _CloseConnectionError(
            calls.CLOSED_REVOKED, f"This host lacks {', '.join(missing)}. Upgrade taskloom on it."
        )
    await _HostSession(socket, backend, host, token_hash).serve(hello)


async def _receive_frame(socket: WebSocket) -> str | bytes:
    message = await socket.receive()
    if message["type"] == "websocket.disconnect":
        raise WebSocketDisconnect(message.get("code", status.WS_1006_ABNORMAL_CLOSURE))
    frame: str | bytes = message.get("bytes") or message.get("text") or ""
    return frame


class _HostSession:
    def __init__(self, socket: WebSocket, backend: Backend, host: Host, token_hash: bytes) -> None:
        self.socket, self.backend, self.db = socket, backend, backend.db
        self.host, self.token_hash = host, token_hash
        self.id = generate_id()
        self.outputs: dict[str, bytearray] = {}  # by the id of each call in flight

    async def serve(self, hello: calls.Hello) -> None:
        async with self.db.subscribe(hosts.WAKE_HOST, key=self.host.id) as notifications:
            await hosts.mark_connected(self.db, self.host.id, self.id, hello.home)
            loop_tasks = []
            try:
                await self._send_welcome(hello)
                loop_tasks = [
                    asyncio.create_task(self._dispatch_calls(notifications, hello)),
                    asyncio.create_task(self._receive_results()),
                    asyncio.create_task(maintain_worktrees(self.db, self.host.id)),
                ]
                await next(asyncio.as_completed(loop_tasks))
            except WebSocketDisconnect as disconnect:
                if disconnect.code == calls.CLOSED_EXITING:
                    await host_calls.abandon_calls(self.db, list(self.outputs))
                raise
            finally:
                for loop_task in loop_tasks:
                    loop_task.cancel()
                await asyncio.gather(*loop_tasks, return_exceptions=True)
                await hosts.mark_disconnected(self.db, self.host.id, self.id)

    async def _send_welcome(self, hello: calls.Hello) -> None:
        resumed_ids = await host_calls.resume_calls(self.db, self.host.id, self.id, hello)
        self.outputs = {call_id: bytearray() for call_id in resumed_ids}
        report_seconds = min(max(self.backend.settings.sandbox_idle_min * 60 / 2, 1), 60)
        await self._send(calls.Welcome(report_seconds=report_seconds, resumed_call_ids=resumed_ids))

    async def _dispatch_calls(self, notifications: asyncio.Queue[Notification], hello: calls.Hello) -> None:
        next_heartbeat_at = 0.0
        while True:
            received = set()
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(next_heartbeat_at - time.monotonic()):
                    received.add(await notifications.get())
            received.update(notifications.get_nowait() for _ in range(notifications.qsize()))
            # A notification without `detail` announces a new call. Any other may be a cancel or a revoked token.
            if (
                not received
                or any(each.is_gap or each.detail for each in received)
                or time.monotonic() >= next_heartbeat_at
            ):
                await self._heartbeat_and_cancel_calls()
                next_heartbeat_at = time.monotonic() + hosts.HEARTBEAT_SECONDS
            for call in await host_calls.claim_calls(self.db, self.host.id, self.id, hello.process_id):
                await self._start_call(call, hello)

    async def _heartbeat_and_cancel_calls(self) -> None:
        if not await hosts.record_heartbeat(self.db, self.host.id, self.id):
            registered_host = await hosts.find_by_token(self.db, self.token_hash)
            raise _CloseConnectionError(calls.CLOSED_REPLACED if registered_host else calls.CLOSED_REVOKED)
        if in_flight := set(self.outputs):
            inactive_ids = in_flight - await host_calls.filter_active_calls(self.db, list(in_flight))
            if inactive_ids:
                await host_calls.abandon_calls(self.db, list(inactive_ids))
            for call_id in inactive_ids:
                await self._release_call(call_id)

    async def _release_call(self, call_id: str) -> None:
        """The call's row must have left the state `sent`, or a reconnect would send the call again."""
        self.outputs.pop(call_id, None)
        await self._send(calls.Release(id=call_id))

    async def _start_call(self, call: host_calls.ClaimedCall, hello: calls.Hello) -> None:
        request = calls.Request.model_validate_json(call.request)
        request.file_versions = call.file_versions or {}
        if "run_id" not in hello.capabilities:  # an older host changes the file without counting lines
            request.run_id = None
        try:
            if request.sandbox and (request.sandbox.options.env or request.sandbox.options.git_url):
                client = await Client.for_account(self.backend, call.owner, "system")
                request.sandbox.options = await expand_sandbox_secrets(client.context, request.sandbox.options)
            frame = encode_start(calls.Start(id=call.id, request=request), self.host.name, hello.capabilities)
        except (InvalidInput, NotFound) as error:
            await host_calls.finish_call(self.db, call.id, calls.CallResult(error.message.encode(), "failed"))
            return
        self.outputs[call.id] = bytearray()
        await self.socket.send_text(frame)

    async def _receive_results(self) -> None:
        while True:
            frame = await _receive_frame(self.socket)
            if isinstance(frame, bytes):
                self._add_output(frame[: calls.ID_LENGTH].decode(errors="replace"), frame[calls.ID_LENGTH :])
                continue
            match calls.FromHost.model_validate_json(frame).root:
                case calls.Finished(id=call_id) as finished if call_id in self.outputs:
                    output = bytes(self.outputs[call_id])
                    result = calls.CallResult(output, finished.status, finished.file_versions, finished.file_changes)
                    await host_calls.finish_call(self.db, call_id, result)
                    await self._release_call(call_id)
                case calls.SandboxesHeld(ids=ids) if self.host.sandbox:
                    if idle := await hosts.filter_idle_sandboxes(self.db, ids, self.backend.settings.sandbox_idle_min):
                        await self._send(calls.RemoveSandboxes(ids=idle))

    def _add_output(self, call_id: str, part: bytes) -> None:
        if (output := self.outputs.get(call_id)) is not None:
            output += part[: calls.OUTPUT_BYTES - len(output)]

    async def _send(self, message: Model) -> None:
        await self.socket.send_text(message.model_dump_json())
