"""An accepted delivery keeps its status and reaches a task, whatever happens between its 202 and its dispatch."""

import json

from support.common import DONE, call, generate_name, ok, say, script
from support.webhooks import Hook

from taskloom.client.trigger_dispatch import dispatch_deliveries
from taskloom.client.trigger_intake import receive_delivery
from taskloom.store import triggers

SLEEP = call("sleep", seconds=3600)


async def store_deliveries(client, hook, *issues):
    """Store a delivery for each of `issues` without dispatching it, and return the statuses of the responses."""
    headers = {"authorization": f"Bearer {hook.secret}"}
    bodies = [json.dumps({"issue": issue}).encode() for issue in issues]
    return [(await receive_delivery(client.backend, hook.id, headers, body)).receipt.status for body in bodies]


async def test_the_response_to_a_delivery_with_a_thread_key_has_its_final_status(user, client):
    hook = Hook(user, prompt=script(SLEEP | {"repeat": 5}, DONE), thread_key_expression="body.issue", max_per_hour=2)
    expected = ["accepted", "accepted", "accepted", "rate_limited", "accepted"]
    assert await store_deliveries(client, hook, 1, 1, 2, 3, 2) == expected
    await dispatch_deliveries(client.backend, hook.id)
    assert [hook.dispatch({"issue": issue})["status"] for issue in (1, 3)] == ["accepted", "rate_limited"]
    deliveries = hook.list_deliveries()[:5]
    first_id, second_id = deliveries[0]["id"], deliveries[2]["id"]
    assert [delivery["status"] for delivery in deliveries] == expected
    assert [delivery["task_id"] for delivery in deliveries] == [first_id, first_id, second_id, None, second_id]


async def test_an_accepted_delivery_whose_task_ended_before_its_dispatch_waits_for_max_per_hour(user, client, sql):
    hook = Hook(user, prompt=script(SLEEP, DONE), thread_key_expression="body.issue", max_per_hour=1)
    task_id = user.reach(hook.dispatch({"issue": 1})["task_id"], "waiting_input")["id"]
    async with client.backend.db.transaction() as transaction:
        # The lock keeps reconciliation from dispatching the delivery until the task has ended.
        parsed = {"thread_key": "1", "headers": {}, "is_filtered": False}
        await triggers.lock_trigger(transaction, hook.id)
        query = "select stored_status from taskloom.store_delivery(md5($1), $1, '{}', $2, '{}')"
        assert await transaction.fetchval(query, hook.id, parsed) == "accepted"
        ok(user.post(f"/tasks/{task_id}/cancel"))
        user.reach(task_id, "cancelled")
    await dispatch_deliveries(client.backend, hook.id)
    delivery = hook.list_deliveries()[1]
    assert (delivery["status"], delivery["is_pending"]) == ("accepted", True) and "max_per_hour" in delivery["error"]
    hook.update(max_per_hour=2)
    assert user.task(hook.list_deliveries()[1]["task_id"])["previous_task_id"] == task_id


async def test_a_thread_whose_host_is_offline_delays_no_other_thread(stack, user, client, sql, tmp_path):
    stack.host(user, tmp_path)
    hook = Hook(user, prompt=script(DONE), thread_key_expression="body.issue")
    task = user.reach(hook.dispatch({"issue": 1})["task_id"], "completed")
    offline_host = ok(user.post("/hosts", json={"name": "laptop"}))
    sql(
        "update taskloom.tasks set spec = spec || $2 where id = $1",
        task["id"],
        json.dumps({"host_id": offline_host["id"]}),
    )
    await store_deliveries(client, hook, 1, 1, 2)
    await dispatch_deliveries(client.backend, hook.id)
    _, *blocked, other = hook.list_deliveries()
    assert [(delivery["is_pending"], "offline" in delivery["error"]) for delivery in blocked] == [(True, True)] * 2
    user.reach(other["task_id"], "completed")
    ok(user.delete(hook.path))


def test_a_trigger_with_a_command_check_cannot_lose_its_execution_target(user):
    hook = Hook(user, prompt="Triage", checks=[{"command": "true"}])
    response = user.patch(hook.path, json={"execution_target": "none"})
    assert (response.status_code, "needs a shell" in response.text) == (400, True)


def test_a_fresh_retry_can_read_a_long_payload_to_its_end(user, model):
    hook = Hook(user, prompt=(prompt := generate_name()))
    model.on(prompt, call("fail_task", reason="Not now"))
    task_id = user.reach(hook.dispatch({"log": "x" * 200_000, "last": "the end"})["task_id"], "failed")["id"]
    model.on(prompt, call("read_output", output_id=task_id[:12], offset=200_000), say("{last}"))
    retry = ok(user.post(f"/tasks/{task_id}/retry", json={"fresh": True}))
    assert "the end" in user.reach(retry["id"], "completed")["result"]
