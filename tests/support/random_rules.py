"""Random recurrence rules, and a brute-force reference implementation of RFC 5545."""

from calendar import monthrange
from datetime import UTC, date, datetime, timedelta
from itertools import product
from zoneinfo import ZoneInfo

DAYS = ["MO", "TU", "WE", "TH", "FR", "SA", "SU"]
ZONES = [
    "UTC", "America/New_York", "Europe/Berlin", "America/Santiago", "Australia/Lord_Howe", "Asia/Kathmandu",
    "Africa/Cairo", "Antarctica/Troll", "Pacific/Chatham", "America/Havana", "Europe/Dublin",
]  # fmt: skip
UNIT_SECONDS = {"SECONDLY": 1, "MINUTELY": 60, "HOURLY": 3600}


def generate_rule(rng):
    """The parts of a well-formed rule, a zone and a start."""

    def sample_values(values, max_count=3):
        return rng.sample(list(values), rng.randint(1, max_count))

    freq = rng.choice(["YEARLY", "YEARLY", "MONTHLY", "MONTHLY", "WEEKLY", "DAILY", "HOURLY", "MINUTELY", "SECONDLY"])
    intervals = {"MINUTELY": [45, 60, 90, 777], "SECONDLY": [3000, 3600, 5401, 90000], "HOURLY": [1, 1, 5, 7, 26]}
    parts = {"FREQ": freq, "INTERVAL": rng.choice(intervals.get(freq, [1, 1, 2, 3])), "WKST": rng.choice(DAYS)}
    optional = {
        "BYMONTH": (0.25, sample_values(range(1, 13), 6)),
        "BYWEEKNO": (0.4 if freq == "YEARLY" else 0, sample_values([1, 2, 20, 52, 53, -1, -2, -52, -53])),
        "BYYEARDAY": (
            0.15 if freq in ("YEARLY", *UNIT_SECONDS) else 0,
            sample_values([1, 2, 60, 100, 365, 366, -1, -306, -366]),
        ),
        "BYMONTHDAY": (0.25 if freq != "WEEKLY" else 0, sample_values([1, 2, 13, 15, 29, 30, 31, -1, -2, -31], 5)),
        "BYHOUR": (0.5, sample_values([0, 1, 2, 3, 9, 23], 4)),
        "BYMINUTE": (0.3, sample_values([0, 15, 30, 45], 2)),
        "BYSECOND": (0.1, sample_values([0, 30], 1)),
    }
    parts |= {name: values for name, (probability, values) in optional.items() if rng.random() < probability}
    if rng.random() < 0.5:
        numbered = freq in ("MONTHLY", "YEARLY") and "BYWEEKNO" not in parts
        parts["BYDAY"] = [
            rng.choice(["", "", "1", "-1", "5", "-2", "20"] if numbered else [""]) + day
            for day in sample_values(DAYS, 5)
        ]
    if any(name.startswith("BY") for name in parts) and rng.random() < 0.3:
        parts["BYSETPOS"] = sample_values([1, 2, 3, -1, -2, 7])
    start = datetime(rng.randint(2040, 2068), 1, 1) + timedelta(minutes=15 * rng.randrange(35_000))
    if rng.random() < 0.2:
        parts["COUNT"] = rng.randint(1, 40)
    elif rng.random() < 0.2:
        parts["UNTIL"] = f"{start + timedelta(hours=rng.randrange(9000)):%Y%m%dT%H%M%S}Z"
    return parts, rng.choice(ZONES), start


def format_rule(parts):
    return ";".join(f"{name}={','.join(map(str, v)) if isinstance(v, list) else v}" for name, v in parts.items())


def list_wall_occurrences(parts, start, end):
    """Every occurrence from `start` to `end` on the wall clock, found by testing each candidate."""
    occurrences = []
    for candidates in _iterate_periods(parts, start, end):
        selected = [moment for moment in candidates if _is_time_allowed(parts, moment)]
        if "BYSETPOS" in parts:
            selected = [m for i, m in enumerate(selected) if {i + 1, i - len(selected)} & set(parts["BYSETPOS"])]
        occurrences += [moment for moment in selected if start <= moment <= end]
    return occurrences[: parts.get("COUNT")]


