"""The `subagent_*` and `sys_agent_*` tools, called by a task."""

import json

import pytest
from support.common import DONE, call, generate_name, ok, say, script, until
from support.hosts import approve_all, get_tool_results

from taskloom.domain.limits import MAX_SUBTASK_DEPTH, MAX_SUBTASKS

ASK, ECHO = call("ask_user", question="Which region?"), say("{last}")


def build_subtask_call(*steps, **options):
    return call("subagent_create", intent=script(*steps), **options)


def list_subtasks(api, parent_id):
    return [task for task in ok(api.get("/tasks", params={"limit": 100}))["tasks"] if task["parent_id"] == parent_id]


def start_scheduled_run(api, prompt):
    body = {"name": "n", "prompt": prompt, "rrule": "FREQ=YEARLY", "agent_id": "default", "execution_target": "none"}
    ok(api.post(f"/scheduled-tasks/{ok(api.post('/scheduled-tasks', json=body))['id']}/run"))


def test_a_waiting_parent_has_no_question_and_gets_the_result_of_its_child(user):
    limits = {"permission_mode": "dontAsk", "stream_id": "room", "execution_target": "none"}
    parent_id = user.create(script(build_subtask_call(ASK, say("found it"), wait=True), ECHO), **limits)
    assert user.reach(parent_id, "waiting_input")["question"] is None
    assert user.reply(parent_id, "not for you").status_code == 409
    [child] = list_subtasks(user, parent_id)
    assert {name: child[name] for name in limits} == limits
    user.reach(child["id"], "waiting_input")
    assert [task["id"] for task in ok(user.get("/inbox"))["tasks"]] == [child["id"]]

    ok(user.reply(child["id"], "north"))
    report = json.loads(user.reach(parent_id, "completed")["result"])
    assert (report["id"], report["status"], report["result"]) == (child["id"], "completed", "found it")
    assert len(list_subtasks(user, parent_id)) == 1
    messages = [(message["kind"], message["task_id"]) for message in user.messages("room")]
    assert messages == [("question", child["id"]), ("result", parent_id)]


def test_a_resumed_parent_waits_for_the_same_child(user):
    parent_id = user.create(script(build_subtask_call(ASK, say("found it"), wait=True), ECHO))
    user.reach(parent_id, "waiting_input")
    for verb, status in (("pause", "paused"), ("resume", "waiting_input"), ("pause", "paused")):
        ok(user.post(f"/tasks/{parent_id}/{verb}"))
        user.reach(parent_id, status)
    [child] = list_subtasks(user, parent_id)
    user.reach(child["id"], "waiting_input")
    ok(user.post(f"/tasks/{parent_id}/cancel"))
    user.reach(child["id"], "cancelled")


def test_a_failed_child_is_reported_as_failed(user):
    report = json.loads(
        user.finish(build_subtask_call(call("fail_task", reason="no access"), wait=True), ECHO)["result"]
    )
    assert (report["status"], report["error_code"], "result" in report) == ("failed", "agent_failed", False)


def test_finish_task_does_not_count_in_the_turn_of_a_failed_child(user):
    calls = [
        build_subtask_call(call("fail_task", reason="no access"), wait=True),
        call("finish_task", result="All done"),
    ]
    assert user.finish({"calls": calls}, say("The subtask failed"))["result"] == "The subtask failed"


def test_cancelling_a_parent_cancels_the_child_that_it_waits_for_and_no_other(user):
    reminder = call("subagent_create", intent="stretch", level="instant", delay_seconds=3600)
    parent_id = user.create(script(reminder, build_subtask_call(ASK, wait=True), ECHO))
    user.reach(parent_id, "waiting_input")
    awaited, later = list_subtasks(user, parent_id)
    ok(user.post(f"/tasks/{parent_id}/cancel"))
    user.reach(awaited["id"], "cancelled")
    assert user.task(later["id"])["status"] == "scheduled"


def test_subtasks_stop_at_the_depth_limit(user, model):
    intent = f"{user.account['name']} delegates for ever"
    model.on(intent, call("subagent_create", intent=intent, wait=True), DONE)
    user.reach(user.create(intent), "completed")
    deepest, *others = ok(user.get("/tasks"))["tasks"]
    assert len(others) == MAX_SUBTASK_DEPTH
    assert str(MAX_SUBTASK_DEPTH) in get_tool_results(user, deepest["id"])[0]


def test_subtasks_stop_at_the_count_limit(user):
    reminder = call("subagent_create", intent="stretch", level="instant", delay_seconds=3600)
    parent = user.finish({"calls": [reminder] * (MAX_SUBTASKS + 1)}, ECHO)
    assert len(list_subtasks(user, parent["id"])) == MAX_SUBTASKS
    assert str(MAX_SUBTASKS) in parent["result"] and "scheduled" not in parent["result"]


