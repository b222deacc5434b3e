"""A rule with a time zone and an anchor: its occurrences in UTC, and its validation."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import UTC, datetime, time, timedelta
from itertools import islice, pairwise
from typing import Self
from zoneinfo import ZoneInfo

from taskloom.domain.base import truncate_text
from taskloom.domain.cron import parse_timezone
from taskloom.domain.errors import InvalidInput
from taskloom.domain.recurrence.expansion import (
    DAY,
    HOUR,
    UNIT_SECONDS,
    Times,
    expand_rule,
    fill_rule_defaults,
    iterate_wall_times,
    list_period_offsets,
)
from taskloom.domain.recurrence.rule import Rule, build_malformed_error, parse_rule

FIRST_YEAR = 1900
LAST_YEAR = 2100  # the last that a Temporal Schedule can name
CALENDAR_CYCLE_YEARS = 400
MIN_GAP = timedelta(seconds=HOUR)


@dataclass(frozen=True)
class Series:
    rule: Rule
    zone: ZoneInfo
    anchor: datetime  # on the wall clock; INTERVAL and COUNT start here

    @classmethod
    def from_input(
        cls, rrule: str, timezone: str | None, dtstart: str | None, now: datetime, default_timezone: str = "UTC"
    ) -> Self:
        """A new series from a user's input, or InvalidInput with a `reason` code if the rule is rejected."""
        rule = parse_rule(rrule)
        zone = _get_explicit_zone(rule, timezone) or parse_timezone(default_timezone)
        starts = {_to_wall_time(start, zone) for start in (rule.start, parse_dtstart(dtstart)) if start}
        if len(starts) > 1:
            raise build_malformed_error("its DTSTART line and dtstart name different times; keep one")
        series = cls(rule, zone, starts.pop() if starts else _find_default_anchor(rule, zone, now))
        series._validate(now)
        return series

    def iterate_after(self, moment: datetime) -> Iterator[datetime]:
        """The occurrences later than `moment`, in UTC."""
        until = self._get_end_time()
        previous = None
        # Start early, because whether an occurrence is dropped depends on the one before it.
        since = (moment - 6 * MIN_GAP).astimezone(self.zone).date()
        for day, times in expand_rule(self.rule, self.anchor, since, min(until.year + 1, LAST_YEAR)):
            for occurrence in sorted(_to_utc(wall_time, self.zone) for wall_time in iterate_wall_times(day, times)):
                if occurrence > until:
                    return
                if previous is None or occurrence - previous >= MIN_GAP:
                    previous = occurrence
                    if occurrence > moment:
                        yield occurrence

    def list_upcoming(self, now: datetime, count: int) -> list[datetime]:
        return list(islice(self.iterate_after(now), count))

    def format_local(self, occurrence: datetime) -> str:
        """ISO 8601 with the zone's offset."""
        return occurrence.astimezone(self.zone).isoformat()

    def _get_end_time(self) -> datetime:
        until = self.rule.until or datetime.max
        until = until.replace(tzinfo=until.tzinfo or self.zone)
        # Far outside these years, a conversion could overflow.
        earliest, latest = datetime(FIRST_YEAR, 1, 1, tzinfo=UTC), datetime(9000, 1, 1, tzinfo=UTC)
        return max(earliest, min(until, latest)).astimezone(UTC)

    def _validate(self, now: datetime) -> None:
        if close_pair := self._find_too_close_pair(now):
            raise InvalidInput(
                f"The rule fires at {close_pair[0]} and again at {close_pair[1]}. "
                "Keep firings at least 60 minutes apart.",
                reason="too_frequent",
            )
        occurrences = self.list_upcoming(now, 2)
        if not occurrences:
            raise _build_never_error()
        if len(occurrences) == 1:
            raise InvalidInput(
                f"The rule fires only once, at {self.format_local(occurrences[0])}. "
                "For one run, create a task with a delay.",
                reason="once",
            )

    def _find_too_close_pair(self, now: datetime) -> tuple[datetime, datetime] | None:
        """The first two future occurrences under an hour apart on the wall clock, within one cycle of the calendar."""
        if self._has_sufficient_fixed_gaps():
            return None
        earliest, latest = (moment.astimezone(self.zone).replace(tzinfo=None) for moment in (now, self._get_end_time()))
        last_year = min(max(earliest, self.anchor).year + CALENDAR_CYCLE_YEARS, latest.year)
        validated_times: set[Times] = set()
        previous_seconds = 0  # the occurrence before, in seconds from the start of the calendar
        for day, times in expand_rule(self.rule, self.anchor, earliest.date(), last_year):
            if day * DAY + times[0] - previous_seconds < HOUR or times not in validated_times:
                gaps = [pair for pair in pairwise((previous_seconds - day * DAY, *times)) if pair[1] - pair[0] < HOUR]
                for pair in gaps:
                    first, second = iterate_wall_times(day, pair)
                    if second > latest:
                        return None
                    if first > earliest:
                        return first, second
                if not gaps:
                    validated_times.add(times)
            previous_seconds = day * DAY + times[-1]
        return None

    def _has_sufficient_fixed_gaps(self) -> bool:
        """Whether the time parts alone keep occurrences apart, so that `_find_too_close_pair` need not search."""
        unit = UNIT_SECONDS.get(self.rule.freq)
        offsets = list_period_offsets(fill_rule_defaults(self.rule, self.anchor), unit or DAY)
        next_period = offsets[0] + (unit * self.rule.interval if unit else DAY)
        return all(later - earlier >= HOUR for earlier, later in pairwise([*offsets, next_period]))


