"""Keys that a newer release stored are ignored and kept. In a request they are errors."""

import json

from support.common import DONE, call, ok, script
from support.schedules import RestSchedule, post_schedule


def test_a_task_with_unknown_keys_is_read_edited_and_answered(user, sql):
    task_id = user.create(script(call("ask_user", question="Which?"), DONE))
    user.reach(task_id, "waiting_input")
    sql(
        """update taskloom.tasks set spec = spec || '{"future": 1}', question = question || '{"future": 2}',
               state = jsonb_set(state, '{status_log,0,future}', '3') || '{"future": 4}' where id = $1""",
        task_id,
    )
    assert "future" not in ok(user.patch(f"/tasks/{task_id}", json={"title": "edited"}))
    assert ok(user.post("/streams/default/messages", json={"text": "blue"}))["task_id"] == task_id
    user.reach(task_id, "completed")
    sql("""update taskloom.tasks set outcome = outcome || '{"future": 5}' where id = $1""", task_id)
    assert [task["result"] for task in ok(user.get("/tasks"))["tasks"]] == ["done"]
    [kept] = sql("select spec ->> 'future', state ->> 'future' from taskloom.tasks where id = $1", task_id)
    assert tuple(kept) == ("1", "4")
    assert user.post("/tasks", json={"intent": "x", "future": 1}).status_code == 422


def test_a_scheduled_task_with_unknown_keys_is_read_edited_and_run(user, sql):
    scheduled = RestSchedule(user, prompt=script(DONE))
    future = {"future": 1, "sandbox": {"future": 2}}
    sql(
        "update taskloom.scheduled_tasks set definition = definition || $2 where id = $1",
        scheduled.id,
        json.dumps(future),
    )
    sql("alter table taskloom.scheduled_tasks add column if not exists future integer")
    assert "future" not in ok(user.get("/scheduled-tasks"))["scheduled_tasks"][0]
    assert scheduled.run(name="renamed")["status"] == "succeeded"
    [(definition,)] = sql("select definition from taskloom.scheduled_tasks where id = $1", scheduled.id)
    assert (json.loads(definition)["future"], json.loads(definition)["name"]) == (1, "renamed")
    assert post_schedule(user, future=1).status_code == scheduled.patch(future=1).status_code == 422
