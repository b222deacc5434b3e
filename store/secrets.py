"""Each account's secrets, encrypted, and the inventory of all encrypted values."""

from dataclasses import dataclass

lazy from taskloom.store.database import Sql


@dataclass(frozen=True)
class EncryptedValue:
    """A secret, one destination of a stream, or a trigger's secret."""

    owner: str
    owner_name: str
    name: str
    destination: str | None  # None for a secret
    ciphertexts: list[str]
    trigger_id: str | None = None


async def put_secret(db: Sql, owner: str, name: str, ciphertext: str) -> None:
    query = "insert into taskloom.secrets values ($1, $2, $3) on conflict (owner, name) do update set sealed = $3"
    await db.execute(query, owner, name, ciphertext)


async def list_secrets(db: Sql, owner: str) -> dict[str, str]:
    rows = await db.fetch("select name, sealed from taskloom.secrets where owner = $1 order by name", owner)
    return {row["name"]: row["sealed"] for row in rows}


async def delete_secret(db: Sql, owner: str, name: str) -> bool:
    query = "delete from taskloom.secrets where owner = $1 and name = $2 returning true"
    return bool(await db.fetchval(query, owner, name))


async def list_encrypted_values(db: Sql) -> list[EncryptedValue]:
    """Of every account. Empty for a database that has never been migrated."""
    if not await db.fetchval("select to_regclass('taskloom.secrets') is not null"):
        return []
    rows = await db.fetch("""
        select owner, coalesce(accounts.name, owner), stored.name, destination, ciphertexts from (
            select owner, name, null as destination, array[sealed] as ciphertexts from taskloom.secrets
            union all
            select owner, name, key, array_remove(array[value ->> 'sealed', value ->> 'secret'], null)
            from taskloom.streams, jsonb_each(destinations) where value ? 'sealed'
        ) as stored left join taskloom.accounts on accounts.id = owner
        order by destination nulls first, 2, 3""")
    if await db.fetchval("select to_regclass('taskloom.triggers') is not null"):
        rows += await db.fetch("""
            select owner, accounts.name, definition ->> 'name', null, array[sealed_secret], triggers.id
            from taskloom.triggers join taskloom.accounts on accounts.id = owner
            where sealed_secret is not null order by serial""")
    return [EncryptedValue(*row) for row in rows]


async def delete_encrypted_value(db: Sql, value: EncryptedValue) -> None:
    """Keeps a value that has been replaced since it was listed."""
    key = (value.owner, value.name, value.ciphertexts[0])
    if value.trigger_id:
        query = """update taskloom.triggers set sealed_secret = null, revision = revision + 1
                   where id = $1 and sealed_secret = $2"""
        await db.execute(query, value.trigger_id, value.ciphertexts[0])
    elif value.destination:
        query = """update taskloom.streams set destinations = destinations - $4::text
                   where owner = $1 and name = $2 and destinations -> $4::text ->> 'sealed' = $3"""
        await db.execute(query, *key, value.destination)
    else:
        await db.execute("delete from taskloom.secrets where owner = $1 and name = $2 and sealed = $3", *key)
