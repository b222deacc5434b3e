"""Reading a table with named columns from a CSV file or a spreadsheet, as people save them."""

import csv
import io
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

from taskloom.documents.annotation_rows import AnnotationKind, find_annotation_rows
from taskloom.domain.base import truncate_text
from taskloom.domain.errors import InvalidInput
from taskloom.domain.limits import MAX_REQUEST_BYTES

MAX_CELL_COUNT = 5_000_000
_DELIMITERS = ",;\t|"
_MAX_ROWS_ABOVE_HEADER = 50
_DELIMITER_HINT = re.compile(r'"?sep=(.)"?[,;\t ]*[\r\n]', re.IGNORECASE)  # Excel's first line
_DECORATION = re.compile(r":?-{3,}:?|={3,}|```")  # a rule under the header, or the end of a Markdown fence


class Row(NamedTuple):
    number: int  # of the row in its sheet, or of its first line in a text file
    cells: list[str]  # stripped


class TableError(InvalidInput):
    """The message continues the file's name, as in `, line 3: ...` or ` has no rows`."""


@dataclass(frozen=True)
class Table:
    columns: list[str]  # unique, and not blank
    rows: list[Row]  # each with a cell for each column
    annotations: dict[int, AnnotationKind]  # by row number: the rows that are not data, and are not in `rows`


def normalize_column_name(name: str) -> str:
    """The form in which names are compared: letter case, spaces, hyphens and underscores do not matter."""
    return re.sub(r"[\s_\-\ufeff\u200b]+", "", unicodedata.normalize("NFKC", name).casefold())


