"""An `up` that runs in the background: starting it detached from the terminal, and stopping it."""

import asyncio
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

lazy import psutil

from taskloom.domain.errors import Conflict, Unavailable
from taskloom.embedded.locks import POLL_SECONDS
from taskloom.embedded.servers import is_home_locked
from taskloom.settings import SERVERS_LOCK, Runtime

LOG_FILE = "up.log"
_STOP_TIMEOUT_SECONDS = 90  # the worker and then each server have a shutdown timeout of their own
_START_WAIT_SECONDS = 30  # how long `stop_up` waits for an `up` that is still starting


def build_up_command(*options: str) -> list[str]:
    # -P: the working directory may hold a `client` or a `json.py` of the user's.
    return [sys.executable, "-P", "-m", "taskloom.cli", "up", *options]


def spawn_up(home: Path, *options: str) -> subprocess.Popen[bytes]:
    """Start `up` with `options` in a session of its own, with its output in the LOG_FILE of `home`."""
    log_path = home / LOG_FILE
    with suppress(FileNotFoundError):
        log_path.replace(log_path.with_suffix(".previous.log"))
    with log_path.open("wb") as output:
        return subprocess.Popen(
            build_up_command(*options), stdin=subprocess.DEVNULL, stdout=output, stderr=output, start_new_session=True
        )


def build_start_error(home: Path) -> Unavailable:
    """The error of an `up` from `spawn_up` that exited before it was ready."""
    log_path = home / LOG_FILE
    last_line = log_path.read_text(errors="replace").strip().rpartition("\n")[2]
    if last_line.startswith("Error: "):
        return Unavailable(last_line.removeprefix("Error: "))
    return Unavailable(f"taskloom did not start. See {log_path}.")


async def start_detached_up(home: Path, *options: str) -> Runtime:
    """Start `up` with `options`, and return its Runtime once it is ready. It is stopped if the wait is interrupted."""
    process = spawn_up(home, *options)
    try:
        while not ((runtime := Runtime.read(home)) and runtime.pid == process.pid):
            if process.poll() is not None:
                raise build_start_error(home)
            await asyncio.sleep(POLL_SECONDS)
    except BaseException:
        process.terminate()
        raise
    return runtime


async def stop_up(home: Path) -> Runtime | None:
    """Stop the `up` of `home` and wait for its exit. Returns its Runtime, or None if none was running."""
    runtime = await _wait_for_runtime(home)
    if runtime is None:
        return None
    process = _find_lock_holder(home, runtime.pid)
    with suppress(psutil.NoSuchProcess):
        process.terminate()
        try:
            async with asyncio.timeout(_STOP_TIMEOUT_SECONDS):
                while process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                    await asyncio.sleep(POLL_SECONDS)
        except TimeoutError:
            raise Unavailable(
                f"taskloom (pid {runtime.pid}) has not stopped after {_STOP_TIMEOUT_SECONDS} seconds. "
                f"`kill -9 {runtime.pid}` ends it, and loses no task."
            ) from None
    return runtime


async def _wait_for_runtime(home: Path) -> Runtime | None:
    for _ in range(round(_START_WAIT_SECONDS / POLL_SECONDS)):
        if (runtime := Runtime.read(home)) or not (home.is_dir() and is_home_locked(home)):
            return runtime
        await asyncio.sleep(POLL_SECONDS)
    raise Conflict(f"{home} is in use by an `up` that is still starting, or by a backup or restore. Try again later.")


def _find_lock_holder(home: Path, pid: int) -> psutil.Process:
    """The process `pid`, if it has the lock of `home` open. A pid from another container names some other process."""
    with suppress(psutil.Error):
        process = psutil.Process(pid)
        if str((home / SERVERS_LOCK).resolve()) in {file.path for file in process.open_files()}:
            return process
    raise Conflict(f"The taskloom on {home} runs as another user or in another container. Stop it there.")
