"""Everything that `taskloom up` runs: the servers, a worker, the HTTP server and this machine as a host."""

import asyncio
import logging
import os
import socket
import tempfile
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from dataclasses import dataclass
from pathlib import Path

from taskloom.domain.account import LOCAL_ACCOUNT
from taskloom.domain.errors import Unauthorized, Unavailable
from taskloom.domain.following import FollowedTasks
from taskloom.domain.host import SANDBOX_IS_OFF
from taskloom.embedded.peers import LOOPBACK
from taskloom.embedded.programs import find_ripgrep
from taskloom.embedded.sandboxes import find_bubblewrap, open_sandboxes
from taskloom.embedded.servers import build_already_running_error, is_home_locked, run_missing_servers
from taskloom.hosts.sandbox import Sandboxes
from taskloom.settings import OPENAI_URL, SHARED_WITH_CLIENTS, Runtime, Settings
from taskloom.store import accounts
lazy from taskloom.client import Client
lazy from taskloom.connections.backend import Backend
lazy from taskloom.hosts.connection import connect_host
lazy from taskloom.server.app import run_server
lazy from taskloom.worker import Worker

log = logging.getLogger(__name__)


@dataclass
class RunningStack:
    runtime: Runtime
    backend: Backend
    background_tasks: list[asyncio.Task[None]]  # each runs until cancelled, so one that ends has failed


@asynccontextmanager
async def run_stack(
    settings: Settings,
    *,
    port: int = 0,
    with_worker: bool = True,
    get_followed_tasks: Callable[[], FollowedTasks] | None = None,
) -> AsyncIterator[RunningStack]:
    """Start the stack, and yield once it is ready. A server that `settings` names replaces the embedded one.

    With `get_followed_tasks`, the worker runs only the tasks that it returns.
    """
    if is_home_locked(settings.home):
        raise build_already_running_error(settings.home)
    _check_port(port)
    async with AsyncExitStack() as stack:
        # These imports take about as long as the servers take to start, so the two overlap.
        importing = asyncio.create_task(asyncio.to_thread(_resolve_slow_imports, with_worker=with_worker))
        servers = await stack.enter_async_context(run_missing_servers(settings, prefer_default_ports=port > 0))
        await importing

        sandboxes, disabled_reason = await _open_sandboxes_if_enabled(settings)
        resolved = {
            "database_url": settings.database_url or servers.database_url,
            "temporal_ui_url": settings.temporal_ui_url or servers.temporal_ui_url or None,
        }
        settings = settings.model_copy(update=resolved)
        backend = await stack.enter_async_context(Backend.open(settings, servers.temporal_address or None))
        backend.get_followed_tasks = get_followed_tasks
        api_url = await stack.enter_async_context(run_server(backend, LOOPBACK, port, servers.check_disk_space))

        background_tasks: list[asyncio.Task[None]] = [asyncio.create_task(servers.watch())]
        stack.push_async_callback(_cancel_tasks, background_tasks)
        local_client = await Client.for_account(backend, LOCAL_ACCOUNT, "system")
        await _connect_host(local_client, api_url, None, background_tasks)
        if sandboxes:
            await _connect_host(local_client, api_url, sandboxes, background_tasks)
        else:
            await local_client.hosts.disable_local_sandboxes(disabled_reason)
        if with_worker:
            await stack.enter_async_context(Worker(backend=backend))

        runtime = Runtime(
            api_url=api_url,
            token=await accounts.issue_token(backend.db, LOCAL_ACCOUNT),
            temporal_address=servers.temporal_address or backend.temporal.service_client.config.target_host,
            temporal_ui_url=settings.temporal_ui_url or "",
            database_url=backend.db.url,
            pid=os.getpid(),
            has_secret_key_setting=bool(settings.secret_key),
            model_endpoint=settings.get_model_base_url() or OPENAI_URL,
            settings=settings.model_dump(mode="json", include=SHARED_WITH_CLIENTS),
        )
        stack.enter_context(_publish_runtime(settings.home, runtime))
        yield RunningStack(runtime, backend, background_tasks)


def _resolve_slow_imports(*, with_worker: bool) -> tuple[object, ...]:
    """Reading a lazily imported name imports its module."""
    return (run_server, Worker) if with_worker else (run_server,)


def _check_port(port: int) -> None:
    try:
        socket.create_server((LOOPBACK, port)).close()
    except OSError as error:
        cause = os.strerror(error.errno or 0)
        raise Unavailable(f"Cannot listen on port {port} ({cause}). Choose another with --port.") from None


async def _open_sandboxes_if_enabled(settings: Settings) -> tuple[Sandboxes | None, str]:
    """Return the sandboxes, or None and the reason that they are disabled."""
    if settings.sandbox == "off":
        return None, SANDBOX_IS_OFF
    try:
        return await open_sandboxes(settings.home), ""
    except Unavailable as error:
        if settings.sandbox:
            raise
        log.info("Sandboxes are off. %s", error.message)
        return None, error.message


async def _connect_host(
    client: Client, url: str, sandboxes: Sandboxes | None, background_tasks: list[asyncio.Task[None]]
) -> None:
    host = await client.hosts.register_local(sandbox=sandboxes is not None)
    assert host.token
    connected = asyncio.Event()

    async def run_host(token: str) -> None:
        try:
            protected = [client.backend.settings.home]
            await connect_host(
                url,
                token,
                protected=protected,
                sandboxes=sandboxes,
                on_connected=connected.set,
                find_bubblewrap=find_bubblewrap,
                find_ripgrep=find_ripgrep,
            )
        except Unauthorized:
            log.warning("The host %s was removed. It returns when `taskloom up` next starts.", host.name)
            await asyncio.Future()
        finally:
            connected.set()

    background_tasks.append(asyncio.create_task(run_host(host.token)))
    await connected.wait()


@contextmanager
def _publish_runtime(home: Path, runtime: Runtime) -> Iterator[None]:
    path = home / "runtime.json"
    with tempfile.NamedTemporaryFile("w", encoding="utf-8", dir=home, delete=False) as temporary_file:  # mode 0600
        temporary_file.write(runtime.model_dump_json(indent=2))
    os.replace(temporary_file.name, path)
    try:
        yield
    finally:
        path.unlink(missing_ok=True)


async def _cancel_tasks(background_tasks: list[asyncio.Task[None]]) -> None:
    for task in background_tasks:
        task.cancel()
    await asyncio.gather(*background_tasks, return_exceptions=True)
