from datetime import UTC, datetime, timedelta

import pytest

from taskloom.domain.cron import get_next_occurrence, parse_timezone
from taskloom.domain.errors import InvalidInput
from taskloom.domain.recurrence import Series, describe_series, parse_rule

NOW = datetime(2040, 1, 4, 10, 20, 30, tzinfo=UTC)  # a Wednesday


def list_occurrences(rrule, timezone="UTC", dtstart=None, count=3):
    series = Series.from_input(rrule, timezone, dtstart, NOW)
    return [series.format_local(occurrence) for occurrence in series.list_upcoming(NOW, count)]


def get_rejection_reason(rrule, dtstart="2041-01-01T09:00", timezone="UTC"):
    with pytest.raises(InvalidInput) as error:
        Series.from_input(rrule, timezone, dtstart, NOW)
    return error.value.reason


def test_with_no_start_the_interval_and_count_begin_at_the_first_occurrence():
    assert list_occurrences("FREQ=WEEKLY;INTERVAL=2;BYDAY=MO;BYHOUR=9;COUNT=2") == [
        "2040-01-09T09:00:00+00:00",
        "2040-01-23T09:00:00+00:00",
    ]
    assert list_occurrences("FREQ=MINUTELY;INTERVAL=90", count=2) == [
        "2040-01-04T11:00:00+00:00",
        "2040-01-04T12:30:00+00:00",
    ]


def test_a_skipped_time_fires_later_by_the_gap():
    assert list_occurrences("FREQ=DAILY", "Europe/Paris", "2040-03-24T02:30") == [
        "2040-03-24T02:30:00+01:00",
        "2040-03-25T03:30:00+02:00",
        "2040-03-26T02:30:00+02:00",
    ]


def test_a_repeated_time_fires_the_first_time_only():
    assert list_occurrences("FREQ=HOURLY", "Europe/Paris", "2040-10-28T01:30") == [
        "2040-10-28T01:30:00+02:00",
        "2040-10-28T02:30:00+02:00",
        "2040-10-28T03:30:00+01:00",
    ]


def test_an_occurrence_that_a_clock_change_brings_too_close_is_dropped():
    series = Series.from_input("FREQ=HOURLY", "Australia/Lord_Howe", "2040-10-07T01:00", NOW)
    _, shifted, following = series.list_upcoming(NOW, 3)
    assert (series.format_local(shifted)[11:16], series.format_local(following)[11:16]) == ("02:30", "04:00")
    assert series.list_upcoming(shifted + timedelta(minutes=10), 1) == [following]


@pytest.mark.parametrize(
    "rrule",
    [
        "freq=weekly;byday=tu,fr;until=20410104",
        "FREQ=WEEKLY;BYDAY=TU,FR;UNTIL=2041-01-04 09:00",
        "FREQ=WEEKLY;BYDAY=TU,FR;UNTIL=2041-01-04T00:00:00.000Z",
        "\ufeff RRULE: FREQ = WEEKLY ; BYDAY = FR , TU ; UNTIL=2041-01-04 ;\r\n",
        "DTSTART;TZID=Asia/Tokyo:20410101T090000\r\nRRULE:FREQ=WEEKLY;BYDAY=TU,FR;UNTIL=20410104T090000",
        "RRULE:FREQ=WEEKLY;BYDAY=TU,FR;UNTIL=20410104T000000Z\nDTSTART:20410101T000000Z",
    ],
)
def test_ordinary_spellings_mean_the_same(rrule):
    assert list_occurrences(rrule, " asia/tokyo", "2041-01-01 09:00") == [
        "2041-01-01T09:00:00+09:00",
        "2041-01-04T09:00:00+09:00",
    ]


def test_a_pasted_start_gives_the_zone_and_must_agree_with_the_other_fields():
    pasted = "DTSTART;TZID=America/Sao_Paulo:20410101T070000\nRRULE:FREQ=DAILY"
    assert list_occurrences(pasted, None, count=1) == ["2041-01-01T07:00:00-03:00"]
    assert (
        get_rejection_reason(pasted, None, "Europe/Rome")
        == get_rejection_reason(pasted, "2041-05-05", None)
        == "malformed"
    )


