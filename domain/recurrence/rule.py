"""Parsing and validating an RRULE, in any letter case and with an optional DTSTART line."""

import re
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Literal, NamedTuple, get_args

from taskloom.domain.base import truncate_text
from taskloom.domain.errors import InvalidInput

MAX_RULE_CHARS = 8000
Frequency = Literal["SECONDLY", "MINUTELY", "HOURLY", "DAILY", "WEEKLY", "MONTHLY", "YEARLY"]
FREQUENCIES: tuple[Frequency, ...] = get_args(Frequency)
WEEKDAYS = ("MO", "TU", "WE", "TH", "FR", "SA", "SU")

# Where the lowest value is negative, values count from either end and there is no zero.
_RANGES = {
    "BYSECOND": (0, 59),
    "BYMINUTE": (0, 59),
    "BYHOUR": (0, 23),
    "BYMONTHDAY": (-31, 31),
    "BYYEARDAY": (-366, 366),
    "BYWEEKNO": (-53, 53),
    "BYMONTH": (1, 12),
    "BYSETPOS": (-366, 366),
}
_PARTS = {"FREQ", "INTERVAL", "COUNT", "UNTIL", "WKST", "BYDAY", *_RANGES}
_INCOMPATIBLE_FREQUENCIES: dict[str, set[Frequency]] = {
    "BYMONTHDAY": {"WEEKLY"},
    "BYYEARDAY": {"DAILY", "WEEKLY", "MONTHLY"},
    "BYWEEKNO": set(FREQUENCIES) - {"YEARLY"},
}
_MAX_INTEGER = 999_999_999
_START_LINE = re.compile(r"DTSTART((?:;[A-Z]+=[^:;\r\n]{1,100}){0,3}) ?[:=] ?([0-9TZ:-]+)")
_DATETIME = re.compile(
    r"([0-9]{4})-?([0-9]{2})-?([0-9]{2})(?:[T ]([0-9]{2}):?([0-9]{2})(?::?([0-9]{2})(?:\.[0-9]+)?)?(Z?))?"
)


class Weekday(NamedTuple):
    day: int  # 0 is Monday
    nth: int = 0  # 0 is every one, -1 the last


@dataclass(frozen=True)
class Rule:
    """The parts of a rule. A time with no zone is on the wall clock; an empty tuple is an omitted part."""

    freq: Frequency
    interval: int = 1
    count: int | None = None
    until: datetime | None = None
    week_start: int = 0
    seconds: tuple[int, ...] = ()
    minutes: tuple[int, ...] = ()
    hours: tuple[int, ...] = ()
    weekdays: tuple[Weekday, ...] = ()
    month_days: tuple[int, ...] = ()
    year_days: tuple[int, ...] = ()
    weeks: tuple[int, ...] = ()
    months: tuple[int, ...] = ()
    positions: tuple[int, ...] = ()
    # From a pasted DTSTART line.
    start: datetime | None = field(default=None, compare=False)
    timezone: str | None = field(default=None, compare=False)


def build_malformed_error(problem: str) -> InvalidInput:
    return InvalidInput(f"The rule is malformed: {problem}.", reason="malformed")


def parse_rule(text: str) -> Rule:
    if len(text) > MAX_RULE_CHARS:
        raise build_malformed_error(f"it is over the limit of {MAX_RULE_CHARS:,} characters; shorten it")
    text = text.upper().removeprefix("\ufeff")
    start = timezone = None
    if line := _START_LINE.search(text):
        text = f"{text[: line.start()]};{text[line.end() :]}"
        start = _parse_datetime("DTSTART", line[2], default_time=(0, 0, 0))
        timezone = dict(option.split("=", 1) for option in line[1].split(";")[1:]).get("TZID", "").strip('" ') or None
    parts = _split_parts(text)
    numbers = {name: _parse_integers(name, parts.get(name)) for name in _RANGES}
    rule = Rule(
        freq=FREQUENCIES[_parse_choice("FREQ", parts.get("FREQ", ""), FREQUENCIES)],
        interval=_parse_integer("INTERVAL", parts.get("INTERVAL", "1"), 1, _MAX_INTEGER),
        count=_parse_integer("COUNT", parts["COUNT"], 1, _MAX_INTEGER) if "COUNT" in parts else None,
        until=_parse_datetime("UNTIL", parts["UNTIL"], default_time=(23, 59, 59)) if "UNTIL" in parts else None,
        week_start=_parse_choice("WKST", parts.get("WKST", "MO"), WEEKDAYS),
        seconds=numbers["BYSECOND"],
        minutes=numbers["BYMINUTE"],
        hours=numbers["BYHOUR"],
        weekdays=tuple(sorted({_parse_weekday(item) for item in _split_values(parts.get("BYDAY"))})),
        month_days=numbers["BYMONTHDAY"],
        year_days=numbers["BYYEARDAY"],
        weeks=numbers["BYWEEKNO"],
        months=numbers["BYMONTH"],
        positions=numbers["BYSETPOS"],
        start=start,
        timezone=timezone,
    )
    _validate_combination(rule, set(parts))
    return rule


