"""`sleep`, `wait_for_event`, events, concurrent subtasks and the record's `wait_condition`."""

import json
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import pytest
from support.common import DONE, call, generate_name, ok, say, script, until
from support.hosts import get_tool_results

from taskloom.store import events

ASK, ECHO = call("ask_user", question="Which region?"), say("{last}")


def send_event(api, name, data=None, **headers):
    return api.post("/events", json={"name": name, "data": data}, headers=headers)


def get_deadline(task):
    return datetime.fromisoformat(task["wait_condition"]["deadline"])


def control_task(api, task_id, verb, status):
    ok(api.post(f"/tasks/{task_id}/{verb}"))
    return api.reach(task_id, status)


def wait_for_asking_subtasks(api, parent_id, count):
    """By title."""

    def list_asking():
        subtasks = ok(api.get("/tasks", params={"parent_id": parent_id}))["tasks"]
        asking = {task["title"]: task["id"] for task in subtasks if task["question"]}
        return len(asking) == count and asking

    return until(list_asking)


def build_subtask_call(title, **options):
    return call("subagent_create", intent=script(ASK, ECHO), title=title, wait=True, **options)


def test_a_sleep_lasts_until_its_deadline(user, model):
    task = user.finish(call("sleep", seconds=0.5), DONE)
    first, second = (request["time"] for request in model.requests(task["intent"]))
    assert second - first >= 0.5 and task["wait_condition"] is None


def test_a_sleep_holds_no_slot_keeps_its_deadline_through_a_pause_and_ends_at_an_instruction(user, sql):
    task = user.reach(user.create(script(call("sleep", seconds=3600), DONE)), "waiting_input")
    assert (task["wait_condition"]["kind"], task["question"]) == ("sleep", None)
    assert not sql("select from taskloom.slots where task_id = $1", task["id"])
    assert ok(user.get(f"/tasks/{task['id']}/wait", params={"seconds": 0}))["question"] is None
    assert control_task(user, task["id"], "pause", "paused")["wait_condition"] is None
    assert get_deadline(control_task(user, task["id"], "resume", "waiting_input")) == get_deadline(task)
    ok(user.post(f"/tasks/{task['id']}/inject", json={"text": "Go on"}))
    user.reach(task["id"], "completed")
    result, instruction = user.history(task["id"])[2:4]
    assert ("early" in result["content"], instruction["content"]) == (True, "Go on")


def test_an_instruction_that_precedes_a_sleep_ends_it(user, model):
    task_id = user.create(intent := script(call("sleep", seconds=3600) | {"hold": True}, DONE))
    until(lambda: model.requests(intent))
    ok(user.post(f"/tasks/{task_id}/inject", json={"text": "Do not wait"}))
    model.release(intent)
    user.reach(task_id, "completed")


@pytest.mark.parametrize(
    "spelling", ["{}-01-31T09:00", " {}-01-31 09:00:00+09:00", "{}-01-31t00:00z", "{}-01-31 00:00 UTC"]
)
def test_until_is_in_the_tasks_time_zone_unless_it_has_an_offset(user, spelling):
    year = datetime.now(UTC).year + 2
    task_id = user.create(script(call("sleep", until=spelling.format(year), seconds=0)), timezone="Asia/Tokyo")
    assert get_deadline(user.reach(task_id, "waiting_input")) == datetime(year, 1, 31, tzinfo=UTC)
    control_task(user, task_id, "cancel", "cancelled")


def test_a_time_of_day_is_its_next_occurrence(user):
    expected = datetime.now(UTC).replace(second=0, microsecond=0) + timedelta(hours=23)
    task_id = user.create(script(call("sleep", until=f"{expected.hour}:{expected:%M}")))
    assert get_deadline(user.reach(task_id, "waiting_input")) == expected


