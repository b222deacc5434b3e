"""`taskloom account`: managing accounts and their tokens."""

import sys
from typing import Annotated

import typer

from taskloom.cli.connection import connect_client
from taskloom.cli.output import print_details, print_json, print_result, print_status, print_table
from taskloom.cli.typer_helpers import AsJson, async_command, create_command_group
lazy from taskloom.cli.answers import read_line
lazy from taskloom.domain.account import AccountWithToken

app = create_command_group("Manage accounts and their tokens.")

AccountName = Annotated[str, typer.Argument(metavar="NAME", help="The account's name or id.")]
Direct = Annotated[bool, typer.Option("--direct", help="Go straight to the database, with no token.")]


@app.command()
@async_command
async def create(
    name: Annotated[str, typer.Argument(help="A name to know it by.")],
    role: Annotated[str, typer.Option("--role", metavar="ROLE", help="guest, user or admin.")] = "user",
    direct: Direct = False,
    as_json: AsJson = False,
) -> None:
    """Add an account, and print its token once."""
    async with connect_client(direct=direct) as client:
        _print_token(await client.accounts.create(name, role=role), as_json)


@app.command("list")
@async_command
async def list_accounts(direct: Direct = False, as_json: AsJson = False) -> None:
    """List every account."""
    async with connect_client(direct=direct) as client:
        accounts = await client.accounts.list()
    if as_json:
        return print_json(accounts)
    rows = [(account.name, account.role, account.created_at) for account in accounts]
    return print_table(("name", "role", "created"), rows, empty="No accounts.")


@app.command()
@async_command
async def whoami(as_json: AsJson = False) -> None:
    """Show the account that you act as."""
    async with connect_client() as client:
        account = await client.accounts.whoami()
    print_json(account) if as_json else print_details(
        {"name": account.name, "role": account.role, "timezone": account.timezone, "id": account.id}
    )


@app.command()
@async_command
async def update(
    account_name: Annotated[
        str | None, typer.Argument(metavar="NAME", help="The account's name or id; yours if unset.")
    ] = None,
    *,
    timezone: Annotated[str, typer.Option(metavar="ZONE", help="An IANA time zone, such as Europe/Paris.")],
    as_json: AsJson = False,
) -> None:
    """Set the time zone that REST, Python and chat default to."""
    async with connect_client() as client:
        account = await client.accounts.update(account_name or (await client.accounts.whoami()).id, timezone=timezone)
    print_json(account) if as_json else print_status(f"The time zone of {account.name} is {account.timezone}.")


@app.command()
@async_command
async def rotate(account_name: AccountName, direct: Direct = False, as_json: AsJson = False) -> None:
    """Replace an account's token. The old one stops working."""
    async with connect_client(direct=direct) as client:
        _print_token(await client.accounts.rotate_token(account_name), as_json)


@app.command()
@async_command
async def delete(
    account_name: AccountName, yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask first.")] = False
) -> None:
    """Remove an account with its schedules, hosts and secrets."""
    async with connect_client() as client:
        account = await client.accounts.get(account_name)
        if sys.stdin.isatty() and not yes:
            answer = await read_line(f"Remove {account.name}, cancel its tasks and delete its schedules? [y/N] ")
            if (answer or "").lower() not in ("y", "yes"):
                raise typer.Exit(1)
        await client.accounts.delete(account.id)
    print_status(f"Removed {account.name}.")


def _print_token(account: AccountWithToken, as_json: bool) -> None:
    if as_json:
        return print_json(account)
    print_status(f"The token of {account.name} ({account.role}), for TASKLOOM_TOKEN. It is shown only now:")
    return print_result(account.token)
