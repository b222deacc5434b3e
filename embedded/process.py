"""Supervising a server as a child process, which also stops when this process dies."""

import asyncio
import os
import signal
import subprocess
import sys
import time
from collections.abc import AsyncIterator, Callable, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from taskloom.domain.errors import Unavailable
from taskloom.embedded.disk import check_disk_space

START_TIMEOUT_SECONDS = 300  # Postgres may have a long log to replay after a crash
STOP_TIMEOUT_SECONDS = 15
START_ATTEMPTS = 3


def build_server_environment() -> dict[str, str]:
    """A minimal environment, without API keys or the `PG*` and `TEMPORAL_*` variables that redirect a server."""
    return {"PATH": os.environ.get("PATH", os.defpath), "LC_ALL": "C"}


@dataclass(frozen=True)
class ServerProcess:
    name: str
    process: subprocess.Popen[bytes]
    log: Path

    def build_error(self, event: str) -> Unavailable:
        try:
            check_disk_space(self.log.parent)
        except Unavailable as disk_error:
            return Unavailable(f"Embedded {self.name} {event}. {disk_error.message}")
        lines = self.log.read_text(errors="replace").strip().splitlines() or ["no output"]
        error_line = next((line for line in reversed(lines) if "FATAL" in line or "Error" in line), lines[-1])
        return Unavailable(f"Embedded {self.name} {event} ({error_line[:300]}). See {self.log}, then start again.")


@asynccontextmanager
async def supervise_server(
    name: str,
    directory: Path,
    command: Callable[[], Sequence[str]],
    *,
    ready: str,
    env: Mapping[str, str] | None = None,
) -> AsyncIterator[ServerProcess]:
    """Start a server in `directory`, yield once its log contains `ready`, and stop it with SIGINT on exit.

    `command` is called for each attempt, because a port that was free may be taken a moment later.
    """
    log = directory.with_suffix(".log")
    for _ in range(START_ATTEMPTS):
        async with _spawn_server(command(), directory, log, build_server_environment() | dict(env or {})) as process:
            child = ServerProcess(name, process, log)
            if await _wait_for_output(child, ready):
                _write_pid_file(directory, process.pid)  # again, now with its children
                yield child
                return
        await asyncio.sleep(0.3)
    raise child.build_error("did not start")


async def stop_orphaned_server(directory: Path) -> None:
    """Stop the server that a crashed taskloom left in `directory`. The caller holds the home's lock."""
    pid_file = directory.with_suffix(".pid")
    for line in pid_file.read_text(errors="replace").splitlines() if pid_file.exists() else []:
        pid, _, start_time = line.partition(" ")
        with suppress(ValueError, OverflowError, psutil.Error):
            process = psutil.Process(int(pid))
            # The pid may have been reused. Version 1 recorded no start time, so there the program must match.
            if start_time:
                is_match = abs(_get_start_time(process) - float(start_time)) < 0.005
            else:
                is_match = (process.name(), Path(process.cwd())) == (directory.name, directory.resolve())
            if is_match:
                await _stop_process(process)


@asynccontextmanager
async def _spawn_server(
    command: Sequence[str], directory: Path, log: Path, env: Mapping[str, str]
) -> AsyncIterator[subprocess.Popen[bytes]]:
    with suppress(FileNotFoundError):
        log.replace(log.with_suffix(".previous.log"))
    with _create_process_group(env) as group_id:
        with log.open("wb") as output:
            process = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                env=env,
                cwd=directory,
                process_group=group_id,
            )
        try:
            _write_pid_file(directory, process.pid)
            yield process
        finally:
            if process.poll() is None:
                await _stop_process(psutil.Process(process.pid))
            process.wait()
            directory.with_suffix(".pid").unlink(missing_ok=True)


@contextmanager
def _create_process_group(env: Mapping[str, str]) -> Iterator[int]:
    """The id of a process group that Ctrl-C does not reach, and that gets SIGINT when this process dies.

    Its leader waits for the end of its input and then signals its own group, so it never signals a reused pid.
    """
    with subprocess.Popen(
        ["/bin/sh", "-c", "read _; kill -INT 0"],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        env=env,
        process_group=0,
    ) as leader:
        try:
            yield leader.pid
        finally:
            with suppress(ProcessLookupError, PermissionError):  # macOS raises these for a group of zombies
                os.killpg(leader.pid, signal.SIGKILL)


def _write_pid_file(directory: Path, pid: int) -> None:
    """One line of `PID START_TIME` for the process and each of its children."""
    lines = []
    with suppress(psutil.NoSuchProcess):
        for process in [parent := psutil.Process(pid), *parent.children()]:
            with suppress(psutil.NoSuchProcess):
                lines.append(f"{process.pid} {_get_start_time(process):.3f}\n")
    directory.with_suffix(".pid").write_text("".join(lines))


def _get_start_time(process: psutil.Process) -> float:
    """On Linux, relative to boot: the absolute value there shifts when the clock is set."""
    return process.create_time() - (psutil.boot_time() if sys.platform == "linux" else 0)


async def _wait_for_output(child: ServerProcess, text: str) -> bool:
    """Wait until the log of `child` contains `text`. Return False if the server exits first."""
    deadline = time.monotonic() + START_TIMEOUT_SECONDS
    while text.encode() not in child.log.read_bytes():
        if child.process.poll() is not None:
            return False
        if time.monotonic() > deadline:
            raise child.build_error(f"was not ready after {START_TIMEOUT_SECONDS} seconds")
        await asyncio.sleep(0.02)
    return True


async def _stop_process(process: psutil.Process) -> None:
    process_tree = [process, *process.children(recursive=True)]
    process.send_signal(signal.SIGINT)
    deadline = time.monotonic() + STOP_TIMEOUT_SECONDS
    while alive := [member for member in process_tree if _is_alive(member)]:
        if time.monotonic() > deadline:
            for member in alive:
                with suppress(psutil.NoSuchProcess):
                    member.kill()
        await asyncio.sleep(0.02)


def _is_alive(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