def parse_dtstart(dtstart: str | None) -> datetime | None:
    if dtstart is None or not dtstart.strip():
        return None
    try:
        return datetime.fromisoformat(dtstart.strip().upper()).replace(microsecond=0)
    except ValueError:
        raise build_malformed_error(
            f"dtstart must be a local time like 2031-01-31T09:00:00, not {truncate_text(dtstart, 40)!r}"
        ) from None


def _build_never_error() -> InvalidInput:
    return InvalidInput(
        f"The rule never fires between now and the end of {LAST_YEAR}. Check its days, times, start and end.",
        reason="never",
    )


def _get_explicit_zone(rule: Rule, timezone: str | None) -> ZoneInfo | None:
    zones = {parse_timezone(name) for name in (rule.timezone, timezone) if name is not None}
    if len(zones) > 1:
        raise build_malformed_error(
            f"its TZID and the time zone differ ({' and '.join(sorted(z.key for z in zones))}); keep one"
        )
    return zones.pop() if zones else None


def _to_wall_time(start: datetime, zone: ZoneInfo) -> datetime:
    if not FIRST_YEAR <= start.year <= LAST_YEAR:
        raise build_malformed_error(f"its start must be in the years {FIRST_YEAR} to {LAST_YEAR}")
    return start.astimezone(zone).replace(tzinfo=None) if start.tzinfo else start


def _to_utc(wall_time: datetime, zone: ZoneInfo) -> datetime:
    # fold=0 takes the offset from before a clock change: a skipped time comes later, a repeated one comes first.
    return wall_time.replace(tzinfo=zone, fold=0).astimezone(UTC)


def _find_default_anchor(rule: Rule, zone: ZoneInfo, now: datetime) -> datetime:
    """The anchor of a rule with no start: its next match, with missing time parts at zero."""
    local = now.astimezone(zone).replace(tzinfo=None)
    unbounded_rule = replace(rule, interval=1, count=None, minutes=rule.minutes or (0,), seconds=rule.seconds or (0,))
    for day, times in expand_rule(unbounded_rule, datetime.combine(local, time()), local.date(), LAST_YEAR):
        for wall_time in iterate_wall_times(day, times):
            if wall_time > local - 2 * MIN_GAP and _to_utc(wall_time, zone) > now:
                return wall_time
    raise _build_never_error()
