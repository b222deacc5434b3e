"""File locks between processes. The kernel releases them when the holder dies, so none goes stale."""

import asyncio
import fcntl
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path

POLL_SECONDS = 0.05


@contextmanager
def try_lock(path: Path, *, shared: bool = False) -> Iterator[bool]:
    """Try to lock `path` without blocking, and yield whether the lock was acquired."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with path.open("a") as file:
        try:
            fcntl.flock(file, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
            is_acquired = True
        except BlockingIOError:
            is_acquired = False
        yield is_acquired


@asynccontextmanager
async def acquire_lock(path: Path, *, shared: bool = False) -> AsyncIterator[None]:
    # Polled, because a thread that is blocked in flock() cannot be cancelled.
    while True:
        with try_lock(path, shared=shared) as is_acquired:
            if is_acquired:
                yield
                return
        await asyncio.sleep(POLL_SECONDS)


def is_locked(path: Path) -> bool:
    """Whether a process holds an exclusive lock on `path`."""
    with try_lock(path, shared=True) as is_acquired:
        return not is_acquired
