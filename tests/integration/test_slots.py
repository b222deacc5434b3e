"""Two slots and two workers, on a stack that keeps no transcripts and whose model writes no titles."""

import itertools
import json

import pytest
from support.common import DONE, TOOLS, call, ok, run_query, say, script, until
from support.random_control_requests import RandomTaskController

from taskloom.domain.state import TRANSITIONS
from taskloom.testing import ScriptedModel, Stack

SLOTS = 2
ASK, ECHO, HOLD = call("ask_user", question="Which?"), say("got {last}"), DONE | {"hold": True}
TRANSITION_LOG_DDL = [
    "create table transition_log (number serial, task_id text, old_status text, new_status text, running_count bigint)",
    """create function log_transition() returns trigger language plpgsql as $$ begin
           insert into transition_log (task_id, old_status, new_status, running_count)
           select new.id, old.status, new.status, count(*) from taskloom.tasks
           where status = 'running' and spec ->> 'level' = 'agent';
           return null;
       end $$""",
    """create trigger log_transition after update on taskloom.tasks
       for each row when (old.status <> new.status) execute function log_transition()""",
]


@pytest.fixture(scope="module")
def model():
    with ScriptedModel(plain={"fail": {"status": 401, "times": 1000}}) as running:
        yield running


@pytest.fixture(scope="module")
def stack(model):
    with Stack(model, tools=TOOLS, max_concurrent_tasks=SLOTS, persist_history=False).up() as running:
        running.worker()
        for statement in TRANSITION_LOG_DDL:
            run_query(running, statement)
        yield running


@pytest.fixture
def occupy_slots(user, model):
    """Occupies `count` slots, and returns a function that releases each."""
    intents = []

    def occupy(count):
        intents.extend(script(HOLD) for _ in range(count))
        for intent in intents[-count:]:
            user.reach(user.create(intent), "running")
        return [lambda intent=intent: model.release(intent) for intent in intents[-count:]]

    yield occupy
    for intent in intents:
        model.release(intent)


def test_an_answered_task_goes_first_then_the_highest_priority_then_the_oldest(stack, user, occupy_slots):
    answered = user.reach(user.create(script(ASK, ECHO), priority=-5), "waiting_input")["id"]
    release_slot, _ = occupy_slots(SLOTS)
    low, older, high, newer, raised = (user.create(script(DONE), priority=priority) for priority in (-3, 0, 9, 0, 0))
    ok(user.patch(f"/tasks/{raised}", json={"priority": 4}))
    ok(user.reply(answered, "this"))
    user.reach(answered, "pending")
    until(lambda: len(run_query(stack, "select from taskloom.slots where not granted")) == 6)
    [[last_number]] = run_query(stack, "select max(number) from transition_log")

    release_slot()
    user.reach(low, "completed")
    started = run_query(
        stack,
        "select task_id from transition_log where number > $1 and new_status = 'running' order by number",
        last_number,
    )
    assert [row[0] for row in started] == [answered, high, raised, older, newer, low]


def test_a_reminder_needs_no_slot(user, occupy_slots):
    occupy_slots(SLOTS)
    user.reach(user.create("stretch", level="instant"), "completed")


def test_a_waiting_parent_leaves_its_slot_to_its_child(user, occupy_slots):
    occupy_slots(SLOTS - 1)
    assert "found it" in user.finish(call("subagent_create", intent=script(say("found it")), wait=True), ECHO)["result"]


async def test_ending_a_workflow_in_temporal_cancels_its_task_and_frees_its_slot(stack, user):
    terminated, cancelled = (user.reach(user.create(script(HOLD)), "running") for _ in range(SLOTS))
    async with await stack.connect() as client:
        await client.backend.temporal.get_workflow_handle(terminated["workflow_id"]).terminate()
        await client.backend.temporal.get_workflow_handle(cancelled["workflow_id"]).cancel()
        user.reach(cancelled["id"], "cancelled")
        for _ in range(120):
            await client.backend.start_reconciliation()  # sooner than its next pass
            if (await client.tasks.poll(terminated["id"], seconds=0.5)).is_terminal():
                break
    assert user.task(terminated["id"])["status"] == "cancelled"
    assert run_query(stack, "select * from taskloom.slots where owner = $1", user.account["id"]) == []


def test_a_transcript_lasts_only_until_its_task_ends(user):
    task_id = user.reach(user.create(script(ASK, ECHO)), "waiting_input")["id"]
    assert user.history(task_id)
    ok(user.reply(task_id, "this"))
    assert (user.reach(task_id, "completed")["result"], user.history(task_id)) == ("got this", [])


def test_a_model_error_keeps_the_default_title_and_the_unpolished_result(user, model):
    ok(user.post("/agents", json={"name": "pirate", "polish": True}))
    task = user.finish(say("plain words"), agent_id="pirate")
    until(lambda: user.messages("default")[0]["delivery"] != "pending")
    until(lambda: len(model.requests(task["intent"], titles=True)) == 2)
    assert model.requests("plain words", titles=True)[-1]["prompt"] == "plain words"
    assert (user.task(task["id"])["title"], user.messages("default")[0]["text"]) == (task["intent"][:40], "plain words")


@pytest.mark.parametrize("seed", [1, 2])
def test_random_control_requests_cause_no_illegal_transition_lost_instruction_or_leaked_slot(stack, user, model, seed):
    controller = RandomTaskController(user, seed, max_open_count=5)
    for _ in range(120):
        controller.step()
    records = controller.drain()

    transitions = run_query(stack, "select * from transition_log where task_id = any($1)", list(records))
    assert [dict(row) for row in transitions if row["new_status"] not in TRANSITIONS[row["old_status"]]] == []
    assert max(row["running_count"] for row in transitions) <= SLOTS
    assert run_query(stack, "select * from taskloom.slots where task_id = any($1)", list(records)) == []
    for task in controller.tasks:
        record = records[task.id]
        statuses = [entry["status"] for entry in record["status_log"]]
        assert all(new_status in TRANSITIONS[old_status] for old_status, new_status in itertools.pairwise(statuses))
        assert (record["status"] == "cancelled") == task.cancelled
        if not task.cancelled:
            assert record["error_code"] in (None, "agent_failed")
            prompt = json.dumps(model.requests(task.intent)[-1]["body"]["messages"])
            assert [text for text in task.instructions + task.answers if prompt.count(text) != 1] == []
            assert sorted(task.instructions, key=prompt.index) == task.instructions
    assert any(task.instructions and not task.cancelled for task in controller.tasks)
