"""Formatting and printing. Results go to stdout, and status messages to stderr."""

import json
import os
import re
import shutil
import sys
import textwrap
from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, datetime

import typer
lazy from pydantic_core import to_jsonable_python
lazy from rich.cells import cell_len, set_cell_size

# Control characters and direction overrides, with which a model's text could redraw the terminal.
_CONTROL_CHARACTERS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_STATUSES_BY_COLOUR = {
    "green": ("completed", "succeeded", "active", "online", "delivered"),
    "red": ("failed",),
    "yellow": ("waiting_input", "paused", "skipped", "offline"),
    "cyan": ("running",),
}
_COLOUR_BY_STATUS = {word: colour for colour, words in _STATUSES_BY_COLOUR.items() for word in words}
SHORT_ID_LENGTH = 8


def escape_control_characters(text: str) -> str:
    """Replace each control character in `text` with its escape sequence, so that a terminal does not interpret it."""
    return _CONTROL_CHARACTERS.sub(lambda match: ascii(match[0])[1:-1], text.replace("\r\n", "\n"))


def to_single_line(text: str) -> str:
    return escape_control_characters(" ".join(text.split()))


def print_result(text: str) -> None:
    print(escape_control_characters(text), flush=True)


def print_status(text: str) -> None:
    print(escape_control_characters(text), file=sys.stderr, flush=True)


def print_json(value: object, indent: int | None = 2) -> None:
    """Print `value`, which may contain pydantic models, as JSON."""
    print(json.dumps(to_jsonable_python(value), indent=indent), flush=True)


def print_table(columns: Sequence[str], rows: Iterable[Sequence[object]], *, empty: str) -> None:
    """Print one line per row, or `empty` on stderr if there are no rows.

    In a terminal, lines are truncated to its width, so free text belongs in the last column.
    """
    # Not rich.table: with rich.console, it imports 42 more modules and adds about 30 ms (7%) to `task list`.
    cells = [[_format_cell(value) for value in row] for row in rows]
    if not cells:
        return print_status(empty)
    lines = [[column.upper() for column in columns], *cells]
    widths = [max(map(cell_len, column)) + 2 for column in zip(*lines, strict=True)]
    max_width = shutil.get_terminal_size().columns if sys.stdout.isatty() else sys.maxsize
    for line in lines:
        text = "".join(map(set_cell_size, line, widths, strict=False)).rstrip()
        if cell_len(text) > max_width:
            text = set_cell_size(text, max_width - 1) + "…"
        print(_apply_colours(text, line, is_heading=line is lines[0]))
    return None


def _apply_colours(text: str, cells: Sequence[str], is_heading: bool) -> str:
    if not sys.stdout.isatty() or os.environ.get("NO_COLOR") or os.environ.get("TERM") == "dumb":
        return text
    for word in _COLOUR_BY_STATUS.keys() & set(cells):
        text = re.sub(rf"(?<=  ){word}(?=  |$)", typer.style(word, fg=_COLOUR_BY_STATUS[word]), text)
    return typer.style(text, bold=True) if is_heading else text


def print_details(fields: Mapping[str, object]) -> None:
    """Print one `name  value` line per field, omitting empty values."""
    set_fields = {name: value for name, value in fields.items() if value not in (None, "", [], {})}
    width = max(map(len, set_fields), default=0) + 2
    for name, value in set_fields.items():
        text = value if isinstance(value, str) else _format_cell(value)
        print_with_label(name.ljust(width), text)


def print_with_label(label: str, text: str) -> None:
    """Print `text` in a column to the right of `label`. In a terminal, long lines wrap between words."""
    lines = escape_control_characters(text).split("\n")
    if sys.stdout.isatty():
        max_width = max(20, shutil.get_terminal_size().columns - len(label))
        lines = [part for line in lines for part in textwrap.wrap(line, max_width, break_on_hyphens=False) or [""]]
    print_result(label + f"\n{' ' * len(label)}".join(lines))


def shorten_id(full_id: str) -> str:
    return full_id[:SHORT_ID_LENGTH]


def format_local_time(timestamp: datetime) -> str:
    return f"{timestamp.astimezone():%Y-%m-%d %H:%M}"


def format_relative_time(timestamp: datetime) -> str:
    """Format `timestamp` relative to now, such as `5m ago` or `in 2h`."""
    seconds = (timestamp - datetime.now(UTC)).total_seconds()
    units = (("d", 86_400), ("h", 3600), ("m", 60))
    unit, size = next(((unit, size) for unit, size in units if abs(seconds) >= size), ("s", 1))
    span = f"{int(abs(seconds) / size)}{unit}"
    return f"in {span}" if seconds > 0 else f"{span} ago"


def format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def format_dollars(amount: float | None) -> str | None:
    return None if amount is None else f"${amount:,.{2 if amount >= 1 else 4}f}"


def _format_cell(value: object) -> str:
    if isinstance(value, datetime):
        return format_local_time(value)
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, list):
        return ", ".join(map(_format_cell, value)) or "-"
    return "-" if value is None else to_single_line(str(value))
