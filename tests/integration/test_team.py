"""docs/team.md, step by step, from empty servers."""

import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import httpx2
import pytest
from support.cli import Cli
from support.common import call, find_free_port, say, script, until

from taskloom.embedded import temporal
from taskloom.embedded.servers import run_servers

WORKER_PY = Path(__file__).parents[2] / "worker.py"


@pytest.fixture
async def empty_servers(tmp_path, monkeypatch):
    monkeypatch.setattr(temporal, "SEARCH_ATTRIBUTES", ())
    async with run_servers(tmp_path / "servers") as servers:
        yield {"TASKLOOM_DATABASE_URL": servers.database_url, "TEMPORAL_ADDRESS": servers.temporal_address}


def is_ready(url):
    with suppress(httpx2.TransportError):
        return httpx2.get(f"{url}/readyz", trust_env=False).is_success


def test_the_team_set_up(empty_servers, new_stack, tmp_path):
    stack = new_stack(secret_key="shared by all")
    client_env = dict(stack.env)  # without the database and Temporal addresses
    stack.env |= empty_servers
    operator = Cli(stack.env)

    assert "taskloom migrate" in operator.run_failing("migrate", "--check")
    assert "Temporal has the search attributes" in operator("migrate")
    assert operator("migrate", "--check") == "The database is up to date."
    admin_token = operator("account", "create", "ops", "--role", "admin", "--direct")

    ports = [find_free_port(), find_free_port()]
    first_url, second_url = (f"http://127.0.0.1:{port}" for port in ports)
    processes = [*(stack.spawn("serve", "--port", str(port)) for port in ports), stack.spawn("worker")]
    with subprocess.Popen([sys.executable, WORKER_PY], env=stack.env) as second_worker:
        try:
            until(lambda: is_ready(first_url) and is_ready(second_url), 120)
            admin = Cli(client_env, TASKLOOM_URL=first_url, TASKLOOM_TOKEN=admin_token)
            until(lambda: "workers: 2" in admin.run("doctor").out, 120)
            dev = Cli(client_env, TASKLOOM_URL=second_url, TASKLOOM_TOKEN=admin("account", "create", "dev"))

            (tmp_path / "commits.txt").write_text("three commits")
            host_env = {"HOME": str(tmp_path), "TASKLOOM_HOST_TOKEN": dev("host", "add", "laptop")}
            processes.insert(0, stack.spawn("host", "--url", first_url, env=client_env | host_env))
            until(lambda: dev.json("host", "list")[0]["online"])

            prompt = script(call("read_file", path="commits.txt"), say("{last}"))
            dev("schedule", "create", prompt, "--name", "digest", "--rrule", "FREQ=YEARLY")
            dev("schedule", "run", "digest")
            [task] = until(lambda: dev.json("task", "list", "--schedule", "digest"))
            assert dev("task", "watch", task["id"]) == "three commits"
            assert "dev" in admin("usage", "--by", "owner")
        finally:
            for process in [*processes, second_worker]:
                process.terminate()
    assert [process.wait(60) for process in [*processes, second_worker]] == [0] * 5
