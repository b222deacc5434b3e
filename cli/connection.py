"""Choosing the server that a command talks to, and connecting to it."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager

from taskloom.domain.errors import InvalidInput, Unavailable
lazy from taskloom.client import Client
lazy from taskloom.embedded.direct import connect_directly
lazy from taskloom.settings import Runtime, Settings


def find_local_runtime(settings: Settings) -> Runtime | None:
    """Return the running `up`'s Runtime, unless `settings.url` or `settings.database_url` names another server."""
    runtime = None if settings.url else Runtime.read(settings.home)
    return runtime if runtime and settings.database_url in (None, runtime.database_url) else None


def has_embedded_database(settings: Settings) -> bool:
    return (settings.home / "postgres").exists()


def get_server_address(settings: Settings) -> tuple[str, str]:
    """Return the URL and token of the server that `settings` names, or else of the running `up`."""
    if runtime := find_local_runtime(settings):
        return runtime.api_url, settings.token or runtime.token
    if not settings.url:
        raise Unavailable("taskloom is not running. Start `taskloom up`, or set TASKLOOM_URL and TASKLOOM_TOKEN.")
    if not settings.token:
        raise InvalidInput(f"There is no token for {settings.url}. Set TASKLOOM_TOKEN to your account's.")
    return settings.url, settings.token


@asynccontextmanager
async def connect_client(*, direct: bool = False, allow_offline: bool = False) -> AsyncIterator[Client]:
    """Connect over HTTP, which starts fastest, or as `local` to the database if only `database_url` is set.

    `direct` forces the database connection. A command that only reads or updates rows passes `allow_offline`, which
    opens the embedded database when no `up` is running.
    """
    settings = Settings.load()
    has_database = settings.database_url or (allow_offline and has_embedded_database(settings))
    async with AsyncExitStack() as stack:
        if direct or (has_database and not (settings.url or settings.token or find_local_runtime(settings))):
            yield await stack.enter_async_context(connect_directly(settings))
        else:
            url, token = get_server_address(settings)
            yield await stack.enter_async_context(await Client.connect(url=url, token=token))
