"""`taskloom secret`: managing write-only values that tasks can use."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from taskloom.cli.connection import connect_client
from taskloom.cli.output import print_json, print_status, print_table
from taskloom.cli.text_input import read_text
from taskloom.cli.typer_helpers import AsJson, async_command, create_command_group
from taskloom.domain.errors import InvalidInput
lazy from taskloom.connections.cipher import SecretCipher
lazy from taskloom.connections.secret_key import find_unreadable_values, format_names
lazy from taskloom.embedded.direct import open_database
lazy from taskloom.settings import Settings
lazy from taskloom.store.secrets import delete_encrypted_value

app = create_command_group("Store values to use as ${secret:NAME}.")

Name = Annotated[str, typer.Argument(help="The secret's name.")]


@app.command("set")
def set_secret(name: Name) -> None:
    """Store a secret, typed at a prompt or read from stdin.

    It is never an argument, which the shell's history and other users would see.
    """
    value = typer.prompt("Value", hide_input=True, err=True) if sys.stdin.isatty() else read_text(Path("-"))
    _store_secret(name, value if "\n" in value.strip() else value.strip())  # a PEM file needs its last line end


@async_command
async def _store_secret(name: str, value: str) -> None:
    async with connect_client() as client:
        secret = await client.secrets.put(name, value)
    print_status(f"Stored. Use it as ${{secret:{secret.name}}}")


@app.command("list")
@async_command
async def list_secrets(as_json: AsJson = False) -> None:
    """List the names of your secrets."""
    async with connect_client() as client:
        secrets = await client.secrets.list()
    print_json(secrets) if as_json else print_table(
        ("name",), [(secret.name,) for secret in secrets], empty="No secrets."
    )


@app.command()
@async_command
async def delete(name: Name) -> None:
    """Remove a secret."""
    async with connect_client() as client:
        await client.secrets.delete(name)
    print_status(f"Deleted {name}.")


@app.command("discard-unreadable")
@async_command
async def discard_unreadable() -> None:
    """Delete every account's secrets and stream destinations that the current key cannot decrypt.

    Use it after losing `secret.key`. It opens the database directly, so it needs no `up`.
    """
    settings = Settings.load()
    if settings.url and not settings.database_url:
        raise InvalidInput(f"This command opens the database directly. Run it on the server of {settings.url}.")
    async with open_database(settings) as db:
        if not (unreadable := await find_unreadable_values(db, SecretCipher(settings))):
            return print_status("Every stored secret can be decrypted. Nothing was deleted.")
        if sys.stdin.isatty():
            typer.confirm(f"Delete {format_names(unreadable)}?", abort=True, err=True)
        for value in unreadable:
            await delete_encrypted_value(db, value)
    return print_status(
        f"Deleted {format_names(unreadable)}. Store them again with `secret set`, `stream set` or `trigger update`."
    )
