"""Bounding the reruns of a repeatable call that may be what kills its worker.

A crash interrupts every call on the worker, so a count alone would also stop the harmless ones. From the third try,
each call therefore starts under a worker-wide lock. One that outlives its isolation period is recorded as a survivor,
and delays its next try, so that the call that crashes uses up its own tries first.
"""

import asyncio
from collections.abc import Awaitable, Callable

from taskloom.agent.session import Session
from taskloom.domain.journal import CallAttemptEntry, ToolCall
from taskloom.tools.tool import ToolFailure

_MAX_TRIES = 5
_ISOLATION_SECONDS = {3: 5, 4: 30, 5: None}  # by try number; None: until the call ends
_SURVIVOR_DELAY_SECONDS = 10  # longer than the interval over which Temporal retries a dead worker's activities


def has_turn_crashed(session: Session) -> bool:
    """Whether a worker died or froze while it ran the newest turn's calls."""
    has_attempts = any(isinstance(entry, CallAttemptEntry) for entry in session.entries_since_turn)
    return has_attempts or session.context.crashed_at_seq == session.last_seq


async def run_with_crash_limit[T](
    session: Session, call: ToolCall, run_call: Callable[[], Awaitable[T]], *, is_read_only: bool = False
) -> T | ToolFailure:
    """The first try writes nothing. Each later try first appends an `attempt` entry."""
    entries = [
        entry
        for entry in session.entries_since_turn
        if isinstance(entry, CallAttemptEntry) and entry.tool_call_id == call.id
    ]
    # Read-only calls start together, so after a crash any of them may have had its first try.
    was_tried = has_turn_crashed(session) if is_read_only else session.context.crashed_at_seq == session.last_seq
    if not entries and not was_tried:
        return await run_call()
    try_number = 2 + sum(entry.status != "survived" for entry in entries)
    if try_number > _MAX_TRIES:
        return ToolFailure(
            f"Error: the worker died during each of {_MAX_TRIES} tries of this call, so it was not run again. "
            f"{call.name} probably crashes with these arguments. It may or may not have taken effect.",
            "unknown_outcome",
        )
    attempt = CallAttemptEntry(tool_call_id=call.id, tool_name=call.name)
    if try_number not in _ISOLATION_SECONDS:
        await session.append(attempt)
        return await run_call()
    if entries[-1].status == "survived":
        await asyncio.sleep(_SURVIVOR_DELAY_SECONDS)
    running: asyncio.Future[T] | None = None
    try:
        async with session.context.retry_lock:
            await session.append(attempt)
            running = asyncio.ensure_future(run_call())
            await asyncio.wait([running], timeout=_ISOLATION_SECONDS[try_number])
            if not running.done():
                await session.append(attempt.model_copy(update={"status": "survived"}))
        return await running
    finally:
        if running and running.cancel():
            await asyncio.wait([running])