def test_invalid_waits_are_errors_that_name_the_argument(user):
    cases = [
        (call("sleep"), "seconds or until"),
        (call("sleep", seconds=5, until="2031-01-01"), "seconds or until"),
        (call("sleep", seconds=-1), "seconds"),
        (call("sleep", seconds=1e300), "ten years"),
        (call("sleep", until="9999-12-31T23:59-23:00"), "ten years"),
        (call("sleep", until="tomorrow"), "ISO"),
        (call("sleep", until="0001-01-01T00:00+23:00"), "already passed"),
        (call("wait_for_event", name=" "), "event name"),
        (call("wait_for_event", name="a", timeout_min=1e300), "timeout_min"),
    ]
    task = user.finish({"calls": [step for step, _ in cases]}, DONE)
    for (_, expected), result in zip(cases, get_tool_results(user, task["id"]), strict=True):
        assert expected in result


def test_each_task_gets_each_later_event_of_its_owner_once_and_in_order(stack, user, model):
    ok(send_event(user, "built", "before the tasks"))
    wait = call("wait_for_event", name="Built ")
    intents = [script(wait | {"hold": True}, wait | {"repeat": 2}, DONE) for _ in "ab"]
    task_ids = [user.create(intent) for intent in intents]
    for sender, name, data in [(user, "built", 1), (stack.account(), "built", 0), (user, "tested", 0)]:
        ok(send_event(sender, name, data))
    ok(send_event(user, "BUILT", {"z": 2, "a": None}))
    for intent, task_id in zip(intents, task_ids, strict=True):
        model.release(intent)
        assert user.reach(task_id, "waiting_input")["wait_condition"]["event_name"] == "Built"
    assert ok(user.get("/inbox"))["tasks"] == []
    ok(send_event(user, "built"))
    for task_id in task_ids:
        user.reach(task_id, "completed")
        assert get_tool_results(user, task_id) == ["1", '{"z":2,"a":null}', 'The event "Built" arrived with no data.']


def test_concurrent_events_reach_a_task_that_keeps_waiting(user):
    task_id = user.create(script(call("wait_for_event", name="tick") | {"repeat": 12}, DONE))
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda number: ok(send_event(user, "tick", number)), range(12)))
    user.reach(task_id, "completed")
    assert sorted(map(int, get_tool_results(user, task_id))) == list(range(12))


def test_an_event_that_is_sent_during_a_pause_is_received_after_it(user):
    task = user.reach(user.create(script(call("wait_for_event", name="paid"), ECHO)), "waiting_input")
    assert get_deadline(task) - datetime.fromisoformat(task["created_at"]) >= timedelta(days=1)
    control_task(user, task["id"], "pause", "paused")
    ok(send_event(user, "paid", 17))
    assert control_task(user, task["id"], "resume", "completed")["result"] == "17"


def test_finish_task_does_not_count_in_the_turn_of_a_timeout(user):
    calls = [call("wait_for_event", name="never", timeout_min=0.005), call("finish_task", result="It arrived")]
    task = user.finish({"calls": calls}, say("It timed out"))
    assert task["result"] == "It timed out" and "timed out" in get_tool_results(user, task["id"])[0]


def test_an_idempotency_key_sends_one_event(user, sql):
    key = {"Idempotency-Key": "order-17"}
    assert ok(send_event(user, "paid", 1, **key)) == ok(send_event(user, "paid", 1, **key))
    assert send_event(user, "paid", 2, **key).status_code == 409
    assert [send_event(user, name).status_code for name in (" ", "a\x07", "n" * 201)] == [400, 400, 413]
    assert len(sql("select from taskloom.events where owner = $1", user.account["id"])) == 1


async def test_an_old_event_is_kept_while_a_task_can_receive_it(client, user, sql):
    unreachable = ok(send_event(user, "old"))["id"]
    task_id = user.create("Later", delay_seconds=3600)
    reachable = ok(send_event(user, "old"))["id"]
    sql(
        "update taskloom.events set created_at = now() - interval '8 days' where id = any($1)", [unreachable, reachable]
    )
    for expected in ([reachable], []):
        await events.delete_expired_events(client.backend.db)
        assert [
            row["id"] for row in sql("select id from taskloom.events where owner = $1", user.account["id"])
        ] == expected
        user.post(f"/tasks/{task_id}/cancel")
        user.reach(task_id, "cancelled")


