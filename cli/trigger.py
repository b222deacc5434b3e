"""`taskloom trigger`: webhook triggers and their deliveries."""

from pathlib import Path
from typing import Annotated, cast

import typer

from taskloom.cli.connection import connect_client
from taskloom.cli.output import (
    print_details,
    print_json,
    print_result,
    print_status,
    print_table,
    shorten_id,
    to_single_line,
)
from taskloom.cli.parsing import drop_unset, parse_choice
from taskloom.cli.references import find_by_reference
from taskloom.cli.task_options import IdempotencyKey, get_local_timezone, parse_run_options, pin_workspace_host
from taskloom.cli.text_input import read_text, read_text_argument
from taskloom.cli.typer_helpers import AsJson, async_command, create_command_group, with_option_groups
from taskloom.domain.errors import InvalidInput
lazy from taskloom.client import Client
lazy from taskloom.domain.trigger import Delivery, Trigger, TriggerArguments, TriggerChangeArguments, TriggerDefinition

app = create_command_group("Start tasks or send events from webhooks.")

type TriggerFields = TriggerChangeArguments  # an alias, which Typer does not evaluate

AUTH_SCHEMES = ("token", "github", "standard")
# The field of each option whose name differs from it.
_FIELDS_BY_OPTION = {
    "agent": "agent_id",
    "check": "checks",
    "isolate": "isolation",
    "target": "execution_target",
    "model": "model_override",
    "effort": "reasoning_effort",
    "host": "host_id",
    "stream": "stream_id",
    "reply_stream": "reply_stream_id",
    "thread_key": "thread_key_expression",
    "event_name": "event_name_expression",
}

TriggerReference = Annotated[str, typer.Argument(metavar="ID", help="Its id, a unique prefix of that, or its name.")]
SecretFile = Annotated[
    Path | None, typer.Option(metavar="FILE", help="Use the secret in this file, as the sender requires; - is stdin.")
]


def _parse_trigger_options(
    auth_scheme: Annotated[
        str | None, typer.Option("--auth", "--auth-scheme", help="token (the default), github or standard.")
    ] = None,
    filter: Annotated[
        str | None, typer.Option(help="JMESPath over body and headers. If false, nothing starts.")
    ] = None,
    thread_key_expression: Annotated[
        str | None,
        typer.Option("--thread-key", "--thread-key-expression", help="JMESPath. Equal values share a thread."),
    ] = None,
    event_name_expression: Annotated[
        str | None,
        typer.Option("--event-name", "--event-name-expression", help="JMESPath. Send that event, and start no task."),
    ] = None,
    max_per_hour: Annotated[int | None, typer.Option(help="The most tasks that it starts in an hour.")] = None,
    timezone: Annotated[str | None, typer.Option(help="The time zone of its tasks; this machine's if unset.")] = None,
) -> TriggerFields:
    auth_scheme = parse_choice("--auth", auth_scheme, AUTH_SCHEMES)
    return cast(TriggerFields, drop_unset(**locals()))


_with_trigger_options = with_option_groups(trigger_fields=_parse_trigger_options, run_fields=parse_run_options)


@app.command()
@_with_trigger_options
@async_command
async def create(
    *,
    text: Annotated[str | None, typer.Argument(metavar="PROMPT", help="The same as --prompt.")] = None,
    trigger_fields: TriggerFields,
    run_fields: TriggerFields,
    secret_file: SecretFile = None,
    idempotency_key: IdempotencyKey = None,
    as_json: AsJson = False,
) -> None:
    """Create a trigger, and show its URL and, this once, its secret."""
    fields = trigger_fields | pin_workspace_host(run_fields)
    if text is not None:
        if "prompt" in fields:
            raise InvalidInput("The prompt was given twice. Give either PROMPT or --prompt.")
        fields["prompt"] = read_text_argument(text)
    if not (description := fields.get("prompt") or fields.get("event_name_expression")):
        raise InvalidInput("Give a prompt, as in: taskloom trigger create 'Triage this issue'. Or give --event-name.")
    defaults = drop_unset(name=to_single_line(description)[:40], timezone=get_local_timezone())
    async with connect_client() as client:
        trigger = await client.triggers.create(
            secret=read_text(secret_file) if secret_file else None,
            idempotency_key=idempotency_key,
            **cast(TriggerArguments, {**defaults, **fields}),
        )
    _print_trigger(client, trigger, as_json)


@app.command("list")
@async_command
async def list_triggers(as_json: AsJson = False) -> None:
    """List your triggers."""
    async with connect_client() as client:
        triggers = await client.triggers.list()
    if as_json:
        return print_json(triggers)
    rows = (
        (shorten_id(each.id), each.state, each.auth_scheme, "tasks" if each.prompt else "events", each.name)
        for each in triggers
    )
    return print_table(("id", "state", "auth", "creates", "name"), rows, empty="No triggers.")


