"""Large results, unstorable text, and interrupted workers."""

import json
import os
import re
import signal
import time

import psutil
from support.common import DONE, LOOKUP, call, generate_name, ok, say, script, until
from support.task_queues import concurrent_scenario

HEARTBEAT_TIMEOUT_SECONDS = 10


async def test_megabytes_of_results_leave_temporals_history_small(api, client):
    task = api.finish(call("lookup", key="k{i}", size=150_000) | {"repeat": 29}, DONE)
    history = await client.backend.temporal.get_workflow_handle(task["workflow_id"]).fetch_history()
    assert task["rounds"] == 30 and sum(event.ByteSize() for event in history.events) < 100_000


def test_a_huge_result_is_stored_whole_and_paged(api, model, sql):
    task = api.finish(call("lookup", key="big", size=5_000_000), say("{last}"))
    [(output_id, full_text)] = sql("select id, text from taskloom.outputs where task_id = $1", task["id"])
    assert len(full_text) == 5_000_000 and len(task["result"]) < 21_000
    assert task["result"].startswith(full_text[:100]) and full_text[-100:] in task["result"]
    assert "read_output" in task["result"] and output_id in task["result"]


def test_nul_and_half_an_emoji_are_stored(api):
    task = api.finish(call("awkward_text"), say("{last} \ud83d\x00"))
    assert task["result"] == "before\ufffdbetween\ufffd after \U0001f600 \ufffd\ufffd"


@concurrent_scenario
def test_sigterm_during_a_model_call_hands_the_task_over(queue):
    intent = script(call("append_line", path=str(queue.effects_file), line="a"), DONE | {"hold": True})
    first, task_id = queue.start_worker(), queue.create_task(intent)
    until(lambda: queue.list_model_steps(intent) == [0, 1])
    first.terminate()
    first.join(60)
    assert (first.exitcode, queue.api.task(task_id)["status"]) == (0, "running")
    queue.start_worker()
    queue.model.release(intent)
    task = queue.api.reach(task_id, "completed")
    assert (task["result"], queue.list_model_steps(intent), queue.effects_file.read_text()) == (
        "done",
        [0, 1, 1],
        "a\n",
    )
    assert [entry["status"] for entry in task["status_log"]][-2:] == ["running", "completed"]


@concurrent_scenario
def test_sigterm_lets_a_short_call_finish(queue):
    intent = script(call("append_line", path=str(queue.effects_file), line="a", then_sleep=1), say("{last}"))
    first, task_id = queue.start_worker(), queue.create_task(intent)
    until(queue.effects_file.read_text)
    first.terminate()
    queue.start_worker()
    assert (queue.api.reach(task_id, "completed")["result"], queue.effects_file.read_text()) == ("appended", "a\n")


@concurrent_scenario
def test_a_frozen_worker_that_resumes_cannot_write_to_the_journal(queue):
    """Its model call is answered while it is frozen, and another worker is still on the same task when it resumes."""
    effects = {"calls": [call("append_line", path=str(queue.effects_file), line=line) for line in "ab"]}
    waiting = call("wait_for_file", path=str(queue.directory / "go"))
    intent = script(effects | {"hold": True}, waiting, DONE)
    frozen, task_id = queue.start_worker(), queue.create_task(intent)
    until(lambda: queue.list_model_steps(intent))
    os.kill(frozen.pid, signal.SIGSTOP)
    queue.model.release(intent)
    queue.start_worker()
    until(lambda: queue.list_model_steps(intent) == [0, 0, 1], 120)
    os.kill(frozen.pid, signal.SIGCONT)
    frozen.terminate()  # it ends only once its old attempt has
    frozen.join(60)
    (queue.directory / "go").touch()
    task = queue.api.reach(task_id, "completed")
    assert (queue.effects_file.read_text(), task["rounds"], queue.list_model_steps(intent)) == (
        "a\nb\n",
        3,
        [0, 0, 1, 2],
    )
    # Each poll that the frozen worker left open consumes an attempt, which delays recovery by ten seconds.
    history = queue.run_with_client(
        lambda client: client.backend.temporal.get_workflow_handle(task["workflow_id"]).fetch_history()
    )
    assert max(event.activity_task_started_event_attributes.attempt for event in history.events) <= 4


@concurrent_scenario
def test_a_first_token_slower_than_the_heartbeat_timeout_is_waited_for(queue):
    task = queue.api.finish(DONE | {"delay": HEARTBEAT_TIMEOUT_SECONDS + 3})
    assert queue.list_model_steps(task["intent"]) == [0]


@concurrent_scenario
def test_a_task_continues_on_a_worker_that_lacks_its_tools(queue):
    turn = {"calls": [LOOKUP, call("ask_user", question="Go on?"), LOOKUP]}
    first, task_id = queue.start_worker(), queue.create_task(script(turn, say("{last}")))
    queue.api.reach(task_id, "waiting_input")
    first.terminate()
    first.join(60)
    queue.start_worker(tools="")
    ok(queue.api.reply(task_id, "yes"))
    assert "lookup" in queue.api.reach(task_id, "completed")["result"]


@concurrent_scenario
def test_a_watcher_of_a_retried_turn_receives_one_answer(queue):
    answer = "one two three four five six seven eight"
    intent = script(say(answer) | {"cut": 1, "word_delay": 0.15, "hold": True})
    task_id, draft, finished = queue.api.create(intent), "", []
    with queue.api.stream("GET", f"/tasks/{task_id}/events") as stream:
        for line in stream.iter_lines():
            event = json.loads(line[5:]) if line.startswith("data:") else {"type": None}
            queue.model.release(intent)
            if event["type"] == "text":
                draft = draft[: event["offset"]] + event["text"]
                assert answer.startswith(draft)
            elif event["type"] == "message" and event["message"]["role"] == "assistant":
                finished.append(event["message"]["content"])
    assert draft and finished == [answer] and queue.list_model_steps(intent) == [0, 0]


def stop_long_command(queue, stop, status, **limits):
    stream = generate_name()
    command = call("run_command", command=f"(sleep 300 & echo $! $$ > {queue.effects_file}; wait) & sleep 300")
    options = {"permission_mode": "bypassPermissions", "stream_id": stream}
    task_id = queue.api.create(script(command, DONE), **options, **limits)
    processes = [int(pid) for pid in until(lambda: re.findall(r"\d+", queue.effects_file.read_text()))]
    stop(task_id)
    task = queue.api.reach(task_id, status)
    until(lambda: not any(map(is_alive, processes)))
    time.sleep(1)  # time for a duplicate message to arrive
    assert len(queue.api.messages(stream)) == 1
    return task


def is_alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@concurrent_scenario
def test_a_cancel_stops_a_commands_whole_tree(queue):
    stop_long_command(queue, lambda task_id: ok(queue.api.post(f"/tasks/{task_id}/cancel")), "cancelled")


@concurrent_scenario
def test_the_runtime_limit_stops_a_commands_whole_tree(queue):
    assert stop_long_command(queue, str, "failed", max_runtime_min=0.3)["error_code"] == "runtime_limit"