def test_an_agent_with_a_tools_list_must_list_the_waiting_tools(user):
    agent = ok(user.post("/agents", json={"name": generate_name(), "tools": ["sleep"]}))
    calls = [call("sleep", seconds=0), call("wait_for_event", name="a")]
    slept, waited = get_tool_results(user, user.finish({"calls": calls}, DONE, agent_id=agent["id"])["id"])
    assert "It is now" in slept and "no tool named wait_for_event" in waited


def test_a_question_is_a_wait_condition_with_its_expiry(user):
    task = user.reach(user.create(script(ASK, DONE)), "waiting_input")
    assert task["wait_condition"] == {
        "kind": "question",
        "deadline": task["question"]["expires_at"],
        "event_name": None,
    }


def test_subtasks_of_one_turn_run_concurrently_and_their_results_keep_its_order(user):
    calls = [*map(build_subtask_call, "ab"), build_subtask_call("invalid", level="other"), build_subtask_call("c")]
    parent_id = user.create(script({"calls": [*calls, call("send_message", text="After them")]}, DONE))
    subtasks = wait_for_asking_subtasks(user, parent_id, 3)
    assert user.reach(parent_id, "waiting_input")["wait_condition"] == {
        "kind": "subtasks",
        "deadline": None,
        "event_name": None,
    }
    ok(user.reply(subtasks["c"], "answer c"))
    user.reach(subtasks["c"], "completed")
    for verb, status in (("pause", "paused"), ("resume", "waiting_input")):
        control_task(user, parent_id, verb, status)
        assert user.delete(f"/tasks/{subtasks['c']}").status_code == 409
    assert get_tool_results(user, parent_id) == []
    for title in "ba":
        ok(user.reply(subtasks[title], f"answer {title}"))
    user.reach(parent_id, "completed")
    first, second, invalid, third, sent = get_tool_results(user, parent_id)
    assert [json.loads(result)["result"] for result in (first, second, third)] == ["answer a", "answer b", "answer c"]
    assert "level" in invalid and sent == "Sent."
    assert len(ok(user.get("/tasks", params={"parent_id": parent_id}))["tasks"]) == 3
    ok(user.delete(f"/tasks/{subtasks['c']}"))


def test_cancelling_a_parent_cancels_every_subtask_that_it_waits_for(user):
    parent_id = user.create(script({"calls": [*map(build_subtask_call, "abc")]}, DONE))
    subtasks = wait_for_asking_subtasks(user, parent_id, 3)
    control_task(user, parent_id, "cancel", "cancelled")
    for subtask_id in subtasks.values():
        user.reach(subtask_id, "cancelled")


def test_an_approval_opens_while_an_earlier_subtask_runs(user):
    prompt = script({"calls": [build_subtask_call("a"), build_subtask_call("b", delay_seconds=0.1)]}, DONE)
    body = {"name": "n", "prompt": prompt, "rrule": "FREQ=YEARLY", "agent_id": "default", "execution_target": "none"}
    schedule_id = ok(user.post("/scheduled-tasks", json=body))["id"]
    ok(user.post(f"/scheduled-tasks/{schedule_id}/run"))
    [parent] = until(lambda: [task for task in ok(user.get("/inbox"))["tasks"] if not task["parent_id"]])
    assert parent["wait_condition"]["kind"] == "approval"
    wait_for_asking_subtasks(user, parent["id"], 1)
    ok(user.reply(parent["id"], "yes", question_id=parent["question"]["id"]))
    for title, subtask_id in wait_for_asking_subtasks(user, parent["id"], 2).items():
        ok(user.reply(subtask_id, title))
    user.reach(parent["id"], "completed")
    assert [json.loads(result)["result"] for result in get_tool_results(user, parent["id"])] == ["a", "b"]
