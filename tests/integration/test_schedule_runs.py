"""Occurrences, their runs, and the owner's alerts."""

import json
import sys

import pytest
from httpx2 import TransportError
from support.common import DONE, call, find_free_port, generate_name, ok, say, script, until
from support.schedules import RestSchedule, build_hourly_rule, list_message_kinds, shift_schedule_back, wait_until_async
from temporalio.api.taskqueue.v1 import TaskQueue
from temporalio.api.workflowservice.v1 import DescribeTaskQueueRequest
from temporalio.client import WorkflowExecutionStatus

from taskloom.activities.schedule_reconciliation import reconcile_schedules
from taskloom.testing.api import Api

ASKS = (call("ask_user", question="Ship it?"), DONE)
NO_SUCH_MODEL = DONE | {"fail": {"status": 404, "times": 99}}
IS_DUE = """select true from taskloom.scheduled_tasks
            where id = $1 and (next_due < now() + interval '1 minute' or last_run_at is not null)"""


async def list_poller_identities(client):
    temporal = client.backend.temporal
    request = DescribeTaskQueueRequest(namespace=temporal.namespace, task_queue=TaskQueue(name="taskloom"))
    return {poller.identity for poller in (await temporal.workflow_service.describe_task_queue(request)).pollers}


async def test_two_workers_two_servers_and_one_due_time_make_one_run_and_one_message(stack, client, user, model, sql):
    async def has_a_new_worker():
        return await list_poller_identities(client) - known

    known = await list_poller_identities(client)
    port = find_free_port()
    extra = [stack.worker(), stack.spawn("serve", "--port", str(port))]
    try:
        await wait_until_async(has_a_new_worker)
        with Api(f"http://127.0.0.1:{port}", user.token) as other:
            until(lambda: is_serving(other))
            prompt = script(DONE)
            scheduled = RestSchedule(user, prompt=prompt, model_override="big", reasoning_effort="high")
            # On a busy machine the start may have passed before the edit arrives.
            until(
                lambda: ok(other.patch(scheduled.path, json=build_hourly_rule(seconds=2))) and sql(IS_DUE, scheduled.id)
            )
            run = scheduled.wait_for_run("succeeded")
            await reconcile_schedules(client.backend)
            assert ok(other.get(f"{scheduled.path}/runs"))["runs"] == [run]
    finally:
        for process in extra:
            stack.stop(process)
    [request] = model.requests(prompt, titles=True)
    assert (request["body"]["model"], request["body"]["reasoning_effort"]) == ("big", "high")
    assert list_message_kinds(user) == ["result"]
    task, row = user.task(run["conversation_id"]), scheduled.get()
    assert (task["scheduled_task_id"], task["title"], task["max_runtime_min"]) == (scheduled.id, "check", 60)
    assert (row["last_run_status"], row["last_run_conversation_id"]) == ("succeeded", task["id"])


def is_serving(api):
    try:
        return api.get("/scheduled-tasks").is_success
    except TransportError:
        return False


async def test_each_skip_behind_a_waiting_run_is_listed_and_the_owner_is_told_once(client, user, sql):
    scheduled = RestSchedule(user, prompt=script(*ASKS), **build_hourly_rule(minutes=30))
    task_id = scheduled.start()
    user.reach(task_id, "waiting_input")
    assert user.post(f"{scheduled.path}/run").status_code == 409
    for hours in (2, 1):
        shift_schedule_back(sql, scheduled, hours)
        await reconcile_schedules(client.backend)
    assert [run["error_code"] for run in scheduled.runs()] == ["overlap"] * 3 + [None]
    assert scheduled.get()["last_run_status"] == "running"
    assert list_message_kinds(user) == ["question", "notice"]

    first = ok(user.get(f"{scheduled.path}/runs", params={"limit": 3}))
    rest = ok(user.get(f"{scheduled.path}/runs", params={"after": first["next_cursor"]}))
    assert (first["runs"] + rest["runs"], rest["next_cursor"]) == (scheduled.runs(), None)

    ok(user.delete(scheduled.path))
    ok(user.reply(task_id, "yes"))
    user.reach(task_id, "completed")


