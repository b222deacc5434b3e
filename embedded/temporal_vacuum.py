"""Converting the `temporal.db` of an earlier release to auto-vacuum, with which it shrinks as rows are deleted.

Temporal's own commits then release the free pages. A second writer could not: Temporal fails on a locked database.
"""

import logging
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

from taskloom.embedded.disk import MIN_FREE_BYTES
from taskloom.embedded.temporal_data import DATABASE_FILE, find_damage, get_first_start_marker

log = logging.getLogger(__name__)
AUTO_VACUUM_PRAGMA = "auto_vacuum=FULL"  # takes effect in a new file, or with the next VACUUM
MAX_QUICK_VACUUM_BYTES = 32 * 1024**2  # of pages in use, which VACUUM copies
_VACUUM_COPY_COUNT = 2  # a temporary file and the WAL


def enable_auto_vacuum(data_directory: Path) -> None:
    """Rewrite the database in `data_directory` with auto-vacuum, if it lacks that. Temporal must not be running.

    VACUUM is one transaction, so after a kill or an error the data is unchanged and the next start tries again.
    """
    path = data_directory / DATABASE_FILE
    if not path.exists() or get_first_start_marker(data_directory).exists():
        return
    try:
        if not _should_vacuum(path) or find_damage(data_directory):
            return
        with closing(sqlite3.connect(path, autocommit=True)) as connection:
            connection.executescript(f"pragma synchronous=FULL; pragma {AUTO_VACUUM_PRAGMA}; vacuum")
    except sqlite3.Error as error:
        log.info("%s was not compacted (%s). The next start tries again.", path, error)


def _should_vacuum(path: Path) -> bool:
    """Whether `path` lacks auto-vacuum, the disk can hold the copies, and VACUUM is quick or would halve the file."""
    with closing(sqlite3.connect(f"{path.absolute().as_uri()}?mode=ro", uri=True)) as connection:
        auto_vacuum, page_size, page_count, free_page_count = (
            int(connection.execute(f"pragma {name}").fetchone()[0])
            for name in ("auto_vacuum", "page_size", "page_count", "freelist_count")
        )
    used_bytes = (page_count - free_page_count) * page_size
    return (
        not auto_vacuum
        and used_bytes <= max(MAX_QUICK_VACUUM_BYTES, free_page_count * page_size)
        and shutil.disk_usage(path).free > _VACUUM_COPY_COUNT * used_bytes + MIN_FREE_BYTES
    )
