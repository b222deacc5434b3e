"""Tells an open page that it is out of date, and gives a task's page the model's text as it is written."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import suppress
from typing import Annotated

from fastapi import Depends, Request
from fastapi.sse import EventSourceResponse, ServerSentEvent

from taskloom.client import Client
from taskloom.domain.errors import TaskloomError
from taskloom.domain.events import TaskEvent
from taskloom.server.auth import watch_credential
from taskloom.server.board.pages import create_board_router, require_sign_in
from taskloom.server.events import to_sse

# A periodic refresh shows changes that have no notification, such as a skipped run,
# and ends the stream of an expired session.
REFRESH_INTERVAL_SECONDS = 15

router = create_board_router()


async def _open_events(request: Request, task: str | None = None) -> AsyncIterator[AsyncIterator[TaskEvent]]:
    async with watch_credential(request, require_sign_in) as watch:
        client = watch.client
        task_id = (await client.tasks.get(task)).id if task else None
        sources = [
            _watch_task_changes(client, task_id),
            _refresh_periodically(request),
            *([_watch_task_events(client, task_id)] if task_id else []),
        ]
        yield watch.stream_until_revoked(_merge_sources(sources))


@router.get("/live", response_class=EventSourceResponse)
async def stream_events(
    events: Annotated[AsyncIterator[TaskEvent], Depends(_open_events)],
) -> AsyncIterator[ServerSentEvent]:
    async for event in events:
        yield to_sse(event)
    yield to_sse(TaskEvent(type="status"))  # the refresh takes a signed-out page to the sign-in form


async def _watch_task_changes(client: Client, task_id: str | None) -> AsyncIterator[TaskEvent]:
    async for changed_id in client.tasks.changes():
        if task_id is None or changed_id in (task_id, ""):
            yield TaskEvent(type="status")


async def _watch_task_events(client: Client, task_id: str) -> AsyncIterator[TaskEvent]:
    """Only text events keep their payload. Any other makes the browser fetch the page again."""
    async for event in client.tasks.watch(task_id, after="now"):
        yield event if event.type == "text" else TaskEvent(type=event.type)


async def _refresh_periodically(request: Request) -> AsyncIterator[TaskEvent]:
    while True:
        await asyncio.sleep(REFRESH_INTERVAL_SECONDS)
        await require_sign_in(request)
        yield TaskEvent(type="status")


async def _merge_sources(sources: list[AsyncIterator[TaskEvent]]) -> AsyncGenerator[TaskEvent]:
    """Ends when any source fails. The browser then reconnects and gets the error status."""
    pending = {asyncio.ensure_future(anext(source, None)): source for source in sources}
    try:
        with suppress(TaskloomError):
            while True:
                done, _ = await asyncio.wait(pending, return_when=asyncio.FIRST_COMPLETED)
                for future in done:
                    source = pending.pop(future)
                    if event := future.result():
                        pending[asyncio.ensure_future(anext(source, None))] = source
                        yield event
    finally:
        for future in pending:
            future.cancel()
