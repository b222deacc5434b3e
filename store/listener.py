"""One LISTEN connection, shared by every subscriber in a process."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass

import asyncpg

from taskloom.store.connection import Connection, DatabaseAddress

MAX_QUEUE_SIZE = 10_000
_CONNECTION_ERRORS = (OSError, asyncpg.PostgresError, asyncpg.InterfaceError, asyncpg.InternalClientError)


@dataclass(frozen=True, slots=True)
class Notification:
    """A NOTIFY on `channel`, whose payload is `key`, then optionally a space and `detail`."""

    channel: str
    key: str
    detail: str

    @property
    def is_gap(self) -> bool:
        """Whether notifications may have been lost, by a reconnect or a full queue. Read the rows again if so."""
        return not self.channel


_GAP = Notification(channel="", key="", detail="")


class Listener:
    def __init__(self, address: DatabaseAddress) -> None:
        self._address = address
        self._queues: dict[tuple[str, str | None], set[asyncio.Queue[Notification]]] = {}  # by channel and key
        self._active_channels: set[str] = set()
        self._connection: Connection | None = None
        self._disconnect_count = 0
        self._lock = asyncio.Lock()
        self._reconnect_task: asyncio.Task[None] | None = None

    @asynccontextmanager
    async def subscribe(self, channels: set[str], key: str | None) -> AsyncIterator[asyncio.Queue[Notification]]:
        queue: asyncio.Queue[Notification] = asyncio.Queue()
        for channel in channels:
            self._queues.setdefault((channel, key), set()).add(queue)
        try:
            self._reconnect_task = self._reconnect_task or asyncio.create_task(self._keep_connected())
            if not channels <= self._active_channels:
                await self._listen_on_channels()
            yield queue
        finally:
            for channel in channels:
                self._queues[channel, key].remove(queue)
                if not self._queues[channel, key]:
                    del self._queues[channel, key]

    async def close(self) -> None:
        if self._reconnect_task:
            self._reconnect_task.cancel()
            await asyncio.wait([self._reconnect_task])
        self._disconnect()

    async def _listen_on_channels(self, *, probe: bool = False) -> bool:
        """LISTEN on each subscribed channel. On failure, disconnect and return False; `_keep_connected` reconnects."""
        async with self._lock:
            try:
                if self._connection is None:
                    self._connection = await self._address.connect(command_timeout=10)
                elif probe:
                    await self._connection.execute("select")
                for channel in {channel for channel, _ in self._queues} - self._active_channels:
                    await self._connection.add_listener(channel, self._dispatch_notification)
                    self._active_channels.add(channel)
            except _CONNECTION_ERRORS:
                self._disconnect()
            return self._connection is not None

    async def _keep_connected(self) -> None:
        """Probe the connection every second, and report a gap to every subscriber after a reconnect."""
        reported_count = 0
        while True:
            await asyncio.sleep(1)
            if await self._listen_on_channels(probe=True) and reported_count != self._disconnect_count:
                reported_count = self._disconnect_count
                for queues in self._queues.values():
                    for queue in queues:
                        queue.put_nowait(_GAP)

    def _disconnect(self) -> None:
        if self._connection:
            with suppress(*_CONNECTION_ERRORS):
                self._connection.terminate()
        self._connection = None
        self._active_channels.clear()
        self._disconnect_count += 1

    def _dispatch_notification(self, _connection: object, _pid: int, channel: str, payload: object) -> None:
        key, _, detail = str(payload).partition(" ")
        notification = Notification(channel, key, detail)
        for subscribed_key in (key, None):
            for queue in self._queues.get((channel, subscribed_key), ()):
                if queue.qsize() <= MAX_QUEUE_SIZE:
                    queue.put_nowait(notification if queue.qsize() < MAX_QUEUE_SIZE else _GAP)