async def test_after_an_outage_only_an_occurrence_within_its_grace_runs(client, user, sql, model):
    prompt = script(DONE)
    scheduled = RestSchedule(user, prompt=prompt, **build_hourly_rule(minutes=58))
    shift_schedule_back(sql, scheduled, 4)
    await reconcile_schedules(client.backend)
    scheduled.wait_for_run("succeeded")
    await reconcile_schedules(client.backend)
    assert [run["error_code"] for run in scheduled.runs()] == [None, "missed", "missed", "missed"]
    assert len(model.requests(prompt)) == 1
    assert list_message_kinds(user) == ["notice", "result"]


async def test_the_time_spent_paused_leaves_no_runs(client, user, sql):
    scheduled = RestSchedule(user, **build_hourly_rule(minutes=30))
    ok(scheduled.patch(state="paused"))
    shift_schedule_back(sql, scheduled, 3)
    await reconcile_schedules(client.backend)
    ok(scheduled.patch(state="active"))
    await reconcile_schedules(client.backend)
    assert scheduled.runs() == []


async def test_the_run_of_a_removed_account_deletes_its_scheduled_task(client, user, sql):
    scheduled = RestSchedule(user, **build_hourly_rule(minutes=58))
    sql("update taskloom.accounts set deleted_at = now() where id = $1", user.account["id"])
    shift_schedule_back(sql, scheduled, 1)
    await reconcile_schedules(client.backend)
    query = """select state, status, error_code from taskloom.scheduled_tasks schedule
               join taskloom.scheduled_runs on scheduled_task_id = schedule.id
               where schedule.id = $1 and finished_at is not null"""
    assert list(map(tuple, until(lambda: sql(query, scheduled.id)))) == [("deleted", "failed", "owner_deleted")]


async def test_the_scheduled_run_workflow_lasts_as_long_as_its_task_and_a_cancel_fails_the_run(client, user):
    scheduled = RestSchedule(user, prompt=script(*ASKS))
    await scheduled.handle(client).trigger()
    task_id = until(lambda: scheduled.wait_for_run("running")["conversation_id"])
    user.reach(task_id, "waiting_input")
    [action] = (await scheduled.handle(client).describe()).info.running_actions
    workflow = client.backend.temporal.get_workflow_handle(action.workflow_id)
    assert (await workflow.describe()).status is WorkflowExecutionStatus.RUNNING
    ok(user.post(f"/tasks/{task_id}/cancel"))
    await workflow.result()
    assert [(run["status"], run["error_code"]) for run in scheduled.runs()] == [("failed", "cancelled")]
    scheduled.run(prompt=script(NO_SUCH_MODEL))
    assert list_message_kinds(user) == ["question", "notice", "failure"]


async def test_reconciliation_closes_the_run_of_a_terminated_workflow(client, user):
    scheduled = RestSchedule(user, prompt=script(*ASKS))
    task_id = scheduled.start()
    user.reach(task_id, "waiting_input")
    name = f"scheduled-run-{scheduled.id}-{scheduled.runs()[0]['id']}"
    await client.backend.temporal.get_workflow_handle(name).terminate()
    ok(user.reply(task_id, "yes"))
    user.reach(task_id, "completed")
    await reconcile_schedules(client.backend)
    assert scheduled.get()["last_run_status"] == "succeeded"


def test_a_streak_of_failures_is_one_alert_and_its_end_another(user):
    scheduled = RestSchedule(user, prompt=script(NO_SUCH_MODEL), reply_stream_id="alerts")
    assert [scheduled.run()["error_code"] for _ in range(3)] == ["model_error"] * 3
    assert scheduled.run(prompt=script(DONE))["status"] == scheduled.run()["status"] == "succeeded"
    assert list_message_kinds(user, "alerts") == ["failure", "result", "notice", "result"]
    assert "taskloom task retry" in user.messages("alerts")[0]["text"]


