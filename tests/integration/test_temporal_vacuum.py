"""Converting a `temporal.db` to auto-vacuum."""

import shutil
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from taskloom.embedded import temporal_vacuum
from taskloom.embedded.temporal_vacuum import enable_auto_vacuum

ROW_COUNT = 400


def create_database(directory, kept_count):
    """A database without auto-vacuum, from which all but the last `kept_count` rows were deleted."""
    path = directory / "temporal.db"
    with closing(sqlite3.connect(path, autocommit=True)) as connection:
        connection.executescript(f"""
            pragma journal_mode=WAL;
            pragma synchronous=OFF;
            create table namespaces (data);
            create table executions (data);
            create table executions_visibility (run_id text primary key, data);
            with recursive numbers(n) as (select 1 union all select n + 1 from numbers where n < {ROW_COUNT})
            insert into executions_visibility select n, randomblob(4000) from numbers;
            delete from executions_visibility where rowid <= {ROW_COUNT - kept_count}""")
    return path


def read_database(path):
    """The auto-vacuum mode and the rows, with the rowids by which Temporal's full-text indexes refer to them."""
    with closing(sqlite3.connect(path)) as connection:
        rows = connection.execute("select rowid, * from executions_visibility order by rowid").fetchall()
        return connection.execute("pragma auto_vacuum").fetchone()[0], rows


def test_conversion_shrinks_the_file_keeps_rowids_and_happens_once(tmp_path):
    path = create_database(tmp_path, kept_count=20)
    size, (_, rows) = path.stat().st_size, read_database(path)
    enable_auto_vacuum(tmp_path)
    assert read_database(path) == (1, rows)
    assert path.stat().st_size < size / 10
    content = path.read_bytes()
    enable_auto_vacuum(tmp_path)
    assert path.read_bytes() == content


@pytest.mark.parametrize(("kept_count", "expected_mode"), [(300, 0), (100, 1)])
def test_a_large_database_is_converted_only_if_half_of_it_is_free(tmp_path, monkeypatch, kept_count, expected_mode):
    monkeypatch.setattr(temporal_vacuum, "MAX_QUICK_VACUUM_BYTES", 100_000)
    path = create_database(tmp_path, kept_count)
    enable_auto_vacuum(tmp_path)
    assert read_database(path)[0] == expected_mode


def test_conversion_is_skipped_on_a_nearly_full_disk(tmp_path, monkeypatch):
    path = create_database(tmp_path, kept_count=20)
    usage = shutil.disk_usage(tmp_path)._replace(free=temporal_vacuum.MIN_FREE_BYTES)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    enable_auto_vacuum(tmp_path)
    assert read_database(path)[0] == 0


@pytest.mark.parametrize("length", [0, 50, 8192])
def test_a_damaged_database_is_not_modified(tmp_path, length):
    path = create_database(tmp_path, kept_count=20)
    path.write_bytes(content := path.read_bytes()[:length])
    enable_auto_vacuum(tmp_path)
    assert path.read_bytes() == content


@pytest.mark.parametrize("handler", ["SIG_IGN", "SIG_DFL"], ids=["write_error", "killed"])
def test_an_interrupted_conversion_loses_nothing_and_is_repeated(tmp_path, handler):
    path = create_database(tmp_path, kept_count=100)
    before = read_database(path)
    # A write past RLIMIT_FSIZE, here in the middle of the WAL, fails. With SIG_DFL it also kills the process.
    program = f"""
import pathlib, resource, signal
from taskloom.embedded.temporal_vacuum import enable_auto_vacuum
signal.signal(signal.SIGXFSZ, signal.{handler})
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, 200_000))
enable_auto_vacuum(pathlib.Path.cwd())"""
    result = subprocess.run([sys.executable, "-B", "-c", program], cwd=tmp_path)
    assert result.returncode == (0 if handler == "SIG_IGN" else -signal.SIGXFSZ)
    assert read_database(path) == before
    enable_auto_vacuum(tmp_path)
    assert read_database(path) == (1, before[1])
