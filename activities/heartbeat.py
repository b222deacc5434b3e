"""Periodic activity heartbeats."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager

from temporalio import activity

_INTERVAL_SECONDS = 3  # the timeout is 10 s; most activities end before their first heartbeat


@contextmanager
def send_heartbeats(*details: int) -> Iterator[None]:
    """Each heartbeat replaces the activity's stored details with `details`. Outside an activity, none is sent."""
    loop = asyncio.get_running_loop()
    timer: asyncio.TimerHandle

    def send_heartbeat() -> None:
        nonlocal timer
        if activity.in_activity():
            activity.heartbeat(*details)
            timer = loop.call_later(_INTERVAL_SECONDS, send_heartbeat)

    timer = loop.call_later(_INTERVAL_SECONDS, send_heartbeat)
    try:
        yield
    finally:
        timer.cancel()
