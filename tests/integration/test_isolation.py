"""Isolated tasks, from creation through review and apply to deletion."""

import asyncio
import json
from pathlib import Path

import pytest
from support.cli import Cli
from support.common import DONE, call, generate_name, ok, script, until
from support.hosts import get_tool_results, run_tool_calls
from support.repositories import NOTES, Repository, write_files
from support.webhooks import Hook

from taskloom.domain.host_call import CAPABILITIES
from taskloom.hosts.connection import connect_host

ISOLATED = {"isolation": "worktree", "permission_mode": "bypassPermissions"}


@pytest.fixture
def repository(tmp_path):
    with Repository(tmp_path / "checkout") as created:
        yield created


def edit(old, new):
    return call("edit_file", path="notes.txt", old_text=old, new_text=new)


def shell(command):
    return call("run_command", command=command)


def follow_up(api, task):
    return api.reach(ok(api.post(f"/tasks/{task['id']}/follow-up", json={"text": "again"}))["id"], "completed")


def list_paths(record):
    return [change["path"] for change in record["file_changes"]]


def count_commits(repository, task):
    return int(repository.git("rev-list", "--count", f"main..{task['worktree']['branch']}"))


def test_a_thread_on_a_connected_host_is_reviewed_applied_and_removed(stack, user, repository, tmp_path):
    (home := tmp_path / "home").mkdir()
    _, host = stack.host(user, home)
    steps = [edit("line 2", "two"), shell("echo made > new.txt"), DONE, edit("two", "2"), DONE]
    first = user.finish(
        *steps, workspace=str(repository.directory), checks=[{"command": "test -e new.txt"}], **ISOLATED
    )
    second = follow_up(user, first)
    directory = Path(first["worktree"]["directory"])
    assert first["workspace"] == second["workspace"] == str(directory) and directory.is_relative_to(home.resolve())
    assert (list_paths(first), list_paths(second)) == (["new.txt", "notes.txt"], ["notes.txt"])
    assert count_commits(repository, first) == 2 and repository.git("status", "--porcelain") == ""

    cli = Cli(stack.env, TASKLOOM_URL=user.url, TASKLOOM_TOKEN=user.token)
    assert {"-two", "+2"} <= set(cli("task", "diff", second["id"]).splitlines())
    assert {"-line 2", "+2", "+made"} <= set(cli("task", "diff", second["id"], "--thread").splitlines())
    write_files(repository.directory, {"new.txt": "mine\n"})
    assert "new.txt" in cli.run_failing("task", "apply", first["id"])
    assert user.post(f"/tasks/{first['id']}/apply").status_code == 409
    write_files(repository.directory, {"new.txt": None})
    assert cli("task", "apply", first["id"]).splitlines() == ["new.txt (+1 -0)", "notes.txt (+1 -1)"]
    assert (repository.directory / "notes.txt").read_text() == NOTES.replace("line 2", "2")

    ok(user.delete(f"/tasks/{first['id']}"))
    assert list_paths(ok(user.get(f"/tasks/{second['id']}/diff"))) == ["notes.txt"]
    ok(user.delete(f"/tasks/{second['id']}"))
    until(lambda: repository.git("branch") == "* main")
    assert not directory.exists()
    stack.stop(host)


def test_a_subtask_shares_the_worktree_and_has_its_own_changes(api, repository):
    subtask = call("subagent_create", intent=script(shell("cp parent child"), DONE), wait=True)
    parent = api.finish(shell("echo x > parent"), subtask, DONE, workspace=str(repository.directory), **ISOLATED)
    [child] = ok(api.get("/tasks", params={"parent_id": parent["id"]}))["tasks"]
    assert (list_paths(parent), list_paths(child)) == (["child", "parent"], ["child"])
    assert child["worktree"] == parent["worktree"] and repository.git("status", "--porcelain") == ""


async def test_an_open_task_is_not_applied_and_a_cancelled_or_failed_one_is_committed(api, client, repository):
    fields = {"workspace": str(repository.directory), **ISOLATED}
    task_id = api.create(script(shell("touch work"), call("ask_user", question="?")), **fields)
    failed = api.reach(api.create(script(shell("touch part"), call("fail_task", reason="no")), **fields), "failed")
    assert (list_paths(failed), count_commits(repository, failed)) == (["part"], 1)
    task = api.reach(task_id, "waiting_input")
    assert [change.path for change in (await client.tasks.diff(task_id)).file_changes] == ["work"]
    assert "still open" in api.post(f"/tasks/{task_id}/apply").text and count_commits(repository, task) == 0
    await client.tasks.cancel(task_id)
    until(lambda: list_paths(api.task(task_id)) == ["work"])
    assert (await client.tasks.apply(task_id)).checkout == str(repository.directory)
    assert set(repository.read_files()) == {"notes.txt", "work"} and count_commits(repository, task) == 1


