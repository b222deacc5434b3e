"""The tools that wait for a time or an event. Each derives its deadline from the journal, so a rerun keeps it."""

import json
from contextlib import suppress
from datetime import UTC, datetime, time, timedelta
from typing import Annotated
from zoneinfo import ZoneInfo

from pydantic import Field

from taskloom.domain.base import truncate_text
from taskloom.domain.cron import parse_timezone
from taskloom.domain.errors import InvalidInput
from taskloom.domain.external_event import normalize_event_name
from taskloom.domain.journal import AnswerEntry, AssistantEntry, ToolResultEntry
from taskloom.domain.limits import MAX_MINUTES
from taskloom.domain.wait import EventWait, SleepWait
from taskloom.store import events, waits
from taskloom.tools.tool import BuiltinToolContext, Tool, ToolFailure, builtin_tool

DEFAULT_EVENT_TIMEOUT_MIN = 24 * 60


@builtin_tool(repeatable=True)
async def sleep(
    context: BuiltinToolContext, seconds: Annotated[float, Field(ge=0)] | None = None, until: str | None = None
) -> str | SleepWait:
    """Wait, at no cost, for `seconds` or `until` an ISO time."""
    started_at, zone = _get_call_start_time(context), parse_timezone(context.task.timezone)
    until = (until or "").strip()  # models send "", 0 or null for an argument that they mean to omit
    if (until and seconds) or (not until and seconds is None):
        raise InvalidInput("Give either seconds or until.")
    wake_at = _parse_time(until, started_at, zone) if until else None
    duration = (wake_at - started_at).total_seconds() if wake_at else seconds or 0
    deadline = _get_deadline(started_at, duration, "until" if until else "seconds")
    now, has_instruction = await waits.get_sleep_status(context.client.backend.db, context.task_id)
    current_time = f"It is now {now.astimezone(zone).isoformat(timespec='seconds')}."
    if now >= deadline:
        return f"That time had already passed. {current_time}" if duration < 0 else current_time
    return f"An instruction ended the sleep early. {current_time}" if has_instruction else SleepWait(deadline=deadline)


@builtin_tool(repeatable=True)
async def wait_for_event(
    context: BuiltinToolContext, name: str, timeout_min: Annotated[float, Field(ge=0)] | None = None
) -> str | ToolFailure | EventWait:
    """Wait, at no cost, for the event `name`, and return its data. The timeout defaults to a day."""
    name, timeout_min = normalize_event_name(name), DEFAULT_EVENT_TIMEOUT_MIN if timeout_min is None else timeout_min
    started_at = max(_get_call_start_time(context), context.task.created_at)  # a retry waits the whole time again
    deadline = _get_deadline(started_at, timeout_min * 60, "timeout_min")
    data, has_timed_out = await events.receive_event(
        context.client.backend.db, context.task_id, context.idempotency_key, name, deadline
    )
    if data is not None:
        return f"The event {json.dumps(name, ensure_ascii=False)} arrived with no data." if data == "null" else data
    if has_timed_out:  # an error, so that a finish_task in the same turn does not count
        return ToolFailure(f"The wait timed out: no event named {name!r} arrived in {timeout_min:g} minutes.")
    return EventWait(name=name, deadline=deadline)


def _get_call_start_time(context: BuiltinToolContext) -> datetime:
    """The time of the turn, result or approval that precedes the running call. None is added while it waits."""
    step_types = (AssistantEntry, ToolResultEntry, AnswerEntry)
    steps = (entry for entry in reversed(context.journal) if isinstance(entry, step_types))
    return next(steps).time or context.task.created_at


def _get_deadline(started_at: datetime, seconds: float, parameter: str) -> datetime:
    if seconds > MAX_MINUTES * 60:
        raise InvalidInput(f"{parameter} is more than ten years ahead. Give a shorter wait.")
    return started_at.astimezone(UTC) + timedelta(seconds=max(seconds, 0))


def _parse_time(text: str, started_at: datetime, zone: ZoneInfo) -> datetime:
    """An ISO date and time, or the next time of day after `started_at`. With no offset, it is in `zone`."""
    normalized = text.upper().removesuffix("UTC").strip() + ("Z" if text.upper().endswith("UTC") else "")
    with suppress(ValueError):
        parsed = datetime.fromisoformat(normalized)
        return parsed.replace(tzinfo=parsed.tzinfo or zone)
    with suppress(ValueError):
        if ":" in normalized:  # `fromisoformat` also reads a bare number, such as a year, as a time of day
            clock = time.fromisoformat(normalized.zfill(5))
            local_start = started_at.astimezone(clock.tzinfo or zone)
            parsed = datetime.combine(local_start, clock, local_start.tzinfo)
            return parsed if parsed > local_start else parsed + timedelta(days=1)
    raise InvalidInput(f"until {truncate_text(text, 60)!r} is not an ISO time. Write it like 2031-01-31T09:00.")


TOOLS: list[Tool] = [sleep, wait_for_event]
