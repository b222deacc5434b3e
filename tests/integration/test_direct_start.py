"""`AgentTask` started by a Temporal client, with a request as its input."""

import pytest
from support.common import DONE, call, generate_name, ok, say, script, until
from support.task_queues import IsolatedTaskQueue
from support.temporal_workflows import get_failure, get_handle, reset_workflow
from temporalio.api.common.v1 import Payload
from temporalio.client import WorkflowExecutionStatus
from temporalio.common import RawValue, RetryPolicy

from taskloom.activities.reconciliation import ReconciliationActivities

ASK = call("ask_user", question="Which region?")


@pytest.fixture(scope="module")
def owner(stack):
    return stack.account()


@pytest.fixture(scope="module")
def start(stack, model, client, owner):
    """Starts `AgentTask` on a queue whose worker has `owner` as its `temporal_start_account`."""
    with IsolatedTaskQueue(stack, model) as queue:
        queue.start_worker(temporal_start_account=owner.account["name"])

        def start_workflow(*arguments, **options):
            options = {"id": generate_name("order-"), "task_queue": queue.name} | options
            return client.backend.temporal.start_workflow("AgentTask", args=arguments, **options)

        yield start_workflow


def build_raw_json(text):
    return RawValue(Payload(metadata={"encoding": b"json/plain"}, data=text.encode()))


def list_tasks(api, handle):
    return [task for task in ok(api.get("/tasks"))["tasks"] if task["workflow_id"] == handle.id]


def wait_for_question(api, handle):
    return until(lambda: next((task for task in list_tasks(api, handle) if task["question"]), None))


async def test_it_fails_while_the_setting_is_unset(api, start):
    handle = await start({"intent": script(DONE)}, task_queue="taskloom")
    assert "temporal_start_account" in (await get_failure(handle)).message and list_tasks(api, handle) == []


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ((), "JSON object"),
        (("hello",), "JSON object"),
        ((b"\xff",), "JSON object"),
        ((build_raw_json('{"intent": '),), "cannot be read"),
        ((build_raw_json(f'{{"intent": "x", "metadata": {"[" * 199}{"]" * 199}}}'),), "nested"),
        ((build_raw_json("[" * 10_000 + "]" * 10_000),), "recursion"),
        (({},), "intent"),
        (({"intent": " "},), "intent"),
        (({"intent": "x", "max_rounds": "many"},), "max_rounds"),
        (({"intent": "x", "owner": "local"},), "owner"),
        (({"intent": "x", "idempotency_key": "k"},), "idempotency_key"),
        (({"intent": "x", "agent_id": "missing"},), "missing"),
    ],
)
async def test_invalid_input_fails_once_and_leaves_no_task(api, start, arguments, expected):
    handle = await start(*arguments, retry_policy=RetryPolicy())
    assert expected in (await get_failure(handle)).message and list_tasks(api, handle) == []


async def test_another_tasks_record_is_rejected(api, client, start):
    task = api.reach(api.create(script(ASK, DONE)), "waiting_input")
    assert "its own workflow" in (await get_failure(await start(await client.tasks.get(task["id"])))).message
    ok(api.reply(task["id"], "north"))
    api.reach(task["id"], "completed")


async def test_the_task_is_controlled_like_any_other_and_survives_a_reset(client, model, owner, start):
    intent = script(ASK, say("{last}"))
    handle = await start({"intent": intent, "priority": 5}, id=generate_name("a'b \"é"))
    task = wait_for_question(owner, handle)
    assert (task["owner"], task["priority"]) == (owner.account["id"], 5)
    await reset_workflow(client.backend.temporal, handle.id)
    ok(owner.reply(task["id"], "north"))
    assert (await get_handle(client, task).result())["result"] == "north"
    assert len(list_tasks(owner, handle)) == 1 and len(model.requests(intent)) == 2
    assert (await get_handle(client, task).describe()).search_attributes["TaskStatus"] == ["completed"]
    ok(owner.delete(f"/tasks/{task['id']}"))


async def test_task_queue_moves_the_workflow(client, owner, start):
    handle = await start({"intent": script(ASK, DONE), "task_queue": "taskloom"}, memo={"order": 17})
    task = wait_for_question(owner, handle)
    description = await get_handle(client, task).describe()
    assert (description.task_queue, description.search_attributes["TaskOwner"]) == ("taskloom", [task["owner"]])
    assert await description.memo() == {"order": 17, f"task-{task['id']}": task["id"]}
    ok(owner.post(f"/tasks/{task['id']}/cancel"))
    await get_failure(handle)


async def test_a_reused_workflow_id_keeps_its_tasks_apart(client, owner, start):
    first_handle = await start({"intent": script(ASK, DONE)})
    first = wait_for_question(owner, first_handle)
    await first_handle.terminate()
    second_handle = await start({"intent": script(ASK, say("second"))}, id=first_handle.id)
    second = until(lambda: (task := wait_for_question(owner, second_handle))["id"] != first["id"] and task)
    reconciliation = ReconciliationActivities(client.backend)
    while not await reconciliation._reconcile_task(first["id"]):
        pass
    await reconciliation._reconcile_task(second["id"])
    assert [owner.task(task["id"])["status"] for task in (first, second)] == ["cancelled", "waiting_input"]
    ok(owner.delete(f"/tasks/{first['id']}"))
    assert (await second_handle.describe()).status is WorkflowExecutionStatus.RUNNING
    await second_handle.execute_update("reply", "north")
    assert (await second_handle.result())["task_id"] == second["id"]
