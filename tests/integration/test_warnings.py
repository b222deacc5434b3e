"""A task's `warnings`, and where they are shown."""

import json

from support.cli import Cli
from support.common import DONE, call, generate_name, ok, say, script, until

DENIED = "A call to run_command was denied."


def test_a_denied_call_is_a_warning_on_the_record_the_message_and_the_command_line(stack, api, tmp_path):
    stream = generate_name()
    commands = [call("run_command", command=f"touch {name}") for name in "ab"]
    task = api.finish(*commands, DONE, workspace=str(tmp_path), permission_mode="dontAsk", stream_id=stream)
    assert task["warnings"] == [DENIED]
    [message] = until(lambda: ok(api.get(f"/streams/{stream}/messages"))["messages"])
    assert message["text"] == f"done\n\nWarning: {DENIED}"
    assert DENIED in Cli(stack.env)("task", "show", task["id"])
    assert f"Warning: {DENIED}" in Cli(stack.env).run("task", "watch", task["id"]).err


def test_a_call_that_merely_fails_is_no_warning(api, tmp_path):
    steps = [call("read_file", path="missing"), call("run_command", command="false"), DONE]
    task = api.reach(
        api.create(script(*steps), workspace=str(tmp_path), permission_mode="bypassPermissions"), "completed"
    )
    assert task["warnings"] == []


def test_a_parent_reads_its_subtasks_warnings(api, tmp_path):
    subtask = call("subagent_create", intent=script(call("run_command", command="date"), DONE), wait=True)
    task = api.finish(subtask, say("{last}"), workspace=str(tmp_path), permission_mode="dontAsk")
    assert json.loads(task["result"])["warnings"] == [DENIED]
