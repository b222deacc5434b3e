"""Submitting a call to a host through Postgres, and waiting for its result."""

import asyncio
import contextlib

from taskloom.domain.errors import InvalidInput, OutcomeUnknown, Unavailable
from taskloom.domain.faults import fault_point
from taskloom.domain.host_call import CallResult, Request
from taskloom.domain.task import generate_id
from taskloom.store import host_calls
lazy from taskloom.store.database import Database
lazy from taskloom.store.listener import Notification

RECONNECT_SECONDS = 60.0  # how long a call waits for a disconnected host, before it starts or while it runs
_POLL_SECONDS = 1


async def call_host(
    db: Database,
    owner: str,
    host_id: str,
    request: Request,
    task_id: str | None = None,
    offline_timeout: float = RECONNECT_SECONDS,
) -> CallResult:
    """Raises InvalidInput if the host refused or failed, and Unavailable if it gave no answer."""
    call_id = generate_id()
    async with db.subscribe(host_calls.WAKE_CALLER, key=call_id) as notifications:
        try:
            request_json = request.model_dump_json()
            if not await host_calls.submit_call(db, call_id, host_id, task_id, owner, request_json, offline_timeout):
                raise Unavailable("This task's host has been removed, so nothing was done.", reason="host_not_found")
            fault_point("host_call_submitted")
            state, output = await _wait_for_result(db, call_id, notifications, offline_timeout)
        except asyncio.CancelledError:
            with contextlib.suppress(Unavailable):
                await asyncio.shield(host_calls.cancel_call(db, call_id))
            raise
    if state == "done" or state == "command_failed":
        return CallResult(output, state)
    if state == "failed":
        raise InvalidInput(output.decode(errors="replace"))
    if state == "waiting":
        raise Unavailable(
            "The host is offline, so nothing was done. Its owner must reconnect it.", reason="host_offline"
        )
    raise OutcomeUnknown(
        "Outcome unknown: the host dropped out during this call, which was not run again. "
        "Check what it did before you repeat it.",
        reason="host_offline",
    )


async def _wait_for_result(
    db: Database, call_id: str, notifications: asyncio.Queue[Notification], offline_timeout: float
) -> tuple[host_calls.CallState, bytes]:
    offline_seconds = 0  # counted in polls and not by a clock, so that time asleep is excluded
    while True:
        # A server that crashes sends no notification, so poll as well.
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_POLL_SECONDS) as poll_timeout:
                await notifications.get()
        with contextlib.suppress(Unavailable):
            if result := await host_calls.collect_result(db, call_id, force=offline_seconds >= offline_timeout):
                return result
            if await host_calls.extend_start_deadline(db, call_id, offline_timeout):
                offline_seconds = 0
            elif poll_timeout.expired():
                offline_seconds += _POLL_SECONDS
