"""Waiting for tasks and watching them. Each wait is on a Postgres notification."""

import asyncio
import math
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import suppress
from datetime import datetime
from functools import partial
from typing import Annotated
from urllib.parse import quote

from pydantic import AwareDatetime, Field
lazy from tenacity import AsyncRetrying, RetryCallState, retry_if_exception_type, wait_fixed

from taskloom.client.service import route
from taskloom.client.tasks.access import TaskAccess
from taskloom.domain.base import Model
from taskloom.domain.errors import Unavailable
from taskloom.domain.events import TaskEvent
from taskloom.domain.state import TERMINAL_STATUSES
from taskloom.domain.task import TaskRecord
from taskloom.store import channels
lazy from taskloom.client.tasks.events import stream_task_events
lazy from taskloom.store import tasks as store

Seconds = Annotated[float, Field(ge=0, le=60)]
OUTAGE_SECONDS = 60  # how long a wait retries while the server or Postgres is down
_ENDED_PAGE_SIZE = 200


class EndedTasks(Model):
    tasks: list[TaskRecord]
    cursor: datetime | None  # pass it as `after`
    more: bool


class _OutageTimeout:
    """A tenacity stop condition that holds `OUTAGE_SECONDS` after the first failure, or at `deadline`.

    `stop_after_delay` would count from the start of a long poll that preceded the outage.
    """

    def __init__(self, deadline: float = math.inf) -> None:
        self._deadline = deadline
        self.started_at: float | None = None

    def __call__(self, _state: RetryCallState) -> bool:
        self.started_at = self.started_at or time.monotonic()
        return time.monotonic() >= min(self._deadline, self.started_at + OUTAGE_SECONDS)


def _retry_during_outage(stop: _OutageTimeout) -> AsyncRetrying:
    return AsyncRetrying(retry=retry_if_exception_type(Unavailable), wait=wait_fixed(0.5), stop=stop, reraise=True)


async def _poll_through_outage[T](poll: Callable[..., Awaitable[T]], deadline: float) -> T | None:
    """Await `poll(seconds=...)`, retrying on Unavailable. Returns None if `deadline` passes during an outage."""

    async def poll_once() -> T:
        return await poll(seconds=_get_poll_seconds(deadline))

    try:
        return await _retry_during_outage(_OutageTimeout(deadline))(poll_once)
    except Unavailable:
        if time.monotonic() < deadline:
            raise
        return None


class TaskWaiting(TaskAccess):
    async def wait(self, task_id: str, timeout: float | None = None) -> TaskRecord:
        """Return the task `task_id` once it has ended or has an open question.

        Raises TimeoutError after `timeout` seconds; None waits without limit.
        """
        deadline = _get_deadline(timeout)
        while True:
            task = await _poll_through_outage(partial(self.poll, task_id), deadline)
            if task and _is_ended_or_asking(task):
                return task
            if time.monotonic() >= deadline:
                raise TimeoutError(f"Task {task_id} has not ended or asked anything after {timeout} seconds.")

    async def as_completed(self, group: str, timeout: float | None = None) -> AsyncIterator[TaskRecord]:
        """Yield each of your tasks in `group` as it ends, with any status, until none is open.

        Raises TimeoutError after `timeout` seconds; None waits without limit.
        """
        deadline = _get_deadline(timeout)
        page = EndedTasks(tasks=[], cursor=None, more=True)
        while page.more:
            page.tasks = []
            page = await _poll_through_outage(partial(self.ended, group, after=page.cursor), deadline) or page
            for task in page.tasks:
                yield task
            if page.more and not page.tasks and time.monotonic() >= deadline:
                raise TimeoutError(f"The group {group!r} has not ended after {timeout} seconds.")

    async def watch(self, task_id: str, after: str | None = None) -> AsyncIterator[TaskEvent]:
        """Yield the past and future events of `task_id` until it ends. `after` is the id of the last event seen."""
        outage = _OutageTimeout()
        async for attempt in _retry_during_outage(outage):
            with attempt:
                async for event in self._stream_events(task_id, after):
                    outage.started_at = None
                    after = event.id or after
                    yield event

    async def changes(self) -> AsyncIterator[str]:
        """Yield the id of each visible task as it changes. An empty id means that any of them may have changed."""
        async with self.db.subscribe(channels.CHANGED) as notifications:
            yield ""
            while True:
                change = await notifications.get()
                if change.is_gap or self._owner_filter in (None, change.detail):
                    yield change.key

    @route("GET", "/tasks/{task_id}/wait")
    async def poll(self, task_id: str, seconds: Seconds = 30) -> TaskRecord:
        """Return the task `task_id` as soon as it has ended or has an open question, or as it is after `seconds`."""
        if len(task_id) != 32 or not task_id.islower():
            task_id = (await self._get_visible_task(task_id)).id
        async with self.db.subscribe(channels.SETTLED, key=task_id) as notifications:
            task = await self._get_visible_task(task_id)
            with suppress(TimeoutError):
                async with asyncio.timeout(seconds):
                    while not _is_ended_or_asking(task):
                        await notifications.get()
                        task = await self._get_visible_task(task_id)
        return task

    @route("GET", "/tasks/ended")
    async def ended(self, group: str, after: AwareDatetime | None = None, seconds: Seconds = 0) -> EndedTasks:
        """List your ended tasks in `group`, in the order in which they ended.

        `after` is the `cursor` of the previous page. With no such task, it waits up to `seconds` for the next.
        """
        group, deadline = " ".join(group.split()), _get_deadline(seconds)
        async with self.db.subscribe(channels.SETTLED) as notifications:
            while True:
                rows, has_open = await store.list_ended_in_group(
                    self.db, self.account.id, group, after, _ENDED_PAGE_SIZE
                )
                if rows or not has_open or time.monotonic() >= deadline:
                    tasks, more = [task for _, task in rows], has_open or len(rows) == _ENDED_PAGE_SIZE
                    return EndedTasks(tasks=tasks, cursor=rows[-1][0] if rows else after, more=more)
                with suppress(TimeoutError):
                    async with asyncio.timeout(_get_poll_seconds(deadline)):
                        while not (change := await notifications.get()).is_gap and change.detail != group:
                            pass

    async def _stream_events(self, task_id: str, after: str | None) -> AsyncIterator[TaskEvent]:
        if remote := self.remote:
            last_status = None
            async for data in remote.stream_events(f"/v1/tasks/{quote(task_id, safe='')}/events", after):
                event = TaskEvent.model_validate_json(data, extra="ignore")
                last_status = event.status.status if event.status else last_status
                yield event
            if last_status not in TERMINAL_STATUSES:
                await remote.request("GET", "/v1/me")  # raises Unauthorized if a revoked token ended the stream
        else:
            async for event in stream_task_events(self.db, (await self._get_visible_task(task_id)).id, after):
                yield event


def _is_ended_or_asking(task: TaskRecord) -> bool:
    return task.is_terminal() or task.question is not None


def _get_deadline(timeout: float | None) -> float:
    return time.monotonic() + (math.inf if timeout is None else timeout)


def _get_poll_seconds(deadline: float) -> float:
    return min(30, max(0, deadline - time.monotonic()))
