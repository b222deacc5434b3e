"""A task's outcome when the endpoint fails or deviates. integration/test_model_*.py cover each deviation."""

import json

import pytest
from support.common import DONE, LOOKUP, call, generate_name, ok, say, script, until
from support.task_queues import concurrent_scenario


def build_append_call(path, line):
    return call("append_line", path=str(path), line=line)


@concurrent_scenario
def test_provider_fields_go_back_from_another_worker_and_stay_out_of_the_result(queue):
    signed = call("ask_user", question="Go on?") | {"extra": {"extra_content": {"signature": "sig-1"}}}
    intent = script({"calls": [signed], "extra": {"reasoning_content": "thought-1"}}, DONE)
    first, task_id = queue.start_worker(), queue.create_task(intent)
    queue.api.reach(task_id, "waiting_input")
    first.kill()
    queue.start_worker()
    ok(queue.api.reply(task_id, "yes"))
    assert queue.api.reach(task_id, "completed")["result"] == "done"
    [turn] = [sent for sent in queue.model.requests(intent)[1]["body"]["messages"] if sent["role"] == "assistant"]
    assert turn["reasoning_content"] == "thought-1"
    assert turn["tool_calls"][0]["extra_content"] == {"signature": "sig-1"}


def test_fragments_with_no_index_run_although_the_stream_ends_with_stop(api, tmp_path):
    arguments = json.dumps({"path": str(tmp_path / "log"), "line": "a"})
    parts = [{"id": "step_0_0", "function": {"name": "append_line", "arguments": arguments[:9]}}]
    parts.append({"function": {"arguments": arguments[9:]}})
    events = [{"choices": [{"delta": {"tool_calls": [part]}}]} for part in parts]
    api.finish({"events": [*events, {"choices": [{"delta": {}, "finish_reason": "stop"}]}]}, DONE)
    assert (tmp_path / "log").read_text() == "a\n"


def test_invalid_and_truncated_arguments_never_run_and_the_model_is_told(api, tmp_path):
    valid_call = build_append_call(tmp_path / "log", "a")
    for step in (valid_call | {"args": json.dumps(valid_call["args"])[:-1]}, valid_call | {"finish": "length"}):
        assert "Try again" in api.finish(step, say("{last}"))["result"]
    assert not (tmp_path / "log").exists()


@pytest.mark.parametrize("call_id", ["", "same"])
def test_every_call_runs_whatever_its_id(api, tmp_path, call_id):
    turn = {"calls": [build_append_call(tmp_path / "log", line) | {"id": call_id} for line in "abc"]}
    api.finish(turn, turn, DONE)
    assert (tmp_path / "log").read_text().split() == list("abcabc")


@pytest.mark.parametrize("turn", [say(""), say(" \n"), say("Half an ans") | {"finish": "length"}])
def test_a_blank_or_truncated_turn_gets_one_nudge(api, model, turn):
    assert api.finish(turn, DONE)["result"] == "done"
    intent = script(turn)
    task = api.reach(api.create(intent), "failed")
    assert (task["error_code"], task["result"], len(model.requests(intent))) == ("blank_answer", None, 2)


@concurrent_scenario
def test_responses_carries_the_effort_with_the_tools(queue):
    agent = ok(queue.api.post("/agents", json={"name": generate_name(), "reasoning_effort": "high"}))
    queue.start_worker(model_api="responses")
    intent = script(LOOKUP, DONE)
    queue.api.reach(queue.create_task(intent, agent_id=agent["id"]), "completed")
    bodies = [request["body"] for request in queue.model.requests(intent)]
    assert [(body["reasoning"]["effort"], body["store"]) for body in bodies] == [("high", False)] * 2


@pytest.mark.parametrize(
    ("fail", "fix"),
    [
        ({"status": 429, "code": "insufficient_quota"}, "add credit"),
        ({"status": 401}, "KEY"),
        ({"status": 404}, "name"),
    ],
)
def test_a_non_retryable_error_fails_at_once_and_names_the_fix(api, model, fail, fix):
    intent = script(DONE | {"fail": fail | {"times": 99}})
    task = api.reach(api.create(intent), "failed")
    assert (task["error_code"], len(model.requests(intent))) == ("model_error", 1) and fix in task["error"]


@concurrent_scenario
def test_transient_errors_are_retried_and_shown(queue):
    limited = LOOKUP | {"fail": {"status": 429, "retry_after": 3}, "hold": True}
    intent = script(limited, LOOKUP | {"fail": {"status": 503}}, say("the whole answer") | {"cut": 1})
    task_id = queue.api.create(intent, model=generate_name())  # a Retry-After throttles every caller of its model
    assert "429" in until(lambda: queue.api.task(task_id)["waiting_reason"])
    queue.model.release(intent)
    task = queue.api.reach(task_id, "completed")
    assert (task["result"], task["waiting_reason"], task["rounds"]) == ("the whole answer", None, 3)
    first, second, *_ = queue.model.requests(intent)
    assert second["time"] - first["time"] >= 2.9 and queue.list_model_steps(intent) == [0, 0, 1, 1, 2, 2]
    turns = [entry for entry in queue.api.history(task_id) if entry["role"] == "assistant"]
    assert [len(turn["failed_attempts"]) for turn in turns] == [1, 1, 1]


@concurrent_scenario
def test_an_endpoint_that_always_fails_gets_few_requests(queue):
    queue.start_worker(model_retry_min=0.1)
    intent = script(DONE | {"fail": {"status": 500, "times": 999}})
    task = queue.api.reach(queue.create_task(intent), "failed")
    assert task["error_code"] == "model_error" and "500" in task["error"]
    assert 2 <= len(queue.model.requests(intent)) <= 6


@pytest.mark.parametrize("step_options", [{"max_bytes": 60_000}, {"window": 12_000}])
def test_a_task_survives_a_reported_or_silent_context_overflow(api, model, step_options):
    task = api.finish(call("lookup", key="k{i}", size=15_000) | {"repeat": 8} | step_options, DONE | step_options)
    last = model.requests(task["intent"])[-1]["body"]
    assert len(json.dumps(last)) < 70_000 and task["intent"] in [sent.get("content") for sent in last["messages"]]
    assert [len(entry["content"]) for entry in api.history(task["id"]) if entry["role"] == "tool"] == [15_000] * 8


@concurrent_scenario
def test_giving_up_is_a_failure_and_run_exits_with_it(queue):
    done = queue.stack.cli("run", script(call("fail_task", reason="There is no such file.")))
    assert done.returncode and not done.stdout and "There is no such file." in done.stderr
