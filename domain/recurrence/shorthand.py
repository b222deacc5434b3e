"""Converting a cron expression, or a period with times of day, to the equal RRULE."""

import re
from collections.abc import Iterable
from datetime import UTC, datetime
from itertools import product

from cronsim import CronSim

from taskloom.domain.base import truncate_text
from taskloom.domain.cron import parse_cron
from taskloom.domain.errors import InvalidInput
from taskloom.domain.recurrence.rule import WEEKDAYS, Weekday

_MAX_SHORTHAND_CHARS = 200
_EVERY_DAY = {Weekday(day) for day in range(7)}
_WORKING_DAYS = {Weekday(day) for day in range(5)}
_DAY_NAMES = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
_DAY_GROUPS = {"weekday": _WORKING_DAYS, "workday": _WORKING_DAYS, "weekend": _EVERY_DAY - _WORKING_DAYS}
_FREQUENCIES_BY_UNIT = {
    **dict.fromkeys(("h", "hr", "hour", "hourly"), "HOURLY"),
    **dict.fromkeys(("d", "day", "daily"), "DAILY"),
    **dict.fromkeys(("w", "wk", "week", "weekly"), "WEEKLY"),
    **dict.fromkeys(("month", "monthly"), "MONTHLY"),
    **dict.fromkeys(("m", "min", "minute"), "MINUTELY"),
}
_LIST_SEPARATOR = r"\s*(?:,\s*and\b|[,;&]|\band\b)\s*"
_TIME_OF_DAY = re.compile(r"([0-9]{1,2})(?:[:.h]?([0-9]{2})(?::00)?|h)? ?(?:([ap])\.?m\.?)?")
_SUB_HOURLY_ADVICE = "A scheduled task runs at most hourly. For more, use `taskloom task create --cron`."

type _Parts = dict[str, Iterable[int | str]]


def convert_shorthand(cron: str | None, every: str | None, at: str | None) -> str:
    """The RRULE that equals `cron`, or `every` with `at`. Raises InvalidInput, with the cause, if there is none."""
    if cron is not None and every is None and at is None:
        return convert_cron(cron)
    if every is not None and cron is None:
        return convert_period(every, at)
    raise InvalidInput("Give either cron, as in '0 8 * * 1-5', or every with at, as in weekday and 09:30.")


def convert_cron(expression: str) -> str:
    """The RRULE with the wall-clock times of the five-field cron `expression`."""
    cron = parse_cron(expression, datetime.now(UTC))
    subject = f"The cron expression {truncate_text(expression.strip(), 60)!r}"
    if len(cron.minutes) > 1:
        raise InvalidInput(f"{subject} has several minutes in an hour. {_SUB_HOURLY_ADVICE}", reason="too_frequent")
    weekdays = set(map(_convert_cron_weekday, cron.weekdays))
    has_every_day, has_every_weekday = cron.days >= set(range(1, 32)), weekdays >= _EVERY_DAY
    if not (cron.day_and or has_every_day or has_every_weekday):
        raise InvalidInput(
            f"{subject} has no equal RRULE: cron fires when its day of month or its day of week matches, and an RRULE "
            "only when both do. Create one scheduled task for each."
        )
    month_days = set() if has_every_day or not cron.day_and else cron.days
    weekdays = set() if has_every_weekday or not cron.day_and else weekdays
    parts: _Parts = {"BYMONTH": sorted(cron.months) if len(cron.months) < 12 else ()}
    positions: Iterable[int] = ()
    if CronSim.LAST_WEEKDAY in month_days:
        if len(month_days) > 1 or weekdays:
            raise InvalidInput(f"{subject} has no equal RRULE: it combines LW with other days. Give LW alone.")
        month_days, weekdays, positions = set(), _WORKING_DAYS, range(-len(cron.hours), 0)
    if month_days or positions or any(weekday.nth for weekday in weekdays):
        frequency = "MONTHLY"
    else:
        frequency = "HOURLY" if len(cron.hours) == 24 else "WEEKLY" if weekdays else "DAILY"
    parts |= {
        "BYMONTHDAY": sorted(-1 if day == CronSim.LAST else day for day in month_days),
        "BYDAY": _format_weekdays(weekdays),
        "BYHOUR": () if frequency == "HOURLY" else sorted(cron.hours),
        "BYMINUTE": cron.minutes,
        "BYSETPOS": positions,
    }
    return _format_rule(frequency, 1, parts)


