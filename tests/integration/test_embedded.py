"""The embedded servers: starting, sharing, crashing and stopping."""

import json
import os
import shutil
import socket
import stat
import subprocess
from contextlib import suppress

import psutil
import pytest
from support.cli import Cli
from support.common import DONE, call, say, script, until

from taskloom.domain.errors import Unavailable
from taskloom.embedded.servers import run_servers
from taskloom.store.database import Database
from taskloom.testing.stack import COMMAND


def test_everything_listens_on_loopback_and_the_token_is_private(stack):
    up = psutil.Process(stack.server.pid)
    addresses = set()
    for process in [up, *up.children()]:
        with suppress(psutil.NoSuchProcess):
            addresses |= {
                connection.laddr.ip
                for connection in process.net_connections()
                if connection.status == psutil.CONN_LISTEN
            }
    assert addresses == {"127.0.0.1"}
    assert stat.S_IMODE((stack.home / "runtime.json").stat().st_mode) == 0o600


def test_a_second_up_and_a_taken_port_are_refused(stack, new_stack):
    assert "already running" in stack.cli("up").stderr
    with socket.create_server(("127.0.0.1", 0)) as listener:
        other = new_stack()
        result = other.cli("up", "--port", str(listener.getsockname()[1]))
    assert result.returncode == 1 and result.stderr.count("\n") == 1 and "--port" in result.stderr
    assert not (other.home / "postgres").exists()


def test_a_killed_up_blocks_nothing_and_two_runs_share_the_next_servers(new_stack, model):
    stack = new_stack(sandbox="off").up()
    waiting_task_id = stack.api.create(script(call("ask_user", question="Still there?"), DONE))
    stack.api.reach(waiting_task_id, "waiting_input")
    processes = psutil.Process(stack.server.pid).children(recursive=True)
    stack.server.kill()
    stack.server.wait()
    assert "taskloom up" in Cli(stack.env).run_failing("task", "create", "hello")

    intents = [script(say(word) | {"hold": True}) for word in ("one", "two")]
    options = {"env": stack.env, "stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "text": True}
    runs = [subprocess.Popen([*COMMAND, "run", intent], **options) for intent in intents]
    try:
        until(lambda: all(map(model.requests, intents)), 120)
        on_demand_up = psutil.Process(json.loads((stack.home / "runtime.json").read_text())["pid"])
        processes += [on_demand_up, *on_demand_up.children(recursive=True)]
        assert [task["id"] for task in Cli(stack.env).json("inbox")] == [waiting_task_id]
        assert "taskloom up" in Cli(stack.env).run_failing("run", "hello", "--detach")
        for intent, run, word in zip(intents, runs, ("one\n", "two\n"), strict=True):
            model.release(intent)
            assert (run.communicate(timeout=60)[0], run.returncode) == (word, 0)
    finally:
        for run in runs:
            run.kill()
    assert not (stack.home / "runtime.json").exists()
    until(lambda: not any(map(is_alive, processes)))
    assert {task["result"] for task in Cli(stack.env).json("task", "list")} == {"one", "two", None}


def is_alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


async def test_a_partly_initialised_home_with_special_characters_starts_and_a_server_exit_is_detected(tmp_path):
    home = tmp_path / ("Application Support, é? #" + "long" * 30)
    (home / "postgres.new").mkdir(parents=True)
    (home / "postgres.new" / "PG_VERSION").write_text("18")
    (home / "temporal").mkdir()
    (home / "temporal" / "temporal.db").write_text("cut off")
    (home / "temporal.new").touch()
    async with run_servers(home) as servers:
        db = await Database.open(servers.database_url)
        assert await db.fetchval("select 1") == 1
        await db.close()
        relay = next(child for child in servers.children if child.name == "Temporal").process
        [server] = psutil.Process(relay.pid).children()
        relay.kill()
        with pytest.raises(Unavailable, match=r"Temporal stopped.*temporal\.log"):
            await servers.watch()
    until(lambda: not is_alive(server))


@pytest.mark.skipif(os.geteuid() != 0 or not shutil.which("setpriv"), reason="only root has this problem")
async def test_root_runs_postgres_where_namespaces_are_forbidden(tmp_path, monkeypatch):
    which = shutil.which
    monkeypatch.setattr(shutil, "which", lambda name: name != "unshare" and which(name))
    async with run_servers(tmp_path, with_temporal=False) as servers:
        assert psutil.Process(servers.children[0].process.pid).username() == "nobody"
        db = await Database.open(servers.database_url)
        assert await db.fetchval("select 1") == 1
        await db.close()
