"""Users' tools in threads and on the tool loop, and their results as text."""

import asyncio
import os
import sys
import threading
from contextlib import asynccontextmanager, closing
from dataclasses import dataclass

import pytest
from pydantic import BaseModel

from taskloom.domain.awake import awake_timeout
from taskloom.tools.loop_thread import enter_in_thread
from taskloom.tools.results import format_result
from taskloom.tools.user_code import UserCodeError, UserCodeRunner


@pytest.fixture
def runner():
    with closing(UserCodeRunner()) as user_code:
        yield user_code


class Scan(BaseModel):
    content: bytes


@dataclass
class Rename:
    name: str


class Unprintable:
    def __repr__(self):
        raise RuntimeError


def make_cycle():
    cycle = []
    cycle.append(cycle)
    return cycle


@pytest.mark.parametrize(
    "value, expected",
    [
        ({"count": 2, "tags": ("a",)}, '{"count":2,"tags":["a"]}'),
        (None, "null"),
        (b"\xffok", '"\\\\xffok"'),
        (Scan(content=b"\xff"), '{"content":"\\\\xff"}'),
        ([Rename(os.fsdecode(b"\xe9.txt"))], '[{"name":"\udce9.txt"}]'),
        ({b"\xff": 1}, "{b'\\xff': 1}"),
        (make_cycle(), '["..."]'),
    ],
    ids=range(7),
)
def test_any_result_becomes_text(value, expected):
    assert format_result(value) == expected


def test_a_result_with_no_text_form_is_reported_as_finished():
    assert not format_result(Unprintable()).startswith("Error")


@pytest.mark.parametrize(
    "error",
    [
        KeyboardInterrupt(),
        SystemExit(3),
        GeneratorExit(),
        asyncio.CancelledError(),
        BaseExceptionGroup("", [SystemExit()]),
    ],
    ids=lambda error: type(error).__name__,
)
async def test_a_base_exception_ends_only_its_call(runner, error):
    def raise_in_thread():
        raise error

    async def raise_on_loop():
        raise error

    for function in (raise_in_thread, raise_on_loop):
        with pytest.raises(UserCodeError) as raised:
            await runner.run_function(function, "key")
        assert raised.value.error is error


async def test_the_tool_loop_outlives_a_child_task_that_exits(runner):
    async def exit_process():
        sys.exit(1)

    async def await_child():
        await asyncio.create_task(exit_process())

    with pytest.raises(UserCodeError):
        await runner.run_function(await_child, "first")
    assert await runner.run_function(lambda: asyncio.sleep(0, "alive"), "second") == "alive"


async def test_generators_are_run_to_their_end(runner):
    def generate():
        yield b"\xff"

    async def generate_async():
        yield 1

    assert [await runner.run_function(function, "key") for function in (generate, generate_async)] == [
        '["\\\\xff"]',
        "[1]",
    ]


async def get_loop_id():
    return id(asyncio.get_running_loop())


async def start_blocking_call(runner, release):
    started = threading.Event()

    async def block():
        started.set()
        release.wait(60)

    blocking = asyncio.create_task(runner.run_function(block, "blocking"))
    await asyncio.to_thread(started.wait)
    return blocking


async def test_another_calls_blocking_does_not_count_against_a_timeout(runner):
    loop_id, release = await runner.run_function(get_loop_id, "first"), threading.Event()
    blocking = await start_blocking_call(runner, release)
    asyncio.get_running_loop().call_later(1.5, release.set)
    async with awake_timeout(1, lambda: runner.is_call_blocked("waiting")):
        assert not runner.is_call_blocked("blocking")
        assert await runner.run_function(get_loop_id, "waiting") == loop_id
    await blocking


async def test_a_cancelled_call_never_starts_and_one_that_blocks_for_ever_is_left_behind(runner, monkeypatch):
    monkeypatch.setattr("taskloom.tools.user_code._CLEANUP_SECONDS", 0)
    release, effects = threading.Event(), []

    async def act():
        effects.append("acted")

    blocking = await start_blocking_call(runner, release)
    queued = asyncio.create_task(runner.run_function(act, "queued"))
    await asyncio.sleep(0)
    for task in (queued, blocking):
        task.cancel()
        await asyncio.wait([task])
    spare_loop_id = await runner.run_function(get_loop_id, "next")
    release.set()
    while await runner.run_function(get_loop_id, "later") == spare_loop_id:
        await asyncio.sleep(0.01)
    assert effects == []


async def test_a_context_that_fails_in_its_thread_interrupts_the_block():
    is_inside_block = threading.Event()

    @asynccontextmanager
    async def fail_later():
        async def fail():
            await asyncio.to_thread(is_inside_block.wait)
            raise ConnectionError

        async with asyncio.TaskGroup() as group:
            group.create_task(fail())
            yield

    async def run_block():
        async with enter_in_thread(fail_later(), "test"):
            is_inside_block.set()
            await asyncio.Future()

    with pytest.RaisesGroup(ConnectionError):
        await asyncio.create_task(run_block())
