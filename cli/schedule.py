"""`taskloom schedule`: scheduled tasks and their runs."""

from datetime import UTC, datetime
from typing import Annotated, cast

import typer

from taskloom.cli.connection import connect_client
from taskloom.cli.output import (
    SHORT_ID_LENGTH,
    format_dollars,
    format_relative_time,
    print_details,
    print_json,
    print_result,
    print_status,
    print_table,
    to_single_line,
)
from taskloom.cli.parsing import drop_unset, parse_choice
from taskloom.cli.references import find_by_reference
from taskloom.cli.schedule_options import (
    Dtstart,
    Rrule,
    Timezone,
    parse_policy_options,
    parse_shorthand_options,
    parse_timing_options,
    select_rule,
)
from taskloom.cli.task_options import ScheduleFields, get_local_timezone, parse_run_options, pin_workspace_host
from taskloom.cli.text_input import read_text_argument
from taskloom.cli.typer_helpers import AsJson, async_command, create_command_group, with_option_groups
from taskloom.domain.errors import InvalidInput
lazy from taskloom.client import Client
lazy from taskloom.domain.recurrence import Series
lazy from taskloom.domain.schedule import Preview, Run, ScheduleArguments, ScheduleDefinition, ScheduledTask

app = create_command_group("Run an agent on a recurring rule.")

UPCOMING_COUNT = 3
# What `update --clear` takes, and the field that each name empties.
_CLEARABLE_FIELDS = {
    "model": "model_override",
    "effort": "reasoning_effort",
    "permission-mode": "permission_mode",
    "max-cost-usd": "max_cost_usd",
    "monthly-budget-usd": "monthly_budget_usd",
    "dtstart": "dtstart",
    "host": "host_id",
    "workspace": "workspace",
    "sandbox": "sandbox",
    "stream": "stream_id",
    "reply-stream": "reply_stream_id",
    "change-detection": "change_detection",
    "fallback-models": "fallback_models",
    "allow": "allow",
    "deny": "deny",
    "checks": "checks",
    "isolation": "isolation",
}
_with_schedule_options = with_option_groups(
    shorthand_rule=parse_shorthand_options,
    timing_fields=parse_timing_options,
    fields=parse_run_options,
    policy_fields=parse_policy_options,
)

ScheduleReference = Annotated[str, typer.Argument(metavar="ID", help="Its id, a unique prefix of that, or its name.")]


