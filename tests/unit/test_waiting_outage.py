"""`tasks.wait`, `as_completed` and `watch` while the server is down."""

import asyncio
from types import SimpleNamespace
from unittest.mock import AsyncMock

import pytest
from tenacity import wait_none

from taskloom.client.tasks import waiting
from taskloom.domain.errors import NotFound, Unavailable

OUTAGE = Unavailable("The server is down.")
ENDED_TASK = SimpleNamespace(is_terminal=lambda: True)


@pytest.fixture
def tasks(monkeypatch):
    monkeypatch.setattr(waiting, "wait_fixed", lambda _: wait_none())
    return waiting.TaskWaiting(None)


async def test_wait_retries_only_an_outage(tasks):
    tasks.poll = AsyncMock(side_effect=[OUTAGE, OUTAGE, ENDED_TASK, NotFound("There is no task.")])
    assert await tasks.wait("id") is ENDED_TASK
    with pytest.raises(NotFound):
        await tasks.wait("id")


async def test_the_earlier_of_the_timeout_and_the_outage_limit_is_raised(tasks, monkeypatch):
    tasks.poll = tasks.ended = AsyncMock(side_effect=OUTAGE)
    with pytest.raises(TimeoutError):
        await tasks.wait("id", timeout=0.01)
    with pytest.raises(TimeoutError):
        await anext(tasks.as_completed("group", timeout=0.01))
    monkeypatch.setattr(waiting, "OUTAGE_SECONDS", 0.01)
    with pytest.raises(Unavailable):
        await tasks.wait("id", timeout=60)


async def test_watch_resumes_after_its_last_event_and_times_each_outage_separately(tasks, monkeypatch):
    monkeypatch.setattr(waiting, "OUTAGE_SECONDS", 0.01)

    async def stream_one_event(_task_id, after):
        yield SimpleNamespace(id=(after or "") + "x")
        await asyncio.sleep(0.02)
        if after != "xx":
            raise OUTAGE

    tasks._stream_events = stream_one_event
    assert [event.id async for event in tasks.watch("id")] == ["x", "xx", "xxx"]

    closed, cancelled = tasks.watch("id"), tasks.watch("id")
    await anext(closed)
    await closed.aclose()
    await anext(cancelled)
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(anext(cancelled), 0.001)
