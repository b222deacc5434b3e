"""Connecting to Postgres: reading `database_url` as libpq does, and rejecting a server that cannot work."""

from dataclasses import dataclass
from typing import Self
from urllib.parse import quote, unquote, urlencode

import asyncpg

from taskloom.domain.base import truncate_text
from taskloom.domain.errors import InvalidInput

type Connection = asyncpg.Connection[asyncpg.Record]

MIN_POSTGRES_VERSION = 14
_DEFAULT_TIMEOUT_SECONDS = 10
_UNLIMITED_TIMEOUT_SECONDS = 86_400
_SESSION_MODE_ADVICE = "Set pool_mode = session for taskloom's database, or point database_url at Postgres itself."
# libpq's parameters that asyncpg lacks, each with the values that describe what asyncpg does anyway.
_UNSUPPORTED_PARAMETERS = {
    "channel_binding": {"disable", "prefer"},
    "client_encoding": {"auto", "utf8", "utf-8"},
    "gssdelegation": {"0"},
    "gssencmode": {"disable", "prefer"},
    "hostaddr": set[str](),
    "keepalives": {"0"},
    "keepalives_count": {"0"},
    "keepalives_idle": {"0"},
    "keepalives_interval": {"0"},
    "load_balance_hosts": {"disable"},
    "replication": {"0", "false", "no", "off"},
    "require_auth": set[str](),
    "requirepeer": set[str](),
    "requiressl": {"0"},
    "sslcertmode": {"allow"},
    "sslcompression": {"0"},
    "sslcrldir": set[str](),
    "sslsni": {"1"},
    "tcp_user_timeout": {"0"},
}


@dataclass(frozen=True, repr=False)
class DatabaseAddress:
    """A `database_url` as the arguments of `asyncpg.connect`."""

    dsn: str
    timeout_seconds: float
    uses_system_roots: bool  # `sslrootcert=system`, which asyncpg would take for a file name

    @classmethod
    def parse(cls, url: str) -> Self:
        """Raises `InvalidInput`, naming the parameter, if `url` asks for something that would not be honoured."""
        base, _, query = url.partition("?")
        pairs = (pair.partition("=") for pair in query.split("&"))
        parameters = {unquote(name): unquote(value) for name, _, value in pairs if value}
        for name in parameters.keys() & _UNSUPPORTED_PARAMETERS.keys():
            _check_parameter(name, parameters.pop(name))
        if parameters.pop("pgbouncer", "false").lower() != "false":
            raise InvalidInput(
                "database_url has pgbouncer=true, which marks a pooler in transaction mode. "
                f"Remove that parameter. {_SESSION_MODE_ADVICE}"
            )
        if parameters.get("ssl") == "true":
            del parameters["ssl"]
            parameters.setdefault("sslmode", "require")
        if fallback_name := parameters.pop("fallback_application_name", None):
            parameters.setdefault("application_name", fallback_name)
        uses_system_roots = parameters.get("sslrootcert") == "system"
        if uses_system_roots:
            if parameters.get("sslmode", "verify-full") != "verify-full" or "sslcert" in parameters:
                raise InvalidInput("database_url's sslrootcert=system needs sslmode=verify-full, and no sslcert.")
            del parameters["sslrootcert"]
        timeout_seconds = _parse_timeout(parameters.pop("connect_timeout", None))
        dsn = f"{base}?{urlencode(parameters, quote_via=quote)}" if parameters else base
        return cls(dsn, timeout_seconds, uses_system_roots)

    async def connect(self, *, command_timeout: float | None = None, statement_cache_size: int = 100) -> Connection:
        """Open a connection outside the pool. The keyword arguments are those of `asyncpg.connect`."""
        return await asyncpg.connect(
            self.dsn,
            timeout=self.timeout_seconds,
            ssl=self.uses_system_roots or None,
            command_timeout=command_timeout,
            statement_cache_size=statement_cache_size,
        )


async def check_server(address: DatabaseAddress, connection: Connection) -> None:
    """Raise `InvalidInput` if `connection`, opened at `address`, reaches an old Postgres or a transaction pooler."""
    if (version := connection.get_server_version().major) < MIN_POSTGRES_VERSION:
        raise InvalidInput(
            f"database_url names Postgres {version}, and taskloom needs Postgres {MIN_POSTGRES_VERSION} or newer. "
            "Upgrade it, or use another server."
        )
    # A pooler invents the process id that it reports. The query has no parameter, so that nothing is prepared.
    is_direct = await connection.execute(f"select where pg_backend_pid() = {connection.get_server_pid()}") == "SELECT 1"
    if not is_direct and await _are_sessions_shared(address):
        raise InvalidInput(
            "database_url names a connection pooler in transaction or statement mode, through which notifications and "
            f"session locks do not work. {_SESSION_MODE_ADVICE}"
        )


async def _are_sessions_shared(address: DatabaseAddress) -> bool:
    """Whether two clients reach the same server process, or one client reaches two."""
    connections: list[Connection] = []
    try:
        for _ in range(2):
            connections.append(await address.connect(command_timeout=address.timeout_seconds, statement_cache_size=0))
        pids = [await connection.fetchval("select pg_backend_pid()") for connection in connections * 3]
    finally:
        for connection in connections:
            connection.terminate()
    return pids[0] == pids[1] or pids != pids[:2] * 3


def _check_parameter(name: str, value: str) -> None:
    if value.lower() not in _UNSUPPORTED_PARAMETERS[name]:
        advice = " To authenticate the server, use sslmode=verify-full." if name == "channel_binding" else ""
        raise InvalidInput(
            f"database_url has {name}={truncate_text(value, 40)}, which taskloom's Postgres driver does not support. "
            f"Remove that parameter.{advice}"
        )


def _parse_timeout(value: str | None) -> float:
    """As in libpq, zero or less means no limit."""
    try:
        seconds = _DEFAULT_TIMEOUT_SECONDS if value is None else int(value)
    except ValueError:
        raise InvalidInput("database_url's connect_timeout is not a whole number of seconds. Correct it.") from None
    return min(seconds, _UNLIMITED_TIMEOUT_SECONDS) if seconds > 0 else _UNLIMITED_TIMEOUT_SECONDS
