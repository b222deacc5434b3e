"""The columns and cells of an exported group."""

import csv
import io

import pytest

from taskloom.domain.export import CsvExport, build_input_metadata
from taskloom.domain.limits import check_json
from taskloom.domain.task import TaskRecord

SCHEMA = {"type": "object", "properties": {"note": {}, "label": {}}, "required": ["label"]}


def export_rows(*fields_by_task):
    export = CsvExport()
    for fields in fields_by_task:
        export.add_task(TaskRecord(**{"id": "t", "intent": "Classify", "status": "completed"} | fields))
    return list(csv.reader(io.StringIO(export.to_bytes().decode("utf-8-sig"), newline="")))


def test_each_field_of_the_output_has_a_column_and_a_failed_task_has_a_row():
    assert export_rows(
        {"output_schema": SCHEMA, "status": "failed", "error": "No.", "warnings": ["a", "b"]},
        {"output_schema": SCHEMA, "output": {"label": "Zoë", "tags": ["x"], "score": -1.5, "paid": False}},
    ) == [
        ["intent", "label", "note", "tags", "score", "paid", "status", "error", "warnings", "task_id"],
        ["Classify", "", "", "", "", "", "failed", "No.", "a\nb", "t"],
        ["Classify", "Zoë", "", '["x"]', "-1.5", "false", "completed", "", "", "t"],
    ]


def test_columns_with_one_name_are_told_apart():
    metadata = build_input_metadata({"Label": "old", "error": "e"}, None)
    header, _ = export_rows({"metadata": metadata, "output_schema": {}, "output": {"label": "new", "status": "open"}})
    assert header == ["input.Label", "input.error", "label", "status", "task.status", "error", "warnings", "task_id"]


@pytest.mark.parametrize("text", ["=1+1", "+A1", "-2+3", "@SUM(A1)", " =1", "\t1", "\r1", "\uff1d1"])
def test_a_formula_stays_text_in_a_cell_and_in_the_header(text):
    header, row = export_rows({"intent": text, "output_schema": {}, "output": {text: text}})
    assert [header[1], *row[:2]] == [f"'{text}"] * 3


def test_a_long_row_is_shortened_to_fit_the_metadata():
    metadata = build_input_metadata({"id": "7", "body": "é" * 100_000}, {"own": 1})
    check_json("metadata", metadata)
    assert metadata["own"] == 1 and export_rows({"metadata": metadata})[1][0] == "7"
