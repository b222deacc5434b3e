"""Connecting to a home's servers as `local`, with no token and no HTTP server."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager

from taskloom.client import Client
from taskloom.domain.account import LOCAL_ACCOUNT
from taskloom.embedded.on_demand import acquire_start_lock
from taskloom.embedded.servers import run_missing_servers, run_servers
from taskloom.settings import Runtime, Settings
from taskloom.store.database import Database
lazy from taskloom.connections.backend import Backend


@asynccontextmanager
async def connect_directly(settings: Settings) -> AsyncIterator[Client]:
    """Connect to the external servers, else the running `up`'s, else embedded ones started without a worker."""
    async with AsyncExitStack() as stack:
        temporal_address = None
        if not settings.database_url:
            await stack.enter_async_context(acquire_start_lock(settings.home))
            if Runtime.read(settings.home) is None:
                servers = await stack.enter_async_context(run_missing_servers(settings))
                settings = settings.model_copy(update={"database_url": servers.database_url})
                temporal_address = servers.temporal_address or None
        backend = await stack.enter_async_context(Backend.open(settings, temporal_address))
        yield await Client.for_account(backend, LOCAL_ACCOUNT, "cli")


@asynccontextmanager
async def open_database(settings: Settings) -> AsyncIterator[Database]:
    """Open the external Postgres, else the running `up`'s, else the embedded one started alone. Does not migrate."""
    async with AsyncExitStack() as stack:
        if not (url := settings.database_url):
            await stack.enter_async_context(acquire_start_lock(settings.home))
            if runtime := Runtime.read(settings.home):
                url = runtime.database_url
            else:
                url = (await stack.enter_async_context(run_servers(settings.home, with_temporal=False))).database_url
        db = await Database.open(url)
        stack.push_async_callback(db.close)
        yield db
