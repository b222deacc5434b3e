"""Which days pass a rule's BYMONTH, BYWEEKNO, BYYEARDAY, BYMONTHDAY and BYDAY parts.

dateutil expands them. For a rule with no match it would search to the year 9999, so it is called
for one year at a time, and the result is reused for years with the same calendar.
"""

from calendar import isleap
from collections.abc import Iterator
from datetime import MAXYEAR, date, datetime, timedelta
from functools import lru_cache

lazy from dateutil.rrule import YEARLY, rrule, weekday

from taskloom.domain.recurrence.rule import Rule


def find_matching_days(rule: Rule, years: range) -> Iterator[int]:
    """The ordinals of the days in `years` that match `rule`, in order."""
    offsets_by_calendar: dict[tuple[int, bool, bool, bool], list[int]] = {}
    for year in years:
        new_year = date(year, 1, 1)
        first_ordinal = new_year.toordinal()
        # The first and last weeks reach into the years on either side.
        calendar = (
            new_year.weekday(),
            isleap(year),
            *((isleap(year - 1), isleap(year + 1)) if rule.weeks else (False, False)),
        )
        if calendar not in offsets_by_calendar:
            offsets_by_calendar[calendar] = sorted(day.toordinal() - first_ordinal for day in _expand_year(rule, year))
        yield from [first_ordinal + offset for offset in offsets_by_calendar[calendar]]


@lru_cache(maxsize=64)  # opening one run expands its rule several times
def _expand_year(rule: Rule, year: int) -> frozenset[date]:
    # With BYMONTH, "2TU" counts within each month; without it, within the year.
    months = rule.months or (tuple(range(1, 13)) if rule.freq == "MONTHLY" else ())
    plain_weekdays = (
        [weekday(day) for day, nth in rule.weekdays if not nth] if rule.weekdays else list(map(weekday, range(7)))
    )
    numbered_weekdays = [weekday(day, nth) for day, nth in rule.weekdays if nth and (abs(nth) <= 5 or not months)]
    days = {
        moment.date()
        # Given both kinds at once, dateutil keeps only the days that are both.
        for weekdays in filter(None, (plain_weekdays, numbered_weekdays))
        for moment in rrule(
            YEARLY,
            dtstart=datetime(year, 1, 1),
            interval=MAXYEAR,
            bymonth=months or None,
            bymonthday=rule.month_days or None,
            byyearday=rule.year_days or None,
            byweekday=weekdays,
        )
    }
    # dateutil misnumbers some weeks that straddle New Year.
    weeks = set(rule.weeks)
    return frozenset(day for day in days if not weeks or weeks & _get_week_numbers(day, rule.week_start))


def _get_week_numbers(day: date, week_start: int) -> set[int]:
    """A week's number from each end of its year, which is the year of its fourth day."""
    fourth_day = day + timedelta(days=3 - (day.weekday() - week_start) % 7)
    return {
        (fourth_day - date(fourth_day.year, 1, 1)).days // 7 + 1,
        -((date(fourth_day.year, 12, 31) - fourth_day).days // 7 + 1),
    }