def to_utc_occurrences(parts, timezone, wall_times):
    until = datetime.fromisoformat(parts.get("UNTIL", "99990101T000000Z"))
    selected = []
    for moment in sorted(wall.replace(tzinfo=ZoneInfo(timezone)).astimezone(UTC) for wall in wall_times):
        if moment <= until and (not selected or moment - selected[-1] >= timedelta(hours=1)):
            selected.append(moment)
    return selected


def _iterate_periods(parts, start, end):
    freq, interval = parts["FREQ"], parts["INTERVAL"]
    hours, minutes, seconds = (
        sorted(parts.get(f"BY{name.upper()}", [getattr(start, name)])) for name in ("hour", "minute", "second")
    )
    if freq in UNIT_SECONDS:
        for step in range(int((end - start).total_seconds()) // UNIT_SECONDS[freq] // interval + 2):
            at = start + timedelta(seconds=step * interval * UNIT_SECONDS[freq])
            clock = product(
                minutes if freq == "HOURLY" else [at.minute], [at.second] if freq == "SECONDLY" else seconds
            )
            yield [at.replace(minute=m, second=s) for m, s in clock if _is_day_allowed(parts, at.date(), start)]
        return
    periods = {}
    for ordinal in range(start.toordinal() - 366, end.toordinal() + 367):
        day = date.fromordinal(ordinal)
        number = {
            "YEARLY": day.year - start.year,
            "MONTHLY": (day.year - start.year) * 12 + day.month - start.month,
            "WEEKLY": (_get_week_start(parts, day) - _get_week_start(parts, start.date())).days // 7,
            "DAILY": (day - start.date()).days,
        }[freq]
        if number % interval == 0 and _is_day_allowed(parts, day, start):
            periods.setdefault(number, []).extend(
                datetime(day.year, day.month, day.day, *clock) for clock in product(hours, minutes, seconds)
            )
    yield from periods.values()


def _is_time_allowed(parts, moment):
    values = {"BYHOUR": moment.hour, "BYMINUTE": moment.minute, "BYSECOND": moment.second}
    return all(value in parts.get(name, [value]) for name, value in values.items())


def _get_week_start(parts, day):
    return day - timedelta(days=(day.weekday() - DAYS.index(parts["WKST"])) % 7)


def _is_day_allowed(parts, day, start):
    in_month = (day.day, day.day - monthrange(day.year, day.month)[1] - 1)
    in_year = (day.timetuple().tm_yday, (day - date(day.year + 1, 1, 1)).days)
    forward, backward = in_month if parts["FREQ"] == "MONTHLY" or "BYMONTH" in parts else in_year
    name = DAYS[day.weekday()]
    names = {
        "BYMONTH": [day.month],
        "BYMONTHDAY": in_month,
        "BYYEARDAY": in_year,
        "BYDAY": [name, f"{(forward + 6) // 7}{name}", f"{backward // 7}{name}"],
    }
    if "BYWEEKNO" in parts:
        # Week 1 is the one that holds 4 January.
        firsts = [_get_week_start(parts, date(year, 1, 4)) for year in range(day.year - 1, day.year + 3)]
        year_start, next_year_start = max(f for f in firsts if f <= day), min(f for f in firsts if f > day)
        names["BYWEEKNO"] = [(day - year_start).days // 7 + 1, (day - next_year_start).days // 7]
    if any(part in parts and not set(values) & set(parts[part]) for part, values in names.items()):
        return False
    if parts.keys() & {"BYWEEKNO", "BYYEARDAY", "BYMONTHDAY", "BYDAY"}:
        return True
    return {
        "YEARLY": day.day == start.day and ("BYMONTH" in parts or day.month == start.month),
        "MONTHLY": day.day == start.day,
        "WEEKLY": day.weekday() == start.weekday(),
    }.get(parts["FREQ"], True)
