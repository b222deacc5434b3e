"""Event loops in background threads, which keep the worker and users' async tools apart."""

import asyncio
import logging
import threading
from collections.abc import AsyncIterator
from concurrent.futures import Future
from contextlib import AbstractAsyncContextManager, asynccontextmanager

log = logging.getLogger(__name__)


class LoopThread:
    """An event loop in a daemon thread."""

    def __init__(self, name: str) -> None:
        self.loop = asyncio.new_event_loop()
        self._stop_requested = self.loop.create_future()
        threading.Thread(target=self._run_loop, name=name, daemon=True).start()

    def stop(self) -> None:
        """Cancel the loop's tasks and close it, without waiting."""
        self.loop.call_soon_threadsafe(self._stop_requested.set_result, None)

    def _run_loop(self) -> None:
        with asyncio.Runner(loop_factory=lambda: self.loop):
            while not self._stop_requested.done():
                try:
                    self.loop.run_until_complete(self._stop_requested)
                except (KeyboardInterrupt, SystemExit) as error:  # asyncio lets these two escape from any task
                    log.warning("A task that a tool started raised %s", type(error).__name__)


@asynccontextmanager
async def enter_in_thread(context: AbstractAsyncContextManager[None], thread_name: str) -> AsyncIterator[None]:
    """Hold `context` open on a new loop. If it fails meanwhile, the block is cancelled and that error is raised."""
    thread, caller = LoopThread(thread_name), asyncio.current_task()
    entered: Future[None] = Future()
    exit_requested = thread.loop.create_future()

    async def hold_context() -> None:
        async with context:
            entered.set_result(None)
            await asyncio.wait([exit_requested])

    def cancel_caller(_: object) -> None:
        assert caller
        caller.cancel()

    exited = asyncio.wrap_future(asyncio.run_coroutine_threadsafe(hold_context(), thread.loop))
    try:
        await asyncio.wait([asyncio.wrap_future(entered), exited], return_when=asyncio.FIRST_COMPLETED)
        if exited.done():
            exited.result()  # raises the error from entering
        exited.add_done_callback(cancel_caller)
        try:
            yield
        finally:
            exited.remove_done_callback(cancel_caller)
            thread.loop.call_soon_threadsafe(exit_requested.set_result, None)
            await exited
    finally:
        thread.stop()
