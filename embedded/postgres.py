"""Embedded Postgres. It listens on no port, only on a socket in a directory that only this user can access."""

import asyncio
import hashlib
import os
import pwd
import re
import shutil
import subprocess
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import replace
from pathlib import Path

from taskloom.domain.errors import Unavailable
from taskloom.embedded.process import ServerProcess, build_server_environment, stop_orphaned_server, supervise_server
from taskloom.embedded.programs import POSTGRES, Program

USER = "taskloom"
SOCKET_FILE = ".s.PGSQL.5432"
OPTIONS = {
    "listen_addresses": "",
    "unix_socket_permissions": "0700",
    "max_connections": "200",
    "timezone": "UTC",
    "jit": "off",
    "log_checkpoints": "off",
    "log_min_error_statement": "panic",  # a failed statement may hold a prompt
}


def get_postgres_program(home: Path) -> Program:
    """Return the major version that created the data in `home`, or the default for a new home."""
    version = home / "postgres" / "PG_VERSION"
    return replace(POSTGRES, major=version.read_text().strip()) if version.exists() else POSTGRES


def has_postgres_data(home: Path) -> bool:
    return (home / "postgres" / "PG_VERSION").exists()


def get_staging_directory(home: Path) -> Path:
    """Where a first start creates the database, so that an interruption leaves no partial one in `postgres/`."""
    return home / "postgres.new"


def check_postgres_data(home: Path) -> None:
    """Raise Unavailable if the home has been used and its database is gone."""
    if has_postgres_data(home):
        return
    data_directory, temporal_data = home / "postgres", home / "temporal"
    if data_directory.exists() and any(data_directory.iterdir()):
        raise Unavailable(
            f"{data_directory} is damaged: it has no PG_VERSION file. Restore the directory, or move it away and run "
            "`taskloom restore FILE` with a backup."
        )
    if temporal_data.exists() and not get_staging_directory(home).exists():
        raise Unavailable(
            f"The database in {data_directory} is missing, "
            f"although {temporal_data} shows that this home has been used. "
            "Put the directory back, set database_url if the home used your own Postgres, or run "
            f"`taskloom restore FILE` with a backup. To start again with no tasks, delete {temporal_data}."
        )


@asynccontextmanager
async def run_postgres(home: Path) -> AsyncIterator[tuple[ServerProcess, str]]:
    """Start Postgres on the data in `home`, and yield its process and URL."""
    bin_directory = await get_postgres_program(home).install()
    data_directory = home / "postgres"
    launcher, owner_uid = _get_unprivileged_launcher()
    await stop_orphaned_server(data_directory)
    if not has_postgres_data(home):
        await _create_database(home, [*launcher, str(bin_directory / "initdb")], owner_uid)
    if data_directory.stat().st_uid != owner_uid:
        for path in [data_directory, *data_directory.rglob("*")]:
            os.chown(path, owner_uid, -1, follow_symlinks=False)
    socket_directory = _create_socket_directory(home)
    # After a crash these hold a pid that may have been reused.
    for stale_file in (data_directory / "postmaster.pid", socket_directory / f"{SOCKET_FILE}.lock"):
        stale_file.unlink(missing_ok=True)
    options = [
        f"--{name}={value}" for name, value in (OPTIONS | {"unix_socket_directories": str(socket_directory)}).items()
    ]
    command = [*launcher, str(bin_directory / "postgres"), "-D", str(data_directory), *options]
    try:
        async with supervise_server(
            "Postgres", data_directory, lambda: command, ready="ready to accept connections"
        ) as child:
            yield child, f"postgresql://{USER}@/postgres?host={socket_directory}"
    finally:
        shutil.rmtree(socket_directory, ignore_errors=True)


async def run_program(command: Sequence[str], error_template: str) -> None:
    """Run `command`. On failure, raise Unavailable with its stderr in the `{}` of `error_template`."""
    result = await asyncio.to_thread(
        subprocess.run, command, env=build_server_environment(), cwd="/", stdin=subprocess.DEVNULL, capture_output=True
    )
    if result.returncode:
        raise Unavailable(error_template.format(" ".join(result.stderr.decode(errors="replace").split())[:300]))


async def _create_database(home: Path, initdb: Sequence[str], owner_uid: int) -> None:
    staging_directory = get_staging_directory(home)
    shutil.rmtree(staging_directory, ignore_errors=True)
    staging_directory.mkdir(mode=0o700)
    os.chown(staging_directory, owner_uid, -1)
    locale = ["--encoding=UTF8", "--locale=C", "--locale-provider=builtin", "--builtin-locale=C.UTF-8"]
    await run_program(
        [
            *initdb,
            "-D",
            str(staging_directory),
            f"--username={USER}",
            "--auth-local=trust",
            "--auth-host=reject",
            *locale,
        ],
        "The database could not be created ({}). Check the free disk space, or set TASKLOOM_HOME to a local directory.",
    )
    staging_directory.rename(home / "postgres")


def _create_socket_directory(home: Path) -> Path:
    directory = home / "sockets"
    # A socket's path is limited to about 100 bytes, and commas and spaces are separators in a host list.
    if not re.fullmatch(r"[\w./-]{1,100}", str(directory / SOCKET_FILE), re.ASCII):
        directory = Path("/tmp") / f"taskloom-{os.geteuid()}-{hashlib.sha256(bytes(home)).hexdigest()[:16]}"
    directory.mkdir(mode=0o700, exist_ok=True)
    status = directory.lstat()
    if status.st_uid != os.geteuid() or status.st_mode & 0o077:
        raise Unavailable(f"{directory} is open to other users, so Postgres cannot listen there. Remove it.")
    return directory


def _get_unprivileged_launcher() -> tuple[list[str], int]:
    """Return the command prefix that runs Postgres as a non-root user, and the uid that must own its data."""
    if os.geteuid() != 0:
        return [], os.geteuid()
    nobody = pwd.getpwnam("nobody")
    in_namespace = ["unshare", "--user", f"--map-user={nobody.pw_uid}", f"--map-group={nobody.pw_gid}"]
    # Many containers forbid namespaces. The one capability lets it reach its programs and data in root's directories.
    as_nobody = [
        *("setpriv", f"--reuid={nobody.pw_uid}", f"--regid={nobody.pw_gid}", "--clear-groups"),
        *("--securebits=+no_setuid_fixup", "--inh-caps=+dac_override", "--ambient-caps=+dac_override"),
    ]
    for launcher, owner_uid in ((in_namespace, 0), (as_nobody, nobody.pw_uid)):
        if shutil.which(launcher[0]) and subprocess.run([*launcher, "true"], capture_output=True).returncode == 0:
            return launcher, owner_uid
    raise Unavailable(
        "Postgres refuses to run as root, and neither unshare nor setpriv works here. "
        "Run taskloom as another user, or set TASKLOOM_DATABASE_URL to your own Postgres."
    )
