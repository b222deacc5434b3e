"""Parsing the values of options."""

import json
import re
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from pathlib import Path

lazy from pydantic import JsonValue

from taskloom.cli.text_input import read_text
from taskloom.domain.errors import InvalidInput

_SECONDS_PER_UNIT = {"s sec second": 1, "m min minute": 60, "h hr hour": 3600, "d day": 86_400, "w wk week": 604_800}


def parse_choice[T: str](name: str, value: str | None, allowed: Sequence[T]) -> T | None:
    """Return the item of `allowed` that matches `value`, ignoring case and punctuation. `name` is the option's."""
    if value is None:
        return None
    if matches := [choice for choice in allowed if _normalize_choice(choice) == _normalize_choice(value)]:
        return matches[0]
    raise InvalidInput(f"{name} cannot be {value[:40]!r}. Use one of: {', '.join(allowed)}.")


def _normalize_choice(choice: str) -> str:
    return "".join(filter(str.isalnum, choice.lower()))


def parse_comma_list(values: list[str] | None) -> list[str] | None:
    """Flatten the `values` of a repeatable option, each of which may be comma-separated."""
    return None if values is None else [part.strip() for value in values for part in value.split(",") if part.strip()]


def parse_time(text: str) -> datetime:
    """Parse a duration before now, or an ISO date and time, which is local unless it has an offset."""
    duration = re.fullmatch(r"(\d+(?:\.\d+)?) *([a-z]+?)s?(?: ago)?", text.strip().lower())
    try:
        for spellings, seconds in _SECONDS_PER_UNIT.items():
            if duration and duration[2] in spellings.split():
                return datetime.now(UTC) - timedelta(seconds=seconds * float(duration[1]))
        return datetime.fromisoformat(text.strip().upper()).astimezone()
    except ValueError, OverflowError:
        raise InvalidInput(f"{text[:40]!r} is not a time. Write it like 2h, 7d or 2031-01-31T09:00.") from None


def drop_unset[T](**options: T | None) -> dict[str, T]:
    """Return the `options` that are not None."""
    return {name: value for name, value in options.items() if value is not None}


def parse_json_option(name: str, text: str | None) -> JsonValue:
    """Parse `text`, the value of the option `name`, as JSON. `@FILE` reads the JSON from a file."""
    if text is None:
        return None
    try:
        value: JsonValue = json.loads(read_text(Path(text[1:])) if text.startswith("@") else text)
    except (ValueError, RecursionError) as error:
        raise InvalidInput(f"{name} is not JSON ({error}). Give JSON, or @FILE.") from None
    return value
