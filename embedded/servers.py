"""A home's Temporal and Postgres, started and stopped together."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import NoReturn

from taskloom.connections.temporal_config import get_external_temporal_address
from taskloom.domain.errors import Conflict, Unavailable
from taskloom.embedded.disk import check_disk_space
from taskloom.embedded.locks import acquire_lock, is_locked
from taskloom.embedded.postgres import (
    check_postgres_data,
    get_postgres_program,
    get_staging_directory,
    has_postgres_data,
    run_postgres,
)
from taskloom.embedded.process import ServerProcess
from taskloom.embedded.programs import TEMPORAL, Program
from taskloom.embedded.temporal import run_temporal
from taskloom.settings import SERVERS_LOCK, Settings

log = logging.getLogger(__name__)


@dataclass
class Servers:
    """An address is empty for a server that was not started."""

    database_url: str = ""
    temporal_address: str = ""
    temporal_ui_url: str = ""
    children: list[ServerProcess] = field(default_factory=list)

    def check_disk_space(self) -> None:
        for child in self.children:
            check_disk_space(child.log.parent)

    async def watch(self) -> NoReturn:
        """Raise when a server exits. Log once when the disk becomes full, and once when space is freed."""
        was_disk_full = False
        while True:
            for child in self.children:
                if child.process.poll() is not None:
                    raise child.build_error("stopped")
            try:
                self.check_disk_space()
            except Unavailable as error:
                if not was_disk_full:
                    log.error("%s", error.message)
                was_disk_full = True
            else:
                if was_disk_full:
                    log.info("There is free space again.")
                was_disk_full = False
            await asyncio.sleep(1)


@asynccontextmanager
async def run_servers(
    home: Path, *, with_postgres: bool = True, with_temporal: bool = True, prefer_default_ports: bool = False
) -> AsyncIterator[Servers]:
    """Run the servers on the data in `home`. With `prefer_default_ports`, Temporal tries ports 7233 and 8233."""
    home = home.resolve()
    servers = Servers()

    async def start_postgres() -> None:
        child, servers.database_url = await stack.enter_async_context(run_postgres(home))
        servers.children.append(child)

    async def start_temporal() -> None:
        started = await stack.enter_async_context(run_temporal(home, prefer_default_ports=prefer_default_ports))
        child, servers.temporal_address, servers.temporal_ui_url = started
        servers.children.append(child)

    async with AsyncExitStack() as stack:
        await stack.enter_async_context(lock_home(home))
        if with_postgres and not has_postgres_data(home):
            check_postgres_data(home)
            get_staging_directory(home).mkdir(exist_ok=True)  # marks a first start, before `temporal/` appears
        starters = [*([start_postgres] if with_postgres else []), *([start_temporal] if with_temporal else [])]
        for outcome in await asyncio.gather(*(start() for start in starters), return_exceptions=True):
            if isinstance(outcome, BaseException):
                raise outcome
        yield servers


def run_missing_servers(
    settings: Settings, *, prefer_default_ports: bool = False
) -> AbstractAsyncContextManager[Servers]:
    """Run each server for which `settings` and the environment name no external one."""
    return run_servers(
        settings.home,
        with_postgres=not settings.database_url,
        with_temporal=not get_external_temporal_address(settings),
        prefer_default_ports=prefer_default_ports,
    )


def list_required_programs(settings: Settings) -> list[Program]:
    programs = [] if settings.database_url else [get_postgres_program(settings.home)]
    return programs if get_external_temporal_address(settings) else [*programs, TEMPORAL]


@asynccontextmanager
async def lock_home(home: Path) -> AsyncIterator[None]:
    """Hold the exclusive lock on the servers of `home`. Raise Conflict if another process holds it."""
    async with AsyncExitStack() as stack:
        try:
            async with asyncio.timeout(0.5):  # is_home_locked() holds a shared lock briefly
                await stack.enter_async_context(acquire_lock(home / SERVERS_LOCK))
        except TimeoutError:
            raise build_already_running_error(home) from None
        (home / "runtime.json").unlink(missing_ok=True)  # left by a crash
        yield


def build_already_running_error(home: Path) -> Conflict:
    return Conflict(f"taskloom is already running on {home}. Use it, or set another TASKLOOM_HOME.")


def is_home_locked(home: Path) -> bool:
    return is_locked(home / SERVERS_LOCK)
