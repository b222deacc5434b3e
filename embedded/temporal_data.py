"""Detecting a damaged `temporal.db`, and moving it aside. Postgres holds all that is needed to rebuild it."""

import math
import sqlite3
import time
from contextlib import closing, suppress
from datetime import UTC, datetime
from pathlib import Path

DATABASE_FILE = "temporal.db"
CHECK_TIMEOUT_SECONDS = 0.1
_REQUIRED_TABLES = {"namespaces", "executions", "executions_visibility"}
_CORRUPTION_MESSAGES = (b"database disk image is malformed", b"file is not a database")


def find_damage(data_directory: Path, *, thorough: bool = False) -> str | None:
    """What is wrong with the database in `data_directory`, or None if it is intact or absent.

    The page scan stops after CHECK_TIMEOUT_SECONDS, unless `thorough` is set or Temporal's last log reports corruption.
    """
    path = data_directory / DATABASE_FILE
    if not path.exists() or get_first_start_marker(data_directory).exists():
        return None
    if (size := path.stat().st_size) == 0:
        return "the file is empty"
    timeout_seconds = math.inf if thorough or _has_logged_corruption(data_directory) else CHECK_TIMEOUT_SECONDS
    try:
        with closing(sqlite3.connect(f"{path.absolute().as_uri()}?mode=ro", uri=True)) as connection:
            return _scan_tables(connection, size, timeout_seconds)
    except sqlite3.DatabaseError as error:
        # Any other error (the timeout, a full disk, a lock, permissions) is no evidence of damage.
        is_damage = error.sqlite_errorcode & 0xFF in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)
        return str(error) if is_damage else None


def move_aside(path: Path, label: str) -> Path:
    """Rename `path` to `NAME.LABEL-TIMESTAMP`, and return the new path."""
    return path.rename(path.with_name(f"{path.name}.{label}-{datetime.now(UTC):%Y%m%dT%H%M%S.%f}"))


def get_first_start_marker(data_directory: Path) -> Path:
    """Exists until the first start completes. The server creates its tables only in a new file."""
    return data_directory.with_suffix(".new")


def _scan_tables(connection: sqlite3.Connection, file_size: int, timeout_seconds: float) -> str | None:
    # Virtual tables have no pages of their own, and their checks depend on the SQLite version.
    rows = connection.execute("select name from sqlite_master where type = 'table' and rootpage > 0")
    tables = [name for (name,) in rows]
    if missing := _REQUIRED_TABLES.difference(tables):
        return f"no such table: {min(missing)}"
    if file_size % connection.execute("pragma page_size").fetchone()[0]:
        return "the file is truncated"
    deadline = time.monotonic() + timeout_seconds
    connection.set_progress_handler(lambda: time.monotonic() > deadline, 1000)
    for table in tables:
        if connection.execute("select * from pragma_quick_check(?)", [table]).fetchone()[0] != "ok":
            return f"table {table} is corrupt"
    return None


def _has_logged_corruption(data_directory: Path) -> bool:
    with suppress(FileNotFoundError), data_directory.with_suffix(".log").open("rb") as log:
        return any(message in line for line in log for message in _CORRUPTION_MESSAGES)
    return False
