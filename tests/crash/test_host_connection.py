"""Calls that are in flight while a host's connection drops or the machine is suspended."""

import asyncio
from types import SimpleNamespace

import pytest
from support.common import DONE, call, find_free_port, ok, script, until
from support.hosts import generate_sleep_command, get_tool_results, open_relay, wait_for_process_count
from websockets.asyncio.client import connect
from websockets.exceptions import ConnectionClosed

from taskloom.domain import host_call as calls
from taskloom.domain.errors import Unauthorized, Unavailable
from taskloom.hosts.connection import connect_host
from taskloom.hosts.dispatch import call_host
from taskloom.store import hosts

GATED_COMMAND = "echo run >> log; until [ -e gate ]; do sleep 0.02; done; echo passed; touch ended"


async def wait_until(condition):
    await asyncio.to_thread(until, condition)


@pytest.fixture
async def host(stack, user, tmp_path):
    """A host in this process, connected through a relay."""
    async with await stack.connect(user.account["name"]) as client, open_relay(user.url) as relay:
        record, connected = await client.hosts.create("laptop"), asyncio.Event()
        serving = asyncio.create_task(
            connect_host(f"http://{relay.address}", record.token, home=tmp_path, on_connected=connected.set)
        )

        def start_command(command, **options):
            request = calls.Request(operation=calls.RunCommand(command=command, timeout_seconds=600))
            return asyncio.create_task(call_host(client.backend.db, client.account.id, record.id, request, **options))

        def disconnect():
            relay.accepting.clear()
            relay.drop()

        await connected.wait()
        yield SimpleNamespace(
            id=record.id,
            client=client,
            relay=relay,
            serving=serving,
            start_command=start_command,
            disconnect=disconnect,
        )
        serving.cancel()
        await asyncio.gather(serving, return_exceptions=True)


@pytest.mark.parametrize("ends_while_disconnected", [False, True])
async def test_a_result_arrives_after_the_host_reconnects(host, tmp_path, ends_while_disconnected):
    running = host.start_command(GATED_COMMAND)
    await wait_until((tmp_path / "log").exists)
    host.disconnect()
    if not ends_while_disconnected:
        host.relay.accepting.set()
        await host.start_command("true")
    (tmp_path / "gate").touch()
    await wait_until((tmp_path / "ended").exists)
    host.relay.accepting.set()
    assert ((await running).text, (tmp_path / "log").read_text()) == ("passed\n[exit code 0]", "run\n")


def test_a_result_arrives_after_the_hosts_server_is_killed_and_restarted(stack, user, tmp_path):
    port, token = find_free_port(), ok(user.post("/hosts", json={"name": "laptop"}))["token"]
    env = {"PATH": stack.env["PATH"], "HOME": str(tmp_path), "TASKLOOM_HOST_TOKEN": token}
    server = stack.spawn("serve", "--port", str(port))
    host_process = stack.spawn("host", "--url", f"http://127.0.0.1:{port}", env=env)
    try:
        until(lambda: ok(user.get("/hosts/laptop"))["online"])
        task_id = user.create(
            script(call("run_command", command=GATED_COMMAND), DONE), permission_mode="bypassPermissions"
        )
        until((tmp_path / "log").exists)
        stack.stop(server, kill=True)
        (tmp_path / "gate").touch()
        server = stack.spawn("serve", "--port", str(port))
        user.reach(task_id, "completed")
    finally:
        stack.stop(host_process)
        stack.stop(server)
    assert (get_tool_results(user, task_id)[0], (tmp_path / "log").read_text()) == ("passed\n[exit code 0]", "run\n")


async def test_a_call_that_never_reached_the_host_is_sent_again(host, sql, tmp_path):
    host.relay.discarding.set()
    running = host.start_command("echo run >> log")
    await wait_until(lambda: sql("select 1 from taskloom.host_calls where (host_id, state) = ($1, 'sent')", host.id))
    host.relay.drop()
    host.relay.discarding.clear()
    assert ((await running).status, (tmp_path / "log").read_text()) == ("done", "run\n")


@pytest.mark.parametrize("cause", ["cancel", "offline_timeout", "revoked_token"])
async def test_a_command_that_is_no_longer_needed_stops_when_the_host_reconnects(host, cause):
    running = host.start_command(
        sleep := generate_sleep_command(), offline_timeout=3 if cause == "offline_timeout" else 60
    )
    await wait_for_process_count(sleep, 1)
    host.disconnect()
    if cause == "cancel":
        running.cancel()
        await asyncio.wait([running])
    else:
        if cause == "revoked_token":
            await host.client.hosts.delete(host.id)
        with pytest.raises(Unavailable, match="Outcome unknown"):
            await running
    await wait_for_process_count(sleep, 1)
    host.relay.accepting.set()
    await wait_for_process_count(sleep, 0)
    if cause == "revoked_token":
        with pytest.raises(Unauthorized):
            await host.serving


async def test_a_host_that_exits_ends_its_calls_without_the_offline_timeout(host):
    running = host.start_command(sleep := generate_sleep_command(), offline_timeout=3600)
    await wait_for_process_count(sleep, 1)
    host.serving.cancel()
    with pytest.raises(Unavailable, match="Outcome unknown"):
        await running
    await wait_for_process_count(sleep, 0)


async def test_a_wall_clock_jump_loses_neither_a_call_nor_the_host(host, user, model, sql, tmp_path):
    intent = script(DONE | {"hold": True})
    task_id = user.create(intent)
    running = host.start_command(GATED_COMMAND, task_id=task_id)
    await wait_until((tmp_path / "log").exists)
    sql("update taskloom.host_calls set start_by = start_by - interval '8 hours' where host_id = $1", host.id)
    sql("update taskloom.hosts set seen_at = seen_at - interval '8 hours' where id = $1", host.id)
    await hosts.delete_stale_calls(host.client.backend.db)
    assert (
        await host.client.hosts.select_execution_target("connected_host", None, None, None, need_host=True)
    ).host_id == host.id
    (tmp_path / "gate").touch()
    assert (await running).text == "passed\n[exit code 0]"
    model.release(intent)


async def test_a_host_without_the_required_capabilities_is_told_which(user):
    token = user.post("/hosts", json={"name": "old"}).json()["token"]
    address = user.url.replace("http", "ws") + calls.CONNECT_PATH
    async with connect(address, additional_headers={"Authorization": f"Bearer {token}"}, proxy=None) as socket:
        await socket.send('{"kind": "hello", "home": "/", "sandboxes": false}')
        with pytest.raises(ConnectionClosed, match=r"4401.*lacks resume_calls, file_versions\. Upgrade taskloom"):
            await socket.recv()
