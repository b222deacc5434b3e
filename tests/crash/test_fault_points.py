"""A process is killed at each named fault point, between the two steps of a write, and nothing is lost or repeated."""

import re
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from pathlib import Path

from support.common import DONE, Receiver, call, generate_name, ok, say, script, until
from support.schedules import pause_in_temporal
from support.task_queues import crashes_at
from support.webhooks import Hook, receive_and_dispatch
from temporalio.service import RPCError

from taskloom.scheduling.temporal_sync import SCHEDULE_ID_PREFIX

ROOT = Path(__file__).parents[2]


def find_points(function_name, paths):
    return {name for path in paths for name in re.findall(function_name + r'\(\s*"(\w+)"', path.read_text())}


def test_every_fault_point_is_covered():
    directories = [init.parent for init in ROOT.glob("*/__init__.py") if init.parent.name != "tests"]
    sources = [*ROOT.glob("*.py"), *(path for directory in directories for path in directory.rglob("*.py"))]
    assert find_points("fault_point", sources) == find_points("crashes_at", ROOT.glob("tests/crash/*.py"))


def build_effect_call(queue):
    return call("append_line", path=str(queue.effects_file), line="a")


def wait_for_status(queue, task_id, status="completed"):
    return queue.wait_until_reconciled(lambda: (task := queue.api.task(task_id))["status"] == status and task)


def replace_worker(queue, point):
    queue.wait_for_crash(queue.start_worker(crash_at=point))
    queue.start_worker()


def create_webhook_stream(queue, receiver):
    ok(queue.api.put(f"/streams/{(stream := generate_name())}", json={"webhook_url": receiver.url}))
    return stream


def wait_for_delivery(queue, stream):
    def get_delivered_messages():
        messages = queue.api.messages(stream)
        return {message["delivery"] for message in messages} == {"delivered"} and messages

    return queue.wait_until_reconciled(get_delivered_messages)


@crashes_at("task_stored")
def test_a_task_whose_workflow_never_started(queue, point):
    intent, key = script(build_effect_call(queue), DONE), generate_name()
    queue.crash_during_call(point, "tasks.create", intent, idempotency_key=key)
    queue.start_worker()
    wait_for_status(queue, queue.create_task(intent, idempotency_key=key))
    assert queue.effects_file.read_text() == "a\n"


@crashes_at("follow_up_stored")
def test_a_follow_up_whose_workflow_never_started(queue, point):
    first, key = queue.api.finish(DONE, build_effect_call(queue), DONE)["id"], generate_name()
    queue.crash_during_call(point, "tasks.follow_up", first, "again", idempotency_key=key)
    wait_for_status(queue, follow_up_id := queue.api.task(first)["next_task_id"])
    resent = queue.api.post(f"/tasks/{first}/follow-up", json={"text": "again"}, headers={"Idempotency-Key": key})
    assert (ok(resent)["id"], queue.effects_file.read_text()) == (follow_up_id, "a\n")


@crashes_at("order_stored")
def test_an_answer_and_a_cancel_stored_without_a_wake_signal(queue, point):
    answered, cancelled = tasks = [
        queue.api.create(script(call("ask_user", question="?"), say("{last}"))) for _ in "ab"
    ]
    for task_id in tasks:
        queue.api.reach(task_id, "waiting_input")
    queue.crash_during_call(point, "tasks.reply", answered, "blue")
    queue.crash_during_call(point, "tasks.cancel", cancelled)
    assert "blue" in wait_for_status(queue, answered)["result"]
    wait_for_status(queue, cancelled, "cancelled")


@crashes_at("event_stored")
def test_an_event_stored_without_a_wake_signal(queue, point):
    name, key = generate_name(), generate_name()
    wait = call("wait_for_event", name=name)
    task_id = queue.api.create(script(wait, call("wait_for_event", name=name, timeout_min=0), say("{last}")))
    queue.api.reach(task_id, "waiting_input")
    queue.crash_during_call(point, "events.send", name, "green", idempotency_key=key)
    queue.call_client("events.send", name, "green", idempotency_key=key)
    assert "timed out" in wait_for_status(queue, task_id)["result"]
    assert queue.api.history(task_id)[2]["content"] == '"green"'


@crashes_at("order_stored")
def test_an_instruction_to_a_sleeping_task_stored_without_a_wake_signal(queue, point):
    task_id = queue.api.create(script(call("sleep", seconds=3600), say("{last}")))
    queue.api.reach(task_id, "waiting_input")
    queue.crash_during_call(point, "tasks.inject", task_id, "Wake up")
    assert "Wake up" in wait_for_status(queue, task_id)["result"]


