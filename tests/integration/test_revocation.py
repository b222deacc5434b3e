"""Streams and long polls end as soon as their credential is revoked."""

import asyncio
import json

import httpx2
import pytest
from support.common import DONE, generate_name, ok, say, script

from taskloom.client import Client
from taskloom.domain.errors import Unauthorized
from taskloom.server.app import run_server
from taskloom.store import channels


@pytest.fixture(scope="module")
async def second_server(client):
    """The URL of a server in another process than the one that revokes."""
    async with run_server(client.backend, "127.0.0.1", 0) as url:
        yield url


@pytest.fixture
def admin(stack):
    return stack.account("admin")


@pytest.fixture
def held_task(user, model):
    """The id and group of a task that waits for the model. It is `user`'s, so removing `admin` does not end it."""
    intent, group = script(say("secret words") | {"hold": True}), generate_name()
    task_id = user.create(intent, group=group)
    user.reach(task_id, "running")
    yield task_id, group
    model.release(intent)


@pytest.fixture
async def session(second_server, admin):
    """Sends `admin`'s token and board cookie to `second_server`."""
    headers = {"Authorization": f"Bearer {admin.token}", "Origin": second_server}
    async with httpx2.AsyncClient(base_url=second_server, headers=headers, trust_env=False, timeout=60) as http:
        assert (await http.post("/sign-in", data={"token": admin.token})).status_code == 303
        yield http


@pytest.fixture
def poll_started(client, monkeypatch):
    """Set once a long poll on `second_server` has been authenticated and begins to wait."""
    started, subscribe = asyncio.Event(), client.backend.db.subscribe

    def record_subscription(*names, **options):
        if channels.SETTLED in names:
            started.set()
        return subscribe(*names, **options)

    monkeypatch.setattr(client.backend.db, "subscribe", record_subscription)
    return started


def rotate_token(api, account):
    ok(api.post(f"/accounts/{account.account['id']}/token"))


@pytest.mark.parametrize(
    ("path", "revocation"),
    [
        ("/live?task={}", "sign out"),
        ("/live?task={}", "rotate"),
        ("/live", "delete"),
        ("/v1/tasks/{}/events", "rotate"),
        ("/v1/tasks/{}/events", "delete"),
    ],
)
async def test_a_stream_ends_on_revocation(session, api, admin, held_task, monkeypatch, path, revocation):
    monkeypatch.setattr("taskloom.server.board.live.REFRESH_INTERVAL_SECONDS", 3600)
    async with asyncio.timeout(60), session.stream("GET", path.format(held_task[0])) as response:
        lines = response.aiter_lines()
        assert await anext(lines) == "event: status"
        if revocation == "sign out":
            await session.post("/sign-out")
        elif revocation == "rotate":
            rotate_token(api, admin)
        else:
            ok(api.delete(f"/accounts/{admin.account['id']}"))
        assert {line async for line in lines if line.startswith("event:")} <= {"event: status"}
    assert api.task(held_task[0])["status"] == "running"


async def test_signing_out_leaves_the_accounts_other_streams_open(session, admin, model):
    intent = script(DONE | {"hold": True})
    async with session.stream("GET", f"/v1/tasks/{admin.create(intent)}/events") as response:
        await session.post("/sign-out")
        model.release(intent)
        events = [json.loads(event.data) async for event in httpx2.EventSource(response) if event.data]
    assert events[-1]["status"]["status"] == "completed"


async def test_watch_raises_unauthorized(api, user, held_task):
    async with await Client.connect(url=user.url, token=user.token) as remote:
        events = remote.tasks.watch(held_task[0])
        await anext(events)
        rotate_token(api, user)
        with pytest.raises(Unauthorized):
            [event async for event in events]


@pytest.mark.parametrize("path", ["/v1/tasks/{0}/wait?seconds=30", "/v1/tasks/ended?group={1}&seconds=30"])
async def test_a_long_poll_ends_with_401(session, api, user, held_task, poll_started, path):
    poll = asyncio.create_task(session.get(path.format(*held_task), headers=user.headers))
    await poll_started.wait()
    rotate_token(api, user)
    assert (await poll).status_code == 401


async def test_a_waiting_mcp_call_is_refused(session, api, admin, held_task, poll_started):
    parameters = {"name": "subagent_status", "arguments": {"task_id": held_task[0], "wait": True}}
    body = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": parameters}
    poll = asyncio.create_task(
        session.post("/mcp", json=body, headers={"Accept": "application/json, text/event-stream"})
    )
    await poll_started.wait()
    rotate_token(api, admin)
    assert "The token is missing or not valid" in (await poll).text
