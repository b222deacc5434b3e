"""The `waits` table: a row for each waiting call, for as long as its task waits."""

import pytest
from support.common import DONE, call, ok, script, until

from taskloom.domain.state import TERMINAL_STATUSES, TaskStatus
from taskloom.domain.wait import QuestionWait, SubtaskWait, WaitingCall
from taskloom.store import waits

ASK = call("ask_user", question="Which?", choices=["a", "b"])


@pytest.mark.parametrize(("action", "status"), [("reply", "completed"), ("pause", "paused"), ("cancel", "cancelled")])
async def test_a_question_is_stored_until_the_task_stops_waiting(api, client, action, status):
    task_id = api.create(script(ASK, DONE))
    question = api.reach(task_id, "waiting_input")["question"]
    condition = QuestionWait(text="Which?", choices=["a", "b"])
    expected = WaitingCall(tool_call_id=question["tool_call_id"], condition=condition)
    assert await waits.list_waiting_calls(client.backend.db, task_id) == [expected]

    ok(api.post(f"/tasks/{task_id}/{action}", json={"text": "a"} if action == "reply" else None))
    api.reach(task_id, status)
    await waits.replace_waiting_calls(client.backend.db, task_id, 0, [expected])  # from a round that ended late
    assert await waits.list_waiting_calls(client.backend.db, task_id) == []


async def test_a_rounds_waiting_calls_replace_the_previous_ones(api, client, model):
    task_id, db = api.create(intent := script(DONE | {"hold": True})), client.backend.db
    until(lambda: model.requests(intent))
    calls = [WaitingCall(tool_call_id=name, condition=SubtaskWait(task_id=name)) for name in "cba"]
    for expected in (calls, calls[1:]):
        await waits.replace_waiting_calls(db, task_id, 0, expected)
        assert await waits.list_waiting_calls(db, task_id) == expected
    await waits.replace_waiting_calls(db, task_id, 1, calls)  # another run
    assert await waits.list_waiting_calls(db, task_id) == calls[1:]
    model.release(intent)


def test_sql_and_python_have_the_same_terminal_statuses(sql):
    rows = sql("select status from unnest($1::text[]) as status where taskloom.is_terminal(status)", list(TaskStatus))
    assert {row["status"] for row in rows} == set(TERMINAL_STATUSES)
