"""Timing and controlling a task: delay, cron, reminders, pause, inject, edits, the runtime limit and titles."""

import json
from datetime import datetime
from zoneinfo import ZoneInfo

import pytest
from support.common import DONE, LOOKUP, call, ok, say, script, until
from temporalio.common import WorkflowIDConflictPolicy

from taskloom.testing.model import TITLE

ASK, ECHO, HOLD = call("ask_user", question="Which region?"), say("got {last}"), {"hold": True}
NEW_YEAR = "0 9 1 1 *"


def list_statuses(task):
    return [entry["status"] for entry in task["status_log"]]


def send_control_request(api, task_id, action, **body):
    return api.post(f"/tasks/{task_id}/{action}", json=body or None)


def start_model_call(api, model, *steps, **fields):
    """The id and intent of a task whose first model call has begun."""
    intent = script(*steps)
    task_id = api.create(intent, **fields)
    until(lambda: model.requests(intent))
    return task_id, intent


async def run_cron_task_now(client, api, task_id):
    """Run a cron task's next occurrence immediately, and return its record after that run."""
    make_due = "update taskloom.tasks set state = state || jsonb_build_object('scheduled_at', now()) where id = $1"
    await client.backend.db.execute(make_due, task_id)
    task = await client.tasks.get(task_id)
    await client.backend.temporal.start_workflow(
        "AgentTask",
        task,
        id=task.workflow_id,
        task_queue=client.backend.settings.task_queue,
        id_conflict_policy=WorkflowIDConflictPolicy.TERMINATE_EXISTING,
    )
    return until(lambda: (row := api.task(task_id))["version"] > task.version and row["status"] == "scheduled" and row)


def test_a_delayed_reminder_is_sent_when_due_with_no_model_call(user, model):
    intent = script(say("never"))
    task = user.reach(user.create(intent, level="instant", delay_seconds=1, reply_stream_id="there"), "completed")
    assert (task["trigger_type"], list_statuses(task)) == ("delay", ["scheduled", "pending", "running", "completed"])
    assert datetime.fromisoformat(task["started_at"]) >= datetime.fromisoformat(task["scheduled_at"])
    assert [message["text"] for message in user.messages("there")] == [intent]
    assert model.requests(intent, titles=True) == []


@pytest.mark.parametrize(
    "fields",
    [
        {"cron_expr": "61 * * * *"},
        {"cron_expr": "* * * * * *"},
        {"cron_expr": "0 0 30 2 *"},
        {"cron_expr": NEW_YEAR, "timezone": "Mars/Olympus"},
        {"cron_expr": NEW_YEAR, "delay_seconds": 5},
    ],
)
def test_a_bad_trigger_is_refused(user, fields):
    assert user.post("/tasks", json={"intent": "x", **fields}).status_code == 400


async def test_cron_reschedules_one_record_after_a_failure_and_after_a_success(user, client, model):
    intent = script(LOOKUP | {"fail": {"status": 401}}, say("tick"))
    task_id = user.create(intent, cron_expr=NEW_YEAR, timezone="Asia/Tokyo")
    failed = await run_cron_task_now(client, user, task_id)
    assert (list_statuses(failed)[-2:], failed["error_code"]) == (["failed", "scheduled"], "model_error")
    await run_cron_task_now(client, user, task_id)
    task = await run_cron_task_now(client, user, task_id)
    assert (list_statuses(task)[-2:], task["result"], task["error"], task["rounds"]) == (
        ["completed", "scheduled"],
        "tick",
        None,
        2,
    )
    assert (
        f"{datetime.fromisoformat(task['scheduled_at']).astimezone(ZoneInfo('Asia/Tokyo')):%m-%d %H:%M}"
        == "01-01 09:00"
    )
    assert [request["step"] for request in model.requests(intent)] == [0, 0, 1, 0, 1]  # each has its own transcript
    assert [message["kind"] for message in user.messages("default")] == ["failure", "result", "result"]

    ok(send_control_request(user, task_id, "cancel"))
    user.reach(task_id, "cancelled")
    history = await client.backend.temporal.get_workflow_handle(task["workflow_id"]).fetch_history()
    assert not any(event.HasField("activity_task_scheduled_event_attributes") for event in history.events)


