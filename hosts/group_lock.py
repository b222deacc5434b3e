"""A lock that the members of one group hold together."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Hashable


class GroupLock:
    """Waiters are admitted in order of arrival, so no group starves."""

    def __init__(self) -> None:
        self._admission, self._released = asyncio.Lock(), asyncio.Event()
        self._group: Hashable = None
        self._holder_count = 0

    @contextlib.asynccontextmanager
    async def acquire(self, group: Hashable) -> AsyncIterator[None]:
        """Wait until only members of `group` hold the lock, and hold it with them."""
        async with self._admission:
            if self._holder_count and group != self._group:
                await self._released.wait()
            self._group, self._holder_count = group, self._holder_count + 1
            self._released.clear()
        try:
            yield
        finally:
            self._holder_count -= 1
            if not self._holder_count:
                self._released.set()
