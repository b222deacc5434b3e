"""A home whose files are lost or damaged, or whose disk is full."""

import asyncio
import json
import os
import re
import shutil
import signal
from contextlib import nullcontext
from types import SimpleNamespace
from unittest.mock import AsyncMock

import httpx2
import pytest
from support.cli import Cli
from support.common import call, ok, run_query, say, script

from taskloom.client.readiness import check_readiness
from taskloom.domain.errors import Unavailable
from taskloom.embedded.process import ServerProcess
from taskloom.embedded.servers import Servers
from taskloom.server.app import create_app


def test_a_home_recovers_from_a_lost_key_a_truncated_temporal_db_and_a_lost_database(new_stack, tmp_path, capfd):
    stack = new_stack(sandbox="off").up()
    task_id = stack.api.create(script(call("ask_user", question="Which?"), say("{last}")))
    stack.api.reach(task_id, "waiting_input")
    ok(stack.api.put("/secrets/TOKEN", json={"value": "made-up-token"}))
    ok(stack.api.put("/streams/alerts", json={"webhook_url": "http://127.0.0.1:1/hook"}))
    Cli(stack.env)("backup", tmp_path / "home.zip")

    # Ctrl-C with an event stream open.
    with stack.api.stream("GET", f"/tasks/{task_id}/events") as events:
        events.raise_for_status()
        capfd.readouterr()
        stack.server.send_signal(signal.SIGINT)
        assert stack.server.wait(60) == 0
    shutdown_log = capfd.readouterr().err
    assert not re.search("(?i)error|traceback", shutdown_log), shutdown_log

    (stack.home / "secret.key").unlink()
    for journal in stack.home.glob("temporal/temporal.db-*"):
        journal.unlink()
    os.truncate(stack.home / "temporal/temporal.db", 8192)
    findings = {
        finding["check"]: finding for finding in json.loads(Cli(stack.env).run("doctor", "--no-probe", "--json").out)
    }
    assert (findings["data"]["state"], findings["secrets"]["state"]) == ("fail", "fail")
    assert "temporal.db is damaged" in findings["data"]["detail"]
    failed_start = stack.cli("up", "--port", "0")
    assert failed_start.returncode == 1 and "temporal.db is damaged" in failed_start.stderr
    for output in (failed_start.stderr, findings["secrets"]["detail"]):
        assert re.search(r"secret\.key is missing.*TOKEN.*stream alerts.*taskloom secret discard-unreadable", output)
    assert not (stack.home / "secret.key").exists()
    assert [path.stat().st_size for path in stack.home.glob("temporal.damaged-*/temporal.db")] == [8192]

    Cli(stack.env)("secret", "discard-unreadable")
    api = stack.up().api
    assert ok(api.get("/secrets")) == {"secrets": []}
    assert run_query(stack, "select destinations::text from taskloom.streams where name = 'alerts'")[0][0] == "{}"
    ok(api.reply(task_id, "blue"))
    assert "blue" in api.reach(task_id, "completed", 120)["result"]
    stack.stop(stack.server)

    shutil.rmtree(stack.home / "postgres")
    assert re.search("postgres is missing.*taskloom restore.*start again", Cli(stack.env).run_failing("migrate"))
    assert not (stack.home / "postgres").exists()
    Cli(stack.env)("restore", tmp_path / "home.zip")
    assert "Nothing was deleted" in Cli(stack.env).run("secret", "discard-unreadable").err


def test_a_process_with_another_key_neither_starts_nor_stores_secrets(stack, user, new_stack):
    ok(user.put("/secrets/KEPT", json={"value": "made-up-value"}))
    other = new_stack(database_url=stack.runtime.database_url, secret_key="another key")
    env = {"TEMPORAL_ADDRESS": stack.runtime.temporal_address}
    for command in (["worker"], ["serve", "--port", "0"]):
        result = other.cli(*command, env=env)
        assert result.returncode == 1 and re.search("secret_key setting.*cannot be decrypted: secret ", result.stderr)
    for command in (["secret", "set", "NEW"], ["stream", "set", "new", "--webhook-url", "http://127.0.0.1:1/hook"]):
        assert "not the original key" in Cli(other.env | env).run_failing(*command, stdin="value")


async def test_a_full_disk_is_logged_once_and_fails_readiness(client, tmp_path, monkeypatch, caplog):
    checks = asyncio.Queue()

    def report_full_disk(_):
        checks.put_nowait(None)
        return SimpleNamespace(f_frsize=4096, f_bfree=0, f_bavail=0, f_files=0, f_favail=0)

    monkeypatch.setattr(os, "statvfs", report_full_disk)
    servers = Servers(children=[ServerProcess("Server", SimpleNamespace(poll=lambda: None), tmp_path / "server.log")])
    watcher = asyncio.create_task(servers.watch())
    await checks.get()
    await checks.get()
    watcher.cancel()
    assert sum(f"The disk that holds {tmp_path} is full" in message for message in caplog.messages) == 1

    transport = httpx2.ASGITransport(create_app(client.backend, "127.0.0.1", servers.check_disk_space))
    async with httpx2.AsyncClient(transport=transport) as http:
        response = await http.get("http://127.0.0.1/readyz")
    assert response.status_code == 503 and "is full" in response.text


@pytest.mark.parametrize(
    ("age", "worker_count", "is_ready"), [(121, 1, False), (121, 0, True), (119, 1, True), (None, 1, True)]
)
async def test_stale_reconciliation_fails_readiness_only_while_workers_are_live(
    client, monkeypatch, age, worker_count, is_ready
):
    monkeypatch.setattr("taskloom.store.reconciliation.get_seconds_since_last_pass", AsyncMock(return_value=age))
    monkeypatch.setattr(client.backend, "count_live_workers", AsyncMock(return_value=worker_count))
    with nullcontext() if is_ready else pytest.raises(Unavailable, match="Upkeep last completed a pass 121 seconds"):
        await check_readiness(client.backend)