@app.command("show")
@async_command
async def show_trigger(reference: TriggerReference, as_json: AsJson = False) -> None:
    """Show a trigger and its URL."""
    async with connect_client() as client:
        _print_trigger(client, await _find_trigger(client, reference), as_json)


@app.command()
@_with_trigger_options
@async_command
async def update(
    reference: TriggerReference,
    trigger_fields: TriggerFields,
    run_fields: TriggerFields,
    state: Annotated[str | None, typer.Option(help="active or paused.")] = None,
    clear: Annotated[list[str] | None, typer.Option(help="Reset this option, such as filter, to its default.")] = None,
    rotate_secret: Annotated[bool, typer.Option("--rotate-secret", help="Replace its secret, and show that.")] = False,
    secret_file: SecretFile = None,
    as_json: AsJson = False,
) -> None:
    """Change the given options and nothing else."""
    changes = {**dict(map(_get_default_value, clear or ())), **trigger_fields, **run_fields}
    changes |= drop_unset(
        state=parse_choice("--state", state, ("active", "paused")),
        rotate_secret=rotate_secret or None,
        secret=read_text(secret_file) if secret_file else None,
    )
    if not changes:
        raise InvalidInput("Nothing to change. Give an option; --help lists them.")
    await _update_trigger(reference, cast(TriggerFields, changes), as_json)


@app.command()
@async_command
async def pause(reference: TriggerReference, as_json: AsJson = False) -> None:
    """List new deliveries as filtered until it is resumed. Its tasks continue."""
    await _update_trigger(reference, {"state": "paused"}, as_json)


@app.command()
@async_command
async def resume(reference: TriggerReference, as_json: AsJson = False) -> None:
    """Accept deliveries again."""
    await _update_trigger(reference, {"state": "active"}, as_json)


@app.command()
@async_command
async def deliveries(
    reference: TriggerReference,
    delivery_id: Annotated[
        str | None, typer.Argument(metavar="DELIVERY", help="Print this delivery as JSON, with its payload.")
    ] = None,
    limit: Annotated[int, typer.Option(help="How many deliveries to show.")] = 20,
    after: Annotated[str | None, typer.Option(help="Show the deliveries older than the one with this id.")] = None,
    as_json: AsJson = False,
) -> None:
    """List its deliveries, newest first, or show one."""
    async with connect_client() as client:
        trigger = await _find_trigger(client, reference)
        if delivery_id:
            return print_json(await client.triggers.get_delivery(trigger.id, delivery_id))
        page = await client.triggers.deliveries(trigger.id, limit=limit, after=after)
    if as_json:
        return print_json(page.deliveries)
    rows = (
        (shorten_id(each.id), each.created_at, each.status, each.task_id and shorten_id(each.task_id), _describe(each))
        for each in page.deliveries
    )
    return print_table(("id", "received", "status", "task", "details"), rows, empty="No deliveries yet.")


@app.command()
@async_command
async def delete(reference: TriggerReference) -> None:
    """Delete a trigger. Its tasks continue."""
    async with connect_client() as client:
        trigger = await _find_trigger(client, reference)
        await client.triggers.delete(trigger.id)
    print_result(f"Deleted {shorten_id(trigger.id)} ({to_single_line(trigger.name)}).")


async def _find_trigger(client: Client, reference: str) -> Trigger:
    return find_by_reference(await client.triggers.list(), reference, "trigger", "trigger")


async def _update_trigger(reference: str, changes: TriggerFields, as_json: bool) -> None:
    async with connect_client() as client:
        trigger = await _find_trigger(client, reference)
        updated = await client.triggers.update(trigger.id, **pin_workspace_host(changes, trigger.host_id))
        _print_trigger(client, updated, as_json)


def _get_default_value(option: str) -> tuple[str, object]:
    """The field that `option` sets, and its default."""
    name = option.strip().lower().lstrip("-").replace("-", "_")
    field = TriggerDefinition.model_fields.get(name := _FIELDS_BY_OPTION.get(name, name))
    if field is None or field.is_required():
        raise InvalidInput(f"--clear does not take {option!r}. Name an option, such as filter or thread-key.")
    return name, field.get_default(call_default_factory=True)


def _describe(delivery: Delivery) -> str | None:
    parts = (
        delivery.is_pending and "pending",
        delivery.thread_key and f"thread {delivery.thread_key}",
        delivery.event_name and f"event {delivery.event_name}",
        delivery.error,
    )
    return "; ".join(part for part in parts if part) or None


def _print_trigger(client: Client, trigger: Trigger, as_json: bool) -> None:
    if as_json:
        return print_json(trigger)
    url = trigger.public_url or (client.remote.url if client.remote else "") + trigger.url
    summary = {"id": trigger.id, "name": trigger.name, "state": trigger.state, "url": url, "secret": trigger.secret}
    options = trigger.model_dump(include=TriggerDefinition.model_fields.keys() - {"name"}, exclude_defaults=True)
    print_details(summary | {"auth_scheme": trigger.auth_scheme} | options)
    return print_status("Save the secret now: it is not shown again.") if trigger.secret else None
