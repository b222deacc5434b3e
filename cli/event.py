"""`taskloom event`: sending events to waiting tasks."""

from typing import Annotated

import typer

from taskloom.cli.connection import connect_client
from taskloom.cli.output import print_json, print_status
from taskloom.cli.parsing import parse_json_option
from taskloom.cli.typer_helpers import AsJson, async_command, create_command_group
from taskloom.domain.errors import InvalidInput

app = create_command_group("Send events to tasks that wait for them.")


@app.command()
@async_command
async def send(
    name: Annotated[str, typer.Argument(help="The name that a task passes to wait_for_event.")],
    argument: Annotated[str | None, typer.Argument(metavar="DATA", help="The same as --data.")] = None,
    data: Annotated[str | None, typer.Option(metavar="JSON", help="Its data; @FILE reads a file, @- stdin.")] = None,
    idempotency_key: Annotated[
        str | None, typer.Option(metavar="KEY", help="Repeating the command with this key sends one event.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Send an event to each of your open tasks that waits for it, now or later."""
    if argument is not None and data is not None:
        raise InvalidInput("The data was given twice. Give either DATA or --data.")
    value = parse_json_option("The event's data", data if argument is None else argument)
    async with connect_client(allow_offline=True) as client:
        event = await client.events.send(name, value, idempotency_key=idempotency_key)
    print_json(event) if as_json else print_status(f"Sent {event.name}.")
