"""Running one command so that it cannot outlive its call."""

import asyncio
import contextlib
import os
import shutil
import signal
import subprocess
import sys
import uuid
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import psutil

from taskloom.domain.awake import awake_timeout
from taskloom.hosts import process_tree
from taskloom.hosts.command_output import CommandOutput
from taskloom.hosts.toolchains import trace_symlinks

_LIMIT_CHECK_SECONDS = 0.1
_INHERITED_VARIABLES = {"PATH", "HOME", "USER", "LOGNAME", "SHELL", "LANG", "LANGUAGE", "TZ", "TMPDIR"}
# Standard input is the watchdog's pipe: the command writes its pid there before it starts, and then closes it.
_REGISTER_AND_EXEC_SCRIPT = 'echo $$ >&0 && exec "$@" </dev/null'
# That pipe reaches EOF when the host process dies. The last kill covers a failure to run process_tree.
_WATCHDOG_SCRIPT = 'read pid || exit; read _; kill -s STOP -- "-$pid"; "$@" "$pid"; kill -s KILL -- "-$pid"'

type LimitCheck = Callable[[list[psutil.Process]], str | None]


def build_command_environment() -> dict[str, str]:
    """The few variables that commands and stdio MCP servers inherit."""
    return {name: value for name, value in os.environ.items() if name in _INHERITED_VARIABLES or name.startswith("LC_")}


def build_search_path(writable_directory: Path | None = None) -> str:
    """`PATH` for taskloom's own programs, without the entries that are relative or in `writable_directory`."""
    entries = [entry for entry in os.get_exec_path() if os.path.isabs(entry)]
    if writable_directory:
        entries = [entry for entry in entries if not passes_through(Path(entry), writable_directory)]
    return os.pathsep.join(entries)


def passes_through(path: Path, directory: Path) -> bool:
    """Whether the absolute `path`, or a symlink that it leads through, is in the resolved `directory`."""
    return any(each.is_relative_to(directory) for each in trace_symlinks(path))


def build_shell_arguments(command: str, search_path: str = os.defpath) -> list[str]:
    return [shutil.which("bash", path=search_path) or "/bin/sh", "-c", command]


@dataclass(frozen=True)
class CommandResult:
    output: str
    exit_code: int
    stop_reason: str | None = None  # why taskloom ended it

    @property
    def succeeded(self) -> bool:
        return self.exit_code == 0 and not self.stop_reason

    def __str__(self) -> str:
        summary = f"killed by signal {-self.exit_code}" if self.exit_code < 0 else f"exit code {self.exit_code}"
        summary = f"stopped, with all it had started: {self.stop_reason}" if self.stop_reason else summary
        return f"{self.output.rstrip()}\n[{summary}]".lstrip("\n")


async def run_process(
    arguments: Sequence[str],
    *,
    cwd: Path,
    env: Mapping[str, str],
    timeout_seconds: float,
    pass_fds: Sequence[int] = (),
    check_limits: LimitCheck | None = None,
) -> CommandResult:
    """Run until exit, timeout or cancellation. `check_limits` is polled, and may return a reason to stop."""
    command_id = uuid.uuid4().hex
    with contextlib.closing(CommandOutput()) as output:
        async with _run_watchdog(command_id, output.read_fd) as watchdog_fd:
            # Not the event loop's own subprocesses: uvloop's pass stray descriptors on to the child.
            process = subprocess.Popen(
                ["/bin/sh", "-c", _REGISTER_AND_EXEC_SCRIPT, "sh", *arguments],
                cwd=cwd, env={**env, process_tree.COMMAND_ID_VARIABLE: command_id},
                stdin=watchdog_fd, stdout=output.write_fd, stderr=output.write_fd,
                pass_fds=pass_fds, start_new_session=True,
            )  # fmt: skip
            exited = _get_exit_future(process)
            stop_reason: str | None = "cancelled"
            try:
                stop_reason = await _wait_for_exit(process.pid, exited, timeout_seconds, check_limits)
            finally:
                if stop_reason:
                    process_tree.kill_tree(process.pid, command_id)
                else:
                    process_tree.signal_group(process.pid, signal.SIGSTOP, signal.SIGKILL)
                exit_code = await exited
        return CommandResult(await output.read_text(), exit_code, stop_reason)


@contextlib.asynccontextmanager
async def _run_watchdog(command_id: str, output_read_fd: int) -> AsyncIterator[int]:
    """Yield the stdin pipe of a process that kills the command if the host dies.

    It keeps `output_read_fd` open, since SIGPIPE would end one statement and let the shell run the next.
    """
    watchdog = subprocess.Popen(
        ["/bin/sh", "-c", _WATCHDOG_SCRIPT, "sh", sys.executable, "-P", process_tree.__file__, command_id],
        stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL,
        pass_fds=[output_read_fd], start_new_session=True,
    )  # fmt: skip
    assert watchdog.stdin
    with watchdog.stdin:
        try:
            yield watchdog.stdin.fileno()
        finally:
            watchdog.kill()
            await asyncio.shield(_get_exit_future(watchdog))


def _get_exit_future(process: subprocess.Popen[bytes]) -> asyncio.Future[int]:
    """Waits in a thread of its own, since long commands would exhaust the loop's default executor."""
    thread_pool = ThreadPoolExecutor(1)
    exited = asyncio.wrap_future(thread_pool.submit(process.wait))
    thread_pool.shutdown(wait=False)
    return exited


async def _wait_for_exit(
    pid: int, exited: asyncio.Future[int], timeout_seconds: float, check_limits: LimitCheck | None
) -> str | None:
    try:
        async with awake_timeout(timeout_seconds):
            while not exited.done():
                await asyncio.wait([exited], timeout=_LIMIT_CHECK_SECONDS if check_limits else None)
                if check_limits and not exited.done():
                    reason = await asyncio.to_thread(lambda: check_limits(_list_descendants(pid)))
                    if reason:
                        return reason
    except TimeoutError:
        return f"it ran for over {timeout_seconds:g} seconds"
    return None


def _list_descendants(pid: int) -> list[psutil.Process]:
    try:
        return psutil.Process(pid).children(recursive=True)
    except psutil.NoSuchProcess:
        return []
