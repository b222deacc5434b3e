"""An on-demand `up`: commands start it when no `up` is running, share it, and it stops after the last one exits.

It is a separate process, so that one command's exit does not stop another's servers. Each command holds a shared
lock on `users.lock`, and the `up` stops once it acquires that lock exclusively.
"""

import asyncio
import subprocess
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager
from pathlib import Path

from taskloom.embedded.background import build_start_error, spawn_up
from taskloom.embedded.locks import POLL_SECONDS, acquire_lock, is_locked, try_lock
from taskloom.embedded.servers import is_home_locked
from taskloom.settings import Runtime

USERS_LOCK = "users.lock"
ON_DEMAND_LOCK = "on-demand.lock"


@asynccontextmanager
async def use_shared_stack(home: Path) -> AsyncIterator[Runtime]:
    """Yield the Runtime of the running `up`, starting an on-demand one if there is none."""
    try:
        async with acquire_lock(home / USERS_LOCK, shared=True):
            async with acquire_start_lock(home):
                runtime = await _find_or_start_up(home)
            yield runtime
    finally:
        while is_on_demand(home) and not _has_users(home):
            await asyncio.sleep(POLL_SECONDS)


@asynccontextmanager
async def run_on_demand(home: Path) -> AsyncIterator[Callable[[], Awaitable[None]]]:
    """Mark this process as the on-demand `up` of `home`.

    Yields a function that waits until no command uses it. From then on, new commands block until this context exits.
    """
    async with AsyncExitStack() as exit_stack, acquire_lock(home / ON_DEMAND_LOCK):
        yield lambda: exit_stack.enter_async_context(acquire_lock(home / USERS_LOCK))


def acquire_start_lock(home: Path) -> AbstractAsyncContextManager[None]:
    """Serialise the commands that may start the servers of `home`."""
    return acquire_lock(home / "starting.lock")


def is_on_demand(home: Path) -> bool:
    return is_locked(home / ON_DEMAND_LOCK)


async def wait_for_on_demand_exit(home: Path) -> None:
    async with acquire_lock(home / ON_DEMAND_LOCK, shared=True):
        pass


def find_runtime(home: Path) -> Runtime | None:
    return Runtime.read(home) if is_home_locked(home) else None


def _has_users(home: Path) -> bool:
    with try_lock(home / USERS_LOCK) as is_unused:
        return not is_unused and not is_locked(home / USERS_LOCK)


async def _find_or_start_up(home: Path) -> Runtime:
    process: subprocess.Popen[bytes] | None = None
    while (runtime := find_runtime(home)) is None:
        if not is_home_locked(home):
            if process is None:
                process = spawn_up(home, "--port", "0", "--on-demand")
            elif process.poll() is not None:
                raise build_start_error(home)
        await asyncio.sleep(POLL_SECONDS)
    return runtime
