"""Parses a batch file, in which each line is an intent or a JSON object of task fields."""

import json
import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import cast

from taskloom.cli.text_input import decode_input, get_input_name, read_input
from taskloom.client.files import check_sources
from taskloom.documents.detection import is_spreadsheet
from taskloom.domain import limits
from taskloom.domain.errors import InvalidInput, TaskloomError, TooLarge
from taskloom.domain.task import NewTask, validate_new_task

MAX_TASKS = 100_000
TEMPLATE_HINT = "Name its columns in --template, as in --template 'Classify {subject}'."

# From the first visible character to the line end. U+2028 and the like are text, as in JSON Lines.
_LINE = re.compile(r"[^\s\ufeff\u200b][^\r\n]*")
_PLACEHOLDER = re.compile(r"\{+[\w .$%-]*\}+[^\w{]*\w")  # an intent such as `{name} is misspelled`
# A list or its first line, in JSON's or Python's spelling: no word stands outside a string. It never backtracks.
_LIST = re.compile(
    r"""\[(?:
        [\s\d\[\]{},:.+-]++ | (?<=\d)[eE] | true | false | null | True | False | None
        | "(?:[^"\\]++|\\.)*+(?:"|$) | '(?:[^'\\]++|\\.)*+(?:'|$)
    )*+$""",
    re.VERBOSE,
)
_PREFIXED_OBJECT = re.compile(r"""[\W\d_]*\{.*?intent\\?"+\s*:""")  # commented out, in a list item, or quoted
_FENCE = re.compile("```|~~~")
_COMMENT = re.compile(r"#(?!\d)|//|/\*|<!--|--\s|;|[\s!-/:-@\[-`{-~]+$")  # `#123` is an issue number
_OBJECT_SYNTAX_HINT = 'If it is a task, write it as {"intent": "..."}.'


@dataclass(frozen=True)
class BatchLine:
    """One task of a batch: from a line, a table's row or a file."""

    number: int
    fields: dict[str, object]  # the line's own, without the command's options
    location: str = field(default="", compare=False)  # for error messages
    identity: object = None  # what its idempotency key is derived from, if not from `fields`


def read_batch(path: Path, options: dict[str, object]) -> list[BatchLine]:
    """Parse `path` and run each check that needs no server. `options` are the fields that all lines share."""
    text_by_number = _read_lines(path)
    has_objects = any(map(_is_object, text_by_number.values()))
    if path.suffix.lower() in (".csv", ".tsv") and not has_objects and _has_columns(text_by_number.values()):
        raise InvalidInput(f"{path} is a table. {TEMPLATE_HINT} To take each line as an intent, pass it on stdin.")
    lines = []
    for number, text in text_by_number.items():
        location = f"{get_input_name(path)}, line {number}"
        with locate_errors(location):
            fields = _parse_line(text, has_objects=has_objects)
        lines.append(check_line(BatchLine(number, fields, location), options))
    return lines


def check_line(line: BatchLine, options: dict[str, object]) -> BatchLine:
    """Return `line` if, with `options`, it passes each check that needs no server."""
    with locate_errors(line.location):
        new_task = NewTask.parse(options | line.fields)
        if new_task.group != options["group"] or new_task.cron_expr:
            raise InvalidInput("A line cannot set its own group, or repeat with cron_expr. Remove that.")
        validate_new_task(new_task)
        if "files" in line.fields:
            check_sources([*new_task.files, *cast(list[str], options.get("files", []))])
    return line


@contextmanager
def locate_errors(location: str) -> Iterator[None]:
    """Prefix a TaskloomError's message with `location`."""
    try:
        yield
    except TaskloomError as error:
        raise type(error)(f"{location}: {error.message}") from None


def _read_lines(path: Path) -> dict[int, str]:
    name, content = get_input_name(path), read_input(path)
    if is_spreadsheet(path.name, content):
        raise InvalidInput(f"{name} is a spreadsheet. {TEMPLATE_HINT}")
    too_large = TooLarge(f"{name} has more than {MAX_TASKS:,} lines. Split it.")
    # Decoding takes several times the file's size in memory, so count first. That is not possible in UTF-16.
    if b"\0" not in content and any(islice(re.finditer(rb"\S[^\r\n]*", content), MAX_TASKS, None)):
        raise too_large
    text_by_number = dict(islice(_split_lines(decode_input(path, content)), MAX_TASKS + 1))
    if len(text_by_number) > MAX_TASKS:
        raise too_large
    if not text_by_number:
        raise InvalidInput(f"{name} is empty. Write one intent a line.")
    return text_by_number


def _split_lines(text: str) -> Iterator[tuple[int, str]]:
    """The number and stripped text of each line that is not blank."""
    number, offset = 1, 0
    for match in _LINE.finditer(text):
        gap = offset, match.start()
        number += text.count("\n", *gap) + text.count("\r", *gap) - text.count("\r\n", *gap)
        offset = match.end()
        yield number, match[0].rstrip()


def _has_columns(lines: Collection[str]) -> bool:
    """Whether nearly all `lines` have one separator. A title above the header has none."""
    return any(sum(separator in line for line in lines) > 0.7 * len(lines) for separator in ",;\t|")


def _is_object(text: str) -> bool:
    return text.startswith("{") and not _PLACEHOLDER.match(text[:1000])


def _parse_line(text: str, *, has_objects: bool) -> dict[str, object]:
    if _LIST.match(text):
        raise InvalidInput("It is a JSON list. Write one object a line, as `jq -c '.[]'` does.")
    limits.check_size("line", text, limits.MAX_REQUEST_BYTES)
    if _is_object(text):
        return _parse_object(text)
    # Only the two ends of a long line are matched, which bounds the patterns' backtracking.
    excerpt = text if len(text) <= 1000 else f"{text[:900]} {text[-100:]}"
    if _PREFIXED_OBJECT.match(excerpt) and not text.startswith("{"):
        raise InvalidInput("It has text before a JSON object, such as a comment mark. Remove that text or the line.")
    if has_objects and _FENCE.match(excerpt):
        raise InvalidInput(f"It is a Markdown fence in a file of JSON objects. Remove it. {_OBJECT_SYNTAX_HINT}")
    if has_objects and _COMMENT.match(excerpt):
        raise InvalidInput(f"It is a comment or separator in a file of JSON objects. Remove it. {_OBJECT_SYNTAX_HINT}")
    return {"intent": text}


def _parse_object(text: str) -> dict[str, object]:
    try:
        parsed = json.loads(text)
    except (ValueError, RecursionError) as error:
        cause = f"{error.msg} at column {error.colno}" if isinstance(error, json.JSONDecodeError) else "too large"
        raise InvalidInput(
            f"It begins with {{ but is not one JSON object ({cause}). Write each object on one line, as `jq -c` does."
        ) from None
    fields: dict[str, object] = limits.sanitize_json(parsed)
    return fields
