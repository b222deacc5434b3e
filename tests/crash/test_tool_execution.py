"""Tool calls through suspensions, blocked loops, crashes, deploys and forged activities."""

import asyncio
import os
import signal
import threading
from datetime import timedelta
from pathlib import Path

import pytest
from support.common import DONE, call, generate_name, ok, say, script, until
from support.task_queues import concurrent_scenario
from temporalio import workflow
from temporalio.client import WorkflowFailureError
from temporalio.worker import UnsandboxedWorkflowRunner
from temporalio.worker import Worker as TemporalWorker

from taskloom.agent import ToolContext, tool
from taskloom.store import channels
from taskloom.worker import Worker

FRAGILE_TOOLS = Path(__file__).parents[1] / "support" / "fragile_tools.py"
ECHO = say("{last}")


def start_call(queue, tool_name):
    """Create a task, and wait until its one call is running."""
    task_id = queue.create_task(script(call(tool_name, directory=str(queue.directory)), ECHO))
    until(lambda: count_runs(queue, tool_name))
    return task_id


def count_runs(queue, tool_name):
    path = queue.directory / tool_name
    return len(path.read_text()) if path.exists() else 0


def release_calls(queue):
    (queue.directory / "release").touch()


def get_attempt(queue, task_id):
    described = queue.run_with_client(
        lambda client: client.backend.temporal.get_workflow_handle(f"task-{task_id}").describe()
    )
    return max((pending.attempt for pending in described.raw_description.pending_activities), default=0)


def assert_ran_once(queue, task_id, tool_name, expected="released"):
    task = queue.api.reach(task_id, "completed")
    assert (task["result"], count_runs(queue, tool_name), task["metadata"]) == (expected, 1, {})


@concurrent_scenario
def test_calls_outlast_a_suspension_of_their_worker(queue):
    worker = queue.start_worker(tools=FRAGILE_TOOLS)
    task_ids = {name: start_call(queue, name) for name in ("run_once", "run_repeatably")}
    os.kill(worker.pid, signal.SIGSTOP)
    until(lambda: all(get_attempt(queue, task_id) > 1 for task_id in task_ids.values()))
    os.kill(worker.pid, signal.SIGCONT)
    queue.api.reach(queue.create_task(script(DONE)), "completed")
    release_calls(queue)
    for name, task_id in task_ids.items():
        assert_ran_once(queue, task_id, name)


@concurrent_scenario
def test_another_worker_waits_for_a_call_that_is_still_running(queue):
    owner = queue.start_worker(tools=FRAGILE_TOOLS)
    task_id = start_call(queue, "run_once")
    queue.start_worker(tools=FRAGILE_TOOLS)

    async def suspend_until_probed(client):
        async with client.backend.db.subscribe(channels.ROUND_PROBE, key=task_id) as probes, asyncio.timeout(120):
            os.kill(owner.pid, signal.SIGSTOP)
            await probes.get()
            os.kill(owner.pid, signal.SIGCONT)
            for _ in range(10):  # more probes than a silent worker is given
                await probes.get()

    queue.run_with_client(suspend_until_probed)
    release_calls(queue)
    assert_ran_once(queue, task_id, "run_once")


@concurrent_scenario
def test_a_cancel_during_a_suspension_stops_the_call(queue):
    worker = queue.start_worker()
    queue.effects_file.unlink()
    os.mkfifo(queue.effects_file)  # reading it ends when the command's process does
    intent = script(call("run_command", command=f"exec sleep 300 > {queue.effects_file}"), DONE)
    task_id = queue.create_task(intent, permission_mode="bypassPermissions")
    with queue.effects_file.open() as command_output:
        os.kill(worker.pid, signal.SIGSTOP)
        until(lambda: get_attempt(queue, task_id) > 1)
        ok(queue.api.post(f"/tasks/{task_id}/cancel"))
        os.kill(worker.pid, signal.SIGCONT)
        queue.api.reach(task_id, "cancelled")
        os.set_blocking(command_output.fileno(), False)
        until(lambda: command_output.buffer.read() == b"")