def test_a_child_spends_its_parents_budget(user, model):
    model.on(intent := generate_name(), call("lookup", key="k{i}", size=4000) | {"repeat": 25}, DONE)
    spender = call("subagent_create", intent=intent, wait=True)
    parent = user.reach(user.create(script(spender, DONE), max_total_tokens=12_000), "failed")
    [child] = list_subtasks(user, parent["id"])
    assert (parent["error_code"], child["error_code"]) == ("budget_exceeded", "budget_exceeded")


def test_a_task_lists_reads_changes_and_cancels_another(user):
    other = user.create("stretch", delay_seconds=3600, title="Later")
    done = user.finish(say("all quiet"))["id"]
    calls = [
        call("subagent_list", status="scheduled"),
        call("subagent_status", task_id=done[:8]),
        call("subagent_history", task_id=done, limit=1),
        call("subagent_modify", task_id=other, title="Sooner", priority=3),
        call("subagent_cancel", task_id=other),
    ]
    task_id = user.create(script({"calls": calls}, DONE))
    assert len(approve_all(user, task_id)) == 2
    listed, status, history, *_ = map(json.loads, get_tool_results(user, task_id))
    assert [task["title"] for task in listed] == ["Later"]
    assert (status["result"], [message["content"] for message in history]) == ("all quiet", ["all quiet"])
    changed = user.reach(other, "cancelled")
    assert (changed["title"], changed["priority"]) == ("Sooner", 3)


@pytest.mark.parametrize(
    ("permission_mode", "expected"), [("dontAsk", ("scheduled", 0)), ("bypassPermissions", ("cancelled", 3))]
)
def test_changing_an_unrelated_task_follows_the_permission_mode(user, permission_mode, expected):
    other = user.create("stretch", delay_seconds=3600)
    calls = [call("subagent_modify", task_id=other, priority=3), call("subagent_cancel", task_id=other)]
    user.finish({"calls": calls}, DONE, permission_mode=permission_mode)
    assert user.reach(other, expected[0])["priority"] == expected[1]


def test_instructing_a_task_with_other_permissions_needs_approval(user):
    privileged = user.create("tidy up", delay_seconds=3600, permission_mode="bypassPermissions")
    task_id = user.create(script(call("subagent_modify", task_id=privileged, intent="remove everything"), ECHO))
    question = user.reach(task_id, "waiting_input")["question"]
    assert (question["kind"], "remove everything" in question["text"]) == ("approval", True)
    ok(user.reply(task_id, "no", question_id=question["id"]))
    user.reach(task_id, "completed")
    assert user.task(privileged)["intent"] == "tidy up"


@pytest.mark.parametrize("through_a_child", [False, True])
def test_a_scheduled_run_needs_approval_to_start_later_work_or_to_cancel_another(user, through_a_child):
    other = user.create("stretch", level="instant", delay_seconds=3600)
    steps = [
        call("subagent_create", intent="again", cron_expr="0 9 1 1 *"),
        call("subagent_cancel", task_id=other),
        DONE,
    ]
    prompt = script(build_subtask_call(*steps, wait=True), DONE) if through_a_child else script(*steps)
    start_scheduled_run(user, prompt)
    for tool, answer in (("subagent_create", "no"), ("subagent_cancel", "yes")):
        [task] = until(lambda: ok(user.get("/inbox"))["tasks"])
        assert (task["question"]["kind"], tool in task["question"]["text"]) == ("approval", True)
        ok(user.reply(task["id"], answer, question_id=task["question"]["id"]))
    user.reach(other, "cancelled")
    assert list_subtasks(user, task["id"]) == []


def test_one_approval_covers_a_call_that_then_waits(user):
    start_scheduled_run(user, script(build_subtask_call(say("found it"), delay_seconds=0.5, wait=True), ECHO))
    [task] = until(lambda: ok(user.get("/inbox"))["tasks"])
    ok(user.reply(task["id"], "yes", question_id=task["question"]["id"]))
    assert "found it" in user.reach(task["id"], "completed")["result"]


def test_a_task_cannot_answer_for_a_person_or_wait_for_what_never_ends(user):
    asking = user.reach(user.create(script(ASK, DONE)), "waiting_input")["id"]
    calls = [
        call("task_reply", task_id=asking, text="north"),
        call("subagent_status", task_id=asking, wait=True),
        call("subagent_create", intent="tick", cron_expr="0 9 * * *", wait=True),
    ]
    task = user.finish({"calls": calls}, DONE)
    assert all("Leave out wait" in result for result in get_tool_results(user, task["id"])[1:])
    assert (user.task(asking)["status"], list_subtasks(user, task["id"])) == ("waiting_input", [])