@crashes_at("call_returned")
def test_an_event_that_was_received_but_not_journalled(queue, point):
    name = generate_name()
    task_id = queue.create_task(script(call("wait_for_event", name=name) | {"repeat": 2}, DONE))
    for number in (1, 2):
        queue.call_client("events.send", name, number)
    replace_worker(queue, point)
    wait_for_status(queue, task_id)
    assert [message["content"] for message in queue.api.history(task_id) if message["role"] == "tool"] == ["1", "2"]


def check_interrupted_call(queue, point, effects, expected_result):
    intent = script(build_effect_call(queue), say("{last}"))
    task_id = queue.create_task(intent)
    replace_worker(queue, point)
    task = wait_for_status(queue, task_id)
    assert (queue.effects_file.read_text(), queue.list_model_steps(intent)) == (effects, [0, 1])
    assert expected_result in task["result"] and task["metadata"] == {"_recovered_from_running": True}


test_a_turn_whose_call_has_not_begun = crashes_at("turn_journalled", effects="a\n", expected_result="appended")(
    check_interrupted_call
)
test_a_call_that_is_about_to_act = crashes_at("call_started", effects="", expected_result="unknown")(
    check_interrupted_call
)
test_a_call_that_has_just_acted = crashes_at("call_returned", effects="a\n", expected_result="unknown")(
    check_interrupted_call
)
test_a_call_whose_result_is_stored = crashes_at("call_journalled", effects="a\n", expected_result="appended")(
    check_interrupted_call
)


@crashes_at("call_returned")
def test_a_repeatable_call_runs_again_with_the_same_key(queue, point):
    task_id = queue.create_task(script(call("subagent_create", intent="Stretch", level="instant"), DONE))
    replace_worker(queue, point)
    wait_for_status(queue, task_id)
    [child] = ok(queue.api.get("/tasks", params={"parent_id": task_id}))["tasks"]
    assert child["id"] in queue.api.history(task_id)[2]["content"]


def check_stale_workflow(queue, point, passes):
    """The transitions are to running, to waiting_input, to running again and to completed."""
    with Receiver() as receiver, ThreadPoolExecutor(1) as replier:
        stream, intent = (
            create_webhook_stream(queue, receiver),
            script(call("ask_user", question="Which?"), say("{last}")),
        )
        task_id = queue.create_task(intent, stream_id=stream)
        replier.submit(lambda: until(lambda: queue.api.reply(task_id, "blue").is_success, 180))
        queue.wait_for_crash(queue.start_worker(crash_at=point, passes=passes))
        queue.start_worker()
        task = wait_for_status(queue, task_id)
        assert [message["kind"] for message in wait_for_delivery(queue, stream)] == ["question", "result"]
    statuses = [entry["status"] for entry in task["status_log"]]
    assert statuses == ["pending", "running", "waiting_input", "running", "completed"]
    assert "blue" in task["result"] and queue.list_model_steps(intent) == [0, 1]
    workflow_result = queue.run_with_client(
        lambda client: client.backend.temporal.get_workflow_handle(task["workflow_id"]).result()
    )
    assert workflow_result["status"] == "completed" and not queue.run_query(
        "select from taskloom.slots where task_id = $1", task_id
    )


test_a_slot_committed_but_missing_from_history = crashes_at("transition_committed", passes=0)(check_stale_workflow)
test_a_question_committed_but_missing_from_history = crashes_at("transition_committed", passes=1)(check_stale_workflow)
test_a_completion_committed_but_missing_from_history = crashes_at("transition_committed", passes=3)(
    check_stale_workflow
)


@crashes_at("host_call_submitted")
def test_a_command_that_was_handed_to_a_host(queue, point):
    intent = script(call("run_command", command=f"echo a >> {queue.effects_file}"), say("{last}"))
    task_id = queue.create_task(intent, permission_mode="bypassPermissions")
    replace_worker(queue, point)
    assert "unknown" in wait_for_status(queue, task_id)["result"] and queue.effects_file.read_text() == "a\n"


@crashes_at("message_stored")
def test_a_message_whose_delivery_never_started(queue, point):
    with Receiver() as receiver:
        stream = create_webhook_stream(queue, receiver)
        task_id = queue.create_task(script(call("send_message", text="Halfway"), DONE), stream_id=stream)
        replace_worker(queue, point)
        wait_for_status(queue, task_id)
        assert [message["text"] for message in wait_for_delivery(queue, stream)] == ["Halfway", "done"]
        assert len(receiver.posts) == 2


