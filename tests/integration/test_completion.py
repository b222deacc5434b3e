"""How a task ends: declared success, the reminder, typed results and loops."""

import json
from pathlib import Path

import pytest
from support.common import DONE, LOOKUP, call, ok, say, script, until
from support.schedules import RestSchedule
from support.task_queues import concurrent_scenario

import taskloom.store

FINISH = call("finish_task")
ECHO = say("{last}")
COUNT_SCHEMA = {"type": "object", "properties": {"count": {"type": "integer"}}, "required": ["count"]}


def say_undeclared(text):
    return say(text) | {"declare": False}


def run_to_failure(api, *steps, **fields):
    return api.reach(api.create(script(*steps), **fields), "failed")


def get_offered_tools(model, intent):
    return {tool["function"]["name"] for tool in model.requests(intent)[-1]["body"]["tools"]}


@pytest.mark.parametrize(
    ("steps", "expected"),
    [
        ([say("Blue.")], "Blue."),
        ([call("finish_task", result=None) | {"say": "Blue."}], "Blue."),
        ([call("finish_task", result="Blue.") | {"say": "Here it is."}], "Blue."),
        ([call("finish_task", result=0)], "0"),
        ([{"calls": [FINISH, LOOKUP], "say": "Blue."}], "Blue."),
        ([LOOKUP | {"say": "Blue."}, FINISH], "Blue."),
        ([say_undeclared("I will look."), LOOKUP, say_undeclared("Blue."), FINISH], "Blue."),
        ([call("finish_task", answer="Red."), call("finish_task", result="Blue.")], "Blue."),
        ([{"calls": [call("explode"), call("finish_task", result="Blue.")]}, FINISH], "Blue."),
        ([say("<think>Red?</think>\nBlue.")], "Blue."),
    ],
)
def test_the_result_is_the_argument_or_else_the_last_text(api, steps, expected):
    task = api.finish(*steps, say("one turn too many"))
    assert (task["result"], task["rounds"]) == (expected, len(steps))


def test_history_shows_declared_text_as_a_text_turn(api):
    _, turn = api.history(api.finish(DONE)["id"])
    assert (turn["role"], turn["content"], turn["tool_calls"]) == ("assistant", "done", [])


@pytest.mark.parametrize(
    "turn",
    [
        say_undeclared("Which file do you mean?"),
        say_undeclared('{"name": "lookup", "arguments": {"key": "k"}}'),
        say("Reading it now.") | {"finish": "tool_calls"},
    ],
    ids=["question", "call as text", "lost call"],
)
def test_undeclared_text_fails_after_one_reminder(api, turn):
    task = run_to_failure(api, turn, max_rounds=1)
    assert (task["error_code"], task["result"], task["rounds"]) == ("finish_not_called", None, 2)
    assert task["error"].endswith(turn["say"])


def test_the_reminder_adds_only_one_round(api):
    task = run_to_failure(api, say_undeclared("I will look."), LOOKUP, DONE, max_rounds=1)
    assert (task["error_code"], task["rounds"]) == ("round_limit", 2)


@pytest.mark.parametrize(
    "steps",
    [
        [FINISH],
        [say(""), call("finish_task", result=" ")],
        [say("Half an ans") | {"finish": "length"}, FINISH],
        [call("finish_task", result="Half an ans") | {"finish": "length"}],
        [say("<think>First the file.</think>")],
        [FINISH | {"say": "<think>First the file."}],
    ],
)
def test_a_declaration_with_no_whole_text_is_blank(api, steps):
    task = run_to_failure(api, *steps)
    assert (task["error_code"], task["rounds"]) == ("blank_answer", 2)


@pytest.mark.parametrize("other_call", [call("explode"), call("no_such_tool"), call("lookup", key="k")])
def test_a_failed_call_listed_after_finish_task_voids_it(api, tmp_path, other_call):
    append = call("append_line", path=str(tmp_path / "log"), line="once")
    assert api.finish({"calls": [FINISH, other_call, append], "say": "Too early."}, DONE)["result"] == "done"
    assert (tmp_path / "log").read_text() == "once\n"


def test_fail_task_wins_over_finish_task(api):
    task = run_to_failure(api, {"calls": [FINISH, call("fail_task", reason="No access.")], "say": "Done."})
    assert (task["error_code"], task["error"]) == ("agent_failed", "No access.")


def test_a_failed_call_voids_finish_quietly(user):
    prompt = script({"calls": [call("finish_quietly"), call("explode")]}, say("The check failed."))
    assert user.reach(RestSchedule(user, prompt=prompt).start(), "completed")["result"] == "The check failed."


@pytest.mark.parametrize(("answer", "expected"), [("yes", "Appended."), ("no", "done")])
def test_a_declaration_waits_for_the_approval_of_another_call(api, tmp_path, answer, expected):
    guarded = call("guarded_append", path=str(tmp_path / "log"), line="once")
    task_id = api.create(script({"calls": [FINISH, guarded], "say": "Appended."}, DONE))
    question = api.reach(task_id, "waiting_input")["question"]
    assert question["tool_call_id"] == "step_0_1"
    ok(api.reply(task_id, answer, question_id=question["id"]))
    assert api.reach(task_id, "completed")["result"] == expected


def test_a_model_that_asks_and_finishes_in_one_turn_gets_the_answer(api, model):
    intent = script({"calls": [call("finish_task", result="Red."), call("ask_user", question="Which?")]}, DONE)
    task_id = api.create(intent)
    api.reach(task_id, "waiting_input")
    ok(api.reply(task_id, "Blue."))
    assert api.reach(task_id, "completed")["result"] == "done"
    assert "Blue." in [message["content"] for message in model.requests(intent)[1]["body"]["messages"]]


