"""Running a function on untrusted input in a child process, with limits on CPU time, memory and wall time.

A thread can be neither limited nor stopped. `multiprocessing` would import the user's `__main__` again.
"""

import asyncio
import atexit
import os
import signal
import socket
import struct
import subprocess
import sys
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import cast
from weakref import WeakKeyDictionary
lazy import pickle
lazy import resource

lazy import psutil

from taskloom.domain.errors import TaskloomError, Unavailable

_LENGTH_PREFIX = struct.Struct("!Q")
_ACKNOWLEDGEMENT = b"\x06"
_POLL_SECONDS = 0.1
_IDLE_TIMEOUT_SECONDS = 300


@dataclass(frozen=True)
class ResourceLimits:
    """The limits of one call. Time spent waiting for a free process does not count."""

    cpu_seconds: float
    memory_bytes: int
    wall_seconds: float = 60


class ResourceLimitExceeded(Exception):
    """The call exceeded one of its ResourceLimits, or crashed its process."""


class _ExitedBeforeCall(Exception):
    """The child process exited before it acknowledged the request, so the function did not run."""


class SubprocessPool:
    """Child processes that start on demand, are reused, and exit when idle. Usable from any event loop."""

    def __init__(self, limits: ResourceLimits, max_processes: int = 4) -> None:
        self._limits, self._max_processes = limits, max_processes
        self._idle: deque[_ChildProcess] = deque()
        self._semaphores: WeakKeyDictionary[asyncio.AbstractEventLoop, asyncio.Semaphore] = WeakKeyDictionary()
        os.register_at_fork(after_in_child=self._idle.clear)
        atexit.register(self.close)

    async def run[**P, R](self, function: Callable[P, R], /, *args: P.args, **kwargs: P.kwargs) -> R:
        """Return `function(*args, **kwargs)`. Cancelling the caller kills the child process.

        `function` must be importable by name, and its arguments and result picklable. A TaskloomError that it raises
        is raised here, and any other exception as a RuntimeError. Raises Unavailable if no process can start.
        """
        request = pickle.dumps((partial(function, *args, **kwargs), self._limits.cpu_seconds))
        async with self._semaphores.setdefault(asyncio.get_running_loop(), asyncio.Semaphore(self._max_processes)):
            while child := self._pop_idle():
                with suppress(_ExitedBeforeCall):
                    return cast("R", await self._call(child, request))
            try:
                return cast("R", await self._call(_ChildProcess(self._limits), request))
            except (_ExitedBeforeCall, OSError) as error:
                cause = str(error) or f"{sys.executable} exited at start"
                raise Unavailable(f"Cannot start a child process: {cause}. Check the machine's resources.") from None

    def close(self) -> None:
        """Kill the idle processes."""
        while child := self._pop_idle():
            child.kill()

    def _pop_idle(self) -> _ChildProcess | None:
        with suppress(IndexError):  # another thread may take the last one
            return self._idle.pop()
        return None

    async def _call(self, child: _ChildProcess, request: bytes) -> object:
        try:
            result, error = pickle.loads(await child.call(request))
            if isinstance(error, MemoryError):
                raise ResourceLimitExceeded("The call exceeded memory_bytes.")
        except BaseException:
            child.kill()
            raise
        if child.get_memory_bytes() > self._limits.memory_bytes // 4:  # it would count against the next call
            child.kill()
        else:
            self._idle.append(child)
        if error:
            raise error
        return result


class _ChildProcess:
    def __init__(self, limits: ResourceLimits) -> None:
        self._limits = limits
        self._socket, child_socket = socket.socketpair()
        self._socket.setblocking(False)
        with child_socket:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__, str(limits.memory_bytes)],
                stdin=child_socket.fileno(),
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                env=os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))},
                start_new_session=True,  # Ctrl-C is for the parent
            )

    async def call(self, request: bytes) -> bytes:
        exchange = asyncio.create_task(self._exchange(request))
        try:
            # Counting polls, instead of reading a clock, leaves out time during which this process was suspended.
            for _ in range(round(self._limits.wall_seconds / _POLL_SECONDS)):
                await asyncio.wait([exchange], timeout=_POLL_SECONDS)
                if exchange.done():
                    return exchange.result()
                if self.get_memory_bytes() > self._limits.memory_bytes:  # macOS does not enforce RLIMIT_DATA
                    raise ResourceLimitExceeded("The call exceeded memory_bytes.")
            raise ResourceLimitExceeded("The call exceeded wall_seconds.")
        finally:
            if exchange.cancel():  # the event loop must release the socket before it is closed
                await asyncio.wait([exchange])

    def get_memory_bytes(self) -> int:
        with suppress(psutil.Error):
            return psutil.Process(self._process.pid).memory_info().rss
        return 0

    def kill(self) -> None:
        self._process.kill()
        self._process.wait()
        self._socket.close()

    async def _exchange(self, request: bytes) -> bytes:
        try:
            await asyncio.get_running_loop().sock_sendall(self._socket, _add_length_prefix(request))
            await self._receive(len(_ACKNOWLEDGEMENT))
        except ConnectionError:
            raise _ExitedBeforeCall from None
        try:
            return await self._receive(*_LENGTH_PREFIX.unpack(await self._receive(_LENGTH_PREFIX.size)))
        except ConnectionError:
            raise ResourceLimitExceeded("The call exceeded cpu_seconds or memory_bytes, or crashed.") from None

    async def _receive(self, size: int) -> bytes:
        received = bytearray()
        while len(received) < size:
            if not (chunk := await asyncio.get_running_loop().sock_recv(self._socket, size - len(received))):
                raise ConnectionResetError
            received += chunk
        return bytes(received)


def _add_length_prefix(payload: bytes) -> bytes:
    return _LENGTH_PREFIX.pack(len(payload)) + payload


def _execute_call(function: Callable[[], object], cpu_seconds: float) -> bytes:
    # SIGPROF's default action ends the process, inside native code too, and when the parent is gone.
    signal.setitimer(signal.ITIMER_PROF, cpu_seconds)
    try:
        return pickle.dumps((function(), None))
    except (TaskloomError, MemoryError) as error:
        return pickle.dumps((None, error))
    except Exception as error:  # a library's exception may not be picklable
        return pickle.dumps((None, RuntimeError(f"{type(error).__name__}: {error}")))
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)


def _serve_calls(memory_bytes: int) -> None:
    """The child's main loop. It ends when the parent closes the socket, or after _IDLE_TIMEOUT_SECONDS."""
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    with suppress(ValueError, OSError):  # a lower hard limit is already set
        resource.setrlimit(resource.RLIMIT_DATA, (memory_bytes, memory_bytes))
    signal.signal(signal.SIGPROF, signal.SIG_DFL)
    with socket.socket(fileno=sys.stdin.fileno()) as parent, parent.makefile("rb") as reader, suppress(OSError):
        parent.settimeout(_IDLE_TIMEOUT_SECONDS)
        while prefix := reader.read(_LENGTH_PREFIX.size):
            function, cpu_seconds = pickle.loads(reader.read(*_LENGTH_PREFIX.unpack(prefix)))
            parent.sendall(_ACKNOWLEDGEMENT)
            parent.sendall(_add_length_prefix(_execute_call(function, cpu_seconds)))


if __name__ == "__main__":
    _serve_calls(int(sys.argv[1]))
