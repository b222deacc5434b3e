"""The Python client, which must behave the same directly and over HTTP, and a worker inside a program."""

import asyncio
import threading
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import pytest
from starlette.requests import Request
from support.common import DONE, LOOKUP, call, generate_name, say, script

from taskloom.agent import ToolContext, tool
from taskloom.client import Client
from taskloom.domain.errors import Conflict, Forbidden, InvalidInput, NotFound, Unauthorized, WrongShape
from taskloom.server.auth import authenticate_request
from taskloom.worker import Worker

HOLD = DONE | {"hold": True}


@pytest.fixture(params=["direct", "http"])
async def user_client(request, stack, user):
    connecting = stack.connect(user.account["name"]) if request.param == "direct" else None
    async with await (connecting or Client.connect(url=user.url, token=user.token)) as client:
        yield client


async def test_ask_answer_and_result(user_client):
    task = await user_client.tasks.create(script(call("ask_user", question="Which?"), say("{last}")), priority=5)
    assert (await user_client.tasks.wait(task.id[:8].upper())).question.text == "Which?"
    assert [waiting.id for waiting in await user_client.tasks.inbox()] == [task.id]
    await user_client.tasks.reply(task.id, "this")
    task = await user_client.tasks.wait(task.id)
    assert (task.status, task.result, task.priority) == ("completed", "this", 5)
    assert [message.role for message in await user_client.tasks.history(task.id)] == [
        "user",
        "assistant",
        "tool",
        "assistant",
    ]
    states = [event.status.status async for event in user_client.tasks.watch(task.id) if event.status]
    assert states == ["pending", "running", "waiting_input", "running", "completed"]


async def test_errors_are_equal_directly_and_over_http(user_client):
    for error, request_call in [
        (InvalidInput, user_client.tasks.create(" ")),
        (WrongShape, user_client.tasks.create("x", colour="red")),
        (NotFound, user_client.tasks.get("nonesuch")),
        (NotFound, user_client.tasks.create("x", agent_id="nonesuch")),
        (InvalidInput, user_client.tasks.list(status="sleepy")),
        (Forbidden, user_client.accounts.list()),
    ]:
        with pytest.raises(error):
            await request_call


async def test_one_key_makes_one_task(user_client):
    twins = await asyncio.gather(
        *(user_client.tasks.create("x", delay_seconds=600, idempotency_key="clé") for _ in range(4))
    )
    assert len({task.id for task in twins}) == len((await user_client.tasks.list()).tasks) == 1
    with pytest.raises(Conflict):
        await user_client.tasks.create("y", idempotency_key="clé")


async def test_a_batch(user_client, model):
    held = await user_client.tasks.create(script(HOLD), group="nightly")
    quick = [(await user_client.tasks.create(script(DONE), group="nightly")).id for _ in range(3)]
    since = datetime.now(UTC)
    other = await user_client.tasks.create("Later", delay_seconds=600)
    with pytest.raises(TimeoutError):
        await user_client.tasks.wait(held.id, timeout=0.05)
    ended = []
    async for task in user_client.tasks.as_completed(group="nightly"):
        ended.append(task)
        if len(ended) == 3:
            assert (await user_client.tasks.cancel_group("nightly")).cancelled == 1
    assert ({task.id for task in ended[:3]}, ended[3].status) == (set(quick), "cancelled")
    first = await user_client.tasks.list(group="nightly", limit=3)
    rest = await user_client.tasks.list(group="nightly", after=first.next_cursor)
    assert ([task.id for task in first.tasks + rest.tasks], rest.next_cursor) == ([*quick[::-1], held.id], None)
    assert [task.id for task in (await user_client.tasks.list(since=since, status=" Scheduled")).tasks] == [other.id]


