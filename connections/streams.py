"""Resolving a stream's address for an account."""

from taskloom.domain.account import Account
from taskloom.domain.errors import NotFound
from taskloom.domain.stream import parse_address
from taskloom.store import streams as store
lazy from taskloom.connections.backend import Backend


async def resolve_stream(backend: Backend, account: Account, address: str) -> store.StreamKey:
    """The owner id and name for `address`, `NAME` or `OWNER:NAME`. Raises NotFound if `account` may not use it."""
    owner_name, name = parse_address(address)
    if owner_name is None or owner_name == account.name.lower():
        return account.id, name
    if owner_id := await store.find_owner_for_member(backend.db, account.id, owner_name, name):
        return owner_id, name
    raise NotFound(f"You are in no stream {f'{owner_name}:{name}'!r}. Check OWNER:NAME, or ask its owner to add you.")