@pytest.mark.parametrize(
    ("rrule", "expected"),
    [
        ("", "malformed"),
        ("0 9 * * *", "malformed"),
        ("FREQ=DAILY;FREQ=WEEKLY", "malformed"),
        ("FREQ=DAILY;INTERVAL=0", "malformed"),
        ("FREQ=MONTHLY;BYMONTHDAY=0", "malformed"),
        ("FREQ=YEARLY;BYEASTER=0", "malformed"),
        ("FREQ=WEEKLY;BYDAY=2TU", "malformed"),
        ("FREQ=DAILY;COUNT=3;UNTIL=20500101", "malformed"),
        ("FREQ=DAILY;UNTIL=20500231", "malformed"),
        ("FREQ=DAILY;BYHOUR=" + "9," * 5000 + "9", "malformed"),
        ("FREQ=MINUTELY;BYMONTH=4;BYMONTHDAY=31", "never"),
        ("FREQ=MONTHLY;BYDAY=53MO", "never"),
        ("FREQ=SECONDLY;INTERVAL=2;BYSECOND=1", "never"),
        ("FREQ=DAILY;UNTIL=00010101", "never"),
        ("FREQ=SECONDLY;COUNT=1", "once"),
        ("FREQ=MINUTELY;UNTIL=20410101T090030", "once"),
        ("FREQ=MINUTELY;INTERVAL=59", "too_frequent"),
        # Only where a 29 February is followed by a chosen 1 March, decades from the start.
        (
            "FREQ=MONTHLY;BYMONTH=2,3;BYMONTHDAY=1,29;BYDAY=SA,SU;BYHOUR=0,23;BYMINUTE=5,55;BYSETPOS=1,-1",
            "too_frequent",
        ),
    ],
    ids=lambda value: value[:40],
)
def test_rejection_reasons(rrule, expected):
    assert get_rejection_reason(rrule) == expected


def test_a_rule_whose_close_times_never_meet_is_accepted():
    assert len(list_occurrences("FREQ=WEEKLY;BYDAY=MO,TH;BYHOUR=0,23;BYMINUTE=5,55;BYSETPOS=1,4,5")) == 3


@pytest.mark.parametrize(
    ("rrule", "words"),
    [
        ("FREQ=HOURLY;INTERVAL=6", "Every 6 hours (UTC)"),
        ("FREQ=WEEKLY;BYDAY=MO,TU,WE,TH,FR;BYHOUR=9,17", "Every week on weekdays at 09:00 and 17:00 (UTC)"),
        ("FREQ=MONTHLY;BYDAY=-1FR;COUNT=4", "Every month on the last Friday at 00:00 (UTC), 4 times"),
        (
            "FREQ=MONTHLY;BYDAY=FR;BYMONTHDAY=13;UNTIL=20500101",
            "Every month on the 13th day if it is Friday at 00:00 (UTC), until 2050-01-01",
        ),
    ],
)
def test_describe_series(rrule, words):
    assert describe_series(Series.from_input(rrule, "UTC", None, NOW)) == words


def test_rules_that_differ_only_in_spelling_are_equal():
    assert parse_rule("byhour=9,17;freq=daily;interval=1") == parse_rule("FREQ=DAILY;BYHOUR=17,09")


def test_zone_names():
    assert parse_timezone(" america/new york ").key == "America/New_York"
    for bad in ("", "../UTC", "/etc/passwd", "Mars/Olympus", "localtime", "Europe"):
        with pytest.raises(InvalidInput, match="not a time zone"):
            parse_timezone(bad)


def test_cron_takes_the_day_of_month_or_the_day_of_week():
    assert get_next_occurrence("0 9 31 * fri", "Asia/Tokyo", NOW) == datetime(2040, 1, 6, 0, tzinfo=UTC)


def test_cron_does_not_go_back_into_a_repeated_hour():
    second_pass = datetime(2040, 10, 28, 1, 10, tzinfo=UTC)
    assert get_next_occurrence("30 2 * * *", "Europe/Paris", second_pass) == datetime(2040, 10, 29, 1, 30, tzinfo=UTC)


@pytest.mark.parametrize(
    "expr",
    ["", "61 * * * *", "* * * * * *", "0 0 30 2 *", "*/0 * * * *", "1," * 600 + "1 * * * *"],
    ids=lambda expr: expr[:12],
)
def test_invalid_cron_is_rejected(expr):
    with pytest.raises(InvalidInput, match="cron expression"):
        get_next_occurrence(expr, "UTC", NOW)
