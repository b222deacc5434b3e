"""`up`, `worker` and `serve`: the commands that run until they are stopped."""

import functools
import re
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, nullcontext
from typing import Annotated
lazy import asyncio
lazy import logging

import typer

from taskloom.cli.output import print_status
from taskloom.cli.shutdown import wait_for_shutdown
from taskloom.cli.typer_helpers import async_command
lazy from taskloom import logs
lazy from taskloom.cli.model_checks import find_model_warning, get_runtime_url
lazy from taskloom.connections.backend import Backend
lazy from taskloom.embedded import following
lazy from taskloom.embedded.background import LOG_FILE, start_detached_up
lazy from taskloom.embedded.on_demand import acquire_start_lock, is_on_demand, run_on_demand, wait_for_on_demand_exit
lazy from taskloom.embedded.servers import build_already_running_error, is_home_locked
lazy from taskloom.embedded.service_environment import load_environment
lazy from taskloom.embedded.stack import run_stack
lazy from taskloom.server.app import run_server
lazy from taskloom.settings import Runtime, Settings
lazy from taskloom.worker import Worker

DEFAULT_PORT = 8420

Port = Annotated[int, typer.Option(min=0, max=65535, metavar="N", help="The HTTP server's port; 0 picks a free one.")]


@async_command
async def up(
    port: Port = DEFAULT_PORT,
    no_worker: Annotated[bool, typer.Option("--no-worker", help="Leave the work to `taskloom worker`.")] = False,
    detach: Annotated[bool, typer.Option("--detach", "-d", help="Run in the background, until `down`.")] = False,
    on_demand: Annotated[bool, typer.Option("--on-demand", hidden=True)] = False,
    as_service: Annotated[bool, typer.Option("--service", hidden=True)] = False,
) -> None:
    """Run everything on this machine, until Ctrl-C.

    Starts Temporal with its Web UI, Postgres, a worker and the HTTP server, all on loopback, and makes this machine a
    host. Data lasts across restarts.
    """

    if as_service:
        load_environment(Settings.load().home)
    settings = load_service_settings()
    if on_demand:
        get_followed_tasks = functools.partial(following.read_followed_tasks, settings.home)
        async with (
            run_on_demand(settings.home) as wait_until_unused,
            run_stack(settings, get_followed_tasks=get_followed_tasks) as stack,
        ):
            stack.background_tasks.append(asyncio.create_task(following.wake_newly_followed(stack.backend)))
            await wait_for_shutdown([*stack.background_tasks, asyncio.ensure_future(wait_until_unused())])
        return
    async with acquire_start_lock(settings.home):
        has_on_demand_stack = is_on_demand(settings.home)
    if has_on_demand_stack:
        print_status("A `taskloom run` is using the servers. Waiting for it to end.")
        await wait_for_on_demand_exit(settings.home)
    if detach:
        await _start_detached(settings, "--port", str(port), *(["--no-worker"] if no_worker else []))
        return
    async with (
        nullcontext() if no_worker else _warn_if_no_model_works(settings),
        run_stack(settings, port=port, with_worker=not no_worker) as stack,
    ):
        _print_banner(settings, stack.runtime)
        await wait_for_shutdown(stack.background_tasks)


@async_command
async def worker() -> None:
    """Run a worker alone. Any number may run."""

    settings = load_service_settings()
    async with _warn_if_no_model_works(settings), Backend.open(settings) as backend, Worker(backend=backend):
        await wait_for_shutdown()


@async_command
async def serve(
    host: Annotated[str, typer.Option(metavar="ADDRESS", help="The address to listen on.")] = "127.0.0.1",
    port: Port = DEFAULT_PORT,
) -> None:
    """Run the HTTP server alone. Any number may run."""

    async with Backend.open(load_service_settings()) as backend, run_server(backend, host, port) as url:
        logging.getLogger(__name__).info("Serving on %s", url)
        await wait_for_shutdown()


def load_service_settings() -> Settings:
    """Load the settings, and configure logging from them."""

    settings = Settings.load()
    logs.configure_logging(settings.log_level, settings.log_format)
    return settings


@asynccontextmanager
async def _warn_if_no_model_works(settings: Settings) -> AsyncIterator[None]:
    """Check the models while the block starts, so that a slow provider does not delay it."""

    async def log_warning() -> None:
        if warning := await find_model_warning(settings):
            logging.getLogger(__name__).warning("%s", warning)

    check = asyncio.create_task(log_warning())
    try:
        yield
    finally:
        check.cancel()


async def _start_detached(settings: Settings, *options: str) -> None:
    if is_home_locked(settings.home):  # before the running one's log is replaced
        raise build_already_running_error(settings.home)
    runtime, log_path = await start_detached_up(settings.home, *options), settings.home / LOG_FILE
    for line in log_path.read_text(errors="replace").splitlines():
        if re.search(r"\bwarning\b", line, re.IGNORECASE):
            print_status(line)
    print_status(
        f"taskloom is up, with pid {runtime.pid}. `taskloom down` stops it.\n"
        f"{_describe_runtime(settings, runtime)}\n  Log              {log_path}"
    )


def _print_banner(settings: Settings, runtime: Runtime) -> None:

    if not sys.stderr.isatty():
        return logging.getLogger(__name__).info("Up at %s, with data in %s", runtime.api_url, settings.home)
    return print_status(f"taskloom is up. Ctrl-C stops it.\n{_describe_runtime(settings, runtime)}")


def _describe_runtime(settings: Settings, runtime: Runtime) -> str:
    return (
        f"  Board and API    {runtime.api_url}  (`taskloom open` signs you in)\n"
        f"  Temporal Web UI  {runtime.temporal_ui_url or runtime.temporal_address}\n"
        f"  Model endpoint   {get_runtime_url(runtime, runtime.settings.get('model') or '')}\n"
        f"  Data             {settings.home}"
    )