def test_what_cannot_be_isolated_is_rejected_by_cause(api, user, tmp_path):
    schedule = {"name": "x", "prompt": "x", "rrule": "FREQ=YEARLY", "agent_id": "default"}
    for path, request in (("/tasks", {"intent": "x"}), ("/scheduled-tasks", schedule)):
        for owner, fields, cause in [
            (api, {"host_id": "local", "workspace": str(tmp_path)}, "not in a git repository"),
            (api, {"execution_target": "none"}, "no git repository"),
            (user, {}, "no host online"),
        ]:
            response = owner.post(path, json=request | fields | {"isolation": "worktree"})
            assert response.status_code == 400 and cause in response.text, response.text


def test_runs_that_continue_a_thread_share_its_worktree(api, repository):
    prompt = script(*[shell("echo run >> runs"), DONE] * 2)
    definition = {"name": generate_name(), "prompt": prompt, "rrule": "FREQ=YEARLY", "agent_id": "default"}
    target = {"host_id": "local", "workspace": str(repository.directory), "session_mode": "continue", **ISOLATED}
    path = f"/scheduled-tasks/{ok(api.post('/scheduled-tasks', json=definition | target))['id']}"
    for _ in range(2):
        ok(api.post(f"{path}/run"))
        until(lambda: ok(api.get(f"{path}/runs"))["runs"][0]["status"] == "succeeded")
    task_id = ok(api.get(path))["last_run_conversation_id"]
    ok(api.post(f"/tasks/{task_id}/apply"))
    assert (repository.directory / "runs").read_text() == "run\nrun\n"
    ok(api.delete(path))


def test_a_triggers_thread_is_isolated_and_checked(api, repository):
    target = {"host_id": "local", "workspace": str(repository.directory), "isolation": "worktree"}
    checks = [{"command": "echo checked >> runs"}]
    hook = Hook(api, prompt=script(DONE), agent_id="default", thread_key_expression="body.key", checks=checks, **target)
    first, second = [api.reach(hook.dispatch({"key": 1})["task_id"], "completed") for _ in range(2)]
    assert second["checks_passed"] and second["worktree"] == first["worktree"]
    assert Path(second["workspace"], "runs").read_text() == "checked\n" * 2
    ok(api.delete(hook.path))


def test_an_isolated_task_schedules_only_isolated_runs_in_its_checkout(api, repository):
    create = call("sys_scheduled_task_create", name=generate_name(), prompt="x", rrule="FREQ=YEARLY")
    task = api.finish(create, DONE, workspace=str(repository.directory), isolation="worktree")
    schedule = json.loads(get_tool_results(api, task["id"])[0])
    assert (schedule["workspace"], schedule["isolation"]) == (str(repository.directory), "worktree")
    ok(api.delete(f"/scheduled-tasks/{schedule['id']}"))


def test_run_continues_the_isolated_thread_of_its_directory(stack, repository, monkeypatch):
    monkeypatch.chdir(repository.directory)
    first = Cli(stack.env).json("run", script(DONE), "--isolate")
    assert Cli(stack.env).json("run", "again", "--continue")["worktree"] == first["worktree"]


def test_a_rule_about_the_checkout_covers_the_worktree(api, repository):
    repository.commit({"private/key": "needle\n", "public": "needle\n"})
    steps = [call("read_file", path="private/key"), call("search_files", pattern="needle"), DONE]
    deny = [f"read_file({repository.directory}/private/**)"]
    task = api.finish(*steps, workspace=str(repository.directory), deny=deny, **ISOLATED)
    read, found = get_tool_results(api, task["id"])
    assert read.startswith("Error: ") and found == "public:1:needle"


async def test_an_older_host_is_named_and_still_writes_files(stack, user, repository, monkeypatch):
    monkeypatch.setattr("taskloom.hosts.connection.list_capabilities", lambda: list(CAPABILITIES))
    token, connected = ok(user.post("/hosts", json={"name": "old"}))["token"], asyncio.Event()
    host = asyncio.create_task(connect_host(user.url, token, home=repository.directory, on_connected=connected.set))
    await connected.wait()
    response = await asyncio.to_thread(user.post, "/tasks", json={"intent": "x", "isolation": "worktree"})
    assert response.status_code == 400 and "old is too old" in response.text and "worktree" in response.text
    steps = [call("search_files", pattern="x"), edit("line 2", "two")]
    searched, edited = await asyncio.to_thread(run_tool_calls, user, *steps, permission_mode="acceptEdits")
    assert "lacks the capability search" in searched and edited.startswith("Edited")
    host.cancel()
    await asyncio.wait([host])


def test_an_ignored_file_that_the_task_wrote_is_named(api, repository):
    repository.commit({".gitignore": "build/\n", "app/main": "x\n"})
    writes = [call("write_file", path=path, content="x\n") for path in ("build/[a].md", "scratch", "kept")]
    task = api.finish(*writes, shell("rm scratch"), DONE, workspace=str(repository.directory / "app"), **ISOLATED)
    assert list_paths(task) == ["build/[a].md", "kept"]
    assert task["warnings"] == ["The commit and `task apply` leave out files that git ignores: build/[a].md."]
