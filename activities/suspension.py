"""Keeping time in which no worker could run, as when a laptop sleeps, out of `max_runtime_min`."""

import asyncio
import threading
from collections import deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from datetime import UTC, datetime, timedelta
from typing import Self

from taskloom.connections.backend import Backend
from taskloom.domain.errors import Unavailable
from taskloom.store import reconciliation
from taskloom.workflows.reconciliation import PASS_INTERVAL

_TICK_SECONDS = 1
_MIN_SUSPENSION = timedelta(seconds=5)


class SuspensionMonitor:
    """Finds gaps in the wall clock, which goes on both while a process is stopped and while the machine sleeps."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._last_tick = datetime.now(UTC)
        self._tick_lock, self._flush_lock = threading.Lock(), asyncio.Lock()
        self._unstored: deque[tuple[datetime, datetime]] = deque()

    @classmethod
    @asynccontextmanager
    async def start(cls, backend: Backend) -> AsyncIterator[Self]:
        """Enter it before the worker polls, so that an outage is stored before an expired limit is checked."""
        monitor, stopped, now = cls(backend), threading.Event(), datetime.now(UTC)
        last_pass = await reconciliation.get_last_pass_time(backend.db, backend.settings.task_queue)
        if last_pass and now - last_pass > PASS_INTERVAL + _MIN_SUSPENSION:
            monitor._unstored.append((last_pass, now))
            await monitor.flush()
        # A thread, so that a tool that blocks the event loop does not count as a suspension.
        ticker = threading.Thread(target=monitor._tick_until, args=(stopped,), name="suspension-monitor", daemon=True)
        ticker.start()
        flusher = asyncio.create_task(monitor._flush_forever())
        try:
            yield monitor
        finally:
            stopped.set()
            flusher.cancel()

    async def flush(self) -> None:
        """Add each suspension found so far to the running tasks' `suspended_seconds`."""
        self._tick()
        async with self._flush_lock:
            while self._unstored:
                await reconciliation.add_suspension(
                    self._backend.db, self._backend.settings.task_queue, *self._unstored[0]
                )
                self._unstored.popleft()

    def _tick(self) -> None:
        with self._tick_lock:
            previous_tick, self._last_tick = self._last_tick, datetime.now(UTC)
            if self._last_tick - previous_tick > _MIN_SUSPENSION:
                self._unstored.append((previous_tick, self._last_tick))

    def _tick_until(self, stopped: threading.Event) -> None:
        while not stopped.wait(_TICK_SECONDS):
            self._tick()

    async def _flush_forever(self) -> None:
        while True:
            await asyncio.sleep(_TICK_SECONDS)
            with suppress(Unavailable):
                await self.flush()
