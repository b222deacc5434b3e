"""Chat lines: `/task` commands, and plain lines as answers."""

import json

from support.common import call, ok, say, script, until

from taskloom.domain.chat import USAGE

ASK, ECHO = call("ask_user", question="Which region?"), say("got {last}")


def send_line(api, text, stream="room"):
    return ok(api.post(f"/streams/{stream}/messages", json={"text": text}))


def create_waiting_task(api, *steps, stream="room"):
    return api.reach(send_line(api, f"/task create {script(*steps)}", stream)["task_id"], "waiting_input")


def test_every_command(user, model):
    assert all(f"/task {verb}" in send_line(user, "/task help")["reply"] for verb in USAGE)
    task = create_waiting_task(user, ASK, ECHO)
    task_id, short = task["id"], task["id"][:8]
    assert task["stream_id"] == "room"
    assert send_line(user, "/task list")["reply"].startswith(f"{short}  waiting_input")
    assert "Which region?" in send_line(user, f"/task status {short}")["reply"]
    assert "[ask_user]" in send_line(user, f"/task history {short}")["reply"]
    send_line(user, f"/task pause {short}")
    user.reach(task_id, "paused")
    send_line(user, f"/task inject {short} use metric units")
    send_line(user, f"/task resume {short}")
    user.reach(task_id, "waiting_input")
    assert send_line(user, f"/task reply {short} north")["task_id"] == task_id
    user.reach(task_id, "completed")
    told = json.dumps(model.requests(task["intent"])[-1]["body"]["messages"])
    assert "north" in told and "use metric units" in told

    other = create_waiting_task(user, ASK)["id"]
    send_line(user, f"/task cancel {other}")
    user.reach(other, "cancelled")
    refused = send_line(user, f"/task reply {other} late")
    assert (refused["task_id"], "cancelled" in refused["reply"]) == (None, True)


def test_a_plain_line_answers_only_when_exactly_one_question_is_open(user):
    assert send_line(user, "good morning") == {"reply": None, "task_id": None}
    first, second = (create_waiting_task(user, ASK, ECHO) for _ in "ab")
    assert send_line(user, "yes", "elsewhere") == {"reply": None, "task_id": None}
    which = send_line(user, "yes")
    assert which["task_id"] is None and all(task["id"][:8] in which["reply"] for task in (first, second))
    send_line(user, f"north {first['question']['id'].upper()}")
    assert user.reach(first["id"], "completed")["result"] == "got north"
    send_line(user, " the south\r\n")
    assert user.reach(second["id"], "completed")["result"] == "got the south"


def test_an_approval_counts_only_by_name_and_only_once(stack, tmp_path):
    admin, log = stack.account("admin"), tmp_path / "log"
    task = create_waiting_task(admin, call("guarded_append", path=str(log), line="{i}") | {"repeat": 2}, ECHO)
    named = f"Yes {task['question']['id']}"
    assert task["question"]["id"] in send_line(admin, "yes")["reply"]
    assert send_line(admin, f"/task reply {task['id']} yes")["task_id"] is None
    assert send_line(admin, named)["task_id"] == task["id"]

    second = until(lambda: admin.task(task["id"])["question"])
    assert [send_line(admin, line)["task_id"] for line in (named, "yes")] == [None, None]
    send_line(admin, f"no {second['id']}")
    admin.reach(task["id"], "completed")
    assert log.read_text() == "0\n"


def test_members_of_one_stream_answer_only_their_own_questions(stack, user):
    member, room = stack.account(), f"{user.account['name']}:room"
    ok(user.put("/streams/room", json={"members": [member.account["name"]]}))
    mine = create_waiting_task(user, ASK, ECHO)
    for line in ("north", f"north {mine['question']['id']}", f"/task reply {mine['id']} north"):
        assert send_line(member, line, room)["task_id"] is None
    theirs = create_waiting_task(member, ASK, ECHO, stream=room)
    assert send_line(member, "south", room)["task_id"] == theirs["id"]
    assert send_line(user, "east")["task_id"] == mine["id"]
