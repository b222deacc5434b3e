"""Requests that are sent twice: replies, instructions and run-now."""

import json

import pytest
from support.common import DONE, call, ok, script, until
from support.schedules import RestSchedule

FIRST, SECOND = call("ask_user", question="Back up?"), call("ask_user", question="Drop the table?")
KEY = {"Idempotency-Key": "once"}


def open_second_question(api, sql):
    """Answer the first question with "yes". However slow the machine is, the second one has only just opened."""
    task_id = api.create(intent := script(FIRST, SECOND, DONE))
    api.reach(task_id, "waiting_input")
    ok(api.reply(task_id, "yes"))
    question = until(lambda: api.task(task_id)["question"])
    sql("update taskloom.tasks set asked_at = now() + interval '1 minute' where id = $1", task_id)
    return task_id, question["id"], intent


def test_a_repeated_reply_must_name_the_next_question(user, sql, model):
    task_id, question_id, intent = open_second_question(user, sql)
    repeated = user.reply(task_id, "yes")
    assert repeated.status_code == 409 and f"question_id {question_id}" in repeated.json()["error"]["message"]
    ok(user.post(f"/tasks/{task_id}/reply", json={"text": "yes", "question_id": question_id, "note": "staging only"}))
    user.reach(task_id, "completed")
    assert "staging only" in json.dumps(model.requests(intent)[-1]["body"])


@pytest.mark.parametrize("line", ["yes", "/task reply {task_id} yes"])
def test_a_repeated_chat_line_must_name_the_next_question(user, sql, line):
    task_id, question_id, _ = open_second_question(user, sql)
    text = line.format(task_id=task_id)
    reply = ok(user.post("/streams/default/messages", json={"text": text}))["reply"]
    assert "Drop the table?" in reply and question_id in reply and user.task(task_id)["question"]
    ok(user.post("/streams/default/messages", json={"text": f"{text} {question_id}"}))
    user.reach(task_id, "completed")


def test_an_instruction_is_added_once_for_each_key(user):
    task_id = user.create(script(FIRST, DONE))
    user.reach(task_id, "waiting_input")
    path, body = f"/tasks/{task_id}/inject", {"text": "Be brief."}
    for _ in range(2):
        ok(user.post(path, json=body, headers=KEY))
    assert user.post(path, json={"text": "Be long."}, headers=KEY).status_code == 409
    ok(user.reply(task_id, "yes"))
    user.reach(task_id, "completed")
    ok(user.post(path, json=body, headers=KEY))
    history = ok(user.get(f"/tasks/{task_id}/history"))["messages"]
    assert [message["content"] for message in history].count("Be brief.") == 1


def test_run_now_starts_one_run_for_each_key(user):
    scheduled = RestSchedule(user, prompt=script(DONE))
    first, resent = (ok(user.post(f"{scheduled.path}/run", headers=KEY)) for _ in range(2))
    scheduled.wait_for_run("succeeded")
    assert first == resent == ok(user.post(f"{scheduled.path}/run", headers=KEY))
    assert [run["id"] for run in scheduled.runs()] == [first["run_id"]]