@crashes_at("message_sent")
def test_a_result_that_was_sent_but_not_marked(queue, point):
    with Receiver() as receiver:
        stream, intent = create_webhook_stream(queue, receiver), script(DONE)
        queue.create_task(intent, stream_id=stream)
        replace_worker(queue, point)
        [message] = wait_for_delivery(queue, stream)
        assert [post["headers"]["webhook-id"] for post in receiver.posts] == [message["id"]] * 2
        assert queue.list_model_steps(intent) == [0]


def build_daily_schedule(queue, **fields):
    tomorrow = f"{datetime.now(UTC) + timedelta(days=1):%Y-%m-%dT%H:%M:%S}"
    definition = {"name": generate_name(), "prompt": script(build_effect_call(queue), DONE), "agent_id": "default"}
    return definition | {"rrule": "FREQ=DAILY", "dtstart": tomorrow} | fields


def create_schedule(queue, **fields):
    return ok(
        queue.api.post("/scheduled-tasks", json=build_daily_schedule(queue, **fields) | {"task_queue": queue.name})
    )["id"]


def get_temporal_state(queue, schedule_id):
    async def get_state(client):
        try:
            described = await client.backend.temporal.get_schedule_handle(SCHEDULE_ID_PREFIX + schedule_id).describe()
        except RPCError:
            return "missing"
        return "paused" if described.schedule.state.paused else "active"

    return queue.run_with_client(get_state)


def assert_ran_once(queue, schedule_id):
    def list_closed_runs():
        runs = ok(queue.api.get(f"/scheduled-tasks/{schedule_id}/runs"))["runs"]
        return [run["status"] for run in runs if run["status"] != "running"]

    assert queue.wait_until_reconciled(list_closed_runs) == ["succeeded"] and queue.effects_file.read_text() == "a\n"
    assert len(ok(queue.api.get("/tasks", params={"scheduled_task_id": schedule_id}))["tasks"]) == 1


@crashes_at("schedule_stored")
def test_a_scheduled_task_not_yet_synced_to_temporal(queue, point):
    fields = build_daily_schedule(queue, idempotency_key=generate_name())
    queue.crash_during_call(point, "schedules.create", **fields)
    schedule_id = queue.call_client("schedules.create", **fields).id
    queue.wait_until_reconciled(lambda: get_temporal_state(queue, schedule_id) == "active")


@crashes_at("schedule_edited")
def test_a_pause_not_yet_synced_to_temporal(queue, point):
    queue.crash_during_call(point, "schedules.update", schedule_id := create_schedule(queue), state="paused")
    queue.wait_until_reconciled(lambda: get_temporal_state(queue, schedule_id) == "paused")


@crashes_at("schedule_deleted")
def test_a_deletion_not_yet_synced_to_temporal(queue, point):
    queue.crash_during_call(point, "schedules.delete", schedule_id := create_schedule(queue))
    queue.wait_until_reconciled(lambda: get_temporal_state(queue, schedule_id) == "missing")


@crashes_at("run_requested")
def test_a_run_whose_workflow_never_started(queue, point):
    queue.crash_during_call(point, "schedules.run", schedule_id := create_schedule(queue))
    queue.start_worker()
    assert_ran_once(queue, schedule_id)


@crashes_at("source_read")
def test_a_change_that_was_read_before_its_task_was_stored(queue, point):
    schedule_id = create_schedule(queue, change_detection={"command": "echo changed"})
    queue.call_client("schedules.run", schedule_id)
    replace_worker(queue, point)
    assert_ran_once(queue, schedule_id)


@crashes_at("next_run_opened")
def test_a_retry_attempt_whose_workflow_never_started(queue, point):
    source = {"command": f"cat {queue.directory / 'source'}"}
    queue.call_client("schedules.run", schedule_id := create_schedule(queue, change_detection=source, max_retries=1))
    queue.wait_for_crash(queue.start_worker(crash_at=point))
    (queue.directory / "source").write_text("readable now")
    queue.start_worker()
    path = f"/scheduled-tasks/{schedule_id}"
    queue.wait_until_reconciled(lambda: ok(queue.api.get(path))["last_run_status"] == "succeeded")
    runs = ok(queue.api.get(f"{path}/runs"))["runs"]
    assert [(run["retry_attempt"], run["status"]) for run in runs] == [(1, "succeeded"), (0, "failed")]
    assert queue.effects_file.read_text() == "a\n"


