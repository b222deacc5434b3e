"""Record the histories that test_replay.py replays: `uv run python tests/record_histories.py [PREFIX]`.

After a release, give a prefix, so that the histories of that release's running tasks stay.
"""

import asyncio
import json
import re
import sys
from datetime import UTC, datetime, timedelta
from pathlib import Path

from support.common import DONE, LOOKUP, TOOLS, Receiver, call, ok, run_blocking, script, until

from taskloom.testing import ScriptedModel, Stack

HISTORY_DIRECTORY = Path(__file__).with_name("histories")
ASK = call("ask_user", question="Which?")
HELD = DONE | {"hold": True}


def run_tasks(stack, model):
    """Take tasks down each path of the workflow, and return their ids by name."""
    api, tasks = stack.api, {}

    def start_task(name, *steps, status, **fields):
        tasks[name] = api.create(script(*steps), execution_target="none", **fields)
        return api.reach(tasks[name], status)

    def send_control_request(name, action, status):
        ok(api.post(f"/tasks/{tasks[name]}/{action}"))
        api.reach(tasks[name], status)

    start_task("cron", DONE, status="scheduled", cron_expr="* * * * *")
    start_task("delayed_and_delivered", LOOKUP, DONE, status="completed", delay_seconds=1, stream_id="hooked")
    start_task("instant", DONE, status="completed", level="instant")
    start_task("failed", call("fail_task", reason="It cannot be done."), status="failed")
    start_task("subtask", call("subagent_create", intent=script(DONE), wait=True), DONE, status="completed")
    start_task("ask_timeout", ASK, status="cancelled", ask_timeout_min=0.02)
    start_task("runtime_limit", HELD, status="failed", max_runtime_min=0.02)
    start_task("still_waiting", ASK, status="waiting_input")

    start_task("paused_and_answered", ASK, DONE, status="waiting_input")
    send_control_request("paused_and_answered", "pause", "paused")
    send_control_request("paused_and_answered", "resume", "waiting_input")
    start_task("cancelled", HELD, status="running")  # it holds the only slot
    ok(api.reply(tasks["paused_and_answered"], "blue"))
    api.reach(tasks["paused_and_answered"], "pending")
    send_control_request("cancelled", "cancel", "cancelled")
    api.reach(tasks["paused_and_answered"], "completed")

    instructed = start_task("instructed", HELD, DONE, status="running")
    until(lambda: model.requests(instructed["intent"]))
    ok(api.post(f"/tasks/{instructed['id']}/inject", json={"text": "And another thing."}))
    model.release(instructed["intent"])

    call_workflow_handle(
        stack, start_task("raw_signal", ASK, DONE, status="waiting_input"), "signal", "user_reply", "blue"
    )
    call_workflow_handle(stack, start_task("cancelled_in_temporal", ASK, status="waiting_input"), "cancel")
    until(lambda: api.task(tasks["cron"])["finished_at"], 90)
    return tasks


def call_workflow_handle(stack, task, method, *arguments):
    async def call_method():
        async with await stack.connect() as client:
            await getattr(client.backend.temporal.get_workflow_handle(task["workflow_id"]), method)(*arguments)

    run_blocking(call_method())


async def save_histories(stack, tasks, prefix):
    names, saved = {f"task-{task_id}": f"task_{name}" for name, task_id in tasks.items()}, set()
    async with await stack.connect() as client:
        temporal = client.backend.temporal
        for run in sorted([run async for run in temporal.list_workflows()], key=lambda run: run.start_time):
            name = names.get(run.id) or re.sub(r"(?<=.)(?=[A-Z])", "_", run.workflow_type).lower()
            name += "_next_run" if name in saved and run.id in names else ""
            if name not in saved and name != "agent_task":
                saved.add(name)
                history = await temporal.get_workflow_handle(run.id, run_id=run.run_id).fetch_history()
                text = json.dumps(history.to_json_dict(), separators=(",", ":"))
                # Stack traces contain local paths.
                text = re.sub(r'"stackTrace":"(\\.|[^"\\])*"', '"stackTrace":""', text)
                (HISTORY_DIRECTORY / f"{prefix}{name}.json").write_text(
                    re.sub(r'"\d+@[^"]*"', '"recorder"', text) + "\n"
                )
    print(f"Recorded {len(saved)} histories in {HISTORY_DIRECTORY}.")


if __name__ == "__main__":
    HISTORY_DIRECTORY.mkdir(exist_ok=True)
    with (
        ScriptedModel() as model,
        Receiver() as receiver,
        Stack(model, tools=TOOLS, max_concurrent_tasks=1).up() as stack,
    ):
        receiver.statuses.append(502)
        ok(stack.api.put("/streams/hooked", json={"webhook_url": receiver.url}))
        start_time = f"{datetime.now(UTC) + timedelta(seconds=3):%Y-%m-%dT%H:%M:%S}"
        daily = {
            "name": "daily",
            "prompt": "Hello",
            "rrule": "FREQ=DAILY",
            "dtstart": start_time,
            "agent_id": "default",
        }
        runs_path = f"/scheduled-tasks/{ok(stack.api.post('/scheduled-tasks', json=daily))['id']}/runs"
        until(lambda: [run["status"] for run in ok(stack.api.get(runs_path))["runs"]] == ["succeeded"])
        asyncio.run(save_histories(stack, run_tasks(stack, model), "".join(sys.argv[1:2])))
