"""Bringing a database up to this release's schema.

The routines are applied only together with a numbered migration, so an older release never puts its own back.
"""

from pathlib import Path

import asyncpg

from taskloom.domain.errors import Conflict, Unavailable
from taskloom.store.database import Database, Sql

_STORE_DIRECTORY = Path(__file__).parent


def read_routines() -> str:
    return "\n".join(path.read_text() for path in sorted(_STORE_DIRECTORY.glob("routines/*.sql")))


def list_migrations() -> dict[str, Path]:
    """Each migration's file by its name, in order."""
    return {path.stem: path for path in sorted(_STORE_DIRECTORY.glob("migrations/*.sql"))}


async def list_pending_migrations(db: Sql) -> list[str]:
    """The names of the migrations that this database still needs."""
    applied = set()
    if await db.fetchval("select to_regclass('taskloom.migrations') is not null"):
        applied = {row["name"] for row in await db.fetch("select name from taskloom.migrations")}
    migrations = list_migrations()
    if unknown := sorted(name for name in applied - migrations.keys() if name[0].isdigit()):
        raise Conflict(f"This database was upgraded by a newer taskloom (migration {unknown[-1]}). Upgrade this one.")
    return [name for name in migrations if name not in applied]


async def apply_migrations(db: Database) -> list[str]:
    """Apply the pending migrations and then the routines, in one transaction. Returns the migrations' names."""
    if not await list_pending_migrations(db):
        return []
    try:
        async with db.transaction_without_timeout() as sql:
            await sql.execute("select pg_advisory_xact_lock(hashtext('taskloom.migrations'))")
            await sql.execute("""
                create schema if not exists taskloom;
                create table if not exists taskloom.migrations (
                    name text primary key, applied_at timestamptz default now())
            """)
            names, migrations = await list_pending_migrations(sql), list_migrations()
            for name in names:
                await sql.execute(migrations[name].read_text())
                await sql.execute("insert into taskloom.migrations (name) values ($1)", name)
            if names:
                await sql.execute(read_routines())
            return names
    except asyncpg.InsufficientPrivilegeError:
        raise Unavailable(
            "The database needs migrating and this role may not do it. Run `taskloom migrate` as its owner."
        ) from None