@pytest.mark.parametrize("declaration", [say("Red."), call("finish_task", result="Red.")])
def test_an_instruction_sent_during_the_declaration_is_read_even_in_the_last_round(api, model, declaration):
    intent = script(declaration | {"hold": True}, ECHO)
    task_id = api.create(intent, max_rounds=1)
    until(lambda: model.requests(intent))
    ok(api.post(f"/tasks/{task_id}/inject", json={"text": "Say blue."}))
    model.release(intent)
    assert api.reach(task_id, "completed")["result"] == "Say blue."


@concurrent_scenario
def test_a_declaration_survives_a_crash_and_an_unknown_outcome_voids_it(queue):
    append = call("append_line", path=str(queue.effects_file), line="once")
    task_ids = []
    for fault_point in ("call_journalled", "call_returned"):
        worker = queue.start_worker(crash_at=fault_point)
        task_ids.append(queue.create_task(script({"calls": [FINISH, append], "say": "Appended."}, DONE)))
        queue.wait_for_crash(worker)
    queue.start_worker()
    assert [queue.api.reach(task_id, "completed")["result"] for task_id in task_ids] == ["Appended.", "done"]
    assert queue.effects_file.read_text() == "once\n" * 2


@pytest.mark.parametrize(
    ("turn", "schema", "expected"),
    [
        (say_undeclared('<think></think>{"count": 2}'), COUNT_SCHEMA, {"count": 2}),
        (call("finish_task", result='{"count": 2}'), COUNT_SCHEMA, {"count": 2}),
        (call("finish_task", result={"count": 2}), COUNT_SCHEMA, {"count": 2}),
        (call("finish_task", result=False), {"type": "boolean"}, False),
        (call("finish_task", result="high"), {"enum": ["low", "high"]}, "high"),
    ],
)
def test_a_typed_result_is_text_or_a_json_value(api, turn, schema, expected):
    task = api.finish(turn, output_schema=schema)
    assert (task["output"], task["rounds"]) == (expected, 1)


def test_schema_mismatches_share_one_count(api):
    steps = [say_undeclared("Two."), call("finish_task", result={"count": "two"}), FINISH]
    task = run_to_failure(api, *steps, output_schema=COUNT_SCHEMA)
    assert (task["error_code"], task["rounds"]) == ("invalid_output", 3)


def test_a_retry_does_not_return_the_text_of_the_failed_attempt(api):
    failed = run_to_failure(api, say_undeclared("I cannot.") | {"repeat": 2}, FINISH, DONE)
    retry = ok(api.post(f"/tasks/{failed['id']}/retry", json={}))
    assert api.reach(retry["id"], "completed")["result"] == "done"


@concurrent_scenario
def test_plain_text_completes_when_require_finish_is_off(queue):
    queue.start_worker(require_finish=False)
    intent = script(say_undeclared("Blue."))
    assert queue.api.reach(queue.create_task(intent), "completed")["rounds"] == 1
    assert {"finish_task", "fail_task"} & get_offered_tools(queue.model, intent) == {"fail_task"}


def test_only_a_run_that_started_before_the_upgrade_ends_with_plain_text(api, model, sql):
    intent = script(call("ask_user", question="Which?"), say_undeclared("Blue."))
    started_id, delayed_id = api.create(intent), api.create("Later", delay_seconds=3600)
    api.reach(started_id, "waiting_input")
    migrations = "".join(path.read_text() for path in Path(taskloom.store.__file__).parent.glob("migrations/*.sql"))
    start = migrations.index("update taskloom.tasks set plain_text_run_index")
    update = migrations[start : migrations.index(";", start)]
    assert [row["id"] for row in sql(f"{update} and id = any($1) returning id", [started_id, delayed_id])] == [
        started_id
    ]
    ok(api.reply(started_id, "Blue."))
    assert api.reach(started_id, "completed")["result"] == "Blue."
    assert "finish_task" not in get_offered_tools(model, intent)


def test_journal_entries_with_unknown_keys_load(api, sql):
    task_id = api.create(script(call("ask_user", question="Which?"), ECHO))
    api.reach(task_id, "waiting_input")
    [(body,)] = sql("select entry from taskloom.journal where task_id = $1", task_id)
    entry = json.loads(body)
    for fields in (entry, entry["usage"], entry["tool_calls"][0]):
        fields["added_later"] = 1
    sql("update taskloom.transcript_entries set entry = $2 where entry = $1", body, json.dumps(entry))
    ok(api.reply(task_id, "Blue."))
    assert api.reach(task_id, "completed")["result"] == api.history(task_id)[-1]["content"] == "Blue."


def test_a_loop_is_warned_about_then_fails_and_can_be_retried(api, tmp_path):
    append = call("append_line", path=str(tmp_path / "log"), line="again")
    task = run_to_failure(api, append | {"repeat": 5}, DONE)
    assert (task["error_code"], (tmp_path / "log").read_text()) == ("tool_call_loop", "again\n" * 5)
    assert [entry["round"] for entry in api.history(task["id"]) if entry["name"] == "loop_warning"] == [4]
    api.reach(ok(api.post(f"/tasks/{task['id']}/retry", json={}))["id"], "completed")


def test_a_loop_with_shortened_results_is_detected(api):
    assert run_to_failure(api, call("lookup", key="k", size=100_000))["error_code"] == "tool_call_loop"


def test_polling_with_a_sleep_is_no_loop(api, tmp_path):
    poll = call("run_command", command="sleep 0.01; test -e ready") | {"repeat": 6}
    task = api.finish(poll, DONE, workspace=str(tmp_path), permission_mode="bypassPermissions")
    assert "loop_warning" not in [entry["name"] for entry in api.history(task["id"])]
