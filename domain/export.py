"""A group of tasks as CSV: each task's input, the fields of its `output`, and its outcome."""

import csv
import io
import json
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from pydantic import JsonValue
from pydantic_core import to_json

from taskloom.domain.base import truncate_text
from taskloom.domain.limits import MAX_JSON_BYTES
from taskloom.domain.task import TaskRecord
from taskloom.domain.text_encoding import BYTE_ORDER_MARK

INPUT_KEY = "batch_input"  # in `metadata`. Its value lists [column, cell] pairs, since Postgres reorders an object.
SUCCESSOR_KEY = "batch_successor_id"  # in `metadata`: an older task that follows this one in the input
_OUTCOME_COLUMNS = ("status", "error", "warnings", "task_id")
_FORMULA = re.compile(r"[\t\r\n]|[\s\x00-\x1f]*[=+\-@\uff1d\uff0b\uff0d\uff20]")
_NEGATIVE_NUMBER = re.compile(r"-[0-9]+([.,][0-9]+)*")

type _Cells = dict[str, JsonValue]


def build_input_metadata(cells: Mapping[str, str], metadata: object) -> object:
    """Add the input `cells` of a batch's task to its `metadata`. Long cells are shortened to fit its size limit."""
    if not isinstance(metadata, dict | None):
        return metadata  # validation reports it
    max_chars = MAX_JSON_BYTES
    while True:
        pairs = [[column, truncate_text(cell, max_chars)] for column, cell in cells.items()]
        combined = {**(metadata or {}), INPUT_KEY: pairs}
        if max_chars == 1 or len(to_json(combined)) <= MAX_JSON_BYTES - 100:  # with space for SUCCESSOR_KEY
            return combined
        max_chars //= 2


class _Row(NamedTuple):
    thread_id: str
    inputs: _Cells
    outputs: _Cells
    outcome: Sequence[JsonValue]


class CsvExport:
    """Collects a row for each task. Its columns are known only once all are added."""

    def __init__(self) -> None:
        self._thread_ids: set[str] = set()
        self._rows_by_successor: defaultdict[str | None, list[_Row]] = defaultdict(list)

    def add_task(self, task: TaskRecord) -> None:
        """Add `task` after all others, or before the one that its SUCCESSOR_KEY names."""
        outcome = (task.status.value, task.error, "\n".join(task.warnings), task.id)
        row = _Row(task.thread_id, _get_input_cells(task), _get_output_cells(task), outcome)
        successor_id = str(task.metadata.get(SUCCESSOR_KEY))
        self._rows_by_successor[successor_id if successor_id in self._thread_ids else None].append(row)
        self._thread_ids.add(task.thread_id)

    def to_bytes(self) -> bytes:
        """UTF-8, with a BOM unless it is ASCII, because Excel otherwise assumes a legacy encoding."""
        rows = list(self._iter_rows())
        input_names = list(dict.fromkeys(name for row in rows for name in row.inputs))
        output_names = list(dict.fromkeys(name for row in rows for name in row.outputs))
        # A field of `output` keeps its name, and another column with that name gets a prefix.
        outcome_columns = _rename_duplicates(_OUTCOME_COLUMNS, output_names, "task.")
        input_columns = _rename_duplicates(input_names, [*output_names, *outcome_columns], "input.")
        buffer = io.StringIO(newline="")
        writer = csv.writer(buffer, quoting=csv.QUOTE_STRINGS)
        writer.writerow(map(_format_cell, (*input_columns, *output_names, *outcome_columns)))
        for _, inputs, outputs, outcome in rows:
            writer.writerow(
                map(_format_cell, (*map(inputs.get, input_names), *map(outputs.get, output_names), *outcome))
            )
        text = buffer.getvalue()
        return (text if text.isascii() else BYTE_ORDER_MARK + text).encode()

    def _iter_rows(self) -> Iterator[_Row]:
        stack = self._rows_by_successor.pop(None, [])[::-1]
        while stack:
            if predecessors := self._rows_by_successor.pop(stack[-1].thread_id, None):
                stack += reversed(predecessors)
            else:
                yield stack.pop()


def _get_input_cells(task: TaskRecord) -> _Cells:
    pairs = task.metadata.get(INPUT_KEY)
    if isinstance(pairs, list) and all(isinstance(pair, list) and len(pair) == 2 for pair in pairs):
        return {str(column): cell for column, cell in pairs}
    return {"intent": task.intent, "file": ", ".join(task.file_names)} if task.files else {"intent": task.intent}


def _get_output_cells(task: TaskRecord) -> _Cells:
    if task.output_schema is None:
        return {"result": task.result}
    required, properties = task.output_schema.get("required", []), task.output_schema.get("properties", {})
    cells: _Cells = dict.fromkeys([*required, *properties])  # only `required` keeps its order in Postgres
    if isinstance(task.output, dict):
        return cells | task.output
    return cells if task.output is None else {"output": task.output}


def _rename_duplicates(names: Iterable[str], used_names: Iterable[str], prefix: str) -> list[str]:
    used = {name.casefold() for name in used_names}
    renamed = []
    for name in names:
        while name.casefold() in used:
            name = prefix + name
        used.add(name.casefold())
        renamed.append(name)
    return renamed


def _format_cell(value: JsonValue) -> str | float | None:
    """Text that a spreadsheet would evaluate as a formula gets a leading apostrophe."""
    if isinstance(value, bool | list | dict):
        return json.dumps(value, ensure_ascii=False)
    if isinstance(value, str) and _FORMULA.match(value) and not _NEGATIVE_NUMBER.fullmatch(value):
        return f"'{value}"
    return None if value == "" else value
