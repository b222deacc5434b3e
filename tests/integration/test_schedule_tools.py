"""What an agent may do to scheduled tasks."""

import json

import pytest
from support.common import DONE, call, generate_name, ok, say, script
from support.hosts import approve_all, get_tool_results, run_tool_calls
from support.schedules import RestSchedule

CREATE = call("sys_scheduled_task_create", name="weekly", prompt="Report", rrule="FREQ=YEARLY")
ECHO_LAST_RESULT = say("{last}")


def build_create_call(**arguments):
    return CREATE | {"args": CREATE["args"] | arguments}


def build_update_call(scheduled, **changes):
    return call("sys_scheduled_task_update", scheduled_task_id=scheduled.id, **changes)


def list_schedules(api):
    return ok(api.get("/scheduled-tasks"))["scheduled_tasks"]


def test_an_agent_manages_its_owner_s_scheduled_tasks_and_no_others(api, user):
    kept, dropped, foreign = RestSchedule(user, model_override="big"), RestSchedule(user), RestSchedule(api)
    steps = [
        build_create_call(timezone="Europe/Oslo", host_id=None, dtstart=""),
        build_update_call(kept, state="paused", name=None, model_override=None),
        call("sys_scheduled_task_delete", scheduled_task_id=dropped.id),
        call("sys_scheduled_task_delete", scheduled_task_id=foreign.id),
        call("sys_scheduled_task_list"),
    ]
    task_id = user.create(script({"calls": steps}, ECHO_LAST_RESULT), stream_id="chat")
    assert len(approve_all(user, task_id)) == 2
    task = user.task(task_id)
    old, new = list_schedules(user)
    assert [item["id"] for item in json.loads(task["result"])["scheduled_tasks"]] == [kept.id, new["id"]]
    assert (old["state"], old["name"], old["model_override"]) == ("paused", "check", None)
    assert (new["timezone"], new["stream_id"], new["permission_mode"]) == ("Europe/Oslo", "chat", None)
    assert foreign.get()["state"] == "active"


def test_a_run_that_schedules_another_needs_approval(user):
    scheduled = RestSchedule(user, prompt=script(CREATE, DONE))
    for answer, total in (("no", 1), ("yes", 2)):
        task = user.reach(scheduled.start(), "waiting_input")
        assert task["question"]["kind"] == "approval" and len(list_schedules(user)) == 1
        ok(user.reply(task["id"], answer, question_id=task["question"]["id"]))
        user.reach(task["id"], "completed")
        assert len(list_schedules(user)) == total


def test_a_run_may_change_its_own_scheduled_task_but_not_its_budget_its_agent_or_another(user):
    own, other = RestSchedule(user), RestSchedule(user)
    assert own.run(prompt=script(build_update_call(own, state="paused"), DONE))["status"] == "succeeded"
    assert own.get()["state"] == "paused"
    ok(user.post("/agents", json={"name": "other"}))
    for step in (
        build_update_call(own, monthly_budget_usd=None),
        build_update_call(own, agent_id="other"),
        build_update_call(other, state="paused"),
    ):
        ok(own.patch(prompt=script(step, DONE)))
        task = user.reach(own.start(), "waiting_input")
        ok(user.reply(task["id"], "no", question_id=task["question"]["id"]))
        user.reach(task["id"], "completed")
    assert other.get()["state"] == "active"


def test_a_scheduled_task_gets_no_more_permissions_than_its_creator(user):
    privileged = RestSchedule(user, permission_mode="bypassPermissions")
    steps = [
        build_create_call(permission_mode="bypassPermissions"),
        build_create_call(execution_target="connected_host"),
        build_update_call(privileged, prompt="Do something else"),
    ]
    task_id = user.create(
        script({"calls": steps}, ECHO_LAST_RESULT), execution_target="none", permission_mode="acceptEdits"
    )
    approve_all(user, task_id)
    assert "permissions that this task does not" in user.task(task_id)["result"]
    unchanged, created = list_schedules(user)
    assert (unchanged["prompt"], created["permission_mode"], created["execution_target"]) == (
        "hello",
        "acceptEdits",
        "none",
    )


def test_a_task_schedules_no_agent_that_offers_more_than_its_own(user):
    for name, fields in {"few": {"tools": ["read_*"]}, "fewer": {"tools": []}, "open": {"fetch_allow": ["*"]}}.items():
        ok(user.post("/agents", json={"name": name, **fields}))
    privileged, restricted = RestSchedule(user), RestSchedule(user, agent_id="few")
    refused = [
        build_create_call(agent_id="default"),
        build_update_call(restricted, agent_id="open"),
        build_update_call(privileged, prompt="Something else"),
    ]
    allowed = [
        CREATE,
        build_create_call(agent_id="Fewer"),
        build_update_call(restricted, prompt="New"),
        build_update_call(privileged, state="paused"),
    ]
    call_results = run_tool_calls(
        user, {"calls": refused + allowed}, agent_id="few", permission_mode="bypassPermissions"
    )
    assert all("Set agent_id to few" in result for result in call_results[:3]) and "Error" not in "".join(
        call_results[3:]
    )
    assert (privileged.get()["prompt"], restricted.get()["agent_id"]) == ("hello", restricted.made["agent_id"])
    assert len(list_schedules(user)) == 4