@concurrent_scenario
def test_a_blocked_tool_loop_stops_no_other_task(queue):
    queue.start_worker(tools=FRAGILE_TOOLS)
    waiting_id, blocking_id = start_call(queue, "run_once"), start_call(queue, "block_loop")
    slow_turn = call("send_message", text="Still served") | {"delay": 13}  # longer than the heartbeat timeout
    queue.api.reach(queue.create_task(script(slow_turn, DONE)), "completed")
    assert [get_attempt(queue, task_id) for task_id in (waiting_id, blocking_id)] == [1, 1]
    release_calls(queue)
    assert_ran_once(queue, waiting_id, "run_once")
    assert_ran_once(queue, blocking_id, "block_loop", "unblocked")


@concurrent_scenario
def test_a_call_that_kills_its_worker_is_tried_five_times_and_its_neighbour_finishes(queue):
    workers = [queue.start_worker(tools=FRAGILE_TOOLS)]
    neighbour_id = start_call(queue, "run_repeatably")
    task_id = queue.create_task(script(call("exit_process", directory=str(queue.directory)), ECHO))

    def restart_worker_until_completed():
        if not workers[-1].is_alive():
            workers.append(queue.start_worker(tools=FRAGILE_TOOLS))
        return queue.api.task(task_id)["status"] == "completed"

    until(restart_worker_until_completed, 300)
    [result] = [message for message in queue.api.history(task_id) if message["role"] == "tool"]
    assert result["is_error"] and "died during each of 5 tries" in result["content"]
    assert count_runs(queue, "exit_process") == 5
    release_calls(queue)
    neighbour = queue.api.reach(neighbour_id, "completed")
    assert (neighbour["result"], neighbour["metadata"]) == ("released", {"_recovered_from_running": True})


@concurrent_scenario
def test_only_unexpected_exceptions_use_up_a_rounds_attempts(queue):
    queue.start_worker(tools=FRAGILE_TOOLS)
    throttled = script(DONE | {"fail": {"status": 429, "times": 4}})
    recovering_id = queue.create_task(throttled, metadata={"failing_attempts": [5, 6, 7, 8]})
    failing_id = queue.create_task(script(DONE), metadata={"failing_attempts": [1, 2, 3, 4, 5]})
    assert queue.api.reach(failing_id, "failed")["error_code"] == "internal_error"
    assert queue.api.reach(recovering_id, "completed", 120)["result"] == "done"


@workflow.defn
class ForeignWorkflow:
    @workflow.run
    async def run(self, activity_name: str, task_id: str, task_queue: str) -> None:
        await workflow.execute_activity(
            activity_name, {"task_id": task_id}, task_queue=task_queue, start_to_close_timeout=timedelta(minutes=1)
        )


def get_rejection(queue, activity_name, task_id, workflow_id):
    """The error with which the worker of `queue` rejects `activity_name` from a workflow of the test's own."""

    async def execute(client):
        temporal, name, runner = client.backend.temporal, generate_name(), UnsandboxedWorkflowRunner()
        async with TemporalWorker(temporal, task_queue=name, workflows=[ForeignWorkflow], workflow_runner=runner):
            with pytest.raises(WorkflowFailureError) as failure:
                arguments = [activity_name, task_id, queue.name]
                await temporal.execute_workflow(ForeignWorkflow.run, args=arguments, id=workflow_id, task_queue=name)
        return failure.value.cause.cause.message

    return queue.run_with_client(execute)


@concurrent_scenario
def test_activities_reject_a_foreign_workflow_and_another_queues_task(queue):
    queue.start_worker(tools=FRAGILE_TOOLS)
    running_id, other_queue_id = start_call(queue, "run_once"), queue.api.finish(DONE)["id"]
    queue.run_with_client(lambda client: client.backend.temporal.get_workflow_handle(f"task-{other_queue_id}").result())
    for activity_name in ("run_round", "write_title"):
        assert "own workflow" in get_rejection(queue, activity_name, running_id, generate_name())
        assert "task_queue" in get_rejection(queue, activity_name, other_queue_id, f"task-{other_queue_id}")
    release_calls(queue)
    assert_ran_once(queue, running_id, "run_once")


def get_question(queue, task_id, previous=None):
    return until(lambda: (question := queue.api.task(task_id)["question"]) != previous and question)


