"""An embedded home in one zip file: a dump of its database, and the key to its secrets.

Temporal's data is left out. Postgres holds every transcript, so a task continues in a new workflow.
"""

import os
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from taskloom.domain.errors import Conflict, InvalidInput
from taskloom.embedded.on_demand import find_runtime
from taskloom.embedded.postgres import get_postgres_program, has_postgres_data, run_program
from taskloom.embedded.servers import lock_home, run_servers
from taskloom.embedded.temporal_data import move_aside
from taskloom.settings import Settings
from taskloom.store import reconciliation
from taskloom.store.database import Database
from taskloom.store.migrate import apply_migrations
from taskloom.store.temporal_binding import delete_binding

DUMP_FILE = "database.dump"
KEY_FILE = "secret.key"
ARCHIVE_COMMENT = b"taskloom backup 1"


async def create_backup(settings: Settings, file: Path) -> None:
    """Write a backup to `file`. The dump is a consistent snapshot, so `up` may be running."""
    home = _get_embedded_home(settings)
    if not has_postgres_data(home):
        raise InvalidInput(f"{home} holds no data to back up. Check TASKLOOM_HOME.")
    if not file.parent.is_dir():
        raise InvalidInput(f"The directory {file.parent} does not exist. Create it, or name another file.")
    if file.exists() and not _is_backup(file):
        raise Conflict(f"{file} exists and is not a backup. Name another file.")
    pg_dump = await get_postgres_program(home).install() / "pg_dump"
    with tempfile.TemporaryDirectory(dir=file.parent.absolute(), prefix=".taskloom-") as temporary_directory:
        dump_path, temporary_archive = Path(temporary_directory, DUMP_FILE), Path(temporary_directory, "backup.zip")
        async with _open_database_url(home) as url:
            await run_program(
                [str(pg_dump), "--format=custom", "--schema=taskloom|taskloom_reporting", f"--file={dump_path}", url],
                "The database could not be dumped ({}). Check the free disk space.",
            )
        temporary_archive.touch(mode=0o600)
        with zipfile.ZipFile(temporary_archive, "w", strict_timestamps=False) as archive:
            archive.comment = ARCHIVE_COMMENT
            for path in (dump_path, home / KEY_FILE):
                if path.exists():
                    archive.write(path, path.name)
        with temporary_archive.open("rb") as archive_file:
            os.fsync(archive_file.fileno())
        temporary_archive.replace(file)


async def restore_backup(settings: Settings, file: Path) -> None:
    """Restore `file` into an empty home. The database is loaded and paused in a staging directory, then renamed."""
    home = _get_embedded_home(settings)
    _check_empty(home)
    _check_archive(file)
    async with lock_home(home):
        _check_empty(home)
        staging_directory = home / "restoring"
        shutil.rmtree(staging_directory, ignore_errors=True)
        try:
            async with run_servers(staging_directory, with_temporal=False) as servers:
                with zipfile.ZipFile(file) as archive:
                    archive.extractall(staging_directory, {DUMP_FILE, KEY_FILE} & set(archive.namelist()))
                await _load_dump(staging_directory, servers.database_url)
            if (home / "temporal").exists():  # its workflows are those of a database that was lost
                move_aside(home / "temporal", "replaced")
            if (staging_directory / KEY_FILE).exists():
                if (home / KEY_FILE).exists() and (home / KEY_FILE).read_bytes() != (
                    staging_directory / KEY_FILE
                ).read_bytes():
                    move_aside(home / KEY_FILE, "replaced")
                (staging_directory / KEY_FILE).chmod(0o600)
                (staging_directory / KEY_FILE).replace(home / KEY_FILE)
            (staging_directory / "postgres").rename(home / "postgres")
        finally:
            shutil.rmtree(staging_directory, ignore_errors=True)


async def _load_dump(directory: Path, url: str) -> None:
    pg_restore = await get_postgres_program(directory).install() / "pg_restore"
    await run_program(
        [
            str(pg_restore),
            "--no-owner",
            "--no-acl",
            "--single-transaction",
            f"--dbname={url}",
            str(directory / DUMP_FILE),
        ],
        "The backup could not be loaded ({}). Nothing was changed; try another backup.",
    )
    db = await Database.open(url)
    try:
        await apply_migrations(db)  # the backup may be an older release's
        await delete_binding(db)  # the restored home has a Temporal of its own
        await reconciliation.pause_all(db)
    finally:
        await db.close()


@asynccontextmanager
async def _open_database_url(home: Path) -> AsyncIterator[str]:
    if runtime := find_runtime(home):
        yield runtime.database_url
    else:
        async with run_servers(home, with_temporal=False) as servers:
            yield servers.database_url


def _get_embedded_home(settings: Settings) -> Path:
    if settings.database_url:
        raise InvalidInput("This is for the embedded Postgres, and database_url is set. Use pg_dump and pg_restore.")
    return settings.home


def _check_empty(home: Path) -> None:
    if any((home / "postgres").glob("*")):
        raise Conflict(f"{home} already holds data. Set TASKLOOM_HOME to a new directory, and restore there.")


def _is_backup(file: Path) -> bool:
    try:
        with zipfile.ZipFile(file) as archive:
            return archive.comment == ARCHIVE_COMMENT and DUMP_FILE in archive.namelist()
    except zipfile.BadZipFile, OSError, ValueError, NotImplementedError:
        return False


def _check_archive(file: Path) -> None:
    if not file.is_file():
        raise InvalidInput(f"There is no file {file}. Name one that `taskloom backup` wrote.")
    with suppress(zipfile.BadZipFile, zlib.error, EOFError, ValueError, RuntimeError), zipfile.ZipFile(file) as archive:
        if _is_backup(file) and archive.testzip() is None:
            return
    raise InvalidInput(f"{file} is damaged, or is not a taskloom backup. Nothing was changed; try another backup.")
