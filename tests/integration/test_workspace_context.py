"""What a task takes from its workspace and its caller, and what it records of its changes."""

import sys
from itertools import pairwise

import pytest
from support.cli import Cli
from support.common import DONE, LOOKUP, call, generate_name, ok, say, script
from support.repositories import Repository, write_files


def get_system_prompts(model, task):
    return [request["body"]["messages"][0]["content"] for request in model.requests(task["intent"])]


def test_agents_md_is_read_once_for_a_thread_with_secrets_masked(api, model, tmp_path):
    secret = generate_name("key")
    ok(api.put(f"/secrets/{generate_name()}", json={"value": secret}))
    write_files(tmp_path, {"CLAUDE.md": f"Indent with tabs. Café {secret}".encode("utf-16")})
    (tmp_path / "AGENTS.md").symlink_to("CLAUDE.md")
    rewrite = call("write_file", path="AGENTS.md", content="Changed.")
    task = api.finish(rewrite, DONE, workspace=str(tmp_path), permission_mode="acceptEdits")
    api.reach(ok(api.post(f"/tasks/{task['id']}/follow-up", json={"text": "again"}))["id"], "completed")
    prompts = get_system_prompts(model, task)
    assert prompts == prompts[:1] * 3 and "Indent with tabs. Café [secret]" in prompts[0]


def test_agents_md_obeys_the_rules_of_reading(api, model, tmp_path):
    write_files(tmp_path, {"denied/AGENTS.md": "private-text", "linked/.env": "private-text"})
    (tmp_path / "linked/AGENTS.md").symlink_to(".env")
    denied = api.finish(DONE, workspace=str(tmp_path / "denied"), deny=["read_file(AGENTS.md)"])
    linked = api.finish(DONE, workspace=str(tmp_path / "linked"))
    assert "private-text" not in str(get_system_prompts(model, denied) + get_system_prompts(model, linked))
    assert "could not see AGENTS.md" in linked["warnings"][0]


def test_a_delayed_task_gets_the_agents_md_of_its_start(api, model, tmp_path):
    write_files(tmp_path, {"added/file": "", "removed/AGENTS.md": "Removed text."})
    added_id = api.create(script(DONE), workspace=str(tmp_path / "added"), delay_seconds=2)
    write_files(tmp_path, {"added/AGENTS.md": "Added text."})
    removed_id = api.create(script(DONE), workspace=str(tmp_path / "removed"), delay_seconds=2)
    write_files(tmp_path, {"removed/AGENTS.md": None})
    assert "Added text." in get_system_prompts(model, api.reach(added_id, "completed"))[0]
    assert api.reach(removed_id, "completed")["warnings"] == []


def test_an_isolated_task_gets_the_committed_agents_md(api, model, tmp_path):
    with Repository(tmp_path, **{"package/AGENTS.md": "Committed text."}):
        write_files(tmp_path, {"package/AGENTS.md": None})
        task = api.finish(DONE, workspace=str(tmp_path / "package"), isolation="worktree")
    assert "Committed text." in get_system_prompts(model, task)[0]


def test_the_model_is_told_once_three_rounds_before_its_limit(api, model):
    overloaded = LOOKUP | {"fail": {"status": 503}}
    task = api.reach(api.create(script(LOOKUP, LOOKUP, overloaded, LOOKUP), max_rounds=5), "failed")
    requests = [request["body"]["messages"] for request in model.requests(task["intent"])]
    assert [str(messages).count("round limit") for messages in requests] == [0, 0, 1, 1, 1, 1]
    assert all(after[: len(before)] == before for before, after in pairwise(requests))


def test_file_changes_are_the_net_changes_of_the_file_tools(api, tmp_path):
    write_files(tmp_path, dict.fromkeys(("edited", "reverted", "same"), "a\nb\n"))
    edits = [("edited", "b", "c"), ("./edited", "c", "d\ne"), ("reverted", "a", "x"), ("reverted", "x", "a")]
    steps = [call("edit_file", path=path, old_text=old, new_text=new) for path, old, new in edits]
    writes = {str(tmp_path / "new/file"): "1\n2", "empty": "", "same": "a\nb\n"}
    steps += [call("write_file", path=path, content=content) for path, content in writes.items()]
    task = api.finish({"calls": steps}, DONE, workspace=str(tmp_path), permission_mode="acceptEdits")
    expected = [("edited", 2, 1), ("empty", 0, 0), ("new/file", 2, 0)]
    assert [tuple(change.values()) for change in task["file_changes"]] == expected


def test_commands_and_checks_get_the_callers_path_and_virtual_environment(stack, api, tmp_path):
    write_files(tmp_path, {"bin/own-program": '#!/bin/sh\necho "with $VIRTUAL_ENV"\n'})
    (tmp_path / "bin/own-program").chmod(0o755)
    intent = script(call("run_command", command="own-program"), say("{last}"))
    options = ["--workspace", tmp_path, "--permission-mode", "bypassPermissions", "--check", "own-program"]
    arguments = ["task", "create", intent, *options, "--idempotency-key", generate_name()]
    task_id = Cli(stack.env, PATH=f"{tmp_path}/bin:{stack.env['PATH']}", VIRTUAL_ENV="/own/venv")(*arguments)
    assert "with /own/venv" in api.reach(task_id, "completed")["result"]
    assert Cli(stack.env)(*arguments) == task_id  # the same request, from another shell
    assert api.post("/tasks", json={"intent": "x", "command_env": {"LD_PRELOAD": "x"}}).status_code == 422


@pytest.mark.skipif(sys.platform != "linux", reason="Sandboxes need Linux")
def test_a_sandbox_has_agents_md_search_checks_and_file_changes(api, model, tmp_path):
    Repository(tmp_path, **{"AGENTS.md": "Cloned text."})
    steps = [call("write_file", path="/workspace/new", content="needle\n"), call("search_files", pattern="needle")]
    target = {"execution_target": "managed_sandbox", "sandbox": {"git_url": str(tmp_path)}}
    task = api.finish(*steps, say("{last}"), checks=[{"command": "test -e /workspace/new"}], **target)
    assert "Cloned text." in get_system_prompts(model, task)[0]
    assert (task["result"], task["checks_passed"], task["rounds"]) == ("new:1:needle", True, 3)
    assert task["file_changes"] == [{"path": "new", "lines_added": 1, "lines_removed": 0}]
