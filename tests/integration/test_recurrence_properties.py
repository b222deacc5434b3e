import random
from collections import Counter
from datetime import UTC, datetime, timedelta
from itertools import pairwise, takewhile

from support.random_rules import (
    UNIT_SECONDS,
    ZONES,
    format_rule,
    generate_rule,
    list_wall_occurrences,
    to_utc_occurrences,
)

from taskloom.domain.cron import get_next_occurrence
from taskloom.domain.errors import InvalidInput
from taskloom.domain.recurrence import Series, describe_series

NOW = datetime(2039, 12, 1, tzinfo=UTC)
HOUR = timedelta(hours=1)


def check_random_rule(rng):
    parts, timezone, start = generate_rule(rng)
    end = start + timedelta(days=60 if parts["FREQ"] in UNIT_SECONDS else 1100 if parts["FREQ"] == "YEARLY" else 400)
    wall_times = list_wall_occurrences(parts, start, end + timedelta(days=2))
    cutoff = end.replace(tzinfo=UTC)
    expected = [moment for moment in to_utc_occurrences(parts, timezone, wall_times) if moment < cutoff]
    has_close_pair = any(b - a < HOUR and to_utc_occurrences(parts, timezone, [b]) for a, b in pairwise(wall_times))
    case = (format_rule(parts), timezone, start.isoformat())
    try:
        series = Series.from_input(*case, NOW)
    except InvalidInput as error:
        if error.reason == "too_frequent":
            # The pair may lie beyond what was expanded, but then the time parts must allow one.
            assert has_close_pair or len(parts.get("BYMINUTE", ())) > 1 or parts["INTERVAL"] in (45, 3000), case
        else:
            assert not has_close_pair and len(expected) <= {"never": 0, "once": 1}[error.reason], case
        return error.reason
    assert not has_close_pair, case
    assert list(takewhile(lambda moment: moment < cutoff, series.iterate_after(NOW))) == expected, case
    for earlier, later in list(pairwise(expected))[::97]:
        assert series.list_upcoming(earlier, 1) == [later], case
    assert describe_series(series).startswith("Every ")
    return "accepted"


def test_random_rules_agree_with_brute_force():
    rng = random.Random(5545)
    outcomes = Counter(check_random_rule(rng) for _ in range(200))
    assert outcomes["accepted"] > 75 and outcomes["never"] and outcomes["too_frequent"]


def mutate_text(rng, text):
    fragments = [
        *";=,:-+/*#L0 9\n\x00\u0663\ud83d",
        "9" * 30,
        "DTSTART:",
        "DTSTART;TZID=",
        "UNTIL=9999",
        "RRULE:",
        "MO",
    ]
    for _ in range(rng.randint(1, 3)):
        index = rng.randint(0, len(text))
        text = text[:index] + rng.choice([*fragments, ""]) + text[index + rng.randint(0, 2) :]
    return text


def test_a_mutated_rule_is_accepted_or_rejected_with_a_one_line_message():
    rng = random.Random(1)
    for _ in range(1500):
        parts, timezone, start = generate_rule(rng)
        text = rng.choice(["", f"DTSTART;TZID={timezone}:{start:%Y%m%dT%H%M%S}\nRRULE:"]) + format_rule(parts)
        try:
            assert len(Series.from_input(mutate_text(rng, text), None, None, NOW).list_upcoming(NOW, 2)) == 2
        except InvalidInput as error:
            assert error.message.isprintable()


def test_a_mutated_cron_expression_is_accepted_or_rejected_with_a_one_line_message():
    rng = random.Random(2)
    for _ in range(2000):
        expr = mutate_text(rng, rng.choice(["*/5 1-3 * * *", "30 2 1,15 jan-mar 5#2", "0 0 L * 5L", "0 9 29 2 *"]))
        after = NOW + rng.randrange(9000) * HOUR
        try:
            assert get_next_occurrence(expr, rng.choice(ZONES), after) > after
        except InvalidInput as error:
            assert error.message.isprintable()