@pytest.mark.parametrize("trigger", [{"delay_seconds": 3600}, {"cron_expr": NEW_YEAR}])
def test_a_paused_timer_resumes_with_its_time(user, trigger):
    task = user.task(user.create("later", title="given", **trigger))
    assert send_control_request(user, task["id"], "resume").status_code == 409
    ok(send_control_request(user, task["id"], "pause"))
    user.reach(task["id"], "paused")
    assert send_control_request(user, task["id"], "pause").status_code == 409
    ok(send_control_request(user, task["id"], "resume"))
    assert user.reach(task["id"], "scheduled")["scheduled_at"] == task["scheduled_at"]


def test_pause_lets_the_round_end_and_resume_repeats_nothing(user, model):
    task_id, intent = start_model_call(user, model, LOOKUP | HOLD, DONE)
    ok(send_control_request(user, task_id, "pause"))
    assert user.task(task_id)["status"] == "running"
    model.release(intent)
    paused = user.reach(task_id, "paused")
    assert (paused["status_log"][-1]["actor"], len(model.requests(intent))) == (user.account["name"], 1)
    ok(send_control_request(user, task_id, "resume"))
    assert list_statuses(user.reach(task_id, "completed"))[-4:] == ["paused", "pending", "running", "completed"]
    assert [request["step"] for request in model.requests(intent)] == [0, 1]


def test_pause_withdraws_a_question_and_resume_asks_it_again(user):
    task_id = user.create(script(ASK, ECHO))
    first = user.reach(task_id, "waiting_input")["question"]
    ok(send_control_request(user, task_id, "pause"))
    assert user.reply(task_id, "north").status_code == 409
    assert user.reach(task_id, "paused")["question"] is None
    ok(send_control_request(user, task_id, "resume"))
    assert user.reach(task_id, "waiting_input")["question"]["text"] == first["text"]
    assert user.reply(task_id, "north", question_id=first["id"]).status_code == 409
    ok(user.reply(task_id, "south"))
    assert user.reach(task_id, "completed")["result"] == "got south"


def test_instructions_during_the_last_call_cause_another_round(user, model):
    task_id, intent = start_model_call(user, model, say("draft") | HOLD, say("revised"))
    for text in ("use metric units", "be brief"):
        ok(send_control_request(user, task_id, "inject", text=text))
    model.release(intent)
    assert user.reach(task_id, "completed")["result"] == "revised"
    prompt = json.dumps(model.requests(intent)[-1]["body"]["messages"])
    assert prompt.index("use metric units") < prompt.index("be brief")
    assert [message["text"] for message in user.messages("default")] == ["revised"]


def test_an_ended_task_rejects_control_requests(user):
    task_id = user.finish(DONE)["id"]
    responses = [send_control_request(user, task_id, action) for action in ("pause", "resume", "cancel")]
    responses += [send_control_request(user, task_id, action, text="late") for action in ("inject", "reply")]
    assert [response.status_code for response in responses] == [409] * 5


def test_the_intent_can_be_edited_until_the_start(user):
    task_id = user.create(script(say("old")), delay_seconds=2)
    ok(send_control_request(user, task_id, "pause"))
    edited = ok(user.patch(f"/tasks/{task_id}", json={"intent": script(say("new")), "title": "Mine", "priority": 7}))
    assert (edited["title"], edited["priority"]) == ("Mine", 7)
    ok(send_control_request(user, task_id, "resume"))
    task = user.reach(task_id, "completed")
    assert (task["result"], task["title"]) == ("new", "Mine")
    assert user.patch(f"/tasks/{task_id}", json={"intent": "too late"}).status_code == 409
    assert user.patch(f"/tasks/{task_id}", json={"status": "running"}).status_code == 422


def test_the_runtime_limit_stops_a_model_call_and_does_not_count_waiting(user, model):
    limit = {"max_runtime_min": 3 / 60}
    waiting = user.reach(user.create(script(ASK, ECHO), **limit), "waiting_input")["id"]
    slow, intent = start_model_call(user, model, DONE | HOLD, **limit)
    assert user.reach(slow, "failed")["error_code"] == "runtime_limit"
    until(lambda: model.requests(intent)[0]["dropped"])
    ok(user.reply(waiting, "north"))
    user.reach(waiting, "completed")


def test_the_model_writes_the_title_unless_one_is_given_and_nothing_waits_for_it(user, model):
    slow = user.finish(DONE | {"title_delay": 30})
    assert slow["title"] == slow["intent"][:40]
    given = user.finish(DONE, title="Mine")
    written = user.create(script(DONE))
    until(lambda: user.task(written)["title"] == TITLE)
    assert (user.task(given["id"])["title"], len(model.requests(given["intent"], titles=True))) == ("Mine", 1)
