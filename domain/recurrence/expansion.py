"""A rule's occurrences on the wall clock, a day at a time, so that the cost follows the span and not the frequency."""

import functools
from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from datetime import date, datetime, timedelta
from itertools import groupby

from taskloom.domain.recurrence.days import find_matching_days
from taskloom.domain.recurrence.rule import Rule, Weekday

HOUR = 3600
DAY = 24 * HOUR
UNIT_SECONDS = {"SECONDLY": 1, "MINUTELY": 60, "HOURLY": HOUR, "DAILY": DAY}

type Times = tuple[int, ...]  # seconds after midnight, in order
type OccurrenceDay = tuple[int, Times]  # a date's ordinal, and at least one time


def fill_rule_defaults(rule: Rule, anchor: datetime) -> Rule:
    """`rule` with its omitted parts taken from `anchor`."""
    unit = UNIT_SECONDS.get(rule.freq, DAY)
    rule = replace(
        rule,
        hours=rule.hours or ((anchor.hour,) if unit > HOUR else ()),
        minutes=rule.minutes or ((anchor.minute,) if unit > 60 else ()),
        seconds=rule.seconds or ((anchor.second,) if unit > 1 else ()),
    )
    if rule.freq in UNIT_SECONDS or rule.weekdays or rule.month_days or rule.year_days or rule.weeks:
        return rule
    if rule.freq == "WEEKLY":
        return replace(rule, weekdays=(Weekday(anchor.weekday()),))
    months = rule.months or ((anchor.month,) if rule.freq == "YEARLY" else ())
    return replace(rule, month_days=(anchor.day,), months=months)


def expand_rule(rule: Rule, anchor: datetime, since: date, last_year: int) -> Iterator[OccurrenceDay]:
    """Each day that has occurrences, from `since` on. The caller applies UNTIL, which needs the zone."""
    rule = fill_rule_defaults(rule, anchor)
    first_year = anchor.year if rule.count else max(anchor.year, since.year)
    # BYSETPOS needs whole weeks, which may begin or end in the year beyond.
    margin = 1 if rule.freq == "WEEKLY" and rule.positions else 0
    days = find_matching_days(rule, range(first_year - margin, last_year + 1 + margin))
    expand_periods = _expand_short_periods if rule.freq in UNIT_SECONDS else _expand_long_periods
    first_day, since_day, last_day = anchor.toordinal(), since.toordinal(), date(last_year, 12, 31).toordinal()
    remaining_count = rule.count
    for day, times in expand_periods(rule, anchor, days):
        if day > last_day or remaining_count == 0:
            return
        if day < first_day:
            continue
        if day == first_day:
            times = times[bisect_left(times, _get_seconds_of_day(anchor)) :]
        if remaining_count is not None:
            times = times[:remaining_count]
            remaining_count -= len(times)
        if times and day >= since_day:
            yield day, times


def iterate_wall_times(day: int, times: Times) -> Iterator[datetime]:
    midnight = datetime.fromordinal(day)
    return (midnight + timedelta(seconds=time) for time in times)


def _get_seconds_of_day(moment: datetime) -> int:
    return moment.hour * HOUR + moment.minute * 60 + moment.second


def list_period_offsets(rule: Rule, unit: int) -> list[int]:
    """The offsets in seconds of a filled rule's time parts, within a period of `unit` seconds."""
    return [
        hour * HOUR + minute * 60 + second
        for hour in (rule.hours if unit > HOUR else (0,))
        for minute in (rule.minutes if unit > 60 else (0,))
        for second in (rule.seconds if unit > 1 else (0,))
    ]


def _select_indexes(positions: tuple[int, ...], size: int) -> Sequence[int]:
    """The indexes that BYSETPOS keeps, out of a period's `size` candidates."""
    if not positions:
        return range(size)
    return sorted(
        {position - 1 if position > 0 else size + position for position in positions if abs(position) <= size}
    )


def _expand_short_periods(rule: Rule, anchor: datetime, days: Iterator[int]) -> Iterator[OccurrenceDay]:
    """DAILY and finer: a day's times depend only on how far into it the first period starts."""
    unit = UNIT_SECONDS[rule.freq]
    step = unit * rule.interval
    origin = anchor.toordinal() * DAY + _get_seconds_of_day(anchor) // unit * unit
    candidates = list_period_offsets(rule, unit)
    offsets = [candidates[index] for index in _select_indexes(rule.positions, len(candidates))]
    hours = set(rule.hours if rule.hours and unit <= HOUR else range(24))
    minutes = set(rule.minutes if rule.minutes and unit <= 60 else range(60))
    seconds = set(rule.seconds if rule.seconds and unit == 1 else range(60))

    @functools.cache
    def list_times(first: int) -> Times:
        return tuple(
            start + offset
            for start in range(first, DAY, step)
            if start // HOUR in hours and start // 60 % 60 in minutes and start % 60 in seconds
            for offset in offsets
        )

    for day in days:
        if (first := (origin - day * DAY) % step) < DAY and (times := list_times(first)):
            yield day, times


def _expand_long_periods(rule: Rule, anchor: datetime, days: Iterator[int]) -> Iterator[OccurrenceDay]:
    """WEEKLY and coarser: INTERVAL chooses periods, and BYSETPOS chooses among all of a period's occurrences."""
    get_period = _build_period_function(rule)
    origin = get_period(anchor.toordinal())
    times = tuple(list_period_offsets(rule, DAY))

    @functools.cache
    def list_times_by_day(day_count: int) -> list[tuple[int, Times]]:
        if not rule.positions:
            return [(index, times) for index in range(day_count)]
        by_day = groupby(
            _select_indexes(rule.positions, day_count * len(times)), lambda position: position // len(times)
        )
        return [(index, tuple(times[position % len(times)] for position in group)) for index, group in by_day]

    for period, group in groupby(days, get_period):
        if (period - origin) % rule.interval == 0:
            period_days = list(group)
            yield from [(period_days[index], day_times) for index, day_times in list_times_by_day(len(period_days))]


def _build_period_function(rule: Rule) -> Callable[[int], int]:
    if rule.freq == "WEEKLY":
        return lambda day: (day - 1 - rule.week_start) // 7  # ordinal 1 is a Monday
    if rule.freq == "MONTHLY":
        return lambda day: (moment := date.fromordinal(day)).year * 12 + moment.month
    return lambda day: date.fromordinal(day).year
