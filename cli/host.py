"""`taskloom host`: connecting this machine, and managing hosts."""

import os
from typing import Annotated
lazy import asyncio

import typer

from taskloom.cli.connection import connect_client
from taskloom.cli.output import (
    format_relative_time,
    print_json,
    print_result,
    print_status,
    print_table,
    shorten_id,
)
from taskloom.cli.services import load_service_settings
from taskloom.cli.typer_helpers import AsJson, async_command
from taskloom.domain.errors import InvalidInput
lazy from taskloom.cli.shutdown import wait_for_shutdown
lazy from taskloom.embedded.programs import find_ripgrep
lazy from taskloom.embedded.sandboxes import find_bubblewrap, open_sandboxes
lazy from taskloom.hosts.connection import connect_host

app = typer.Typer(no_args_is_help=True)


@app.callback(invoke_without_command=True)
def host(
    context: typer.Context,
    url: Annotated[str | None, typer.Option("--url", metavar="URL", help="The server to connect to.")] = None,
    sandbox: Annotated[bool, typer.Option("--sandbox", help="Run sandboxes, and nothing outside them.")] = False,
) -> None:
    """Let your tasks use a machine's files and shell.

    With --url, connects this machine until Ctrl-C. The token comes from TASKLOOM_HOST_TOKEN; `host add` makes one.
    """
    if context.invoked_subcommand is None:
        _run_host(url, sandbox)
    elif url or sandbox:
        raise InvalidInput(f"Options go after `host {context.invoked_subcommand}`, and TASKLOOM_URL names the server.")


@async_command
async def _run_host(url: str | None, sandbox: bool) -> None:

    if not url:
        raise InvalidInput("The server is not named. Add --url URL.")
    if not (token := os.environ.get("TASKLOOM_HOST_TOKEN", "").strip()):
        raise InvalidInput("TASKLOOM_HOST_TOKEN is not set. `taskloom host add NAME` prints a token for it.")
    home = load_service_settings().home
    sandboxes = await open_sandboxes(home) if sandbox else None
    connection = connect_host(
        url, token, protected=[home], sandboxes=sandboxes, find_bubblewrap=find_bubblewrap, find_ripgrep=find_ripgrep
    )
    await wait_for_shutdown([asyncio.create_task(connection)])


@app.command()
@async_command
async def add(
    name: Annotated[str, typer.Argument(help="A name to know it by.")],
    sandbox: Annotated[bool, typer.Option("--sandbox", help="A host of everyone's sandboxes. Admins only.")] = False,
    as_json: AsJson = False,
) -> None:
    """Register a host, and print its token once."""
    async with connect_client() as client:
        created_host = await client.hosts.create(name, sandbox=sandbox)
    if as_json:
        return print_json(created_host)
    command = "taskloom host --url URL --sandbox" if sandbox else "taskloom host --url URL"
    print_status(f"On {created_host.name}, set TASKLOOM_HOST_TOKEN to this and run `{command}`:")
    return print_result(created_host.token or "")


@app.command("list")
@async_command
async def list_hosts(as_json: AsJson = False) -> None:
    """List your hosts."""
    async with connect_client() as client:
        hosts = await client.hosts.list()
    if as_json:
        return print_json(hosts)
    rows = [
        (
            shorten_id(host.id),
            "online" if host.online else "offline",
            "sandboxes" if host.sandbox else "machine",
            host.last_active_at and format_relative_time(host.last_active_at),
            host.name,
        )
        for host in hosts
    ]
    return print_table(
        ("id", "state", "kind", "active", "name"), rows, empty="No hosts. `taskloom host add NAME` adds one."
    )


@app.command()
@async_command
async def remove(name: Annotated[str, typer.Argument(help="Its name or id.")]) -> None:
    """Remove a host, and revoke its token."""
    async with connect_client() as client:
        await client.hosts.delete(name)
    print_status(f"Removed {name}.")
