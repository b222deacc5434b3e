"""Answers that come late, twice, or while nothing runs."""

import time
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime

from support.common import DONE, TOOLS, call, generate_name, ok, say, script, until
from support.task_queues import concurrent_scenario

from taskloom.testing import Stack

ASK = call("ask_user", question="Which?")
ECHO = say("{last}")


def build_guarded_call(path, line):
    return call("guarded_append", path=str(path), line=line)


def wait_for_question(api, task_id, after=None):
    return until(lambda: (question := api.task(task_id)["question"]) and question != after and question)


def get_remaining_seconds(question):
    return datetime.fromisoformat(question["expires_at"]).timestamp() - time.time()


@concurrent_scenario
def test_a_question_outlives_every_process_and_keeps_its_deadline(queue):
    with Stack(queue.model, tools=TOOLS).up() as stack:
        task_id = stack.api.create(script(ASK, ECHO))
        question = wait_for_question(stack.api, task_id)
        stack.stop(stack.server, kill=True)
        api = stack.up().api
        assert api.task(task_id)["question"] == question
        ok(api.reply(task_id, "blue", question_id=question["id"]))
        assert "blue" in api.reach(task_id, "completed")["result"]


@concurrent_scenario
def test_an_answer_at_the_deadline_wins_or_is_refused(queue):
    def race(offset):
        task_id = queue.api.create(script(ASK, ECHO), ask_timeout_min=0.05, on_ask_timeout="continue")
        task = until(lambda: (task := queue.api.task(task_id))["status"] in ("waiting_input", "completed") and task)
        time.sleep(max(0, get_remaining_seconds(task["question"]) + offset) if task["question"] else 0)
        status = queue.api.reply(task_id, "blue").status_code
        return status, "blue" in queue.api.reach(task_id, "completed")["result"]

    with ThreadPoolExecutor(6) as pool:
        outcomes = list(pool.map(race, (-0.5, -0.05, -0.01, 0, 0.01, 0.5)))
    assert set(outcomes) <= {(200, True), (409, False)} and outcomes[-1] == (409, False)


@concurrent_scenario
def test_answers_sent_while_no_worker_runs_count_by_when_they_were_sent(queue):
    worker = queue.start_worker()
    by_rest, by_signal, late = tasks = [queue.create_task(script(ASK, ECHO), ask_timeout_min=0.2) for _ in range(3)]
    questions = [wait_for_question(queue.api, task_id) for task_id in tasks]
    worker.kill()
    ok(queue.api.reply(by_rest, "blue"))
    queue.send_signal(by_signal, "user_reply", "green")
    queue.send_signal(by_signal, "user_reply", "red")
    time.sleep(max(map(get_remaining_seconds, questions)) + 0.5)
    assert queue.api.reply(late, "blue").status_code == 409
    queue.send_signal(late, "user_reply", "blue")
    queue.start_worker()
    assert "blue" in queue.api.reach(by_rest, "completed")["result"]
    assert "green" in queue.api.reach(by_signal, "completed")["result"]
    assert queue.api.reach(late, "cancelled")["error_code"] == "ask_timeout"


def test_malformed_signals_are_dropped_and_do_not_block_the_task(queue, model):
    intent = script(ASK | {"hold": True}, ECHO)
    task_id = queue.api.create(intent)
    until(lambda: model.requests(intent))
    queue.send_signal(task_id, "user_reply", "too early")
    model.release(intent)
    wait_for_question(queue.api, task_id)
    for arguments in (
        [],
        [" "],
        [[1]],
        [{"text": {}}],
        [{"text": "a", "question_id": "other"}],
        ["x" * 300_000],
        [None, 2],
    ):
        queue.send_signal(task_id, "user_reply", *arguments)
    queue.send_signal(task_id, "wake", "unasked")
    queue.send_signal(task_id, "user_reply", "bl\x00ue")
    assert "bl\ufffdue" in queue.api.reach(task_id, "completed")["result"]


@concurrent_scenario
def test_an_approval_that_nobody_answers_does_not_run(queue):
    intent = script(build_guarded_call(queue.effects_file, "a"), DONE)
    actions = {"cancelled": "cancel", "completed": "continue"}
    tasks = {
        status: queue.api.create(intent, ask_timeout_min=0.02, on_ask_timeout=action)
        for status, action in actions.items()
    }
    for status, task_id in tasks.items():
        queue.api.reach(task_id, status)
    assert not queue.effects_file.read_text()


def test_an_answer_to_the_last_question_is_refused_for_the_next(api):
    task_id = api.create(script(ASK, ASK, ECHO))
    first = wait_for_question(api, task_id)
    ok(api.reply(task_id, "blue", question_id=first["id"]))
    second = wait_for_question(api, task_id, after=first)
    assert api.reply(task_id, "blue", question_id=first["id"]).status_code == 409
    assert api.task(task_id)["question"] == second


def test_a_repeated_yes_approves_nothing_more(queue):
    api, stream = queue.api, generate_name()
    task_id = api.create(
        script(build_guarded_call(queue.effects_file, "a"), build_guarded_call(queue.effects_file, "b"), DONE),
        stream_id=stream,
    )
    first = wait_for_question(api, task_id)
    ok(api.reply(task_id, "yes", question_id=first["id"]))
    second = wait_for_question(api, task_id, after=first)
    assert api.reply(task_id, "yes").status_code == 400
    assert api.reply(task_id, "yes", question_id=first["id"]).status_code == 409
    ok(api.post(f"/streams/{stream}/messages", json={"text": "yes"}))
    queue.send_signal(task_id, "user_reply", {"text": "yes", "question_id": second["id"]})
    ok(api.reply(task_id, "no", question_id=second["id"]))
    api.reach(task_id, "completed")
    assert queue.effects_file.read_text() == "a\n"


def test_a_yes_in_a_stream_with_two_questions_asks_which(user):
    tasks = [user.create(script(ASK, ECHO), stream_id="both") for _ in range(2)]
    questions = [wait_for_question(user, task_id) for task_id in tasks]
    reply = ok(user.post("/streams/both/messages", json={"text": "yes"}))["reply"]
    assert all(
        task_id[:6] in reply or question["id"] in reply for task_id, question in zip(tasks, questions, strict=True)
    )
    assert [user.task(task_id)["question"] for task_id in tasks] == questions


def test_a_write_and_two_questions_in_one_turn(api, model, tmp_path):
    write = call("append_line", path=str(tmp_path / "log"), line="a")
    intent = script({"calls": [write, call("ask_user", question="Colour?"), call("ask_user", question="Size?")]}, DONE)
    task_id, question = api.create(intent), None
    for _ in range(2):
        question = wait_for_question(api, task_id, after=question)
        ok(api.reply(task_id, {"Colour?": "blue", "Size?": "large"}[question["text"]]))
    api.reach(task_id, "completed")
    results = {sent.get("tool_call_id"): sent["content"] for sent in model.requests(intent)[1]["body"]["messages"][-3:]}
    assert "blue" in results["step_0_1"] and "large" in results["step_0_2"] and (tmp_path / "log").read_text() == "a\n"
