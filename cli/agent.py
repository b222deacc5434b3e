"""`taskloom agent`: stored instructions, models and tools."""

from typing import Annotated, cast

import typer

from taskloom.cli.check_options import CommandChecks, JudgeChecks, ToolChecks, parse_check_options
from taskloom.cli.connection import connect_client
from taskloom.cli.output import print_details, print_json, print_result, print_status, print_table, shorten_id
from taskloom.cli.parsing import drop_unset, parse_comma_list, parse_json_option
from taskloom.cli.task_options import AllowRules, DenyRules, parse_rule_options
from taskloom.cli.text_input import read_text_argument
from taskloom.cli.typer_helpers import AsJson, async_command, create_command_group, with_option_groups
from taskloom.domain.errors import InvalidInput
lazy from taskloom.client.agents import NewAgentArguments

app = create_command_group("Store instructions, a model and tools under a name.")

AgentName = Annotated[str, typer.Argument(metavar="NAME", help="The agent's name or id.")]
_SERVER_ASSIGNED_FIELDS = {"id", "owner"}


def parse_agent_options(
    instructions: Annotated[
        str | None, typer.Option(metavar="TEXT", help="Its standing orders; - reads stdin.")
    ] = None,
    model: Annotated[str | None, typer.Option(metavar="NAME", help="Its model; '' for the default.")] = None,
    fallback_models: Annotated[
        list[str] | None, typer.Option(metavar="A,B", help="Models that take over when its own fails.")
    ] = None,
    effort: Annotated[str | None, typer.Option(metavar="LEVEL", help="Its reasoning effort; '' for none.")] = None,
    tools: Annotated[list[str] | None, typer.Option(metavar="A,B", help="Only these tools.")] = None,
    mcp_server: Annotated[
        list[str] | None, typer.Option(metavar="JSON", help="A server, or @FILE. Repeatable.")
    ] = None,
    fetch_allow: Annotated[list[str] | None, typer.Option(metavar="A,B", help="Domains to fetch unasked.")] = None,
    allow: AllowRules = None,
    deny: DenyRules = None,
    web_search: Annotated[bool | None, typer.Option(help="Turn on the provider's own search tool.")] = None,
    polish: Annotated[bool | None, typer.Option(help="Rewrite results in its voice for chat.")] = None,
    checks: CommandChecks = None,
    judge_checks: JudgeChecks = None,
    tool_checks: ToolChecks = None,
    definition_json: Annotated[
        str | None, typer.Option("--definition", metavar="JSON", help="Any fields, as `show --json` prints, or @FILE.")
    ] = None,
) -> dict[str, object]:
    definition = parse_json_option("--definition", definition_json or "{}")
    if not isinstance(definition, dict):
        raise InvalidInput('--definition must be a JSON object, such as {"instructions": "Be brief."}.')
    clearable_fields = {name: value or None for name, value in drop_unset(model=model, reasoning_effort=effort).items()}
    options = drop_unset(
        instructions=instructions and read_text_argument(instructions),
        tools=parse_comma_list(tools),
        mcp_servers=mcp_server and [parse_json_option("--mcp-server", server) for server in mcp_server],
        fetch_allow=parse_comma_list(fetch_allow),
        allow=parse_rule_options(allow),
        deny=parse_rule_options(deny),
        fallback_models=parse_comma_list(fallback_models),
        web_search=web_search,
        polish=polish,
    )
    return (
        {name: value for name, value in definition.items() if name not in _SERVER_ASSIGNED_FIELDS}
        | clearable_fields
        | options
        | parse_check_options(drop_unset(checks=checks, judge_checks=judge_checks, tool_checks=tool_checks))
    )


@app.command()
@with_option_groups(fields=parse_agent_options)
@async_command
async def create(
    name: Annotated[str, typer.Argument(help="A name to know it by.")],
    fields: dict[str, object],
    as_json: AsJson = False,
) -> None:
    """Store an agent, and print its id."""
    fields["name"] = name
    async with connect_client() as client:
        agent = await client.agents.create(**cast(NewAgentArguments, fields))
    print_json(agent) if as_json else print_result(agent.id)


@app.command("list")
@async_command
async def list_agents(as_json: AsJson = False) -> None:
    """List your agents."""
    async with connect_client() as client:
        agents = await client.agents.list()
    if as_json:
        return print_json(agents)
    rows = [(shorten_id(agent.id), agent.name, agent.model, agent.instructions[:200] or None) for agent in agents]
    return print_table(("id", "name", "model", "instructions"), rows, empty="No agents.")


@app.command("show")
@async_command
async def show_agent(agent_name: AgentName, as_json: AsJson = False) -> None:
    """Show an agent."""
    async with connect_client() as client:
        agent = await client.agents.get(agent_name)
    if as_json:
        return print_json(agent)
    return print_details(
        {
            "id": agent.id,
            "name": agent.name,
            "model": agent.model,
            "fallback models": agent.fallback_models,
            "web search": agent.web_search or None,
            "effort": agent.reasoning_effort,
            "tools": "all" if agent.tools is None else agent.tools,
            "mcp servers": [server.name for server in agent.mcp_servers],
            "fetch allow": agent.fetch_allow,
            "allow": agent.allow,
            "deny": agent.deny,
            "checks": "\n".join(map(str, agent.checks)),
            "polish": agent.polish or None,
            "instructions": agent.instructions,
        }
    )


@app.command()
@with_option_groups(fields=parse_agent_options)
@async_command
async def update(
    agent_name: AgentName,
    fields: dict[str, object],
    name: Annotated[str | None, typer.Option("--name", metavar="NAME", help="A new name.")] = None,
) -> None:
    """Change what is given, and keep the rest."""
    async with connect_client() as client:
        current = await client.agents.get(agent_name)
        definition = current.model_dump(exclude=_SERVER_ASSIGNED_FIELDS) | fields | drop_unset(name=name)
        agent = await client.agents.put(current.id, **cast(NewAgentArguments, definition))
    print_status(f"Changed {agent.name}.")


@app.command()
@async_command
async def delete(agent_name: AgentName) -> None:
    """Remove an agent."""
    async with connect_client() as client:
        await client.agents.delete(agent_name)
    print_status(f"Deleted {agent_name}.")