async def test_agents(user_client, model):
    agent = await user_client.agents.create(name="Terse  one", instructions="Say little.", tools=["lookup"])
    with pytest.raises(Conflict):
        await user_client.agents.create(name="terse one")
    with pytest.raises(Forbidden):
        await user_client.agents.put(agent.id, mcp_servers=[{"name": "shell", "command": "sh"}])
    task = await user_client.tasks.wait((await user_client.tasks.create(script(DONE), agent_id="TERSE ONE")).id)
    request = model.requests(task.intent)[0]["body"]
    offered = {spec["function"]["name"] for spec in request["tools"]}
    assert offered == {"lookup", "ask_user", "fail_task", "finish_task", "read_output", "load_tools"}
    assert "Say little." in request["messages"][0]["content"]
    await user_client.agents.delete(agent.id[:8])
    assert [each.name for each in await user_client.agents.list()] == ["default"]


async def test_a_rotated_token_stops_working(user):
    async with await Client.connect(url=user.url, token=user.token) as old:
        rotated = await old.accounts.rotate_token(user.account["id"])
        with pytest.raises(Unauthorized):
            await old.accounts.whoami()
    async with await Client.connect(url=user.url, token=rotated.token) as new:
        assert (await new.accounts.whoami()).id == user.account["id"]


async def test_a_worker_inside_a_program(stack, no_second_reconciliation, monkeypatch):
    release_tool = threading.Event()

    @tool
    def charge(amount: int, context: ToolContext) -> dict:
        """Charge the customer."""
        context.deps.append((context.task_id, context.owner, context.metadata, amount))
        return {"key": context.idempotency_key}

    @tool(timeout=0.05)
    def hang() -> None:
        """Never answer."""
        release_tool.wait()

    monkeypatch.setenv("OPENAI_BASE_URL", stack.env["OPENAI_BASE_URL"])
    charges, intent = [], script(call("charge", amount=3), call("charge", amount=3), call("hang"), DONE)
    async with (
        await stack.connect(task_queue=generate_name()) as client,
        Worker(tools=[charge, hang], deps=charges, settings=client.backend.settings),
    ):
        task = await client.tasks.wait((await client.tasks.create(intent, metadata={"order": 7})).id)
        first, second, timed_out = [step.content for step in await client.tasks.history(task.id) if step.role == "tool"]
    release_tool.set()
    assert charges == [(task.id, "local", {"order": 7}, 3)] * 2
    assert first != second and "timed out" in timed_out


async def test_a_task_is_accepted_while_temporal_never_answers(stack, user, monkeypatch):
    monkeypatch.setattr("taskloom.connections.backend.RPC_TIMEOUT", timedelta(seconds=0.01))
    async with await stack.connect(user.account["name"]) as user_client:
        monkeypatch.setattr(user_client.backend.temporal, "start_workflow", lambda *_, **__: asyncio.Future())
        task = await asyncio.wait_for(user_client.tasks.create("Say ok"), 60)
    assert user.task(task.id)["intent"] == "Say ok"


async def test_the_last_messages_are_the_end_of_the_history(client):
    task = await client.tasks.wait((await client.tasks.create(script(LOOKUP | {"repeat": 6}, DONE))).id)
    history = await client.tasks.history(task.id)
    for count in (1, 3, 14, 50):
        assert await client.tasks.last_messages(task.id, count) == history[-count:]


async def test_a_request_context_has_the_actor_the_interface_and_the_traceparent(client, user):
    assert (client.context.account.id, client.context.interface) == ("local", "python")
    assert client.context.task_queue == client.backend.settings.task_queue
    assert client.with_interface("mcp").context.interface == "mcp"

    traceparent = "00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01"
    app = SimpleNamespace(state=SimpleNamespace(backend=client.backend))
    for header, expected in ((traceparent, traceparent), ("invalid", None)):
        headers = [(b"authorization", f"Bearer {user.token}".encode()), (b"traceparent", header.encode())]
        context = (await authenticate_request(Request({"type": "http", "app": app, "headers": headers}))).context
        assert (context.account.id, context.interface, context.traceparent) == (user.account["id"], "rest", expected)