@crashes_at("external_pause_stored")
def test_a_pause_from_temporal_that_was_stored_but_not_reported(queue, point):
    with Receiver() as receiver:
        stream = create_webhook_stream(queue, receiver)
        queue.crash_during_call(point, pause_in_temporal, schedule_id := create_schedule(queue, stream_id=stream))
        [notice] = wait_for_delivery(queue, stream)
    assert "Incident" in notice["text"] and get_temporal_state(queue, schedule_id) == "paused"
    assert ok(queue.api.get(f"/scheduled-tasks/{schedule_id}"))["pause_reason"] == "Incident"


@crashes_at("run_opened")
def test_a_timed_run_that_has_no_task_yet(queue, point):
    schedule_id = create_schedule(queue)
    queue.run_with_client(
        lambda client: client.backend.temporal.get_schedule_handle(SCHEDULE_ID_PREFIX + schedule_id).trigger()
    )
    replace_worker(queue, point)
    assert_ran_once(queue, schedule_id)


def check_manual_run(queue, point):
    queue.call_client("schedules.run", schedule_id := create_schedule(queue))
    replace_worker(queue, point)
    assert_ran_once(queue, schedule_id)


test_a_run_whose_task_has_not_started = crashes_at("run_task_stored")(check_manual_run)
test_a_run_whose_task_has_ended = crashes_at("run_task_ended")(check_manual_run)


@crashes_at("alert_stored")
def test_an_alert_whose_delivery_never_started(queue, point):
    queue.api = queue.stack.account("admin")  # it has no host, so the launch fails
    with Receiver() as receiver:
        stream = create_webhook_stream(queue, receiver)
        queue.call_client("schedules.run", create_schedule(queue, stream_id=stream))
        replace_worker(queue, point)
        [alert] = wait_for_delivery(queue, stream)
        assert "no_online_host" in alert["text"] and len(receiver.posts) == 1


def check_interrupted_delivery(queue, point):
    """The sender got no response, so it sends the delivery again."""
    hook = Hook(queue.api, prompt=script(build_effect_call(queue), DONE))
    queue.crash_during_call(point, receive_and_dispatch, hook.id, hook.secret, {})
    assert hook.deliver({}, **{"Idempotency-Key": "{}"})["status"] == "duplicate"
    wait_for_status(queue, queue.wait_until_reconciled(lambda: hook.list_deliveries()[0]["task_id"]))
    assert queue.effects_file.read_text() == "a\n"


test_a_delivery_that_has_no_task_yet = crashes_at("webhook_stored")(check_interrupted_delivery)
test_a_delivery_whose_task_has_no_workflow = crashes_at("webhook_task_stored")(check_interrupted_delivery)


@crashes_at("webhook_instruction_stored")
def test_a_delivery_to_a_sleeping_task_stored_without_a_wake_signal(queue, point):
    hook = Hook(queue.api, prompt=script(call("sleep", seconds=3600), DONE), thread_key_expression="'one'")
    task_id = queue.api.reach(hook.dispatch({})["task_id"], "waiting_input")["id"]
    queue.crash_during_call(point, receive_and_dispatch, hook.id, hook.secret, {"text": "Wake up"})
    wait_for_status(queue, task_id)
    assert sum("Wake up" in message["content"] for message in queue.api.history(task_id) if message["content"]) == 1


@crashes_at("webhook_stored")
def test_a_delivery_whose_event_was_stored_without_a_wake_signal(queue, point):
    hook, name = Hook(queue.api, event_name_expression="body.name"), generate_name()
    task_id = queue.api.create(script(call("wait_for_event", name=name), say("{last}")))
    queue.api.reach(task_id, "waiting_input")
    queue.crash_during_call(point, receive_and_dispatch, hook.id, hook.secret, {"name": name})
    assert name in wait_for_status(queue, task_id)["result"]


@crashes_at("history_deleted")
def test_a_deletion_that_was_interrupted_can_be_repeated(queue, point):
    task_id = queue.api.finish(DONE)["id"]
    queue.crash_during_call(point, "tasks.delete", task_id)
    ok(queue.api.delete(f"/tasks/{task_id}"))
    assert queue.api.get(f"/tasks/{task_id}").status_code == 404


@crashes_at("account_emptied")
def test_an_accounts_removal_that_was_interrupted_can_be_repeated(queue, point):
    user = queue.stack.account()
    task_id = user.create("Later", delay_seconds=3600)
    queue.crash_during_call(point, "accounts.delete", user.account["id"])
    ok(queue.api.delete(f"/accounts/{user.account['id']}"))
    assert wait_for_status(queue, task_id, "cancelled") and user.get("/tasks").status_code == 401