def _split_parts(text: str) -> dict[str, str]:
    parts: dict[str, str] = {}
    body = re.sub(r"\A[\s;]*RRULE\s*:", "", text)
    for part in filter(None, map(str.strip, re.split(r"[;\r\n]", body))):
        name, _, value = map(str.strip, part.partition("="))
        if name not in _PARTS:
            raise build_malformed_error(
                f"{truncate_text(part, 40)!r} is not an RRULE part; write one rule, like FREQ=WEEKLY;BYDAY=MO;BYHOUR=9"
            )
        if name in parts:
            raise build_malformed_error(f"{name} appears twice; keep one, with commas between its values")
        parts[name] = value
    return parts


def _validate_combination(rule: Rule, part_names: set[str]) -> None:
    for name, frequencies in _INCOMPATIBLE_FREQUENCIES.items():
        if name in part_names and rule.freq in frequencies:
            raise build_malformed_error(f"{name} cannot be used with FREQ={rule.freq}; remove it or change FREQ")
    if {"COUNT", "UNTIL"} <= part_names:
        raise build_malformed_error("it has both COUNT and UNTIL; keep one")
    if any(weekday.nth for weekday in rule.weekdays) and (rule.freq not in ("MONTHLY", "YEARLY") or rule.weeks):
        raise build_malformed_error("a numbered BYDAY needs FREQ=MONTHLY or YEARLY and no BYWEEKNO; remove the number")
    if {name for name in part_names if name.startswith("BY")} == {"BYSETPOS"}:
        raise build_malformed_error("BYSETPOS has nothing to choose from; add another BY part, such as BYDAY")


def _split_values(value: str | None) -> list[str]:
    return [] if value is None else [item.strip() for item in value.split(",")]


def _parse_integers(name: str, value: str | None) -> tuple[int, ...]:
    return tuple(sorted({_parse_integer(name, item, *_RANGES[name]) for item in _split_values(value)}))


def _parse_integer(name: str, text: str, minimum: int, maximum: int) -> int:
    if (
        re.fullmatch(r"[+-]?[0-9]{1,12}", text)
        and minimum <= (number := int(text)) <= maximum
        and (number or minimum == 0)
    ):
        return number
    allowed = f"1 to {maximum} or -1 to {minimum}" if minimum < 0 else f"{minimum} to {maximum:,}"
    raise build_malformed_error(f"{name} takes whole numbers from {allowed}, not {truncate_text(text, 20)!r}")


def _parse_choice(name: str, text: str, choices: tuple[str, ...]) -> int:
    if text not in choices:
        raise build_malformed_error(
            f"{name} must be one of {', '.join(choices)}" + (f", not {truncate_text(text, 20)!r}" if text else "")
        )
    return choices.index(text)


def _parse_weekday(text: str) -> Weekday:
    name = text.lstrip("+-0123456789")
    nth = text.removesuffix(name)
    return Weekday(_parse_choice("BYDAY", name, WEEKDAYS), _parse_integer("BYDAY", nth, -53, 53) if nth else 0)


def _parse_datetime(name: str, text: str, default_time: tuple[int, int, int]) -> datetime:
    error = build_malformed_error(
        f"{name} must be a real date like 20310131 or 20310131T090000Z, not {truncate_text(text, 30)!r}"
    )
    if not (match := _DATETIME.fullmatch(text)):
        raise error
    hour, minute, second = (int(part or 0) for part in match.group(4, 5, 6)) if match[4] else default_time
    try:
        return datetime(int(match[1]), int(match[2]), int(match[3]), hour, minute, second, 0, UTC if match[7] else None)
    except ValueError:
        raise error from None
