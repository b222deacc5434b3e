"""Browsers that are signed in to the board. Only a digest of each secret is stored."""

import secrets
from datetime import timedelta
from typing import Literal

from taskloom.domain.account import Account
from taskloom.store.accounts import hash_token
from taskloom.store.database import Sql

_IS_VALID = """accounts.id = session.account and accounts.token_hash = session.token_hash
    and accounts.deleted_at is null and session.expires_at > now() and session.digest = $1"""
_ACCOUNT_COLUMNS = "accounts.id, accounts.name, accounts.role, accounts.timezone, accounts.created_at"


async def create_session(db: Sql, account_id: str, kind: Literal["link", "cookie"], ttl: timedelta) -> str:
    secret = secrets.token_urlsafe(32)
    await db.execute(
        """with expired as (delete from taskloom.board_sessions where expires_at < now())
        insert into taskloom.board_sessions
        select $1, $2, id, token_hash, now() + $4 from taskloom.accounts where id = $3""",
        hash_token(secret), kind, account_id, ttl,
    )  # fmt: skip
    return secret


async def find_by_cookie(db: Sql, secret: str) -> Account | None:
    row = await db.fetchrow(
        f"""select {_ACCOUNT_COLUMNS} from taskloom.board_sessions session, taskloom.accounts
        where kind = 'cookie' and {_IS_VALID}""",
        hash_token(secret),
    )
    return Account(**row) if row else None


async def redeem_link(db: Sql, secret: str) -> Account | None:
    row = await db.fetchrow(
        f"""delete from taskloom.board_sessions session using taskloom.accounts
        where kind = 'link' and {_IS_VALID} returning {_ACCOUNT_COLUMNS}""",
        hash_token(secret),
    )
    return Account(**row) if row else None


async def delete_session(db: Sql, secret: str) -> None:
    await db.execute("delete from taskloom.board_sessions where digest = $1", hash_token(secret))
