"""Batches with a task for each file that a pattern matches, or for each row of a table."""

import glob
import hashlib
import os
import re
from collections.abc import Sequence
from pathlib import Path

from taskloom.cli.batch_file import MAX_TASKS, BatchLine, check_line
from taskloom.cli.output import format_count, print_status
from taskloom.cli.text_input import decode_input, get_input_name, read_input
from taskloom.client.files import check_path, read_file
from taskloom.documents import detection
from taskloom.documents.conversion import run_isolated
from taskloom.documents.document import UnreadableFileError
from taskloom.documents.table import Table, TableError, normalize_column_name, parse_csv
from taskloom.domain import limits
from taskloom.domain.base import sanitize_text, truncate_text
from taskloom.domain.errors import InvalidInput, TooLarge
from taskloom.domain.export import build_input_metadata
lazy from taskloom.documents.spreadsheet import parse_spreadsheet

# Braces around anything with a double quote, such as an example of JSON, are text.
_TEMPLATE_TOKEN = re.compile(r'\{\{([^{}"\n]+)\}\}|\{([^{}"\n]+)\}')


def read_glob_batch(pattern: str, intent: str, options: dict[str, object]) -> list[BatchLine]:
    """A line for each file that `pattern` matches, in sorted order. `options` are the fields that all lines share."""
    lines = []
    for number, name in enumerate(_list_matching_files(pattern), 1):
        path, shown_name = Path(name).absolute(), sanitize_text(name)
        check_path(path)
        fields: dict[str, object] = {
            "intent": intent,
            "title": options.get("title") or truncate_text(sanitize_text(path.name), 200),
            "metadata": build_input_metadata({"file": shown_name}, options.get("metadata")),
            "files": [str(path)],
        }
        identity = [intent, path.name, hashlib.sha256(read_file(path)).hexdigest()]
        lines.append(check_line(BatchLine(number, fields, shown_name, identity), options))
    return lines


async def read_table_batch(path: Path, template: str, sheet: str | None, options: dict[str, object]) -> list[BatchLine]:
    """A line for each row of the table in `path`, whose intent is `template` with the row's cells filled in."""
    name = get_input_name(path)
    placeholders = [match[2].strip() for match in _TEMPLATE_TOKEN.finditer(template) if (match[2] or "").strip()]
    if not placeholders:
        raise InvalidInput("--template names no column. Write one in braces, as in 'Classify {subject}'.")
    try:
        table = await _read_table(path, sheet, placeholders)
    except TableError as error:
        raise InvalidInput(f"{name}{error.message}") from None
    except UnreadableFileError as error:
        raise InvalidInput(f"{name} cannot be read: {error.message}.") from None
    if not table.rows:
        raise InvalidInput(f"{name} has no rows under its header.")
    for number, kind in table.annotations.items():
        print_status(f"{name}, line {number}: it is a row of {kind}, so it gets no task.")
    indexes = {normalize_column_name(column): index for index, column in enumerate(table.columns)}
    index_by_placeholder = {placeholder: indexes[normalize_column_name(placeholder)] for placeholder in placeholders}
    lines, blank_numbers = [], []
    for number, cells in table.rows:
        values = {placeholder: cells[index] for placeholder, index in index_by_placeholder.items()}
        if not any(values.values()):
            blank_numbers.append(str(number))
        intent = _fill_template(template, values)
        metadata = build_input_metadata(dict(zip(table.columns, cells, strict=True)), options.get("metadata"))
        fields: dict[str, object] = limits.sanitize_json({"intent": intent, "metadata": metadata})
        lines.append(check_line(BatchLine(number, fields, f"{name}, line {number}", intent), options))
    if blank_numbers:
        count, numbers = format_count(len(blank_numbers), "row"), truncate_text(", ".join(blank_numbers), 80)
        print_status(f"{name}: every column of the template is empty in {count} (line {numbers}).")
    return lines


def _list_matching_files(pattern: str) -> list[str]:
    names = sorted(name for name in glob.iglob(os.path.expanduser(pattern), recursive=True) if os.path.isfile(name))
    if not names:
        example = f"'{pattern.rstrip('/')}/*'" if os.path.isdir(pattern) else "'inbox/*.pdf'"
        raise InvalidInput(f"--input-glob {pattern!r} matches no file. Write a pattern such as {example}.")
    if len(names) > MAX_TASKS:
        raise TooLarge(f"--input-glob {pattern!r} matches more than {MAX_TASKS:,} files. Narrow it.")
    return names


async def _read_table(path: Path, sheet: str | None, columns: Sequence[str]) -> Table:
    content = read_input(path)
    if detection.is_spreadsheet(path.name, content):
        return await run_isolated(parse_spreadsheet, content, sheet, columns, MAX_TASKS)
    if sheet is not None:
        raise TableError(" is not a spreadsheet. Remove --sheet.")
    return parse_csv(decode_input(path, content), columns, MAX_TASKS)


def _fill_template(template: str, values: dict[str, str]) -> str:
    """One pass, so braces in a value stay text. `{{name}}` gives `{name}`."""
    return _TEMPLATE_TOKEN.sub(
        lambda match: f"{{{match[1]}}}" if match[1] else values.get(match[2].strip(), match[0]), template
    )