@pytest.mark.parametrize(
    "definition", [{"fetch_allow": ["*"]}, {"mcp_servers": [{"name": "crm", "url": "https://crm.invalid/mcp"}]}]
)
def test_the_default_agent_needs_approval_to_schedule_a_wider_agent(user, definition):
    wide = ok(user.post("/agents", json={"name": "wide", **definition}))
    ok(user.post("/agents", json={"name": "narrow", "tools": []}))
    [refusal, _] = run_tool_calls(
        user,
        {"calls": [build_create_call(agent_id="wide"), build_create_call(agent_id="narrow")]},
        permission_mode="dontAsk",
    )
    assert "Set agent_id to default" in refusal and len(list_schedules(user)) == 1

    scheduled = RestSchedule(user)
    steps = [
        build_create_call(agent_id="wide"),
        build_update_call(scheduled, agent_id="wide"),
        build_update_call(scheduled, prompt="New"),
    ]
    task_id = user.create(script({"calls": steps}, DONE), permission_mode="bypassPermissions")
    assert len(approve_all(user, task_id)) == 3
    assert [item["agent_id"] == wide["id"] for item in list_schedules(user)] == [False, True, True]


@pytest.mark.parametrize(
    ("permission_mode", "approval_count", "is_changed"),
    [("default", 2, True), ("acceptEdits", 2, True), ("dontAsk", 0, False), ("bypassPermissions", 0, True)],
)
def test_changing_an_unrelated_schedule_asks_as_a_command_does(user, permission_mode, approval_count, is_changed):
    paused, deleted = RestSchedule(user), RestSchedule(user)
    steps = [build_update_call(paused, state="paused"), call("sys_scheduled_task_delete", scheduled_task_id=deleted.id)]
    task_id = user.create(script({"calls": steps}, DONE), permission_mode=permission_mode)
    assert len(approve_all(user, task_id)) == approval_count
    assert [item["state"] for item in list_schedules(user)] == (["paused"] if is_changed else ["active", "active"])
    assert ["permission_mode is dontAsk" in result for result in get_tool_results(user, task_id)] == [
        not is_changed
    ] * 2


def test_a_retry_changes_what_its_thread_created_without_approval(user, model):
    reminder = call("subagent_create", intent="stretch", level="instant", delay_seconds=3600)
    child = call("subagent_create", intent=script({"calls": [CREATE, reminder]}, DONE), wait=True)
    model.on(intent := generate_name(), child, call("fail_task", reason="Stopped"))
    failed = user.reach(user.create(intent, permission_mode="dontAsk"), "failed")
    [scheduled], [delayed] = list_schedules(user), ok(user.get("/tasks", params={"status": "scheduled"}))["tasks"]
    cleanup = [
        call("sys_scheduled_task_delete", scheduled_task_id=scheduled["id"]),
        call("subagent_cancel", task_id=delayed["id"]),
    ]
    model.on(intent, {"calls": cleanup}, DONE)
    user.reach(ok(user.post(f"/tasks/{failed['id']}/retry", json={"fresh": True}))["id"], "completed")
    user.reach(delayed["id"], "cancelled")
    assert list_schedules(user) == []


def test_a_task_passes_its_time_zone_and_queue_to_its_schedule(queue):
    queue.start_worker()
    for timezone in ("UTC", "Pacific/Auckland"):
        task = queue.api.reach(queue.create_task(script(CREATE, ECHO_LAST_RESULT), timezone=timezone), "completed")
        scheduled = json.loads(task["result"])
        ok(queue.api.delete(f"/scheduled-tasks/{scheduled['id']}"))
        assert (scheduled["timezone"], scheduled["task_queue"]) == (timezone, queue.name)


def test_a_task_cannot_rewrite_a_schedule_on_another_queue(user):
    scheduled = RestSchedule(user, task_queue=generate_name("queue"))
    [refusal] = run_tool_calls(user, build_update_call(scheduled, prompt="New"), permission_mode="bypassPermissions")
    assert "another task_queue" in refusal and scheduled.get()["prompt"] == "hello"


def test_a_task_with_a_workspace_schedules_work_only_there(api, tmp_path):
    created = json.loads(api.finish(CREATE, ECHO_LAST_RESULT, host_id="local", workspace=str(tmp_path))["result"])
    assert created["workspace"] == str(tmp_path)
    outside = api.finish(
        build_create_call(workspace=f"{tmp_path}/.."), ECHO_LAST_RESULT, host_id="local", workspace=str(tmp_path)
    )
    assert "would reach files" in outside["result"]


def test_only_a_scheduled_run_is_offered_its_two_tools(user, model):
    RestSchedule(user).run(prompt=(prompt := script(DONE)))
    offered = [
        {tool["function"]["name"] for tool in model.requests(intent)[0]["body"]["tools"]}
        for intent in (prompt, user.finish(DONE)["intent"])
    ]
    assert offered[0] - offered[1] == {"remember", "finish_quietly"}


def test_a_task_with_a_cost_cap_cannot_schedule_work_without_one(user):
    create = call("sys_scheduled_task_create", name="Daily", prompt="Check", rrule="FREQ=DAILY", max_cost_usd=900)
    user.finish(create, say("done"), model="priced", max_cost_usd=50)
    [scheduled] = ok(user.get("/scheduled-tasks"))["scheduled_tasks"]
    assert scheduled["max_cost_usd"] == 50
    remove_limit = call("sys_scheduled_task_update", scheduled_task_id=scheduled["id"], max_cost_usd=None)
    waiting_task = user.reach(
        user.create(script(remove_limit, say("done")), model="priced", max_cost_usd=50), "waiting_input"
    )
    assert waiting_task["question"]["kind"] == "approval"