def convert_period(every: str, at: str | None) -> str:
    """The RRULE for a period such as `6 hours`, `weekday` or `mon,thu`, `at` times such as `09:30` or `9am,5pm`."""
    if max(len(every), len(at or "")) > _MAX_SHORTHAND_CHARS:
        raise InvalidInput(f"every and at are limited to {_MAX_SHORTHAND_CHARS} characters. Shorten them.")
    period = " ".join(every.lower().split()).removeprefix("every ")
    match = re.fullmatch(r"(?:([0-9]{1,6}) ?)?([a-z]+?)s?", period)
    if not (match and (frequency := _FREQUENCIES_BY_UNIT.get(match[2]))):
        return _convert_days("WEEKLY", 1, {"BYDAY": _format_weekdays(_parse_weekdays(period))}, at)
    interval = int(match[1] or 1)
    if interval == 0:
        raise InvalidInput(f"The period {every.strip()!r} is empty. Give a count of at least 1.")
    if frequency == "MINUTELY":
        if interval < 60:
            raise InvalidInput(f"Every {period} is too frequent. {_SUB_HOURLY_ADVICE}", reason="too_frequent")
        if interval % 60 == 0:
            return _convert_hours(interval // 60, at)
        if at is not None:
            raise InvalidInput(f"Every {period} has no fixed time of day. Remove at, and set dtstart instead.")
        return _format_rule(frequency, interval, {})
    if frequency == "HOURLY":
        return _convert_hours(interval, at)
    return _convert_days(frequency, interval, {"BYMONTHDAY": [1]} if frequency == "MONTHLY" else {}, at)


def _convert_hours(interval: int, at: str | None) -> str:
    if at is None:
        return _format_rule("HOURLY", interval, {})
    # In an hourly rule, `15` and `:15` are a minute.
    minute_only = re.fullmatch(r":?([0-5]?[0-9])" if interval == 1 else r":([0-5][0-9])", at.strip())
    times = [(0, int(minute_only[1]))] if minute_only else _parse_times(at)
    if len(times) == 1 and (minute_only or interval == 1):
        return _format_rule("HOURLY", interval, {"BYMINUTE": [times[0][1]]})
    if len(times) > 1 or 24 % interval:
        raise InvalidInput(
            f"Every {interval} hours at {at.strip()!r} has no equal RRULE. Give one time with a period that divides "
            "24 hours, a minute such as :15, or every day with each time."
        )
    [(hour, minute)] = times
    return _format_rule("DAILY", 1, {"BYHOUR": range(hour % interval, 24, interval), "BYMINUTE": [minute]})


def _convert_days(frequency: str, interval: int, parts: _Parts, at: str | None) -> str:
    if at is None:
        raise InvalidInput("A period of a day or more needs a time of day. Add one with at, as in --at 09:30.")
    times = _parse_times(at)
    hours, minutes = sorted({hour for hour, _ in times}), sorted({minute for _, minute in times})
    parts = parts | {"BYHOUR": hours, "BYMINUTE": minutes}
    if len(minutes) > 1:  # BYHOUR and BYMINUTE give every combination, of which BYSETPOS selects each day's times
        parts["BYSETPOS"] = [index for index, time in enumerate(product(hours, minutes), 1) if time in times]
        frequency = "DAILY" if "BYDAY" in parts else frequency
    return _format_rule(frequency, interval, parts)


def _parse_times(text: str) -> list[tuple[int, int]]:
    """The distinct (hour, minute) pairs in `text`, in order."""
    normalized = re.sub(r"(?<=[0-9]) (?=[ap]\.?m)", "", " ".join(text.lower().split()))
    return sorted(set(map(_parse_time, _split_list(normalized) or [""])))


def _parse_time(text: str) -> tuple[int, int]:
    if match := _TIME_OF_DAY.fullmatch({"noon": "12:00", "midnight": "00:00"}.get(text, text)):
        hour, minute, half = int(match[1]), int(match[2] or 0), match[3]
        if minute < 60 and (1 <= hour <= 12 if half else hour < 24):
            return (hour % 12 + (12 if half == "p" else 0) if half else hour), minute
    raise InvalidInput(f"{truncate_text(text, 40)!r} is not a time of day. Write it like 09:30, 17:00 or 5pm.")


def _parse_weekdays(text: str) -> set[Weekday]:
    weekdays: set[Weekday] = set()
    for item in _split_list(re.sub(r" ?[-–] ?| to ", "-", text)) or [""]:  # noqa: RUF001
        if group := _DAY_GROUPS.get(item.removesuffix("s")):
            weekdays |= group
        else:
            first_name, _, last_name = item.partition("-")
            first, last = _parse_day_name(first_name, text), _parse_day_name(last_name or first_name, text)
            weekdays |= {Weekday((first + offset) % 7) for offset in range((last - first) % 7 + 1)}
    return weekdays


def _parse_day_name(name: str, period: str) -> int:
    for day, full_name in enumerate(_DAY_NAMES):
        if len(name) >= 2 and f"{full_name}s".startswith(name.removesuffix(".")):
            return day
    raise InvalidInput(
        f"{truncate_text(period, 40)!r} is not a period. Write it like hour, '6 hours', day, weekday, weekend, "
        "monday, mon,thu, week or month. For anything else, give a cron expression or an RRULE."
    )


def _split_list(text: str) -> list[str]:
    return re.sub(_LIST_SEPARATOR, " ", text).split()


def _convert_cron_weekday(item: int | tuple[int, int]) -> Weekday:
    day, nth = item if isinstance(item, tuple) else (item, 0)
    return Weekday((day - 1) % 7, -1 if nth == CronSim.LAST else nth)


def _format_weekdays(weekdays: set[Weekday]) -> list[str]:
    return [f"{nth or ''}{WEEKDAYS[day]}" for day, nth in sorted(weekdays)]


def _format_rule(frequency: str, interval: int, parts: _Parts) -> str:
    values: _Parts = {"FREQ": [frequency], "INTERVAL": [interval] if interval > 1 else [], **parts}
    return ";".join(f"{name}={text}" for name, items in values.items() if (text := ",".join(map(str, items))))
