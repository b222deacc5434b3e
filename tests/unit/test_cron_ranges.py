"""Day-of-week ranges that end on Sunday."""

from datetime import UTC, datetime

import pytest

from taskloom.domain.cron import get_next_occurrence
from taskloom.domain.errors import InvalidInput

MONDAY = datetime(2030, 1, 7, tzinfo=UTC)


@pytest.mark.parametrize(
    ("day_of_week", "expected"),
    [
        ("SAT-SUN", "Sat Sun"),
        ("mon-sun", "Mon Tue Wed Thu Fri Sat Sun"),
        ("6-7", "Sat Sun"),
        ("6-0", "Sat Sun"),
        ("FRI-SUN/2", "Fri Sun"),
        ("TUE,Sat-Sun,wed-THU", "Tue Wed Thu Sat Sun"),
        ("SUN-SUN", "Sun"),
        ("0-0", "Sun"),
        ("7-SUN", "Sun"),
        ("SUN-TUE", "Mon Tue Sun"),
        ("01-03", "Mon Tue Wed"),
    ],
)
def test_the_days_of_one_week(day_of_week, expected):
    days, moment = [], MONDAY
    while ((moment := get_next_occurrence(f"0 9 * * {day_of_week}", "UTC", moment)) - MONDAY).days < 7:
        days.append(f"{moment:%a}")
    assert days == expected.split()


@pytest.mark.parametrize("expression", ["0 9 * * FRI-MON", "0 9 * * 8-0", "5-0 9 * * *", "0 9 * * SAT-SUNDAY"])
def test_other_descending_ranges_are_rejected(expression):
    with pytest.raises(InvalidInput):
        get_next_occurrence(expression, "UTC", MONDAY)
