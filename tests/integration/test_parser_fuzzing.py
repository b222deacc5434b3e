"""Any text is parsed, or rejected with a one-line error. Near-valid rules are in test_recurrence_properties.py."""

from contextlib import contextmanager
from datetime import UTC, datetime

from hypothesis import given, settings
from hypothesis import strategies as st

from taskloom.domain.chat import USAGE, parse_line, split_question_id
from taskloom.domain.cron import get_next_occurrence
from taskloom.domain.errors import TaskloomError
from taskloom.domain.recurrence import Series, describe_series

NOW = datetime(2031, 3, 9, 6, 30, tzinfo=UTC)
deterministic = settings(max_examples=200, derandomize=True, database=None, deadline=None)

invalid_text = st.text(st.characters(), max_size=6) | st.sampled_from(
    ["", "\x00", "\ud83d", "²", "٣", "9" * 5000, "1e9", "ß"]
)
numbers = st.integers(-2, 62).map(str) | st.sampled_from(["366", "-366", "400", "2147483648", "+1", "00"])
zones = st.sampled_from(["UTC", "America/New_York", "Pacific/Kiritimati", "Australia/Lord_Howe"])
timestamps = st.datetimes().map(lambda timestamp: f"{timestamp.year:04}{timestamp:%m%dT%H%M%S}")


def join_items(separator, items, min_size=1, max_size=3):
    return st.lists(items, min_size=min_size, max_size=max_size).map(separator.join)


def concatenate(*parts):
    return st.tuples(*(st.just(part) if isinstance(part, str) else part for part in parts)).map("".join)


def sample_words(words):
    return st.sampled_from(words.split(" "))


NUMERIC_PARTS = "INTERVAL COUNT BYSECOND BYMINUTE BYHOUR BYMONTHDAY BYYEARDAY BYWEEKNO BYMONTH BYSETPOS"
rule_parts = (
    concatenate(sample_words(NUMERIC_PARTS), "=", join_items(",", numbers, max_size=2))
    | concatenate(
        sample_words("BYDAY WKST"), "=", join_items(",", concatenate(st.just("") | numbers, sample_words("MO fr SU")))
    )
    | concatenate("UNTIL=", timestamps, sample_words("Z "))
    | concatenate(sample_words(f"{NUMERIC_PARTS} FREQ BYDAY UNTIL BYEASTER"), "=", invalid_text)
)
rules = concatenate(
    st.just("")
    | concatenate("DTSTART", st.just("") | concatenate(";TZID=", zones | invalid_text), ":", timestamps, "\nRRULE:"),
    concatenate("FREQ=", sample_words("SECONDLY MINUTELY HOURLY DAILY WEEKLY MONTHLY YEARLY"), ";"),
    join_items(";", rule_parts, min_size=0),
)
cron_terms = concatenate(
    sample_words("* * * 1 5 12 L LW mon jan") | numbers,
    st.just("") | concatenate(sample_words("- / # L"), numbers | invalid_text),
)
crons = join_items(" ", st.just("*") | join_items(",", cron_terms, max_size=2), min_size=5, max_size=5)
chat_words = sample_words(f"/task /TASK@bot yes `abc` \n \u2003 {' '.join(USAGE)}") | invalid_text


@contextmanager
def assert_one_line_error():
    try:
        yield
    except TaskloomError as error:
        assert error.message.isprintable() and len(error.message) < 500


@deterministic
@given(rules | invalid_text, st.none() | zones, st.none() | st.datetimes().map(datetime.isoformat) | invalid_text)
def test_rules(rule, timezone, start):
    with assert_one_line_error():
        series = Series.from_input(rule, timezone, start, NOW)
        first, second = series.list_upcoming(NOW, 2)
        assert NOW < first < second and describe_series(series)


@deterministic
@given(crons | invalid_text, zones | invalid_text)
def test_cron_expressions(expression, timezone):
    with assert_one_line_error():
        assert get_next_occurrence(expression, timezone, NOW) > NOW


@deterministic
@given(concatenate(st.just("/task ") | invalid_text, join_items(" ", chat_words, min_size=0, max_size=4)))
def test_chat_lines(line):
    assert split_question_id(line)[0] in line
    with assert_one_line_error():
        if command := parse_line(line):
            assert command.verb in USAGE and command.text in line
        else:
            assert line.lower().split()[:1] != ["/task"]
