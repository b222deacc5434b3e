"""Typed results, retries and deletion."""

import asyncio

import pytest
from pydantic import BaseModel
from support.common import DONE, LOOKUP, call, generate_name, ok, say, script, until
from support.task_queues import concurrent_scenario
from temporalio.service import RPCError
from temporalio.testing import ActivityEnvironment

from taskloom.activities.reconciliation import ReconciliationActivities

COUNT = {"type": "object", "properties": {"count": {"type": "integer"}}, "required": ["count"]}


class CountResult(BaseModel):
    count: int


def retry_task(api, task_id, **changes):
    return ok(api.post(f"/tasks/{task_id}/retry", json=changes))["id"]


async def test_a_typed_result_is_repaired_twice(client, model):
    intent = script(say("three"), say('{"count": "3"}'), say('```json\n{"count": 3}\n```'))
    task = await client.tasks.wait((await client.tasks.create(intent, output_type=CountResult)).id)
    assert CountResult.model_validate(task.output) == CountResult(count=3)
    assert "At count" in model.requests(intent)[2]["body"]["messages"][-1]["content"]


def test_a_third_mismatch_fails_and_a_retry_gets_new_repairs(api):
    failed = api.reach(
        api.create(script(say("no") | {"repeat": 4}, say('{"count": 1}')), output_schema=COUNT), "failed"
    )
    assert (failed["error_code"], failed["rounds"], failed["result"]) == ("invalid_output", 3, None)
    assert api.reach(retry_task(api, failed["id"]), "completed")["output"] == {"count": 1}


def test_a_schema_that_cannot_work_is_refused(api, receiver):
    for schema in ({"type": "whole"}, {"$ref": "#/missing"}, {"$ref": receiver.url}):
        assert api.post("/tasks", json={"intent": "x", "output_schema": schema}).status_code == 400


def test_a_retry_with_a_higher_limit_repeats_nothing(user, api, model, tmp_path):
    effects, stream = tmp_path / "effects", generate_name()
    intent = script(call("append_line", path=str(effects), line="once"), LOOKUP, DONE)
    failed = api.reach(api.create(intent, max_rounds=1, stream_id=stream), "failed")
    assert f"taskloom task retry {failed['id'][:12]}" in api.messages(stream)[0]["text"]
    assert user.post(f"/tasks/{failed['id']}/retry").status_code == 404
    retry = api.reach(retry_task(api, failed["id"][:12], max_rounds=5, model="priced"), "completed")
    assert (retry["retry_of"], retry["model"], effects.read_text()) == (failed["id"], "priced", "once\n")
    assert [request["step"] for request in model.requests(intent)] == [0, 1, 2]
    assert api.post(f"/tasks/{retry['id']}/retry").status_code == 409


def test_a_fresh_retry_starts_over(api, tmp_path):
    effects = tmp_path / "effects"
    intent = script(call("append_line", path=str(effects), line="once"), LOOKUP, DONE)
    failed = api.reach(api.create(intent, max_rounds=1), "failed")
    api.reach(retry_task(api, failed["id"], max_rounds=5, fresh=True), "completed")
    assert effects.read_text() == "once\nonce\n"


def test_a_retry_asks_an_unanswered_question_again(api):
    task_id = api.create(script(call("ask_user", question="Which?"), say("{last}")))
    api.reach(task_id, "waiting_input")
    ok(api.post(f"/tasks/{task_id}/cancel"))
    api.reach(task_id, "cancelled")
    retry = api.reach(retry_task(api, task_id), "waiting_input")
    ok(api.reply(retry["id"], "that one"))
    assert api.reach(retry["id"], "completed")["result"] == "that one"


def test_a_retry_after_giving_up_asks_the_model_again(api):
    failed = api.reach(api.create(script(call("fail_task", reason="locked"), DONE)), "failed")
    assert api.reach(retry_task(api, failed["id"]), "completed")["result"] == "done"


@concurrent_scenario
def test_deleting_leaves_nothing(queue):
    api = queue.api
    task = api.finish(call("lookup", key="k", size=50_000), DONE)
    assert api.delete(f"/tasks/{api.create('Later', delay_seconds=600)}").status_code == 409
    ok(api.delete(f"/tasks/{task['id']}"))
    assert api.get(f"/tasks/{task['id']}").status_code == 404
    for table in ("journal", "outputs", "messages"):
        assert queue.run_query(f"select from taskloom.{table} where task_id = $1", task["id"]) == []

    async def wait_for_history_deletion(client):
        with pytest.raises(RPCError, match="not found"):
            async with asyncio.timeout(120):  # Temporal deletes in the background
                while await client.backend.temporal.get_workflow_handle(task["workflow_id"]).describe():
                    await asyncio.sleep(0.5)

    queue.run_with_client(wait_for_history_deletion)


def test_a_subtask_is_kept_until_its_paused_parent_has_read_it(user, model):
    held = script(say("from the child") | {"hold": True})
    parent = user.create(script(call("subagent_create", intent=held, wait=True), say("{last}")))
    child = user.reach(parent, "waiting_input")["waiting_for"]
    ok(user.post(f"/tasks/{parent}/pause"))
    user.reach(parent, "paused")
    model.release(held)
    user.reach(child, "completed")
    assert user.delete(f"/tasks/{child}").status_code == 409
    ok(user.post(f"/tasks/{parent}/resume"))
    assert "from the child" in user.reach(parent, "completed")["result"]
    ok(user.delete(f"/tasks/{child}"))


async def test_retention_removes_only_what_is_old(api, client, sql, stack):
    old, recent = api.finish(DONE)["id"], api.finish(DONE)["id"]
    sql("update taskloom.tasks set finished_at = now() - interval '31 days' where id = $1", old)
    async with await stack.connect(retention_days=30) as retention_client:
        await ActivityEnvironment().run(ReconciliationActivities(retention_client.backend).delete_expired_data)
    until(lambda: api.get(f"/tasks/{old}").status_code == 404)
    assert api.task(recent)["result"] == "done"


@pytest.mark.parametrize(
    ("fields", "status"),
    [({}, 200), ({"title": "t" * 1001}, 413), ({"agent_id": "absent"}, 404), ({"output_schema": {"type": "x"}}, 400)],
)
def test_validating_a_task_stores_nothing(user, fields, status):
    assert user.post("/tasks/validate", json={"intent": "hello"} | fields).status_code == status
    assert ok(user.get("/tasks"))["tasks"] == []
