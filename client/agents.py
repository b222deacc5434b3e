"""Stored agents. Each account has its own, and all have `default`."""

import builtins
from collections.abc import Sequence
from typing import Required, TypedDict, Unpack

from taskloom.client.service import Service, route
from taskloom.domain import limits
from taskloom.domain.agent import (
    DEFAULT_AGENT_ID,
    Agent,
    AgentDefinition,
    McpServer,
    create_default_agent,
    normalize_model_name,
    normalize_reasoning_effort,
)
from taskloom.domain.base import truncate_text
from taskloom.domain.builtin_tools import check_tool_names
from taskloom.domain.checks import Check, CheckArguments
from taskloom.domain.errors import Conflict, Forbidden, InvalidInput, NotFound
from taskloom.domain.rules import check_rule_tools
from taskloom.domain.task import generate_id
from taskloom.store import agents as store
lazy from taskloom.llm.dialect import require_web_search
lazy from taskloom.network import check_public_url


class McpServerArguments(TypedDict, total=False, closed=True):
    """An `McpServer` as a dictionary."""

    name: Required[str]
    url: str | None
    command: str | None
    args: list[str]
    env: dict[str, str]
    headers: dict[str, str]
    tools: list[str] | None
    approval: list[str] | None


class _AgentArguments(TypedDict, total=False):
    instructions: str
    model: str | None
    fallback_models: list[str] | None
    reasoning_effort: str | None
    web_search: bool
    tools: list[str] | None
    mcp_servers: Sequence[McpServer | McpServerArguments]
    fetch_allow: list[str]
    allow: list[str]
    deny: list[str]
    polish: bool
    checks: Sequence[Check | CheckArguments]


class NewAgentArguments(_AgentArguments, closed=True):
    """The keyword arguments of `agents.create`: the fields of `AgentDefinition`."""

    name: str


class AgentArguments(_AgentArguments, closed=True):
    """The keyword arguments of `agents.put`: the fields of `AgentDefinition` except `name`."""


class Agents(Service):
    @route("POST", "/agents", fields=AgentDefinition)
    async def create(self, /, **definition: Unpack[NewAgentArguments]) -> Agent:
        """Store an agent. Its `name` is accepted wherever an `agent_id` is.

        `instructions` are added to the system prompt. `model` and `reasoning_effort` are the defaults for its tasks.
        `tools` limits its tools (all by default), and `mcp_servers` adds theirs. `fetch_allow` lists the domains
        that `fetch_url` may read without approval. `polish` rewrites each result in its voice for chat.
        `allow` and `deny` are rules that each of its tasks has besides its own.
        `fallback_models` take over when its model fails. `web_search` turns on the provider's own search tool.
        `checks` must pass before any of its tasks, other than a subtask, is completed.
        """
        return await self._validate_and_save(Agent.parse({"id": generate_id(), "owner": self.account.id, **definition}))

    @route("GET", "/agents", wrap="agents")
    async def list(self) -> builtins.list[Agent]:
        """List the built-in `default`, then your own agents."""
        return [create_default_agent(), *await store.list_agents(self.db, self.account.id)]

    @route("GET", "/agents/{agent_id}")
    async def get(self, agent_id: str) -> Agent:
        """Get an agent by `agent_id`: its name, its id, or the short id that listings show."""
        id_or_name = " ".join(agent_id.split())
        agent = (
            create_default_agent()
            if id_or_name.lower() == DEFAULT_AGENT_ID
            else await store.find_agent(self.db, self.account.id, id_or_name)
        )
        if agent is None:
            raise NotFound(f"You have no agent {truncate_text(agent_id, 60)!r}. `taskloom agent list` shows yours.")
        return agent

    @route("PUT", "/agents/{agent_id}", fields=AgentDefinition)
    async def put(self, /, agent_id: str, name: str | None = None, **definition: Unpack[AgentArguments]) -> Agent:
        """Replace the definition of `agent_id`. An omitted field is reset to its default, except `name`."""
        old = await self._get_stored_agent(agent_id)
        return await self._validate_and_save(
            Agent.parse({"id": old.id, "owner": old.owner, "name": name or old.name, **definition})
        )

    @route("DELETE", "/agents/{agent_id}")
    async def delete(self, agent_id: str) -> None:
        """Delete the agent `agent_id`. Tasks that were already created with it continue."""
        await store.delete_agent(self.db, (await self._get_stored_agent(agent_id)).id)

    async def _get_stored_agent(self, agent_id: str) -> Agent:
        agent = await self.get(agent_id)
        if agent.id == DEFAULT_AGENT_ID:
            raise Forbidden("`default` is built in and cannot be changed. Create an agent of your own.")
        return agent

    async def _validate_and_save(self, agent: Agent) -> Agent:
        agent.name = " ".join(limits.check_text("agent's name", agent.name, limits.MAX_NAME_BYTES).split())
        agent.model, agent.reasoning_effort = (
            normalize_model_name(agent.model),
            normalize_reasoning_effort(agent.reasoning_effort),
        )
        if agent.web_search and agent.model:
            require_web_search(self.backend.settings, agent.model)
        limits.check_size("instructions", agent.instructions)
        limits.check_json("agent's tools and servers", agent.model_dump(exclude={"instructions"}))
        check_tool_names(agent.tools or ())
        check_rule_tools(agent.allow, agent.deny)
        await self._check_mcp_servers(agent)
        if agent.name.lower() == DEFAULT_AGENT_ID or not await store.save_agent(self.db, agent):
            raise Conflict(f"You already have an agent named {agent.name!r}. Choose another name.")
        return agent

    async def _check_mcp_servers(self, agent: Agent) -> None:
        if len({server.name for server in agent.mcp_servers}) < len(agent.mcp_servers):
            raise InvalidInput("Two MCP servers have the same name. Rename one.")
        for server in agent.mcp_servers:
            if server.url and not server.url.strip().lower().startswith(("http://", "https://")):
                raise InvalidInput(f"The url of the MCP server {server.name} must begin with https:// or http://.")
            if server.command and not self.account.is_admin:
                raise Forbidden("Only an admin may add an MCP server that runs a command. Give a url instead.")
            if server.url and not self.account.is_admin:
                await check_public_url(server.url)
