"""A timeout that does not count time during which the process was stopped or the machine was suspended."""

import asyncio
from collections.abc import Callable
from types import TracebackType
from typing import Self

_MIN_TICK_SECONDS, _MAX_TICK_SECONDS = 0.05, 1.0
_MAX_LATENESS_SECONDS = 1.0  # a tick that is later than this means that the event loop was not running


class AwakeTimeout:
    """Counts down in short ticks. A late tick counts only its scheduled length."""

    def __init__(self, seconds: float | None, is_paused: Callable[[], bool] | None) -> None:
        self._seconds, self._is_paused = seconds, is_paused
        self._timeout = asyncio.timeout(None)
        self._tick: asyncio.TimerHandle | None = None

    async def __aenter__(self) -> Self:
        await self._timeout.__aenter__()
        if self._seconds is not None:
            self._schedule_tick(self._seconds, min(max(self._seconds / 20, _MIN_TICK_SECONDS), _MAX_TICK_SECONDS))
        return self

    async def __aexit__(
        self, error_type: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        if self._tick:
            self._tick.cancel()
        await self._timeout.__aexit__(error_type, error, traceback)

    def expired(self) -> bool:
        return self._timeout.expired()

    def _schedule_tick(self, remaining_seconds: float, tick_seconds: float) -> None:
        loop = asyncio.get_running_loop()
        started_at, delay = loop.time(), min(remaining_seconds, tick_seconds)

        def count_tick() -> None:
            elapsed = max(loop.time() - started_at, delay)
            counted = delay if elapsed > delay + _MAX_LATENESS_SECONDS else elapsed
            is_paused = self._is_paused and self._is_paused()
            self._schedule_tick(remaining_seconds if is_paused else remaining_seconds - counted, tick_seconds)

        if remaining_seconds > 0:
            self._tick = loop.call_later(delay, count_tick)
        else:
            self._timeout.reschedule(started_at)


def awake_timeout(seconds: float | None, is_paused: Callable[[], bool] | None = None) -> AwakeTimeout:
    """Like `asyncio.timeout`, but counts only time in which the event loop runs and `is_paused()` is false."""
    return AwakeTimeout(seconds, is_paused)
