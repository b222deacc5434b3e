"""Which rows under a table's header are not data."""

import pytest

from taskloom.documents.table import parse_csv

DATA = "1,Late,1.5\n2,Broken,12\n3,Lost,7\n"


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        (",,kg\n" + DATA, {2: "units"}),
        ("-,(text),m2\n" + DATA, {2: "units"}),
        (DATA + "Total,,20.5\n\nExported on 2030-01-31,,\n", {5: "totals", 7: "notes"}),
        (",,kg\n" + DATA + "Source: help desk,,\n", {2: "units", 6: "notes"}),
        (",Unknown,n/a\n" + DATA, {}),
        ("A7,,\n" + DATA + "B8,,\n", {}),
        (DATA + ",Only a subject,\n", {}),
        ("Total,,1\n", {}),
    ],
)
def test_only_units_totals_and_notes_are_left_out(rows, expected):
    table = parse_csv(f"id,subject,weight\n{rows}", ["subject"], 100)
    assert table.annotations == expected
    assert len(table.rows) == len(rows.split("\n")) - rows.split("\n").count("") - len(expected)


def test_a_single_column_has_no_units_or_notes():
    assert parse_csv("code\nnone\n1\n2\n3\nnot known\n", ["code"], 100).annotations == {}