def normalize_cell(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n").replace("\xa0", " ").strip()


def parse_csv(text: str, required_columns: Sequence[str], max_rows: int) -> Table:
    """Parse `text` with the delimiter under which one of its first rows has all of `required_columns`."""
    if any(match.end() - match.start() > MAX_REQUEST_BYTES for match in re.finditer(r"[^\r\n]+", text)):
        raise TableError(f" has a line of more than {MAX_REQUEST_BYTES:,} characters. Shorten it.")
    hint = _DELIMITER_HINT.match(text)
    first_rows: dict[str, list[Row]] = {}
    for delimiter in hint[1] if hint else _DELIMITERS:
        first_rows[delimiter] = []
        with suppress(TableError):  # this delimiter is wrong, or else the full parse reports the line
            first_rows[delimiter] += islice(_read_csv_rows(text, delimiter, is_strict=False), _MAX_ROWS_ABOVE_HEADER)
    headers = {
        delimiter: row for delimiter, rows in first_rows.items() if (row := _find_header(rows, required_columns))
    }
    if not headers:
        raise _build_missing_column_error([row for rows in first_rows.values() for row in rows], required_columns)
    delimiter, header = min(headers.items(), key=lambda item: (len(item[1].cells) == 1, item[1].number))
    if len(header.cells) == 1 and not hint:  # a comma is then part of the text
        delimiter = "\0"
    rows = _read_csv_rows(text, delimiter, is_strict=True, first_line=header.number)
    return _build_table(header, rows, required_columns, max_rows, is_ragged=len(header.cells) > 1)


def parse_sheets(sheets: Iterable[tuple[str, Iterator[Row]]], required_columns: Sequence[str], max_rows: int) -> Table:
    """The table of the one sheet, given with its name, that has all of `required_columns`."""
    tables, seen_rows = {}, []
    for name, rows in sheets:
        first_rows = list(islice(rows, _MAX_ROWS_ABOVE_HEADER))
        seen_rows += first_rows
        if header := _find_header(first_rows, required_columns):
            all_rows = (row for part in (first_rows, rows) for row in part)
            tables[name] = _build_table(header, all_rows, required_columns, max_rows, is_ragged=False)
    if not tables:
        raise _build_missing_column_error(seen_rows, required_columns)
    filled_names = [name for name, table in tables.items() if table.rows]
    if len(filled_names) > 1:
        raise TableError(f" has those columns in several sheets: {', '.join(filled_names)}. Name one with --sheet.")
    return tables[(filled_names or list(tables))[0]]


def _read_csv_rows(text: str, delimiter: str, *, is_strict: bool, first_line: int = 1) -> Iterator[Row]:
    """The rows that have any text, from `first_line`."""
    csv.field_size_limit(MAX_REQUEST_BYTES)
    lines = islice(io.StringIO(text.removesuffix("\x1a"), newline=""), first_line - 1, None)
    reader = csv.reader(
        (line.rstrip(" \r\n") + "\n" if line.rstrip().endswith('"') else line for line in lines),
        delimiter=delimiter,
        skipinitialspace=True,
        strict=is_strict,
    )
    number = first_line
    try:
        for cells in reader:
            if any(cells := [normalize_cell(cell) for cell in cells]):
                yield Row(number, cells)
            number = first_line + reader.line_num
    except csv.Error as error:
        raise TableError(
            f', line {number}: it is not valid CSV ({error}). Close each quote, and write a quote inside a cell as "".'
        ) from None


def _find_header(rows: Sequence[Row], required_columns: Sequence[str]) -> Row | None:
    """The first row that has all of `required_columns`. A single cell is a title if a wider table follows it."""
    required = set(map(normalize_column_name, required_columns))
    indexes = [index for index, row in enumerate(rows) if required <= set(map(normalize_column_name, row.cells))]
    is_wide = [sum(map(bool, row.cells)) > 1 for row in rows]
    for index in indexes:
        wide_count = sum(is_wide[index + 1 :])
        if is_wide[index] and (index == indexes[0] or wide_count > len(rows[index + 1 :]) / 2):
            return rows[index]
    return rows[indexes[0]] if indexes else None


def _build_table(
    header: Row, rows: Iterator[Row], required_columns: Sequence[str], max_rows: int, *, is_ragged: bool
) -> Table:
    """With `is_ragged`, a row can have another number of cells than `header`, which is a sign of misplaced cells."""
    keys = [normalize_column_name(cell) for cell in header.cells]
    for column in required_columns:
        if keys.count(normalize_column_name(column)) > 1:
            raise TableError(f", line {header.number}: two columns are named {column!r}. Rename one.")
    last_required_index = max(keys.index(normalize_column_name(column)) for column in required_columns)
    named_count = max(index for index, key in enumerate(keys, 1) if key)
    data_rows: list[Row] = []
    for number, cells in rows:
        is_repeated_header = len(cells) >= named_count and all(
            normalize_column_name(cell) == key for cell, key in zip(cells, keys[:named_count], strict=False)
        )
        if number <= header.number or (named_count > 1 and is_repeated_header):
            continue
        if all(_DECORATION.fullmatch(cell) for cell in cells if cell):
            continue
        if is_ragged and (any(cells[len(keys) :]) or len(cells) <= last_required_index):
            raise TableError(
                f", line {number}: its cell count is {len(cells)}, but the header's is {len(keys)}. "
                "Put a cell that contains the separator in double quotes, or remove a line that is not data."
            )
        if len(data_rows) == max_rows or len(data_rows) * len(keys) >= MAX_CELL_COUNT:
            raise TableError(f" has more than {max_rows:,} rows or {MAX_CELL_COUNT:,} cells. Split it.")
        data_rows.append(Row(number, (cells + [""] * len(keys))[: len(keys)]))
    kinds = find_annotation_rows([row.cells for row in data_rows])
    annotations = {data_rows[index].number: kinds[index] for index in sorted(kinds)}
    data_rows = [row for row in data_rows if row.number not in annotations]
    indexes = [index for index, key in enumerate(keys) if key or any(row.cells[index] for row in data_rows)]
    columns = _deduplicate_names(header.cells[index] or f"column {index + 1}" for index in indexes)
    return Table(
        columns, [Row(number, [cells[index] for index in indexes]) for number, cells in data_rows], annotations
    )


def _deduplicate_names(names: Iterable[str]) -> list[str]:
    counts: Counter[str] = Counter()
    unique_names = []
    for name in names:
        counts[name] += 1
        unique_names.append(name if counts[name] == 1 else f"{name} ({counts[name]})")
    return unique_names


def _build_missing_column_error(rows: Sequence[Row], required_columns: Sequence[str]) -> TableError:
    if not rows:
        return TableError(" is empty. It needs a header row that names its columns, and a row for each task.")
    required = set(map(normalize_column_name, required_columns))
    likely_header = max(
        rows, key=lambda row: (len(required & set(map(normalize_column_name, row.cells))), sum(map(bool, row.cells)))
    )
    present = set(map(normalize_column_name, likely_header.cells))
    missing = next(column for column in required_columns if normalize_column_name(column) not in present)
    columns = truncate_text(", ".join(filter(None, likely_header.cells)), 300)
    return TableError(
        f" has no column {missing!r}. Line {likely_header.number} has: {columns}. Correct the template or the header, "
        "and separate cells with commas, semicolons, tabs or vertical bars."
    )
