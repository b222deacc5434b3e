"""Detecting a damaged `temporal.db`."""

import sqlite3
from contextlib import closing

import pytest

from taskloom.embedded.temporal_data import find_damage


@pytest.mark.parametrize(
    ("transform", "is_damaged"),
    [
        (lambda content: content, False),
        (lambda content: b"", True),
        (lambda content: b"garbage" * 1000, True),
        (lambda content: content[:8192], True),
        (lambda content: content[:-100], True),
        (lambda content: content[:20480] + bytes(4096) + content[24576:], True),
        (lambda content: content.replace(b"namespaces", b"other_name"), True),
    ],
)
def test_finding_damage_in_temporal_db(tmp_path, transform, is_damaged):
    path = tmp_path / "a?b#c" / "temporal.db"
    path.parent.mkdir()
    with closing(sqlite3.connect(path, autocommit=True)) as connection:
        for table in ("namespaces", "executions", "executions_visibility"):
            connection.execute(f"create table {table} (data)")
        connection.executemany("insert into executions values (?)", [["x" * 1000]] * 20)
    path.write_bytes(content := transform(path.read_bytes()))
    assert bool(find_damage(path.parent, thorough=True)) is is_damaged
    assert path.read_bytes() == content