@concurrent_scenario
def test_an_approved_call_gets_the_generated_default_that_was_shown_and_the_note(queue):
    queue.start_worker(tools=FRAGILE_TOOLS)
    question = get_question(queue, task_id := queue.create_task(script(call("issue_ticket"), ECHO)))
    ticket = question["call"]["arguments"]["ticket"]
    assert question["text"] == f"Allow issue_ticket?\n  ticket: {ticket}"
    ok(queue.api.reply(task_id, "Yes.", question_id=question["id"], note="Only this once"))
    assert queue.api.reach(task_id, "completed")["result"] == f"{ticket}\n\nThe user added a note: Only this once"


DEPLOYED_TOOLS = """
from taskloom.agent import tool

@tool(approval={approval})
def publish(channel: str = {channel!r}) -> str:
    return channel

@tool(approval=True)
def archive({parameters}) -> str:
    return repr(locals())
"""


@concurrent_scenario
def test_a_deploy_changes_no_call_whose_approval_is_open(queue):
    (old_tools := queue.directory / "old.py").write_text(
        DEPLOYED_TOOLS.format(approval=True, channel="beta", parameters="")
    )
    new_source = DEPLOYED_TOOLS.format(approval=False, channel="stable", parameters="purge: bool = True")
    (new_tools := queue.directory / "new.py").write_text(new_source)
    old_worker = queue.start_worker(tools=old_tools)
    task_ids = [queue.create_task(script(call(name), ECHO)) for name in ("publish", "publish", "archive")]
    questions = [get_question(queue, task_id) for task_id in task_ids]
    old_worker.terminate()
    old_worker.join(60)
    queue.start_worker(tools=new_tools)
    for task_id, question, answer in zip(task_ids, questions, ("y", "no", "yes"), strict=True):
        ok(queue.api.reply(task_id, answer, question_id=question["id"]))
    approved_id, denied_id, extended_id = task_ids
    assert queue.api.reach(approved_id, "completed")["result"] == "beta"
    assert "not approved" in queue.api.reach(denied_id, "completed")["result"]
    second_question = get_question(queue, extended_id, previous=questions[2])
    assert second_question["call"]["arguments"] == {"purge": True}
    ok(queue.api.reply(extended_id, "yes", question_id=second_question["id"]))
    assert queue.api.reach(extended_id, "completed")["result"] == "{'purge': True}"


def test_a_commands_approval_names_its_host_workspace_and_timeout(api, tmp_path):
    task = api.reach(api.create(script(call("run_command", command="true")), workspace=str(tmp_path)), "waiting_input")
    ok(api.post(f"/tasks/{task['id']}/cancel"))
    assert task["question"]["call"] == {
        "tool": "run_command",
        "arguments": {"command": "true", "timeout_seconds": 300},
        "host": task["host_id"],
        "workspace": str(tmp_path),
        "diff": None,
    }


async def test_a_programs_tools_use_its_loop_and_report_failures(stack, no_second_reconciliation, caplog, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", stack.env["OPENAI_BASE_URL"])
    secret, release = generate_name("token"), threading.Event()

    @tool
    async def use_loop(context: ToolContext) -> str:
        """Succeed with text that looks like a failure."""
        return f"Error: none; same loop: {asyncio.get_running_loop() is context.deps}"

    @tool
    async def interrupt() -> None:
        """Raise what would stop an event loop."""
        raise KeyboardInterrupt(secret)

    @tool(timeout=0.05)
    def hang() -> None:
        """Exceed the timeout."""
        release.wait()

    tools, account = [use_loop, interrupt, hang], stack.account("admin").account["name"]
    async with await stack.connect(account, task_queue=generate_name()) as client:
        await client.secrets.put("TOKEN", secret)
        async with Worker(tools=tools, deps=asyncio.get_running_loop(), settings=client.backend.settings):
            task = await client.tasks.create(script(*(call(user_tool.name) for user_tool in tools), DONE))
            await client.tasks.wait(task.id)
        results = [(step.is_error, step.content) for step in await client.tasks.history(task.id) if step.role == "tool"]
    release.set()
    assert results == [
        (False, "Error: none; same loop: True"),
        (True, "Error: KeyboardInterrupt: [secret]"),
        (True, "Error: the call timed out after 0.05 seconds. It may or may not have taken effect."),
    ]
    assert "raise KeyboardInterrupt(secret)" in caplog.text and secret not in caplog.text
