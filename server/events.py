"""Server-sent events."""

from collections.abc import AsyncIterator
from typing import Annotated

from fastapi import APIRouter, Depends, Request
from fastapi.sse import EventSourceResponse, ServerSentEvent

from taskloom.client.tasks.events import EventCursor
from taskloom.domain.events import TaskEvent
from taskloom.server.auth import watch_token

router = APIRouter()


async def _open_events(request: Request, task_id: str) -> AsyncIterator[AsyncIterator[TaskEvent]]:
    """Validates the request before the response starts, while an error status can still be sent."""
    after = request.headers.get("last-event-id")
    async with watch_token(request) as watch:
        task = await watch.client.tasks.get(task_id)
        EventCursor.parse(after)
        yield watch.stream_until_revoked(watch.client.tasks.watch(task.id, after))


@router.get("/v1/tasks/{task_id}/events", response_class=EventSourceResponse, tags=["tasks"], name="events")
async def stream_events(
    source: Annotated[AsyncIterator[TaskEvent], Depends(_open_events)],
) -> AsyncIterator[ServerSentEvent]:
    """States, messages, and text as it is generated, until the task ends. Resumes from `Last-Event-ID`."""
    async for event in source:
        yield to_sse(event)


def to_sse(event: TaskEvent) -> ServerSentEvent:
    return ServerSentEvent(raw_data=event.model_dump_json(exclude_none=True), event=event.type, id=event.id)
