"""`taskloom open` and `taskloom mcp`: the board in a browser, and MCP on stdio."""

from typing import Annotated
lazy import webbrowser

import typer

from taskloom.cli.connection import connect_client, get_server_address
from taskloom.cli.output import print_result, print_status
from taskloom.cli.typer_helpers import async_command
lazy from taskloom.client import Client
lazy from taskloom.server.mcp import serve_stdio
lazy from taskloom.settings import Settings


@async_command
async def open_board(
    task_id: Annotated[str | None, typer.Argument(metavar="ID", help="Go to this task.")] = None,
    print_only: Annotated[bool, typer.Option("--print", help="Print the link, and open nothing.")] = False,
) -> None:
    """Open the board in a browser, signed in."""
    url, token = get_server_address(Settings.load())
    async with await Client.connect(url=url, token=token) as client:
        assert client.remote
        next_query = f"?next=/tasks/{(await client.tasks.get(task_id)).id}" if task_id else ""
        link = url + (await client.remote.request("POST", "/sign-in/link")).json()["path"] + next_query
    if print_only or not webbrowser.open(link):
        print_status("Open this link within two minutes. It works once.")
        print_result(link)


@async_command
async def mcp() -> None:
    """Serve the planner's tools over MCP on stdio."""
    async with connect_client() as client:
        await serve_stdio(client)
