"""A series in plain English."""

from collections.abc import Iterable
from itertools import product

from taskloom.domain.recurrence.expansion import fill_rule_defaults
from taskloom.domain.recurrence.rule import FREQUENCIES, Rule, Weekday
from taskloom.domain.recurrence.series import Series

_UNITS = dict(zip(FREQUENCIES, ("second", "minute", "hour", "day", "week", "month", "year"), strict=True))
_DAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")
_MONTHS = "January February March April May June July August September October November December".split()  # noqa: SIM905
_WORKING_WEEK = tuple(Weekday(day) for day in range(5))


def describe_series(series: Series) -> str:
    """For example, "Every 2 weeks on Monday and Thursday at 09:00 (Europe/Paris), 10 times"."""
    rule = fill_rule_defaults(series.rule, series.anchor)
    unit = _UNITS[rule.freq]
    phrases = [f"Every {unit}" if rule.interval == 1 else f"Every {rule.interval:,} {unit}s"]
    if rule.months:
        phrases.append(f"in {_join_words(_MONTHS[month - 1] for month in rule.months)}")
    if rule.weeks:
        phrases.append(f"in the {_format_ordinals(rule.weeks)} week of the year")
    if days := _describe_days(rule):
        phrases.append(f"on {days}")
    phrases += [*_describe_times(rule), f"({series.zone.key})"]
    clauses = [" ".join(phrases)]
    if rule.positions and rule.freq != "DAILY":
        clauses.append(f"only the {_format_ordinals(rule.positions)} of those each {unit}")
    if rule.count:
        clauses.append(f"{rule.count:,} times")
    if until := rule.until:
        clock = "" if f"{until:%H%M%S}" == "235959" else f" {until:%H:%M}"
        clauses.append(f"until {until.date()}{clock}{' UTC' if until.tzinfo else ''}")
    return ", ".join(clauses)


def _describe_days(rule: Rule) -> str:
    conditions = []
    if rule.year_days:
        conditions.append(f"the {_format_ordinals(rule.year_days)} day of the year")
    if rule.month_days:
        conditions.append(
            f"the {_format_ordinals(rule.month_days)} day" + ("" if rule.freq == "MONTHLY" else " of the month")
        )
    if rule.weekdays == _WORKING_WEEK:
        conditions.append("a weekday" if conditions else "weekdays")
    elif rule.weekdays:
        names = (f"the {_format_ordinal(nth)} {_DAYS[day]}" if nth else _DAYS[day] for day, nth in rule.weekdays)
        conditions.append(_join_words(names, "or" if conditions else "and"))
    return " if it is ".join(conditions)


def _describe_times(rule: Rule) -> list[str]:
    clock = list(product(rule.hours, rule.minutes, rule.seconds))
    if selects_times := rule.freq == "DAILY" and rule.positions:
        clock = [time for index, time in enumerate(clock) if {index + 1, index - len(clock)} & {*rule.positions}]
    if clock and (len(clock) <= 24 or selects_times):
        return [
            "at "
            + _join_words(
                f"{hour:02}:{minute:02}:{second:02}" if second else f"{hour:02}:{minute:02}"
                for hour, minute, second in clock
            )
        ]
    parts = {
        "in hour": rule.hours,
        "at minute": () if rule.freq == "HOURLY" and rule.minutes == (0,) else rule.minutes,
        "at second": () if rule.freq != "SECONDLY" and rule.seconds == (0,) else rule.seconds,
    }
    return [f"{name} {_join_words(map(str, values))}" for name, values in parts.items() if values]


def _format_ordinals(numbers: tuple[int, ...]) -> str:
    return _join_words(map(_format_ordinal, sorted(numbers, key=lambda number: (number < 0, number))))


def _format_ordinal(number: int) -> str:
    if number < 0:
        return "last" if number == -1 else f"{_format_ordinal(-number)} to last"
    return f"{number}{'th' if 11 <= number % 100 <= 13 else {1: 'st', 2: 'nd', 3: 'rd'}.get(number % 10, 'th')}"


def _join_words(words: Iterable[str], conjunction: str = "and") -> str:
    *others, last = words
    return f"{', '.join(others)} {conjunction} {last}" if others else last
