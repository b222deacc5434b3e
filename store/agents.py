"""Stored agents. Deleting only marks the row, so that tasks already made with one can finish."""

lazy from asyncpg import Record, UniqueViolationError

from taskloom.domain.agent import DEFAULT_AGENT_ID, Agent, create_default_agent
lazy from taskloom.store.database import Sql


def _parse_row(row: Record) -> Agent:
    return Agent.model_validate(row["definition"] | {"id": row["id"], "owner": row["owner"]}, extra="ignore")


async def save_agent(db: Sql, agent: Agent) -> bool:
    """False when the name is taken. Stored keys that this release does not know are kept, in MCP servers too."""
    try:
        await db.execute(
            """insert into taskloom.agents (id, owner, name, definition) values ($1, $2, $3, $4)
               on conflict (id) do update set name = $3, definition = agents.definition || $4 || (
                   select jsonb_build_object('mcp_servers', coalesce(
                       jsonb_agg(coalesce(stored.server, '{}') || sent.server order by sent.index), '[]'))
                   from jsonb_array_elements($4 -> 'mcp_servers') with ordinality as sent (server, index)
                   left join jsonb_array_elements(agents.definition -> 'mcp_servers') as stored (server)
                       on stored.server -> 'name' = sent.server -> 'name')""",
            *(agent.id, agent.owner, agent.name, agent.model_dump(mode="json", exclude={"id", "owner"})),
        )
    except UniqueViolationError:
        return False
    return True


async def get_agent(db: Sql, agent_id: str) -> Agent:
    if agent_id == DEFAULT_AGENT_ID:
        return create_default_agent()
    return _parse_row(await db.fetchrow("select * from taskloom.agents where id = $1", agent_id))


async def find_agent(db: Sql, owner: str, id_or_name: str) -> Agent | None:
    row = await db.fetchrow(
        """select * from taskloom.agents where owner = $1 and deleted_at is null
           and (lower(name) = lower($2) or length($2) >= 8 and starts_with(id, lower($2)))
           order by id = $2 desc, lower(name) = lower($2) desc""",
        *(owner, id_or_name),
    )
    return _parse_row(row) if row else None


async def list_agents(db: Sql, owner: str) -> list[Agent]:
    query = "select * from taskloom.agents where owner = $1 and deleted_at is null order by created_at"
    return [_parse_row(row) for row in await db.fetch(query, owner)]


async def delete_agent(db: Sql, agent_id: str) -> None:
    await db.execute("update taskloom.agents set deleted_at = now() where id = $1", agent_id)
