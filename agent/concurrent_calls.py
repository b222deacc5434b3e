"""Running a turn's adjacent read-only calls concurrently. Their results are journalled in the turn's order."""

import asyncio
from collections.abc import Iterator, Sequence

from taskloom.agent.call_retries import has_turn_crashed
from taskloom.agent.session import Session
from taskloom.agent.tool_executor import FinishedCall, PreparedCall, ToolExecutor
from taskloom.domain.journal import ToolCall
from taskloom.domain.wait import WaitCondition, WaitingCall

MAX_CONCURRENT_CALLS = 16


def group_calls(session: Session, calls: Sequence[ToolCall]) -> Iterator[list[ToolCall]]:
    """Split `calls` into runs that may execute concurrently. Any other call is a group of one.

    After a crash each call runs alone, so that the one that kills its worker is identified.
    """
    is_serial = len(calls) < 2 or has_turn_crashed(session)
    group: list[ToolCall] = []
    for call in calls:
        if group and (is_serial or not _may_join(session, group, call)):
            yield group
            group = []
        group.append(call)
    if group:
        yield group


def _may_join(session: Session, group: Sequence[ToolCall], call: ToolCall) -> bool:
    previous, tool = session.tools.get(group[-1].name), session.tools.get(call.name)
    if not (previous and previous.read_only and tool and tool.read_only):
        return False
    # A fetch asks once the task is tainted, which must not depend on which call is faster.
    may_depend_on_taint = tool.describe_call is not None and not tool.may_taint
    return not (may_depend_on_taint and any(session.tools[member.name].may_taint for member in group))


async def execute_concurrently(executor: ToolExecutor, calls: Sequence[ToolCall]) -> WaitingCall | None:
    """Authorize `calls` in order, and start each at once. One that needs approval is returned, with the rest open."""
    semaphore = asyncio.Semaphore(MAX_CONCURRENT_CALLS)

    async def run_call(prepared: PreparedCall) -> FinishedCall | WaitCondition:
        async with semaphore:
            return await executor.run_call(prepared)

    running: list[asyncio.Task[FinishedCall | WaitCondition]] = []
    waiting_call = None
    try:
        for call in calls:
            prepared = await executor.prepare_call(call)
            if isinstance(prepared, WaitCondition):
                waiting_call = WaitingCall(tool_call_id=call.id, condition=prepared)
                break
            running.append(asyncio.create_task(run_call(prepared)))
        for call, task in zip(calls, running, strict=False):
            finished = await task
            if isinstance(finished, WaitCondition):
                return WaitingCall(tool_call_id=call.id, condition=finished)
            await executor.record_call(finished)
        return waiting_call
    finally:  # not a TaskGroup, which would wrap the errors that the round's callers catch
        for task in running:
            task.cancel()
        await asyncio.gather(*running, return_exceptions=True)
