"""Commands that start the servers for themselves, or open a home whose `up` is not running."""

import json
import re
import signal
import subprocess

import pytest
from support.cli import Cli
from support.common import DONE, call, ok, say, script, until

from taskloom.testing import Stack
from taskloom.testing.stack import COMMAND


@pytest.fixture(scope="module")
def batch_stack(model):
    """A home with no `up`, initialised once. Each test lists only the tasks of its own group."""
    with Stack(model, sandbox="off") as stack:
        yield stack


def start_command(stack, *arguments):
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen([*COMMAND, *map(str, arguments)], env=stack.env, text=True, **pipes)


def read_until(stream, text):
    assert any(text in line for line in stream), f"The command ended without printing {text!r}."


def test_run_finishes_its_subtasks_and_deliveries_and_counts_other_tasks(new_stack, model, receiver):
    stack = new_stack(sandbox="off").up("--no-worker")
    ok(stack.api.put("/streams/default", json={"webhook_url": receiver.url}))
    other_intent = script(DONE)
    stack.api.create(other_intent)
    stack.stop(stack.server)

    child_intent = script(say("child result") | {"hold": True})
    model.on("Delegate", call("subagent_create", intent=child_intent), say("parent result"))
    with start_command(stack, "run", "Delegate") as run:
        try:
            read_until(run.stderr, "Waiting for 1 subtask")
            assert run.stdout.readline() == "parent result\n"
        finally:
            model.release(child_intent)
        assert "1 other task waits for `taskloom up`" in run.stderr.read()
    assert run.returncode == 0 and not model.requests(other_intent)
    assert {post["json"]["text"] for post in receiver.posts} == {"parent result", "child result"}

    receiver.statuses += [503] * 100
    result = stack.cli("run", script(DONE))
    assert result.returncode == 0
    assert re.search(r"1 message could not be delivered \(.*503.*\)\. `taskloom up` retries", result.stderr)


def test_an_interrupted_batch_is_partly_cancelled_and_resumed(batch_stack, model, tmp_path):
    stack = batch_stack
    cli, intents = Cli(stack.env), [script(DONE | {"hold": True}) for _ in range(2)]
    (file := tmp_path / "batch.txt").write_text("\n".join(intents))
    with start_command(stack, "task", "batch", file, "--group", "my group") as batch:
        try:
            until(lambda: all(map(model.requests, intents)), 120)
            task_ids = [task["id"] for task in cli.json("task", "list", "--group", "my group")]
        finally:
            batch.send_signal(signal.SIGINT)
        stderr = batch.stderr.read()
    assert batch.returncode == 130 and "2 of 2 tasks unfinished" in stderr
    assert "task wait --group 'my group'" in stderr and "task cancel --group 'my group'" in stderr

    assert "is stored" not in cli.run("task", "cancel", task_ids[0]).err
    for intent in intents:
        model.release(intent)
    result = stack.cli("task", "wait", "--group", "my group", "--json")
    statuses = {task["id"]: task["status"] for task in map(json.loads, result.stdout.splitlines())}
    assert statuses == dict(zip(task_ids, ("cancelled", "completed"), strict=True))
    assert f"Using scripted at {model.base_url}" in result.stderr


def test_a_batch_interrupted_during_creation_names_the_key_that_completes_it(batch_stack, tmp_path):
    stack = batch_stack
    (file := tmp_path / "batch.txt").write_text("\n".join(f"Task {index}" for index in range(5000)))
    with start_command(stack, "task", "batch", file, "--group", "large") as batch:
        try:
            read_until(batch.stderr, "Group large")
            until(lambda: Cli(stack.env).json("task", "list", "--group", "large"))
        finally:
            batch.send_signal(signal.SIGINT)
        stderr = batch.stderr.read()
    assert batch.returncode == 130 and "task cancel --group large" in stderr
    assert re.search(r"Stopped after creating [\d,]+ of 5,000 tasks", stderr)

    file.write_text("Task 0")
    key = re.search(r"--idempotency-key (\S+)", stderr)[1]
    assert re.match(r"Cancelled [\d,]+ task", Cli(stack.env).run("task", "cancel", "--group", "large").err)
    result = stack.cli("task", "batch", str(file), "--group", "large", "--idempotency-key", key)
    assert "1 already created" in result.stderr and "1 cancelled" in result.stderr
