"""Downloading the embedded servers' programs."""

import json
import platform
from contextlib import suppress

import pytest
import rattler

from taskloom.domain.errors import Unavailable
from taskloom.embedded.postgres import get_postgres_program
from taskloom.embedded.programs import POSTGRES


@pytest.fixture
def download_attempts(tmp_path, monkeypatch):
    """An empty cache, and an installer whose first attempt fails. Lists whether each attempt found a directory."""
    monkeypatch.setattr("platformdirs.user_cache_path", lambda _: tmp_path)
    attempts, files = [], ["bin/postgres", "lib/libpq.so.5", "include/libpq-fe.h"]

    async def solve(*_, **__):
        return []

    async def install(_, directory, **__):
        attempts.append(directory.exists())
        for name in [*files, "conda-meta/postgresql.json"]:
            (directory / name).parent.mkdir(parents=True)
            (directory / name).write_text(json.dumps({"files": files}))
        if len(attempts) == 1:
            raise OSError("connection reset")

    monkeypatch.setattr(rattler, "solve", solve)
    monkeypatch.setattr(rattler, "install", install)
    return attempts


async def test_an_interrupted_download_starts_again(download_attempts):
    with pytest.raises(Unavailable, match=r"connection reset.*try again"):
        await POSTGRES.install()
    assert await POSTGRES.install() == await POSTGRES.install()
    assert download_attempts == [False, False]


@pytest.mark.parametrize(("name", "expected"), [("bin/postgres", 3), ("lib/libpq.so.5", 3), ("include/libpq-fe.h", 2)])
async def test_a_program_with_a_required_file_missing_is_downloaded_again(download_attempts, name, expected):
    with suppress(Unavailable):
        await POSTGRES.install()
    ((await POSTGRES.install()).parent / name).unlink()
    await POSTGRES.install()
    assert len(download_attempts) == expected


@pytest.mark.parametrize(("function_name", "value"), [("machine", "riscv64"), ("libc_ver", ("musl", "1"))])
async def test_an_unsupported_platform_error_names_the_fix(tmp_path, monkeypatch, function_name, value):
    monkeypatch.setattr("platformdirs.user_cache_path", lambda _: tmp_path)
    monkeypatch.setattr("sys.platform", "linux")
    monkeypatch.setattr(platform, function_name, lambda: value)
    with pytest.raises(Unavailable, match="TASKLOOM_DATABASE_URL"):
        await POSTGRES.install()


def test_a_home_stays_on_its_postgres_version(tmp_path):
    (tmp_path / "postgres").mkdir()
    (tmp_path / "postgres" / "PG_VERSION").write_text("17\n")
    assert get_postgres_program(tmp_path).major == "17"
