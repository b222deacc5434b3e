"""Jinja filters."""

import json
import re
from collections.abc import Callable, Mapping
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

from markupsafe import Markup, escape

from taskloom.domain.approval import escape_invisible
from taskloom.domain.base import truncate_text
from taskloom.server.board.markdown import render_markdown

_STATUS_LABELS = {"waiting_input": "Waiting", "pending": "Queued", "unknown": "Outcome unknown"}


def format_status(status: str) -> str:
    return _STATUS_LABELS.get(status, status.capitalize())


def render_time(value: datetime | int | str, exact: bool = False) -> Markup:
    """A time in UTC, which the browser rewrites in its own zone: as a date if exact, else as "5 min. ago"."""
    utc = _to_datetime(value).astimezone(UTC)
    return Markup('<time datetime="{}"{}>{}</time>').format(
        utc.isoformat(timespec="seconds"), " data-exact" if exact else "", f"{utc:%d %b %Y, %H:%M} UTC"
    )


def format_local_time(value: str | int, timezone: str | None = None) -> str:
    """An occurrence in its schedule's zone: `timezone`, or else the offset that `value` carries."""
    local = _to_datetime(value).astimezone(ZoneInfo(timezone)) if timezone else _to_datetime(value)
    return f"{local:%a} {local.day} {local:%b %Y, %H:%M}"


def _to_datetime(value: datetime | int | str) -> datetime:
    if isinstance(value, datetime):
        return value
    return datetime.fromisoformat(value) if isinstance(value, str) else datetime.fromtimestamp(value, UTC)


def format_dollars(amount: float | None) -> str:
    if amount is None:
        return "No price"
    if 0 < amount < 0.0001:
        return "<$0.0001"
    return f"${amount:.4f}" if 0 < amount < 0.01 else f"${amount:,.2f}"


def format_short_number(count: float) -> str:
    for size, suffix in ((1e9, "B"), (1e6, "M"), (1e3, "k")):
        if count >= size:
            return f"{round(count / size, 1):g}{suffix}"
    return f"{count:g}"


def format_duration(seconds: float) -> str:
    if seconds < 1:
        return f"{seconds * 1000:.0f} ms"
    if seconds < 60:
        return f"{seconds:.1f} s"
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes} min {rest} s" if minutes < 60 else f"{minutes // 60} h {minutes % 60} min"


def format_json(value: object) -> str:
    return json.dumps(value, indent=2, ensure_ascii=False)


def summarize_arguments(arguments: Mapping[str, object]) -> str:
    """A call's arguments on one line."""
    values = (
        value if isinstance(value, str) else json.dumps(value, ensure_ascii=False) for value in arguments.values()
    )
    return truncate_text(", ".join(value[:120] for value in values), 120)


def render_inline_code(message: str) -> Markup:
    """`message` as HTML, with text between backticks in `<code>`."""
    return Markup(re.sub(r"`([^`\n]+)`", r"<code>\1</code>", str(escape(message))))


FILTERS: dict[str, Callable[..., str]] = {
    "format_dollars": format_dollars,
    "format_duration": format_duration,
    "format_json": format_json,
    "format_local_time": format_local_time,
    "format_number": "{:,}".format,
    "format_short_number": format_short_number,
    "format_status": format_status,
    "escape_invisible": escape_invisible,
    "render_inline_code": render_inline_code,
    "render_markdown": render_markdown,
    "render_time": render_time,
    "summarize_arguments": summarize_arguments,
    "truncate_text": truncate_text,
}
