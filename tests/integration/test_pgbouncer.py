"""taskloom behind PgBouncer, and the checks of `database_url` that need a server."""

import asyncio
import os
import shutil
import socket
import subprocess
from urllib.parse import parse_qs, urlsplit

import pytest
from support.cli import Cli
from support.common import DONE, find_free_port, script, until
from temporalio.client import Client as Temporal

from taskloom.client import Client
from taskloom.domain.errors import InvalidInput
from taskloom.embedded.postgres import _get_unprivileged_launcher
from taskloom.server.telegram import poll_bots
from taskloom.store.database import Database
from taskloom.store.telegram import open_poller_locks

POOL_MODES = ("session", "transaction", "statement")
POLLING_DATABASE = "polling"


@pytest.fixture(scope="module")
def pooler_url(stack, tmp_path_factory):
    """The URL of a PgBouncer before the stack's Postgres, without its database: one of `POOL_MODES`."""
    if not (program := shutil.which("pgbouncer", path=f"{os.environ['PATH']}:/usr/sbin")):
        pytest.skip("PgBouncer is not installed")
    postgres, port, directory = (
        urlsplit(stack.runtime.database_url),
        find_free_port(),
        tmp_path_factory.mktemp("pooler"),
    )
    target = f"host={parse_qs(postgres.query)['host'][0]} dbname=postgres user={postgres.username}"
    databases = [f"{mode} = {target} pool_mode={mode}" for mode in POOL_MODES]
    databases.append(f"{POLLING_DATABASE} = {target} dbname={POLLING_DATABASE} pool_mode=session")
    options = ["listen_addr = 127.0.0.1", f"listen_port = {port}", "unix_socket_dir =", "auth_type = any"]
    (config := directory / "pgbouncer.ini").write_text("\n".join(["[databases]", *databases, "[pgbouncer]", *options]))
    launcher, _ = _get_unprivileged_launcher()  # PgBouncer refuses to run as root

    def is_listening():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    with subprocess.Popen([*launcher, program, "--quiet", config]) as process:
        try:
            until(is_listening)
            yield f"postgresql://{postgres.username}@127.0.0.1:{port}"
        finally:
            process.kill()


async def test_session_mode_runs_tasks_and_delivers_notifications(stack, pooler_url):
    settings = stack.settings.model_copy(update={"database_url": f"{pooler_url}/session?connect_timeout=30"})
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TEMPORAL_ADDRESS", stack.runtime.temporal_address)
        connected = await Client.connect(settings=settings)
    async with connected as client, client.backend.db.subscribe("pooler_test") as notifications:
        await client.backend.db.notify("pooler_test", "key")
        assert (await asyncio.wait_for(notifications.get(), 60)).key == "key"
        assert (await client.tasks.wait((await client.tasks.create(script(DONE))).id, timeout=60)).result == "done"


async def test_session_mode_gives_a_telegram_bot_to_one_server_at_a_time(pooler_url):
    db = await Database.open(f"{pooler_url}/session")
    async with open_poller_locks(db) as second:
        async with open_poller_locks(db) as first:
            assert (await first.try_acquire("pooled bot"), await second.try_acquire("pooled bot")) == (True, False)
        async with asyncio.timeout(60):
            while not await second.try_acquire("pooled bot"):
                await asyncio.sleep(0.02)
    await db.close()


async def test_session_mode_polls_telegram(stack, pooler_url, telegram, sql):
    sql(f"create database {POLLING_DATABASE}")  # or the shared stack's server could poll the bot
    settings = stack.settings.model_copy(update={"database_url": f"{pooler_url}/{POLLING_DATABASE}"})
    bot, temporal = telegram.new_bot(), await Temporal.connect(stack.runtime.temporal_address)
    async with await Client.connect(settings=settings, temporal_client=temporal) as client:
        polling = asyncio.create_task(poll_bots(client.backend))
        chat = {"bot_token": bot.token, "chat_id": bot.user, "users": {bot.user: "local"}}
        await client.streams.put("phone", telegram=chat)
        bot.send_text("/task list")
        try:
            await asyncio.to_thread(until, lambda: bot.sent)
        finally:
            polling.cancel()
            await asyncio.wait([polling])
    sql(f"drop database {POLLING_DATABASE} with (force)")


@pytest.mark.parametrize("mode", POOL_MODES[1:])
def test_other_modes_are_rejected_at_start_with_the_fix(stack, pooler_url, mode):
    cli = Cli(stack.env, TASKLOOM_DATABASE_URL=f"{pooler_url}/{mode}", TEMPORAL_ADDRESS=stack.runtime.temporal_address)
    for command in ("worker", "migrate"):
        assert "pool_mode = session" in cli.run_failing(command)


async def test_libpq_parameters_take_effect_and_an_unknown_one_is_named(stack):
    url = stack.runtime.database_url
    db = await Database.open(f"{url}&channel_binding=prefer&fallback_application_name=a+b&options=-c%20work_mem%3D7MB")
    assert tuple(await db.fetchrow("select current_setting('application_name'), current_setting('work_mem')")) == (
        "a+b",
        "7MB",
    )
    await db.close()
    with pytest.raises(InvalidInput, match="connection_limit"):
        await Database.open(f"{url}&connection_limit=5")


async def test_an_old_postgres_is_rejected_by_name(stack, monkeypatch):
    monkeypatch.setattr("taskloom.store.connection.MIN_POSTGRES_VERSION", 99)
    with pytest.raises(InvalidInput, match=r"names Postgres \d+, and taskloom needs Postgres 99 or newer"):
        await Database.open(stack.runtime.database_url)
