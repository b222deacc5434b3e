"""The Temporal cluster and namespace that a database is bound to."""

from dataclasses import astuple, dataclass

lazy from taskloom.store.database import Sql

_COLUMNS = "address, cluster_id, namespace, namespace_id, home_id"


@dataclass(frozen=True)
class TemporalBinding:
    address: str
    cluster_id: str
    namespace: str
    namespace_id: str
    home_id: str | None


async def get_binding(db: Sql) -> TemporalBinding | None:
    row = await db.fetchrow(f"select {_COLUMNS} from taskloom.temporal_binding")
    return TemporalBinding(*row) if row else None


async def replace_binding(db: Sql, expected: TemporalBinding | None, binding: TemporalBinding) -> bool:
    """Compare and swap. False if another process has stored a binding other than `expected`."""
    query = f"""insert into taskloom.temporal_binding as stored ({_COLUMNS}) values ($1, $2, $3, $4, $5)
                on conflict (singleton) do update set ({_COLUMNS}) = ($1, $2, $3, $4, $5)
                where stored.namespace_id = $6 returning true"""
    return bool(await db.fetchval(query, *astuple(binding), expected.namespace_id if expected else None))


async def delete_binding(db: Sql) -> None:
    await db.execute("delete from taskloom.temporal_binding")
