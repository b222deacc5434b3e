"""Accounts and their tokens. Only a token's hash is stored."""

import hashlib
import secrets

lazy import asyncpg

from taskloom.domain.account import Account
from taskloom.domain.task import generate_id
lazy from taskloom.store.database import Sql

_COLUMNS = "id, name, role, timezone, created_at"
_SELECT = f"select {_COLUMNS} from taskloom.accounts where deleted_at is null"


def generate_token() -> str:
    return f"tl_{secrets.token_urlsafe(32)}"


def hash_token(token: str) -> bytes:
    return hashlib.sha256(token.strip().encode(errors="replace")).digest()


def _parse_row(row: asyncpg.Record | None) -> Account | None:
    return Account(**row) if row else None


async def create_account(db: Sql, name: str, role: str, token: str) -> Account | None:
    """None when the name is taken."""
    row = await db.fetchrow(
        f"""insert into taskloom.accounts (id, name, role, token_hash) values ($1, $2, $3, $4)
           on conflict do nothing returning {_COLUMNS}""",
        *(generate_id(), name, role, hash_token(token)),
    )
    return _parse_row(row)


async def issue_token(db: Sql, account_id: str, token: str | None = None) -> str:
    """Replace an account's token, with a new one unless given."""
    token = token or generate_token()
    await db.execute("update taskloom.accounts set token_hash = $2 where id = $1", account_id, hash_token(token))
    return token


async def set_timezone(db: Sql, account_id: str, timezone: str) -> None:
    await db.execute("update taskloom.accounts set timezone = $2 where id = $1", account_id, timezone)


async def find_by_token(db: Sql, token: str) -> Account | None:
    return _parse_row(await db.fetchrow(f"{_SELECT} and token_hash = $1", hash_token(token)))


async def get_account(db: Sql, account_id: str) -> Account | None:
    return _parse_row(await db.fetchrow(f"{_SELECT} and id = $1", account_id))


async def find_account(db: Sql, id_or_name: str) -> Account | None:
    query = f"{_SELECT} and (id = $1 or lower(name) = lower($1)) order by id = $1 desc"
    return _parse_row(await db.fetchrow(query, id_or_name.strip()))


async def list_accounts(db: Sql) -> list[Account]:
    return [Account(**row) for row in await db.fetch(f"{_SELECT} order by created_at")]


async def delete_account(sql: Sql, account_id: str) -> None:
    await sql.execute(
        """with secrets as (delete from taskloom.secrets where owner = $1),
           streams as (update taskloom.streams set destinations = '{}', members = '{}' where owner = $1)
           update taskloom.accounts set deleted_at = now(), token_hash = null where id = $1""",
        account_id,
    )
