"""`taskloom stream`: managing streams and their destinations."""

from typing import Annotated

import typer

from taskloom.cli.connection import connect_client
from taskloom.cli.output import (
    format_relative_time,
    print_details,
    print_json,
    print_result,
    print_status,
    print_table,
    shorten_id,
)
from taskloom.cli.parsing import drop_unset, parse_comma_list
from taskloom.cli.text_input import read_text_argument
from taskloom.cli.typer_helpers import AsJson, async_command, create_command_group
from taskloom.domain.errors import InvalidInput
lazy from taskloom.client.streams import StreamKeywords
lazy from taskloom.domain.stream import Stream

app = create_command_group("Send questions and results to a webhook or a chat.")

Name = Annotated[str, typer.Argument(help="The stream's name, or OWNER:NAME.")]


@app.command("list")
@async_command
async def list_streams(as_json: AsJson = False) -> None:
    """List your streams."""
    async with connect_client() as client:
        streams = await client.streams.list()
    if as_json:
        return print_json(streams)
    rows = [
        (stream.id, [*_describe_destinations(stream)], stream.members, stream.agent_id and shorten_id(stream.agent_id))
        for stream in streams
    ]
    return print_table(
        ("name", "goes to", "members", "agent"), rows, empty="No streams. `taskloom stream set default` makes one."
    )


@app.command("set")
@async_command
async def set_stream(
    name: Name,
    webhook_url: Annotated[
        str | None, typer.Option(metavar="URL", help="Post signed JSON here; '' removes it.")
    ] = None,
    apprise_url: Annotated[str | None, typer.Option(metavar="URL", help="An Apprise URL; '' removes it.")] = None,
    telegram_bot: Annotated[str | None, typer.Option(metavar="TOKEN", help="A bot's token; '' removes it.")] = None,
    telegram_chat: Annotated[int | None, typer.Option(metavar="ID", help="The chat that the bot speaks in.")] = None,
    telegram_user: Annotated[
        list[str] | None, typer.Option(metavar="ID=ACCOUNT", help="Who may speak there. Repeatable.")
    ] = None,
    members: Annotated[list[str] | None, typer.Option(metavar="A,B", help="The accounts that share it.")] = None,
    agent: Annotated[
        str | None, typer.Option(metavar="NAME", help="Plain lines are a conversation with it; '' removes it.")
    ] = None,
    rotate_secret: Annotated[bool, typer.Option("--rotate-secret", help="Make a new webhook secret.")] = False,
    as_json: AsJson = False,
) -> None:
    """Make or change a stream. Only what is given changes."""
    changes: StreamKeywords = {"rotate_secret": rotate_secret}
    if webhook_url is not None:
        changes["webhook_url"] = webhook_url or None
    if apprise_url is not None:
        changes["apprise_url"] = apprise_url or None
    if agent is not None:
        changes["agent_id"] = agent or None
    if members is not None:
        changes["members"] = parse_comma_list(members)
    if (telegram_bot, telegram_chat, telegram_user) != (None, None, None):
        changes["telegram"] = _parse_telegram_options(
            telegram_bot, telegram_chat, parse_comma_list(telegram_user) or []
        )
    async with connect_client() as client:
        stream = await client.streams.put(name, **changes)
    if as_json:
        return print_json(stream)
    print_details(
        {
            "name": stream.id,
            **_describe_destinations(stream),
            "members": stream.members,
            "agent": stream.agent_id,
            "secret": stream.webhook_secret,
        }
    )
    return (
        print_status("The secret checks each webhook's signature. It is shown only now.")
        if stream.webhook_secret
        else None
    )


@app.command()
@async_command
async def messages(
    name: Name = "default",
    limit: Annotated[int, typer.Option("--limit", "-n", metavar="N", help="How many to list.")] = 30,
    before: Annotated[str | None, typer.Option(metavar="ID", help="Only those before this message.")] = None,
    as_json: AsJson = False,
) -> None:
    """List a stream's latest messages, and whether they arrived."""
    async with connect_client() as client:
        stream_messages = await client.streams.messages(name, limit=limit, before=before)
    if as_json:
        return print_json(stream_messages)
    rows = [
        (
            format_relative_time(message.created_at),
            message.task_id and shorten_id(message.task_id),
            message.kind,
            message.delivery,
            message.text[:200],
        )
        for message in stream_messages
    ]
    print_table(("sent", "task", "kind", "delivery", "text"), rows, empty="No messages.")
    undelivered = (
        delivery for message in stream_messages for delivery in message.deliveries if delivery.state != "delivered"
    )
    for destination, error in {
        delivery.destination: delivery.error for delivery in undelivered if delivery.error
    }.items():
        print_status(f"{destination}: {error}")
    return None


@app.command()
@async_command
async def send(
    name: Name,
    text: Annotated[
        list[str], typer.Argument(metavar="TEXT", help="An answer, a message, or a line such as /task list.")
    ],
    reply_to: Annotated[str | None, typer.Option(metavar="ID", help="The task's message to reply to.")] = None,
    as_json: AsJson = False,
) -> None:
    """Say a chat line in a stream, and print the reply."""
    async with connect_client() as client:
        answer = await client.chat.send(name, read_text_argument(" ".join(text)), reply_to=reply_to)
    if as_json:
        return print_json(answer)
    return (
        print_result(answer.reply)
        if answer.reply
        else print_status("No question is open there. `/task help` lists the commands.")
    )


def _describe_destinations(stream: Stream) -> dict[str, str]:
    telegram = f"chat {stream.telegram.chat_id}" if stream.telegram else None
    return drop_unset(webhook=stream.webhook_url, apprise=stream.apprise_url, telegram=telegram)


def _parse_telegram_options(bot_token: str | None, chat_id: int | None, users: list[str]) -> dict[str, object] | None:
    if bot_token == "":
        return None
    if bot_token is None or chat_id is None or not users or not all("=" in user for user in users):
        raise InvalidInput("Give all of --telegram-bot TOKEN, --telegram-chat ID and --telegram-user ID=ACCOUNT.")
    return {"bot_token": bot_token, "chat_id": chat_id, "users": dict(user.split("=", 1) for user in users)}
