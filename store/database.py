"""A pool of Postgres connections, and one more that listens."""

import asyncio
from collections.abc import AsyncIterator, Iterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager, contextmanager
from typing import Any, Protocol, Self

import asyncpg
import orjson
lazy from asyncpg.pool import Pool, PoolConnectionProxy

from taskloom.domain.errors import InvalidInput, Unavailable
from taskloom.store.connection import Connection, DatabaseAddress, check_server
from taskloom.store.listener import Listener, Notification

_STATEMENT_TIMEOUT_SECONDS = 60

# Postgres is down, restarting or full: trying again later may work.
OUTAGES = (
    OSError,
    asyncpg.PostgresConnectionError,
    asyncpg.OperatorInterventionError,
    asyncpg.InsufficientResourcesError,
    asyncpg.TransactionRollbackError,
    asyncpg.ReadOnlySQLTransactionError,
    asyncpg.IdleInTransactionSessionTimeoutError,
    asyncpg.InternalClientError,
    asyncpg.InterfaceError,
)


class DatabaseUnavailableError(Unavailable):
    """Postgres is unavailable. The base class can refer to any service."""


class Sql(Protocol):
    """The pool, or one connection inside a transaction. A column's type depends on the query, so it is `Any`."""

    async def execute(self, query: str, *args: object) -> str: ...
    async def fetch(self, query: str, *args: object) -> list[asyncpg.Record]: ...
    async def fetchrow(self, query: str, *args: object) -> Any: ...
    async def fetchval(self, query: str, *args: object) -> Any: ...


class Database:
    def __init__(self, url: str, pool: Pool[asyncpg.Record]) -> None:
        self.url, self.address = url, DatabaseAddress.parse(url)
        self._pool = pool
        self._listener = Listener(self.address)

    @classmethod
    async def open(cls, url: str) -> Self:
        """Connect to `url`. Raises `InvalidInput` if it names a server or a parameter that cannot work."""
        address, is_checked = DatabaseAddress.parse(url), False

        async def initialize(connection: Connection) -> None:
            nonlocal is_checked
            if not is_checked:
                await check_server(address, connection)
                is_checked = True
            await _use_orjson(connection)

        try:
            pool = await asyncpg.create_pool(
                address.dsn,
                min_size=1,
                max_size=16,
                init=initialize,
                reset=_skip_session_reset,
                timeout=address.timeout_seconds,
                ssl=address.uses_system_roots or None,
                command_timeout=_STATEMENT_TIMEOUT_SECONDS,
            )
        except asyncpg.UndefinedObjectError as error:
            raise InvalidInput(f"Postgres rejects a parameter of database_url ({error}). Remove it.") from None
        except (*OUTAGES, asyncpg.PostgresError, ValueError) as error:
            raise Unavailable(
                f"Cannot reach Postgres ({str(error) or 'timed out'}). Check database_url, or start `taskloom up`."
            ) from None
        return cls(url, pool)

    async def close(self) -> None:
        await self._listener.close()
        self._pool.terminate()

    async def execute(self, query: str, *args: object) -> str:
        with _translate_outages():
            return await self._pool.execute(query, *args)

    async def fetch(self, query: str, *args: object) -> list[asyncpg.Record]:
        with _translate_outages():
            return await self._pool.fetch(query, *args)

    async def fetchrow(self, query: str, *args: object) -> Any:
        with _translate_outages():
            return await self._pool.fetchrow(query, *args)

    async def fetchval(self, query: str, *args: object) -> Any:
        with _translate_outages():
            return await self._pool.fetchval(query, *args)

    @asynccontextmanager
    async def transaction(self) -> AsyncIterator[Sql]:
        with _translate_outages():
            async with self._pool.acquire() as connection, _begin_transaction(connection):
                yield connection

    @asynccontextmanager
    async def transaction_without_timeout(self) -> AsyncIterator[Sql]:
        """A transaction on its own connection, for statements whose duration grows with the tables."""
        with _translate_outages():
            connection = await self.address.connect()
            try:
                async with _begin_transaction(connection):
                    yield connection
            finally:
                connection.terminate()

    async def notify(self, channel: str, payload: str) -> None:
        await self.execute("select pg_notify($1, $2)", channel, payload)

    def subscribe(
        self, *channels: str, key: str | None = None
    ) -> AbstractAsyncContextManager[asyncio.Queue[Notification]]:
        """A queue of the notifications on `channels`: those whose `Notification.key` is `key`, or all with None."""
        return self._listener.subscribe(set(channels), key)


@asynccontextmanager
async def _begin_transaction(
    connection: Connection | PoolConnectionProxy[asyncpg.Record],
) -> AsyncIterator[None]:
    async with connection.transaction():
        # A process that froze here would otherwise hold its locks indefinitely.
        await connection.execute("set local idle_in_transaction_session_timeout = '20s'")
        yield


@contextmanager
def _translate_outages() -> Iterator[None]:
    try:
        yield
    except OUTAGES as error:
        raise DatabaseUnavailableError(
            f"Postgres is not answering ({str(error) or 'timed out'}). Try again shortly."
        ) from error


async def _use_orjson(connection: Connection) -> None:
    await connection.set_type_codec(
        "jsonb",
        schema="pg_catalog",
        format="binary",
        encoder=lambda value: b"\x01" + orjson.dumps(value),  # the first byte is jsonb's format number
        decoder=lambda stored: orjson.loads(stored[1:]),
    )


async def _skip_session_reset(_connection: object) -> None:
    """Nothing leaves state in a session, so skip the round trip that resets one."""