@pytest.mark.skipif(sys.platform != "linux", reason="Sandboxes need Linux.")
def test_each_run_resolves_its_own_execution_target_model_and_effort(api, model, tmp_path):
    (tmp_path / "note.txt").write_text("from the folder")
    agent = ok(api.post("/agents", json={"name": generate_name(), "model": "its-own", "reasoning_effort": "low"}))
    prompt = script(call("read_file", path="note.txt"), say("{last}"))
    target = {"execution_target": "connected_host", "host_id": "local", "workspace": str(tmp_path)}
    scheduled = RestSchedule(api, prompt=prompt, agent_id=agent["name"], **target)
    assert "from the folder" in api.task(scheduled.run()["conversation_id"])["result"]
    body = model.requests(prompt)[0]["body"]
    assert (body["model"], body["reasoning_effort"]) == ("its-own", "low")

    unpinned = api.task(scheduled.run(host_id=None, prompt=script(DONE))["conversation_id"])
    assert unpinned["host_id"] and unpinned["workspace"] != str(tmp_path)
    assert (scheduled.get()["host_id"], scheduled.get()["workspace"]) == (None, None)
    sandboxed = api.task(scheduled.run(execution_target="managed_sandbox")["conversation_id"])
    assert (sandboxed["execution_target"], sandboxed["host_id"]) == ("managed_sandbox", None)
    ok(api.delete(f"/agents/{agent['id']}"))
    assert scheduled.run()["error_code"] == "invalid_input"


def test_an_alert_is_delivered(stack, receiver):
    admin = stack.account("admin")
    ok(admin.put("/streams/default", json={"webhook_url": receiver.url}))
    RestSchedule(admin, execution_target="connected_host").run()
    assert "no_online_host" in until(lambda: receiver.posts)[0]["json"]["text"]


def test_notes_reach_the_next_run_only_from_a_success(user, model):
    scheduled = RestSchedule(user)
    scheduled.run(prompt=script(call("remember", notes="seen: A, B"), say("A and B")))
    scheduled.run(prompt=script(call("remember", notes="seen: A, B, lost"), call("fail_task", reason="feed is down")))
    scheduled.run(prompt=script(call("finish_quietly")))
    scheduled.run(prompt=(prompt := script(say("C"))))
    shown = json.dumps(model.requests(prompt)[0]["body"]["messages"])
    assert "seen: A, B" in shown and "lost" not in shown


def test_24_checks_with_one_finding_are_24_runs_and_one_message(user):
    scheduled = RestSchedule(user, prompt=script(call("finish_quietly")))
    for hour in range(24):
        scheduled.run(**{12: {"prompt": script(say("Found"))}, 13: {"prompt": scheduled.made["prompt"]}}.get(hour, {}))
    assert [run["status"] for run in scheduled.runs()] == ["succeeded"] * 24
    assert [message["text"] for message in user.messages("default")] == ["Found"]


def test_a_run_s_cost_includes_its_subtasks(user):
    waits = call("subagent_create", intent=script(DONE), title="part", wait=True)
    run = RestSchedule(user, prompt=script(waits, DONE), model_override="priced").run()
    costs = [task["usage"]["cost_usd"] for task in ok(user.get("/tasks"))["tasks"]]
    assert len(costs) == 2 and run["cost_usd"] == pytest.approx(sum(costs))


def test_a_month_s_budget_caps_its_runs(user, model, sql):
    scheduled = RestSchedule(user, prompt=(prompt := script(DONE)), model_override="priced", monthly_budget_usd=1000)
    cost = scheduled.run()["cost_usd"]
    second = scheduled.run(monthly_budget_usd=2.5 * cost)
    assert user.task(second["conversation_id"])["max_cost_usd"] == pytest.approx(1.5 * cost)
    assert scheduled.run(monthly_budget_usd=1.5 * cost)["error_code"] == "budget_exceeded"
    assert len(model.requests(prompt)) == 2
    sql(
        "update taskloom.scheduled_runs set fired_at = fired_at - interval '32 days' where scheduled_task_id = $1",
        scheduled.id,
    )
    assert scheduled.run()["status"] == "succeeded"
