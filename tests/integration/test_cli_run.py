"""`taskloom run`, `task create` and `demo`."""

import json
import os
import pty
import signal
import subprocess

import pytest
from support.cli import Cli
from support.common import DONE, call, find_free_port, generate_name, ok, say, script, until

from taskloom.testing.stack import COMMAND

ASK = call("ask_user", question="Which region?", choices=["eu-west", "ap-south"])
ECHO = say("got {last}")


@pytest.fixture
def cli(stack):
    return Cli(stack.env)


def test_run_uses_the_current_directory_and_prints_only_the_result(cli, model, tmp_path, monkeypatch):
    (tmp_path / "notes.txt").write_text("blue")
    monkeypatch.chdir(tmp_path)
    result = cli.run("run", "-", "--model", "other", stdin=script(call("read_file", path="notes.txt"), ECHO))
    assert (result.code, result.out) == (0, "got blue\n")
    assert result.err.startswith(f"Using other at {model.base_url}\n")
    assert '→ read_file(path="notes.txt")' in result.err


def test_questions_and_approvals_are_answered_from_stdin(stack, tmp_path):
    allowed, denied = tmp_path / "allowed", tmp_path / "refused"
    appends = [call("guarded_append", path=str(path), line="x") for path in (allowed, denied)]
    result = stack.cli("run", script(*appends, ASK, ECHO), stdin="Y\r\n\n\n 2 \r\n")
    assert result.returncode == 0, result.stderr
    assert "  2. ap-south" in result.stderr and "ap-south" in result.stdout
    assert 0 < result.stderr.index("the call was approved") < result.stderr.index("the call was denied")
    assert (allowed.exists(), denied.exists()) == (True, False)


def test_ctrl_c_at_a_question_cancels_the_task(stack, api):
    group, (terminal, child_terminal) = generate_name(), pty.openpty()
    command = [*COMMAND, "run", script(ASK), "--group", group]
    with subprocess.Popen(
        command, env=stack.env, stdin=child_terminal, stdout=child_terminal, stderr=child_terminal
    ) as process:
        os.close(child_terminal)
        output = b""
        while b"ap-south" not in output:
            output += os.read(terminal, 4096)
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == 130
        output += os.read(terminal, 65536)
    os.close(terminal)
    assert b"Traceback" not in output and b"task retry" in output
    [task] = ok(api.get("/tasks", params={"group": group}))["tasks"]
    api.reach(task["id"], "cancelled")


def test_with_no_more_input_the_question_waits_for_another_command(stack, cli):
    group = generate_name()
    process = stack.spawn("run", script(ASK, ECHO), "--group", group)
    [task] = until(lambda: cli.json("task", "list", "--group", group, "--status", "waiting_input"))
    cli("task", "reply", task["id"], "eu-west")
    assert process.wait(60) == 0


def test_a_failure_exits_with_1_and_names_a_retry_that_works(cli):
    result = cli.run("run", script(call("lookup", key="k", size=2), DONE), "--max-rounds", "1")
    assert (result.code, result.out) == (1, "") and "round_limit" in result.err
    retry = result.err.splitlines()[-1].partition("taskloom ")[2].split()
    assert cli(*retry, "--max-rounds", "5") == "done"


def test_a_typed_result_is_printed_as_json(cli):
    schema = '{"type": "object", "required": ["count"]}'
    assert json.loads(cli("run", script(say('{"count": 3}')), "--output-schema", schema)) == {"count": 3}


def test_detach_prints_the_id(cli, api):
    task_id = cli("run", script(DONE), "--detach", "--permission-mode", "accept-edits", "--target", "NONE")
    task = api.reach(task_id, "completed")
    assert (task["permission_mode"], task["host_id"]) == ("acceptEdits", None)


def test_run_rejects_an_endpoint_that_up_does_not_use(stack, model):
    error = Cli(stack.env, OPENAI_BASE_URL=f"{model.base_url}/other").run_failing("run", "hello")
    assert f"{model.base_url}/other" in error and "Restart `up`" in error


def test_invalid_input_is_rejected_before_any_server_starts(new_stack):
    stack = new_stack()
    unreachable_url = f"http://127.0.0.1:{find_free_port()}/v1"
    assert "OPENAI_API_KEY" in Cli(stack.env, OPENAI_BASE_URL="", OPENAI_API_KEY="").run_failing("run", "hello")
    assert unreachable_url in Cli(stack.env, OPENAI_BASE_URL=unreachable_url).run_failing("run", "hello")
    assert "It offers: scripted" in Cli(stack.env, TASKLOOM_MODEL="").run_failing("run", "hello")
    assert "intent is empty" in Cli(stack.env).run_failing("run", " ")
    assert "not UTF-8" in Cli(stack.env).run_failing("run", "caf\udce9")
    assert "max_rounds" in Cli(stack.env).run_failing("run", "hello", "--max-rounds", "0")
    assert "taskloom up" in Cli(stack.env).run_failing("run", "hello", "--detach")
    assert not (stack.home / "postgres").exists()


def test_the_demo_needs_no_key(new_stack):
    result = new_stack().cli("demo", env={"OPENAI_BASE_URL": "", "OPENAI_API_KEY": "", "TASKLOOM_MODEL": ""})
    assert result.returncode == 0, result.stderr
    assert result.stdout == "First on the plan: Checkout is slow in eu-west\n"
    assert all(part in result.stderr for part in ("scripted", "/workflows/task-", "The nightly export failed"))


def test_task_create_works_in_the_current_directory_unless_an_option_names_a_target(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = cli.run("task", "create", script(DONE), "--json")
    assert (json.loads(result.out)["workspace"], result.err) == (str(tmp_path), f"Working in {tmp_path}\n")
    assert cli.json("task", "create", script(DONE), "--workspace", "..")["workspace"] != str(tmp_path)
    assert cli.json("task", "create", script(DONE), "--host", "local")["workspace"] != str(tmp_path)
    assert cli.json("task", "create", script(DONE), "--target", "none")["workspace"] is None


@pytest.mark.parametrize(
    ("variable", "expected"),
    [("Pacific/Auckland", "Pacific/Auckland"), (":Asia/Kolkata", "Asia/Kolkata"), ("<+0330>-3:30", "UTC")],
)
def test_a_task_gets_the_time_zone_of_this_machine(stack, variable, expected):
    cli = Cli(stack.env, TZ=variable)
    assert cli.json("run", script(DONE))["timezone"] == expected
    assert cli.json("task", "create", script(DONE))["timezone"] == expected
    assert json.loads(cli("task", "batch", "-", "--json", stdin=script(DONE)))["timezone"] == expected


def test_the_task_queue_option_is_stored(cli):
    task_queue = generate_name()
    task = cli.json("task", "create", script(DONE), "--task-queue", task_queue)
    assert task["task_queue"] == task_queue
    cli("task", "cancel", task["id"])


@pytest.mark.parametrize(("answer", "expected"), [("Yes.", "approved"), ("yes please", "denied")])
def test_a_reply_reports_the_decision_and_sends_its_note(cli, api, model, tmp_path, answer, expected):
    intent = script(call("guarded_append", path=str(tmp_path / "log"), line="x"), DONE)
    task = api.reach(api.create(intent), "waiting_input")
    result = cli.run("task", "reply", task["id"], answer, "--question", task["question"]["id"], "--note", "Ticket 41")
    assert f"the call was {expected}" in result.err
    api.reach(task["id"], "completed")
    assert (tmp_path / "log").exists() == (expected == "approved")
    assert "Ticket 41" in json.dumps(model.requests(intent)[-1]["body"])
