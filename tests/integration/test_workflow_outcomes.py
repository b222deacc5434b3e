"""`AgentTask` as a Temporal client sees it: its outcome, the `record` query, the `reply` update and a reset."""

import asyncio
import uuid

import pytest
from support.common import DONE, call, ok, say, script, until
from support.temporal_workflows import get_failure, get_handle, reset_workflow
from temporalio.client import WorkflowExecutionStatus, WorkflowUpdateFailedError
from temporalio.worker import Replayer, UnsandboxedWorkflowRunner

from taskloom.connections.temporal import DATA_CONVERTER
from taskloom.worker import WORKFLOWS

ASK = call("ask_user", question="Which region?")


async def replay_workflow(handle):
    replayer = Replayer(workflows=WORKFLOWS, data_converter=DATA_CONVERTER, workflow_runner=UnsandboxedWorkflowRunner())
    await replayer.replay_workflow(await handle.fetch_history())


async def get_update_error(handle, *arguments):
    with pytest.raises(WorkflowUpdateFailedError) as failure:
        await handle.execute_update("reply", args=arguments)
    return failure.value.cause


def wait_for_next_question(api, task_id, previous_id):
    return until(lambda: (question := api.task(task_id)["question"]) and question["id"] != previous_id and question)


async def test_a_completed_workflow_returns_the_result_and_the_output(api, client):
    task = api.finish(say('{"amount": 17, "note": null}'), output_schema={"type": "object"})
    handle, output = get_handle(client, task), {"amount": 17, "note": None}
    expected = {"status": "completed", "result": task["result"], "output": output, "truncated": False}
    assert await handle.result() == expected | {"task_id": task["id"]}
    assert (await handle.query("record")).items() >= expected.items()
    await replay_workflow(handle)


async def test_a_result_that_is_too_large_for_history_is_marked(api, client, model):
    model.on(intent := f"Write a lot {uuid.uuid4()}", say(f'["{"x" * 300_000}"]'))
    task = api.reach(api.create(intent, output_schema={"type": "array"}), "completed")
    handle = get_handle(client, task)
    result = await handle.result()
    assert (result["truncated"], result["output"]) == (True, None) and task["result"].startswith(result["result"][:-1])
    assert (await handle.query("record"))["truncated"] and len(task["output"][0]) == 300_000


async def test_a_failed_task_fails_its_workflow_with_the_error_code(api, client):
    task = api.reach(api.create(script(call("fail_task", reason="No such order."))), "failed")
    error = await get_failure(handle := get_handle(client, task))
    assert (error.type, error.message, error.non_retryable) == ("agent_failed", task["error"], True)
    assert error.details[0]["task_id"] == task["id"] and not error.failure.stack_trace
    await replay_workflow(handle)


@pytest.mark.parametrize("cause", ["request", "timeout", "temporal"])
async def test_a_cancelled_tasks_workflow_is_canceled(api, client, cause):
    task = api.task(api.create(script(ASK, DONE), ask_timeout_min=0.002 if cause == "timeout" else 10))
    handle = get_handle(client, task)
    if cause != "timeout":
        api.reach(task["id"], "waiting_input")
        await (handle.cancel() if cause == "temporal" else client.tasks.cancel(task["id"]))
    await get_failure(handle)
    assert (await handle.describe()).status is WorkflowExecutionStatus.CANCELED
    assert api.task(task["id"])["status"] == "cancelled"
    await replay_workflow(handle)


async def test_the_reply_update_reports_the_question_or_the_reason(api, client):
    task = api.reach(api.create(script(ASK, ASK, say("{last}"))), "waiting_input")
    handle, first_id = get_handle(client, task), task["question"]["id"]
    assert await handle.execute_update("reply", "north") == {"question_id": first_id}
    second_id = wait_for_next_question(api, task["id"], first_id)["id"]
    for arguments, expected in [
        ((), "no text"),
        ((" ",), "empty"),
        (({"text": "south", "question_id": 5},), "question_id must be a string"),
        (({"text": "south", "question_id": first_id},), f"now asks {second_id}"),
    ]:
        assert expected in (await get_update_error(handle, *arguments)).message
    reply = {"text": 17, "question_id": second_id.upper()}
    assert await handle.execute_update("reply", reply) == {"question_id": second_id}
    assert (await handle.result())["result"] == "17"
    await replay_workflow(handle)


async def test_of_concurrent_updates_one_answers(api, client):
    task = api.reach(api.create(script(ASK, say("{last}"))), "waiting_input")
    handle, answers = get_handle(client, task), ["north", "south", "east"]
    results = await asyncio.gather(*(handle.execute_update("reply", text) for text in answers), return_exceptions=True)
    [accepted] = [text for text, result in zip(answers, results, strict=True) if isinstance(result, dict)]
    assert api.reach(task["id"], "completed")["result"] == accepted


async def test_the_reply_update_grants_no_approval(api, client, tmp_path):
    task_id = api.create(script(call("run_command", command="touch ran"), DONE), workspace=str(tmp_path))
    task = api.reach(task_id, "waiting_input")
    error = await get_update_error(get_handle(client, task), {"text": "yes", "question_id": task["question"]["id"]})
    assert error.type == "forbidden" and api.task(task_id)["question"] == task["question"]
    ok(api.post(f"/tasks/{task_id}/cancel"))


async def test_a_reset_repeats_no_round_and_no_answer(api, client, model):
    intent = script(ASK, ASK, ASK, ASK, say("{last}"))
    task = api.reach(api.create(intent), "waiting_input")
    handle, question = get_handle(client, task), task["question"]
    for send, name in [(handle.signal, "user_reply"), *[(handle.execute_update, "reply")] * 2]:
        await send(name, f"answer to {question['id']}")
        question = wait_for_next_question(api, task["id"], question["id"])
    await reset_workflow(client.backend.temporal, handle.id)
    assert await handle.execute_update("reply", "after the reset") == {"question_id": question["id"]}
    assert (await handle.result())["result"] == "after the reset"

    await reset_workflow(client.backend.temporal, handle.id)
    assert (await handle.result())["result"] == "after the reset"
    assert [request["step"] for request in model.requests(intent)] == [0, 1, 2, 3, 4]
