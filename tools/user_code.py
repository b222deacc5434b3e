"""Running users' tools off the worker's event loop, so that one that blocks or raises affects only its own call."""

import asyncio
import contextvars
import inspect
import threading
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager

from taskloom.domain.errors import TaskloomError
from taskloom.tools.loop_thread import LoopThread
from taskloom.tools.results import format_result

_CLEANUP_SECONDS = 2  # how long a cancelled async call is awaited, so that its `finally` blocks can run
_call_key: contextvars.ContextVar[str] = contextvars.ContextVar("call_key")


class UserCodeError(Exception):
    """Carries what a user's tool raised, which may be any `BaseException`, across threads and tasks."""

    def __init__(self, error: BaseException) -> None:
        super().__init__()
        self.error = error


class UserCodeRunner:
    """Runs each sync call in a new thread, and all async calls on one loop, so that they can share loop-bound objects.

    That loop is `application_loop`, or else one that this runner starts.
    """

    def __init__(self, application_loop: asyncio.AbstractEventLoop | None = None) -> None:
        self._application_loop = application_loop
        self._loop_threads: list[LoopThread] = []
        self._loops_by_call: dict[str, asyncio.AbstractEventLoop] = {}
        self._abandoned_calls: set[str] = set()  # cancelled or timed out, but still running

    def close(self) -> None:
        while self._loop_threads:
            self._loop_threads.pop().stop()

    async def run_function(self, function: Callable[[], object], call_key: str) -> str:
        """The formatted result of `function()`. Raises `TaskloomError` or `UserCodeError`."""
        result = function if inspect.iscoroutinefunction(function) else await _run_in_thread(function)
        return result if isinstance(result, str) else await self._run_on_loop(result, call_key)

    def is_call_blocked(self, call_key: str) -> bool:
        """Whether another call, still within its own timeout, occupies the loop that this call needs."""
        loop = self._loops_by_call.get(call_key)
        running_key = _get_running_call(loop) if loop else None
        return running_key != call_key and running_key in self._loops_by_call

    async def _run_on_loop(self, function: Callable[[], object], call_key: str) -> str:
        loop = self._loops_by_call[call_key] = self._select_loop()
        outcome: Future[str] = Future()

        async def run_call() -> None:
            _call_key.set(call_key)
            if outcome.set_running_or_notify_cancel():
                with _capture_errors(outcome):
                    outcome.set_result(format_result(await _collect_result(function())))

        submitted = asyncio.run_coroutine_threadsafe(run_call(), loop)
        result = asyncio.wrap_future(outcome)
        try:
            await asyncio.wait([result])
            return result.result()
        except asyncio.CancelledError:
            if not outcome.cancel():  # it has started
                submitted.cancel()
                await asyncio.wait([result], timeout=_CLEANUP_SECONDS)
                self._abandoned_calls.add(call_key)
                outcome.add_done_callback(lambda _: self._abandoned_calls.discard(call_key))
            raise
        finally:
            self._loops_by_call.pop(call_key, None)
            if not result.cancel() and not result.cancelled():
                result.exception()  # or asyncio would log an unread exception, unmasked

    def _select_loop(self) -> asyncio.AbstractEventLoop:
        """An abandoned call may block its loop for ever, so new calls use another loop while it does."""
        if self._application_loop:
            return self._application_loop
        for thread in self._loop_threads:
            if _get_running_call(thread.loop) not in self._abandoned_calls:
                return thread.loop
        self._loop_threads.append(LoopThread("taskloom-tools"))
        return self._loop_threads[-1].loop


def _get_running_call(loop: asyncio.AbstractEventLoop) -> str | None:
    task = asyncio.current_task(loop)
    return task.get_context().get(_call_key) if task else None


async def _collect_result(result: object) -> object:
    """A generator does its work only when it is iterated."""
    if isinstance(result, Awaitable):
        result = await result
    if isinstance(result, AsyncIterator):
        return [item async for item in result]
    return list(result) if isinstance(result, Iterator) else result


async def _run_in_thread(function: Callable[[], object]) -> str | Callable[[], object]:
    """The formatted result, or a function that returns it if it needs an event loop.

    The thread is a daemon, so that a call that hangs does not delay the worker's exit.
    """
    outcome: Future[str | Callable[[], object]] = Future()

    def run_call() -> None:
        if outcome.set_running_or_notify_cancel():
            with _capture_errors(outcome):
                result = function()
                if isinstance(result, Awaitable | AsyncIterator):
                    outcome.set_result(lambda: result)
                else:
                    outcome.set_result(format_result(list(result) if isinstance(result, Iterator) else result))

    threading.Thread(target=contextvars.copy_context().run, args=(run_call,), daemon=True).start()
    return await asyncio.wrap_future(outcome)


@contextmanager
def _capture_errors[T](outcome: Future[T]) -> Iterator[None]:
    try:
        yield
    except BaseException as error:
        outcome.set_exception(error if isinstance(error, TaskloomError) else UserCodeError(error))
