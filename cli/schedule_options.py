"""The options of `schedule create` and `schedule update` that no other command has: timing and run policies."""

from typing import Annotated, cast

import typer

from taskloom.cli.parsing import drop_unset, parse_choice, parse_json_option
from taskloom.cli.task_options import ScheduleFields
from taskloom.domain.errors import InvalidInput
lazy from taskloom.domain.recurrence.shorthand import convert_shorthand

_RULE_HELP = "An RFC 5545 rule, such as 'FREQ=WEEKLY;BYDAY=MO;BYHOUR=9'."
Rrule = Annotated[str | None, typer.Option("--rrule", "--rule", help=_RULE_HELP)]
Timezone = Annotated[str | None, typer.Option(help="An IANA time zone. A new rule gets this machine's.")]
Dtstart = Annotated[str | None, typer.Option(help="The local time from which the rule counts, as 2031-01-31T09:00.")]


def parse_timing_options(
    rrule: Rrule = None,
    timezone: Timezone = None,
    dtstart: Dtstart = None,
    grace_min: Annotated[float | None, typer.Option(help="How many minutes late a run may still start.")] = None,
) -> ScheduleFields:
    """The fields of the options that were given."""
    return cast(ScheduleFields, drop_unset(**locals()))


def parse_shorthand_options(
    cron: Annotated[str | None, typer.Option(help="A cron expression, such as '0 8 * * 1-5'.")] = None,
    every: Annotated[str | None, typer.Option(help="A period: hour, '6 hours', day, weekday, mon,thu, month.")] = None,
    at: Annotated[list[str] | None, typer.Option(help="With --every, a time of day, such as 09:30.")] = None,
) -> str | None:
    """The RRULE that equals the given shorthand, or None if there is none."""
    if cron is None and every is None and not at:
        return None
    if (cron is None) == (every is None) or (cron is not None and at):
        raise InvalidInput("Give either --cron '0 8 * * 1-5', or --every with --at, as in --every day --at 09:30.")
    return convert_shorthand(cron, every, ",".join(at) if at else None)


def select_rule(*rules: str | None) -> str | None:
    """The one of `rules` that was given."""
    if len(given_rules := [rule for rule in rules if rule is not None]) > 1:
        raise InvalidInput("Give the timing once: as an RRULE, with --cron, or with --every.")
    return given_rules[0] if given_rules else None


def parse_policy_options(
    change_detection: Annotated[
        str | None,
        typer.Option(metavar="JSON", help='Skip a run if this source is unchanged: {"command": ...} or {"url": ...}.'),
    ] = None,
    watch_command: Annotated[str | None, typer.Option(help="Change detection on this command's output.")] = None,
    watch_url: Annotated[str | None, typer.Option(help="Change detection on this URL's text.")] = None,
    session_mode: Annotated[str | None, typer.Option(help="new, or continue: runs share one thread.")] = None,
    overlap_mode: Annotated[str | None, typer.Option(help="skip, or queue: one occurrence may wait.")] = None,
    max_retries: Annotated[int | None, typer.Option(help="How often a run that cannot start is tried again.")] = None,
) -> ScheduleFields:
    """The fields of the options that were given."""
    sources: list[object] = [{name: value} for name, value in drop_unset(command=watch_command, url=watch_url).items()]
    if change_detection is not None:
        sources.append(parse_json_option("--change-detection", change_detection))
    if len(sources) > 1:
        raise InvalidInput("Give only one of --change-detection, --watch-command and --watch-url.")
    fields = drop_unset(
        change_detection=sources[0] if sources else None,
        session_mode=parse_choice("--session-mode", session_mode, ("new", "continue")),
        overlap_mode=parse_choice("--overlap-mode", overlap_mode, ("skip", "queue")),
        max_retries=max_retries,
    )
    return cast(ScheduleFields, fields)
