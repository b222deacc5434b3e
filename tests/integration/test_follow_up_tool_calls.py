"""The tools and the open calls that a follow-up gets from the task before it."""

from support.common import DONE, call, generate_name, ok, say, script, until
from support.hosts import get_tool_results

from taskloom.domain.thread import NOT_RUN_MESSAGE, SUBTASK_NOT_AWAITED_MESSAGE


def test_a_follow_up_of_a_scheduled_run_cannot_finish_quietly(user):
    prompt = script(call("finish_quietly"), call("finish_quietly"), say("Nothing changed."))
    fields = {"name": "n", "prompt": prompt, "rrule": "FREQ=YEARLY", "agent_id": "default", "execution_target": "none"}
    path = f"/scheduled-tasks/{ok(user.post('/scheduled-tasks', json=fields))['id']}"
    ok(user.post(f"{path}/run"))
    [run] = until(lambda: [run for run in ok(user.get(f"{path}/runs"))["runs"] if run["status"] == "succeeded"])
    follow_up = ok(user.post(f"/tasks/{run['conversation_id']}/follow-up", json={"text": "Any news?"}))
    user.reach(follow_up["id"], "completed")
    assert [message["text"] for message in user.messages("default")] == ["Nothing changed."]


def test_a_follow_up_is_told_that_an_awaited_subtask_may_have_done_its_work(user, model):
    intents = (script(DONE), script(call("sleep", seconds=3600)))
    calls = [*(call("subagent_create", intent=intent, wait=True) for intent in intents), call("sleep", seconds=1)]
    model.on(intent := generate_name(), {"calls": calls}, DONE)
    task_id = user.reach(user.create(intent), "waiting_input")["id"]
    ok(user.post(f"/tasks/{task_id}/cancel"))
    user.reach(task_id, "cancelled")
    follow_up = user.reach(ok(user.post(f"/tasks/{task_id}/follow-up", json={"text": "Continue"}))["id"], "completed")
    assert get_tool_results(user, follow_up["id"]) == [*[SUBTASK_NOT_AWAITED_MESSAGE] * 2, NOT_RUN_MESSAGE]
