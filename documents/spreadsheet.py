"""Reading the cells of an Excel or OpenDocument spreadsheet as text."""

import csv
import io
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime, time
from typing import NamedTuple

import python_calamine as calamine

from taskloom.documents.document import MAX_EXTRACTED_CHARS, Document, UnreadableFileError
from taskloom.documents.table import Row, Table, TableError, normalize_cell, normalize_column_name, parse_sheets
from taskloom.domain.limits import MB

MAX_UNCOMPRESSED_BYTES = 500 * MB


class Sheet(NamedTuple):
    name: str
    is_visible: bool
    rows: Iterator[Row]  # only those that have a value


def convert_spreadsheet(name: str, content: bytes) -> Document:
    """Each sheet as CSV, under its name. Raises UnreadableFileError."""
    text, document = io.StringIO(), Document()
    writer = csv.writer(text, lineterminator="\n")
    for sheet in _read_sheets(content):
        for index, row in enumerate(sheet.rows):
            if text.tell() > MAX_EXTRACTED_CHARS:
                warning = f"{name} was read only up to row {row.number:,} of the sheet {sheet.name}."
                return Document(text.getvalue(), warnings=[warning])
            if index == 0:
                text.write(f"[Sheet: {sheet.name}{'' if sheet.is_visible else ', hidden'}]\n")
            writer.writerow(row.cells)
    if not text.tell():
        raise UnreadableFileError("it is a spreadsheet with no values")
    document.text = text.getvalue()
    return document


def parse_spreadsheet(content: bytes, sheet_name: str | None, required_columns: Sequence[str], max_rows: int) -> Table:
    """The table with `required_columns` in the sheet `sheet_name`, or else in any visible sheet."""
    sheets = list(_read_sheets(content))
    if sheet_name is None:
        selected = [sheet for sheet in sheets if sheet.is_visible]
    else:
        selected = [sheet for sheet in sheets if normalize_column_name(sheet.name) == normalize_column_name(sheet_name)]
        if not selected:
            raise TableError(f" has no sheet {sheet_name!r}. It has: {', '.join(sheet.name for sheet in sheets)}.")
    return parse_sheets(((sheet.name, sheet.rows) for sheet in selected), required_columns, max_rows)


def _read_sheets(content: bytes) -> Iterator[Sheet]:
    """The worksheets in `content`. A formula gives its last saved value. Raises UnreadableFileError."""
    with _translate_errors():
        if zipfile.is_zipfile(io.BytesIO(content)):
            with zipfile.ZipFile(io.BytesIO(content)) as archive:
                if sum(member.file_size for member in archive.infolist()) > MAX_UNCOMPRESSED_BYTES:
                    raise UnreadableFileError(f"it is over {MAX_UNCOMPRESSED_BYTES // MB} MB when uncompressed")
        workbook = calamine.CalamineWorkbook.from_filelike(io.BytesIO(content))
    for metadata in workbook.sheets_metadata:
        if metadata.typ == calamine.SheetTypeEnum.WorkSheet:
            is_visible = metadata.visible == calamine.SheetVisibleEnum.Visible
            yield Sheet(metadata.name, is_visible, _read_rows(workbook, metadata.name))


def _read_rows(workbook: calamine.CalamineWorkbook, sheet_name: str) -> Iterator[Row]:
    with _translate_errors():
        sheet = workbook.get_sheet_by_name(sheet_name, load_merged_cells=False)
        rows: Iterator[Sequence[object]] = sheet.iter_rows(preserve_errors=True) if sheet.height else iter(())
        for number, values in enumerate(rows, 1):
            if any(cells := [_format_cell(value) for value in values]):
                yield Row(number, cells)


def _format_cell(value: object) -> str:
    match value:
        case bool():
            return str(value).upper()
        case float():  # Excel keeps 15 significant digits, and stores an integer as a float
            return str(int(value)) if value.is_integer() and abs(value) < 1e21 else f"{value:.15g}"
        case calamine.CellError():
            return value.value
        case datetime() if value.time() == time():
            return str(value.date())
    return normalize_cell(str(value))


@contextmanager
def _translate_errors() -> Iterator[None]:
    try:
        yield
    except (calamine.CalamineError, zipfile.BadZipFile, OSError) as error:
        # `from_filelike` raises the same error for an encrypted file as for a damaged one.
        raise UnreadableFileError(
            f"it is a damaged, oversized or encrypted spreadsheet ({str(error)[:100]}). "
            "Save a copy as XLSX or CSV, without a password"
        ) from None
