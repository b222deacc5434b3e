"""Time zone names, and the occurrences of a classic five-field cron expression."""

import functools
import re
from datetime import UTC, datetime
from zoneinfo import ZoneInfo, available_timezones

lazy from cronsim import CronSim, CronSimError

from taskloom.domain.base import truncate_text
from taskloom.domain.errors import InvalidInput

MAX_CRON_CHARS = 1000
_MACROS = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}
# cronsim reads SUN as 0, and so rejects a range that ends on it. 7 is Sunday too. SUN-SUN stays a single day.
_RANGE_TO_SUNDAY = re.compile(r"\b(MON|TUE|WED|THU|FRI|SAT|0*[1-7])-(?:SUN|0+)\b", re.IGNORECASE)


def parse_timezone(name: str) -> ZoneInfo:
    """The IANA zone called `name`, in any letter case. Its `key` is the name to store."""
    normalized_name = "_".join(name.split()).replace("_/", "/").replace("/_", "/").lower()
    key = "UTC" if normalized_name == "utc" else _load_zone_names().get(normalized_name)
    if key is None:
        raise InvalidInput(
            f"{truncate_text(name, 60)!r} is not a time zone. Use an IANA name, such as Europe/Paris or UTC."
        )
    return ZoneInfo(key)


@functools.cache
def _load_zone_names() -> dict[str, str]:
    # "localtime" depends on the machine, so it could differ between workers.
    return {key.lower(): key for key in available_timezones() - {"localtime", "Factory"}}


def parse_cron(expression: str, start: datetime) -> CronSim:
    """The occurrences of `expression` after `start`, in its time zone. Raises InvalidInput if it is malformed."""
    if len(expression) > MAX_CRON_CHARS:
        raise _build_cron_error(expression, f"is over the limit of {MAX_CRON_CHARS:,} characters")
    fields = _MACROS.get(expression.strip().lower(), expression).split()
    if len(fields) != 5:
        raise _build_cron_error(expression, "does not have five fields")
    fields[4] = _RANGE_TO_SUNDAY.sub(r"\1-7", fields[4])
    try:
        return CronSim(" ".join(fields), start)
    except CronSimError as error:
        raise _build_cron_error(expression, f"has a {str(error).lower()} field") from None


def get_next_occurrence(expression: str, timezone: str, after: datetime) -> datetime:
    """The first occurrence later than `after`, in UTC."""
    for occurrence in parse_cron(expression, after.astimezone(parse_timezone(timezone))):
        # During a repeated hour, cronsim yields that hour's first pass, which is before `after`.
        if occurrence.astimezone(UTC) > after:
            return occurrence.astimezone(UTC)
    raise _build_cron_error(expression, "never fires")


def _build_cron_error(expression: str, problem: str) -> InvalidInput:
    return InvalidInput(
        f"The cron expression {truncate_text(expression, 60)!r} {problem}. "
        "Give minute, hour, day of month, month and day of week, as in '0 9 * * MON-FRI'."
    )
