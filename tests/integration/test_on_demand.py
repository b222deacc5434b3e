"""Servers that a command starts for itself run only the tasks that it follows."""

import signal

from support.common import DONE, call, ok, say, script, until

from taskloom.testing import ScriptedModel


def test_run_leaves_every_other_task_for_up(new_stack, model, tmp_path):
    stack, effects = new_stack(max_concurrent_tasks=1).up(), tmp_path / "effects"
    api = stack.api
    # It keeps the only slot, and its round is retried as soon as any worker polls.
    interrupted = api.create(interrupted_intent := script(DONE | {"hold": True}))
    until(lambda: model.requests(interrupted_intent))
    queued = api.create(script(call("append_line", path=str(effects), line="once"), DONE))
    cancelled = api.create(script(DONE), delay_seconds=3600)
    stack.server.send_signal(signal.SIGKILL)
    stack.server.wait()
    model.release(interrupted_intent)

    api = stack.up("--no-worker").api
    reminder = api.create("Stretch", level="instant")
    schedule = {"name": "digest", "prompt": script(DONE), "rrule": "FREQ=YEARLY", "agent_id": "default"}
    schedule_id = ok(api.post("/scheduled-tasks", json=schedule | {"execution_target": "none"}))["id"]
    ok(api.post(f"/scheduled-tasks/{schedule_id}/run"))
    ok(api.post(f"/tasks/{cancelled}/cancel"))
    stack.stop(stack.server)

    with ScriptedModel() as other_model:
        subtask = script(say("from the subtask") | {"delay": 12})  # outlasts the interrupted round's heartbeat
        intent = script(call("subagent_create", intent=subtask, wait=True), say("{last}"))
        result = stack.cli("run", intent, env={"OPENAI_BASE_URL": other_model.base_url})
        assert result.returncode == 0 and "from the subtask" in result.stdout, result.stderr
        assert {request["prompt"] for request in other_model.requests(titles=True)} == {intent, subtask}
    assert not effects.exists()

    api = stack.up("--no-worker").api
    statuses = [api.task(task_id)["status"] for task_id in (interrupted, queued, reminder, cancelled)]
    assert statuses == ["running", "pending", "pending", "cancelled"]
    stack.worker()
    for task_id in (interrupted, queued, reminder):
        api.reach(task_id, "completed")
    until(lambda: ok(api.get(f"/scheduled-tasks/{schedule_id}/runs"))["runs"][0]["status"] == "succeeded")
    assert effects.read_text() == "once\n"
