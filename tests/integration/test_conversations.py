"""Chat lines that continue a thread: replies to a task's message, and plain lines in a stream that has an agent."""

import pytest
from support.common import DONE, call, ok, say, script, until

ASK, ECHO = call("ask_user", question="Which region?"), say("got {last}")


def send_line(api, text, stream="desk", **fields):
    return ok(api.post(f"/streams/{stream}/messages", json={"text": text, **fields}))


def converse(api, text, expected_status="completed", **fields):
    return api.reach(send_line(api, text, **fields)["task_id"], expected_status)


@pytest.fixture
def desk(user):
    """An account whose stream `desk` has an agent."""
    agent = ok(user.post("/agents", json={"name": "Helper"}))
    assert ok(user.put("/streams/desk", json={"agent_id": " helper"}))["agent_id"] == agent["id"]
    user.agent_id = agent["id"]
    return user


def test_plain_lines_start_answer_instruct_and_follow_up(desk, model):
    intent = script(ASK, DONE | {"hold": True}, ECHO, ECHO)
    first = converse(desk, intent, "waiting_input")
    assert (first["agent_id"], first["stream_id"]) == (desk.agent_id, "desk")
    assert send_line(desk, "north")["task_id"] == first["id"]
    until(lambda: len(model.requests(intent)) == 2)
    assert send_line(desk, "in metres")["task_id"] == first["id"]
    model.release(intent)
    assert desk.reach(first["id"], "completed")["result"] == "got in metres"
    second = converse(desk, "and the south?")
    assert (second["previous_task_id"], second["result"]) == (first["id"], "got and the south?")


def test_new_ends_a_thread_even_if_its_task_asks_or_reports_later(desk):
    old = converse(desk, script(ASK, DONE), "waiting_input")
    assert f"/task cancel {old['id'][:8]}" in send_line(desk, "/NEW@loom_bot")["reply"]
    new = converse(desk, script(DONE))
    send_line(desk, f"north {old['question']['id']}")
    desk.reach(old["id"], "completed")
    assert converse(desk, "more")["thread_id"] == new["id"]
    assert converse(desk, f"/new {script(DONE)}")["previous_task_id"] is None


def test_a_line_continues_the_thread_that_reported_last_but_not_a_silent_task_or_a_reminder(desk):
    first = converse(desk, script(DONE))
    desk.finish(DONE, stream_id="desk", notify="none")
    desk.reach(desk.create("Stand up", level="instant", stream_id="desk"), "completed")
    assert converse(desk, "more")["thread_id"] == first["id"]
    briefing = desk.finish(DONE, stream_id="desk")
    assert converse(desk, "why?")["thread_id"] == briefing["id"]


def test_a_deleted_or_unstored_thread_is_replaced(desk, sql):
    first = converse(desk, script(DONE))
    ok(desk.delete(f"/tasks/{first['id']}"))
    second = converse(desk, script(DONE))
    sql("select taskloom.delete_transcripts($1)", second["id"])
    assert converse(desk, script(DONE))["previous_task_id"] is None


def test_each_member_has_its_own_thread_and_agent(desk, stack):
    member, address = stack.account(), f"{desk.account['name']}:desk"
    ok(desk.put("/streams/desk", json={"members": [member.account["name"]]}))
    own = converse(desk, script(DONE))
    assert "'Helper'" in send_line(member, "hello", address)["reply"]
    agent = ok(member.post("/agents", json={"name": "helper"}))
    task = converse(member, script(DONE), stream=address)
    assert (task["agent_id"], task["previous_task_id"]) == (agent["id"], None)
    assert send_line(member, "mine", address, reply_to=desk.messages("desk")[0]["id"])["task_id"] is None
    assert converse(desk, "more")["previous_task_id"] == own["id"]


def test_without_an_agent_only_a_reply_continues_a_thread(desk):
    assert desk.put("/streams/desk", json={"agent_id": "unknown"}).status_code == 404
    assert ok(desk.put("/streams/desk", json={"agent_id": None}))["agent_id"] is None
    first = desk.reach(desk.create(script(ASK, ECHO), stream_id="desk"), "waiting_input")
    [question] = desk.messages("desk")
    assert converse(desk, "north", reply_to=question["id"])["result"] == "got north"
    assert send_line(desk, "thanks") == {"reply": None, "task_id": None}
    assert "no agent_id" in send_line(desk, "/new")["reply"]
    second = converse(desk, "and the south?", reply_to=desk.messages("desk")[-1]["id"])
    third = converse(desk, "and the west?", reply_to=question["id"])
    assert (second["previous_task_id"], third["previous_task_id"]) == (first["id"], second["id"])
    assert "reply_to" in send_line(desk, "hello", reply_to="unknown")["reply"]
