"""Cron expressions and periods as RRULEs."""

import random
from datetime import UTC, datetime
from itertools import islice, takewhile
from zoneinfo import ZoneInfo

import pytest
from cronsim import CronSim

from taskloom.domain.errors import InvalidInput
from taskloom.domain.recurrence import Series, describe_series
from taskloom.domain.recurrence.shorthand import convert_cron, convert_period, convert_shorthand

NOW = datetime(2031, 1, 1, 12, 34, 56, tzinfo=UTC)  # a Wednesday


def generate_field(rng, lowest, highest, special_terms=()):
    def generate_term():
        start, end = sorted(rng.randint(lowest, highest) for _ in range(2))
        step = rng.randint(1, 4)
        return rng.choice([f"{start}", f"{start}-{end}", f"{start}-{end}/{step}", f"*/{step}", *special_terms])

    return "*" if rng.random() < 0.4 else ",".join(generate_term() for _ in range(rng.randint(1, 2)))


def generate_expression(rng):
    day = rng.randint(0, 7)
    fields = (
        str(rng.randrange(60)),
        generate_field(rng, 0, 23),
        generate_field(rng, 1, 28, ["L", "LW", "31"]),
        generate_field(rng, 1, 12, ["JAN", "mar-oct"]),
        generate_field(rng, 0, 7, [f"{day}L", f"{day}#{rng.randint(1, 5)}", "MON-FRI"]),
    )
    return " ".join(fields)


def test_a_converted_expression_has_the_occurrences_of_cronsim():
    rng, compared_count = random.Random(18), 0
    while compared_count < 150:
        expression = generate_expression(rng)
        zone = ZoneInfo(rng.choice(["UTC", "Asia/Kathmandu", "Pacific/Honolulu"]))  # they differ at clock changes
        try:
            rule = convert_cron(expression)
        except InvalidInput as error:
            _, _, days, _, weekdays = expression.split()
            assert "31" in days or "LW" in days or "*" not in (days[0], weekdays[0]), (expression, error)
            continue
        occurrences = takewhile(lambda at: at.year <= 2100, CronSim(expression, NOW.astimezone(zone)))
        if len(expected := list(islice(occurrences, 30))) >= 2:
            series = Series.from_input(rule, zone.key, None, NOW)
            assert series.list_upcoming(NOW, len(expected)) == expected, (expression, rule)
            compared_count += 1


@pytest.mark.parametrize(
    ("every", "at", "expression"),
    [
        ("weekday", "09:30", "30 9 * * 1-5"),
        (" Every  Weekdays ", "9.30", "30 9 * * 1-5"),
        ("Mon - Fri", "0930", "30 9 * * 1-5"),
        ("weekend", "12 AM", "0 0 * * 0,6"),
        ("fri to mon", "noon", "0 12 * * 5,6,0,1"),
        ("Tuesdays and thurs", "5:05 p.m.", "5 17 * * 2,4"),
        ("daily", "9am, 17:00:00", "0 9,17 * * *"),
        ("month", "7h", "0 7 1 * *"),
        ("hour", None, "0 * * * *"),
        ("hour", "15", "15 * * * *"),
        ("60m", ":15", "15 * * * *"),
        ("8 hours", "09:10", "10 1,9,17 * * *"),
    ],
)
def test_a_period_has_the_occurrences_of_its_cron_expression(every, at, expression):
    series = Series.from_input(convert_period(every, at), "UTC", None, NOW)
    assert series.list_upcoming(NOW, 20) == list(islice(CronSim(expression, NOW), 20))


@pytest.mark.parametrize(
    ("every", "at", "expected"),
    [
        ("mon,thu", "08:45,09:50,17:00", ["02 08:45", "02 09:50", "02 17:00", "06 08:45"]),
        ("2 days", "9:30 18:00", ["01 18:00", "03 09:30", "03 18:00", "05 09:30"]),
        ("2 weeks", "13:00", ["01 13:00", "15 13:00", "29 13:00", "12 13:00"]),
        ("5h", None, ["01 13:00", "01 18:00", "01 23:00", "02 04:00"]),
        ("90 minutes", None, ["01 13:00", "01 14:30", "01 16:00", "01 17:30"]),
    ],
)
def test_a_period_that_cron_cannot_express(every, at, expected):
    series = Series.from_input(convert_period(every, at), "UTC", None, NOW)
    assert [f"{occurrence:%d %H:%M}" for occurrence in series.list_upcoming(NOW, 4)] == expected


def test_times_with_different_minutes_are_described_as_given():
    series = Series.from_input(convert_period("day", "8:45,5pm"), "UTC", None, NOW)
    assert describe_series(series) == "Every day at 08:45 and 17:00 (UTC)"


@pytest.mark.parametrize(
    ("cron", "every", "at", "cause"),
    [
        ("*/15 * * * *", None, None, "at most hourly"),
        ("0 8 1 * MON", None, None, "one scheduled task for each"),
        ("0 8 LW,3 * *", None, None, "LW alone"),
        ("0 8 * *", None, None, "five fields"),
        ("0 25 * * *", None, None, "bad hour"),
        ("@daily", "day", None, "either"),
        (None, None, "09:00", "either"),
        (None, "day", None, "needs a time of day"),
        (None, "day", "24:00", "not a time"),
        (None, "day", "13pm", "not a time"),
        (None, "day", "", "not a time"),
        (None, "fortnight", "9", "not a period"),
        (None, "0 days", "9", "at least 1"),
        (None, "15m", None, "at most hourly"),
        (None, "5 hours", "09:00", "divides"),
        (None, "mon," * 100, "9", "limited"),
    ],
)
def test_a_shorthand_with_no_rule_names_the_cause(cron, every, at, cause):
    with pytest.raises(InvalidInput, match=cause):
        convert_shorthand(cron, every, at)
