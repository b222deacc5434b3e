"""Fixtures for every test. One stack and one scripted model serve each of the two test processes.

    from support.common import DONE, call, ok, say, script, until

    def test_rest(api, model):                       # blocking REST, as the admin `local`
        intent = script(call("ask_user", question="Which?"), say("{last}"))
        task_id = api.create(intent)
        api.reach(task_id, "waiting_input")
        ok(api.reply(task_id, "blue"))
        assert "blue" in api.reach(task_id, "completed")["result"]
        assert len(model.requests(intent)) == 2

    async def test_python(client, sql): ...          # the Python client; sql("SELECT ... $1", value) gives rows

The stack is shared, so a test that counts or lists things takes `user`, a fresh account, or calls
`stack.account("admin")`. Only admins' tasks get the tools in user_tools.py, but for `lookup`.
A test that kills processes or needs other settings takes `new_stack`: `new_stack(max_rounds=2).up("--no-worker")`.
`queue` is cheaper: a task queue of the test's own on the shared stack, whose workers it starts and kills.
`taskloom.testing.scripts` lists what a script can do; prefer `"hold": True` and `model.release(intent)` to delays.
"""

import asyncio
import contextlib
import gc
import signal
from functools import partial

import pytest
from support.common import PUBLIC_URL, TOOLS, Receiver, run_query
from support.task_queues import IsolatedTaskQueue, get_scenario, run_scenarios
from support.telegram_server import TelegramServer

from taskloom.testing import Stack

pytest_plugins = ["support.conversations", "taskloom.testing.plugin"]

# A background job inherits SIGINT as ignored, and would pass that on to the commands that tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Imports create objects that last for the whole run, so the garbage collector need not traverse them."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """A file's tests share its fixtures, and the overlapped ones all run at once, so each set stays in one process."""
    for item in items:
        item.add_marker(pytest.mark.xdist_group("overlapped" if get_scenario(item) else item.path.stem))


@pytest.fixture(scope="session")
def telegram():
    with TelegramServer() as server:
        yield server


@pytest.fixture(scope="session")
def taskloom_settings(telegram, taskloom_model):
    return {
        "telegram_api_url": telegram.url,
        "tools": TOOLS,
        "max_concurrent_tasks": 50,
        "public_url": PUBLIC_URL,
        "model_prices": {"priced": {"input": 1000, "output": 2000}},
        "providers": {"claude": {"base_url": taskloom_model.base_url, "api": "anthropic"}},
    }


@pytest.fixture(scope="session")
def model(taskloom_model):
    return taskloom_model


@pytest.fixture(scope="session")
def stack(taskloom_stack):
    return taskloom_stack


@pytest.fixture(scope="session")
def api(stack):
    return stack.api


@pytest.fixture
def user(stack):
    return stack.account()


@pytest.fixture(scope="session")
async def client(stack):
    async with await stack.connect() as connected:
        yield connected


@pytest.fixture(scope="session")
def sql(stack):
    return partial(run_query, stack)


@pytest.fixture
def receiver():
    with Receiver() as running:
        yield running


@pytest.fixture
def new_stack(model, telegram):
    """Makes stacks of the test's own, not yet started."""
    defaults = {"tools": TOOLS, "telegram_api_url": telegram.url}
    with contextlib.ExitStack() as cleanup:
        yield lambda **settings: cleanup.enter_context(Stack(model, **defaults | settings))


@pytest.fixture
def no_second_reconciliation(monkeypatch):
    """For a Worker inside a test. The shared stack already reconciles every queue."""
    monkeypatch.setattr("taskloom.connections.backend.Backend.start_reconciliation", lambda _: asyncio.sleep(0))


@pytest.fixture
def queue(stack, model):
    with IsolatedTaskQueue(stack, model) as isolated_queue:
        yield isolated_queue


@pytest.fixture(scope="session")
def scenario_results(request, stack, model):
    return run_scenarios(request.session.items, stack, model)