@app.command()
@_with_schedule_options
@async_command
async def create(
    *,
    text: Annotated[str | None, typer.Argument(metavar="PROMPT", help="The same as --prompt.")] = None,
    shorthand_rule: str | None,
    timing_fields: ScheduleFields,
    fields: ScheduleFields,
    policy_fields: ScheduleFields,
    idempotency_key: Annotated[
        str | None, typer.Option(help="Repeating the command with this key adds nothing.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Schedule a prompt, and show its next three occurrences."""
    fields = _merge_fields(timing_fields | pin_workspace_host(fields) | policy_fields, shorthand_rule)
    if "rrule" not in fields or (text is None) != ("prompt" in fields):
        raise InvalidInput(
            "Give one prompt and a rule, as in: taskloom schedule create 'Check CI' --every weekday --at 09:30"
        )
    if text is not None:
        fields["prompt"] = text and read_text_argument(text)
    if (timezone := _select_timezone(fields["rrule"], fields.get("timezone"))) is not None:
        fields["timezone"] = timezone
    request = cast(ScheduleArguments, {"name": to_single_line(fields["prompt"])[:40], "agent_id": "default", **fields})
    async with connect_client() as client:
        await _print_new_schedule(
            client, await client.schedules.create(idempotency_key=idempotency_key, **request), as_json
        )


@app.command()
@async_command
async def clone(reference: ScheduleReference, as_json: AsJson = False) -> None:
    """Copy a scheduled task, without its runs and notes."""
    async with connect_client() as client:
        source = await find_schedule(client, reference)
        await _print_new_schedule(client, await client.schedules.clone(source.id), as_json)


@app.command("list")
@async_command
async def list_schedules(as_json: AsJson = False) -> None:
    """List your scheduled tasks."""
    async with connect_client() as client:
        found = await client.schedules.list()
    if as_json:
        return print_json(found)
    rows = (
        (
            each.id[:SHORT_ID_LENGTH],
            each.state,
            each.next_run_at and format_relative_time(datetime.fromisoformat(each.next_run_at)),
            each.last_run_status,
            f"{each.name}: {each.in_words}",
        )
        for each in found
    )
    return print_table(("id", "state", "next", "last run", "name and rule"), rows, empty="No scheduled tasks.")


@app.command("show")
@async_command
async def show_schedule(reference: ScheduleReference, as_json: AsJson = False) -> None:
    """Show a scheduled task, its rule in words and its next occurrences."""
    async with connect_client() as client:
        await _print_schedule(client, await find_schedule(client, reference), as_json)


@app.command()
@_with_schedule_options
@async_command
async def update(
    reference: ScheduleReference,
    shorthand_rule: str | None,
    timing_fields: ScheduleFields,
    fields: ScheduleFields,
    policy_fields: ScheduleFields,
    state: Annotated[str | None, typer.Option(help="active or paused.")] = None,
    clear: Annotated[list[str] | None, typer.Option(help=f"Unset one of: {', '.join(_CLEARABLE_FIELDS)}.")] = None,
    as_json: AsJson = False,
) -> None:
    """Change the given options and nothing else."""
    fields = _merge_fields(timing_fields | fields | policy_fields, shorthand_rule)
    changes = {**fields, **drop_unset(state=parse_choice("--state", state, ("active", "paused")))}
    for option in (name.strip().lower().replace("_", "-") for name in clear or ()):
        if option not in _CLEARABLE_FIELDS:
            raise InvalidInput(f"--clear does not take {option!r}. Use one of: {', '.join(_CLEARABLE_FIELDS)}.")
        field = ScheduleDefinition.model_fields[name := _CLEARABLE_FIELDS[option]]
        changes[name] = field.get_default(call_default_factory=True)
    if not changes:
        raise InvalidInput("Nothing to change. Give an option; --help lists them.")
    await _update_schedule(reference, cast(ScheduleFields, changes), as_json)


@app.command()
@async_command
async def pause(reference: ScheduleReference, as_json: AsJson = False) -> None:
    """Start no runs until resumed. An active run continues."""
    await _update_schedule(reference, {"state": "paused"}, as_json)


@app.command()
@async_command
async def resume(reference: ScheduleReference, as_json: AsJson = False) -> None:
    """Start runs again, from the next occurrence."""
    await _update_schedule(reference, {"state": "active"}, as_json)


@app.command()
@with_option_groups(shorthand_rule=parse_shorthand_options)
def preview(
    *,
    text: Annotated[str | None, typer.Argument(metavar="RRULE", help="The same as --rrule.")] = None,
    rrule: Rrule = None,
    shorthand_rule: str | None,
    timezone: Timezone = None,
    dtstart: Dtstart = None,
    count: Annotated[int, typer.Option(min=1, max=1000, help="How many occurrences to show.")] = 5,
    as_json: AsJson = False,
) -> None:
    """Show a rule in words with its next occurrences, and save nothing."""
    if not (rule := select_rule(text, rrule, shorthand_rule)):
        raise InvalidInput("Give a rule, as in: taskloom schedule preview 'FREQ=DAILY;BYHOUR=9'")
    now = datetime.now(UTC)
    result = Preview.from_series(Series.from_input(rule, _select_timezone(rule, timezone), dtstart, now), now, count)
    if as_json:
        return print_json(result)
    lines = [shorthand_rule, result.in_words, *map(_format_occurrence, result.times)]
    return print_result("\n".join(filter(None, lines)))


@app.command()
@async_command
async def run(reference: ScheduleReference, as_json: AsJson = False) -> None:
    """Start a run now, even while paused."""
    async with connect_client() as client:
        started = await client.schedules.run((await find_schedule(client, reference)).id)
    return (
        print_json(started)
        if as_json
        else print_result(f"Started. See it with: taskloom schedule runs {started.id[:SHORT_ID_LENGTH]}")
    )


@app.command()
@async_command
async def runs(
    reference: ScheduleReference,
    limit: Annotated[int, typer.Option(help="How many runs to show.")] = 20,
    after: Annotated[str | None, typer.Option(help="Show the runs older than the one with this id.")] = None,
    as_json: AsJson = False,
) -> None:
    """List its runs, newest first, skipped ones too."""
    async with connect_client() as client:
        page = await client.schedules.runs((await find_schedule(client, reference)).id, limit=limit, after=after)
    if as_json:
        return print_json(page.runs)
    rows = (
        (
            datetime.fromtimestamp(each.scheduled_at, UTC),
            each.status,
            each.conversation_id and each.conversation_id[:SHORT_ID_LENGTH],
            format_dollars(each.cost_usd),
            _describe_run(each),
        )
        for each in page.runs
    )
    return print_table(("due", "status", "task", "cost", "why"), rows, empty="No runs yet.")


@app.command("stats")
@async_command
async def show_stats(
    reference: ScheduleReference,
    days: Annotated[int, typer.Option(min=1, max=90, help="How many days to show, ending with today.")] = 28,
    timezone: Annotated[str | None, typer.Option(help="The days' time zone; the scheduled task's if unset.")] = None,
    as_json: AsJson = False,
) -> None:
    """Count its runs by day and status."""
    async with connect_client() as client:
        stats = await client.schedules.run_stats((await find_schedule(client, reference)).id, days, timezone)
    if as_json:
        return print_json(stats)
    rows = ((day.date, day.succeeded, day.failed, day.skipped, day.in_progress) for day in stats.days)
    columns = ("date", "succeeded", "failed", "skipped", "in progress")
    return print_table(columns, (row for row in rows if any(row[1:])), empty="No runs in that period.")


@app.command()
@async_command
async def delete(reference: ScheduleReference) -> None:
    """Delete a scheduled task. A run in flight goes on."""
    async with connect_client() as client:
        found = await find_schedule(client, reference)
        await client.schedules.delete(found.id)
    print_result(f"Deleted {found.id[:SHORT_ID_LENGTH]} ({to_single_line(found.name)}).")


def _merge_fields(fields: ScheduleFields, shorthand_rule: str | None) -> ScheduleFields:
    rule = select_rule(fields.get("rrule"), shorthand_rule)
    return fields if rule is None else fields | {"rrule": rule}


def _describe_run(run: Run) -> str | None:
    retry = run.retry_attempt and f"retry {run.retry_attempt}"
    if run.retry_at and run.status == "running" and not run.conversation_id:
        retry = f"{retry}, {format_relative_time(datetime.fromtimestamp(run.retry_at, UTC))}"
    return ", ".join(filter(None, (retry or None, run.error_code and f"{run.error_code}: {run.error}"))) or None


def _select_timezone(rrule: str, timezone: str | None) -> str | None:
    if timezone is not None or "TZID=" in rrule.upper():
        return timezone
    if local_timezone := get_local_timezone():
        return local_timezone
    raise InvalidInput("This machine's time zone has no IANA name. Give one with --timezone.")


async def find_schedule(client: Client, reference: str) -> ScheduledTask:
    return find_by_reference(await client.schedules.list(), reference, "scheduled task", "schedule")


async def _update_schedule(reference: str, fields: ScheduleFields, as_json: bool) -> None:
    async with connect_client() as client:
        stored = await find_schedule(client, reference)
        updated = await client.schedules.update(stored.id, **pin_workspace_host(fields, stored.host_id))
        await _print_schedule(client, updated, as_json)


async def _print_new_schedule(client: Client, scheduled: ScheduledTask, as_json: bool) -> None:
    await _print_schedule(client, scheduled, as_json)
    name = scheduled.name.casefold()
    for other in await client.schedules.list():
        if other.name.casefold() == name and other.id != scheduled.id:
            short_id = other.id[:SHORT_ID_LENGTH]
            return print_status(
                f"Warning: the scheduled task {short_id} has this name too, and is {other.state}. "
                f"If this one replaces it, run: taskloom schedule delete {short_id}"
            )
    return None


async def _print_schedule(client: Client, scheduled: ScheduledTask, as_json: bool) -> None:
    if as_json:
        return print_json(scheduled)
    times = (await client.schedules.upcoming(scheduled.id, UPCOMING_COUNT)).times
    summary = {
        "id": scheduled.id,
        "name": scheduled.name,
        "state": scheduled.state,
        "when": scheduled.in_words,
        "next": "\n".join(map(_format_occurrence, times)),
        "last run": scheduled.last_run_at
        and f"{scheduled.last_run_status}, {format_relative_time(datetime.fromtimestamp(scheduled.last_run_at, UTC))}",
        "watches": (source := scheduled.change_detection) and (source.command or source.url),
    }
    summarized = {"id", "name", "state", "in_words", "next_run_at", "last_run_at", "last_run_status", "timezone"}
    return print_details(
        summary
        | scheduled.model_dump(
            exclude={*summarized, "change_detection", "owner_user_id", "created_at", "updated_at"},
            exclude_defaults=True,
        )
    )


def _format_occurrence(time: str) -> str:
    return f"{datetime.fromisoformat(time):%a} {time}"
