"""Embedded Temporal: the CLI's single-process server on a SQLite file, with its Web UI."""

import asyncio
import logging
import os
import shutil
import site
import socket
import subprocess
import sys
from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager
from pathlib import Path

from taskloom.domain.temporal_names import OWNER_SEARCH_ATTRIBUTE, STATUS_SEARCH_ATTRIBUTE
from taskloom.embedded.peers import LOOPBACK
from taskloom.embedded.process import ServerProcess, stop_orphaned_server, supervise_server
from taskloom.embedded.programs import TEMPORAL
from taskloom.embedded.temporal_data import DATABASE_FILE, find_damage, get_first_start_marker, move_aside
from taskloom.embedded.temporal_vacuum import AUTO_VACUUM_PRAGMA, enable_auto_vacuum

log = logging.getLogger(__name__)
RELAY_COMMAND = (sys.executable, "-P", "-m", "taskloom.embedded.relay")
DEFAULT_PORTS = (7233, 8233)
# These options reduce latency. None weakens durability.
TUNING_OPTIONS = (
    "--sqlite-pragma=journal_mode=WAL",
    "--sqlite-pragma=synchronous=FULL",
    "--sqlite-pragma=cache_size=-65536",
    "--sqlite-pragma=temp_store=MEMORY",
    "--sqlite-pragma=wal_autocheckpoint=8000",
    "--dynamic-config-value=system.enableActivityEagerExecution=true",
    "--dynamic-config-value=system.enableEagerWorkflowStart=true",
    "--dynamic-config-value=matching.numTaskqueueReadPartitions=1",
    "--dynamic-config-value=matching.numTaskqueueWritePartitions=1",
    "--dynamic-config-value=history.transferProcessorMaxPollRPS=1000",
    "--dynamic-config-value=system.forceSearchAttributesCacheRefreshOnRead=false",
    # The Web UI's list lags by a second, in which a workflow's changes become one write.
    "--dynamic-config-value=history.visibilityProcessorMaxPollRPS=1",
    "--dynamic-config-value=history.visibilityTaskBatchSize=1000",
    # For schedules that are due together. By default 30 start each second.
    "--dynamic-config-value=worker.schedulerNamespaceStartWorkflowRPS=1000",
    # A restart reprocesses these queues' tasks since their last checkpoint, which is otherwise 30 s old.
    *(
        f'--dynamic-config-value=history.{queue}ProcessorUpdateAckInterval="1s"'
        for queue in ("transfer", "timer", "visibility")
    ),
)
# Where there is no namespace to hide the HTTP API's port, this closes it to DNS rebinding.
ALLOWED_HOSTS = '--dynamic-config-value=frontend.httpAllowedHosts=["localhost:*","127.0.0.1:*"]'
SEARCH_ATTRIBUTES = tuple(
    f"--search-attribute={name}=Keyword" for name in (STATUS_SEARCH_ATTRIBUTE, OWNER_SEARCH_ATTRIBUTE)
)


@asynccontextmanager
async def run_temporal(home: Path, *, prefer_default_ports: bool) -> AsyncIterator[tuple[ServerProcess, str, str]]:
    """Start Temporal on the data in `home`, and yield its process, its address and its Web UI's URL."""
    program = await TEMPORAL.install() / "temporal"
    data_directory = home / "temporal"
    await stop_orphaned_server(data_directory)
    await asyncio.to_thread(enable_auto_vacuum, data_directory)
    first_start_marker = get_first_start_marker(data_directory)
    ports: list[int] = []

    def prepare_command() -> list[str]:
        if damage := find_damage(data_directory):
            log.warning(
                "%s is damaged (%s) and was moved to %s. Open tasks continue from Postgres in new workflows.",
                *(data_directory / DATABASE_FILE, damage, move_aside(data_directory, "damaged")),
            )
        if not (data_directory / DATABASE_FILE).exists():
            first_start_marker.touch()
        if first_start_marker.exists():
            shutil.rmtree(data_directory, ignore_errors=True)
            data_directory.mkdir(mode=0o700, exist_ok=True)
        ports[:] = find_free_ports(*(DEFAULT_PORTS if prefer_default_ports else (0, 0)))
        return [
            *(*RELAY_COMMAND, *map(str, ports)),
            *(str(program), "server", "start-dev", f"--config-file={data_directory / 'temporal.toml'}"),
            f"--db-filename={DATABASE_FILE}",  # relative, because it is read as a URL, where ? and # are delimiters
            f"--sqlite-pragma={AUTO_VACUUM_PRAGMA}",
            *(ALLOWED_HOSTS, *TUNING_OPTIONS, *SEARCH_ATTRIBUTES),
        ]

    env = {"GOGC": "400", "HOME": str(data_directory)} | _get_python_environment()
    async with supervise_server("Temporal", data_directory, prepare_command, ready="Temporal UI:", env=env) as child:
        first_start_marker.unlink(missing_ok=True)
        yield child, f"{LOOPBACK}:{ports[0]}", f"http://{LOOPBACK}:{ports[1]}"


async def can_isolate_temporal() -> bool:
    """Whether this machine lets the relay close all of the server's ports to other OS users."""
    result = await asyncio.to_thread(subprocess.run, [*RELAY_COMMAND, "--check"], capture_output=True)
    return result.returncode == 0


def _get_python_environment() -> dict[str, str]:
    """The variables that the relay's interpreter needs to start and to find this package."""
    env = {name: os.environ[name] for name in ("PYTHONHOME", "LD_LIBRARY_PATH") if name in os.environ}
    search_path = [os.path.abspath(entry) for entry in os.environ.get("PYTHONPATH", "").split(os.pathsep) if entry]
    return env | {"PYTHONPATH": os.pathsep.join(search_path), "PYTHONUSERBASE": site.getuserbase()}


def find_free_ports(*preferred: int) -> list[int]:
    """Return one free port for each of `preferred`: that port if it is free, else any. 0 means any."""
    with ExitStack() as listeners:
        ports = []
        for port in preferred:
            try:
                listener = socket.create_server((LOOPBACK, port))
            except OSError:
                listener = socket.create_server((LOOPBACK, 0))
            ports.append(listeners.enter_context(listener).getsockname()[1])
        return ports
