"""Backing up an embedded home, and restoring it."""

import stat

import pytest
from support.cli import Cli
from support.common import DONE, call, generate_name, ok, run_query, say, script


@pytest.fixture(scope="module")
def backup(stack, tmp_path_factory):
    """The file, and what the shared stack held when it was made."""
    directory, api, name = tmp_path_factory.mktemp("backup"), stack.account("admin"), generate_name()
    effect = call("append_line", path=str(directory / "effects"), line="once")
    contents = {"token": api.token, "effects": directory / "effects", "done": api.finish(say("kept"))["id"]}
    contents["asking"] = api.create(script(effect, call("ask_user", question="Go on?"), DONE))
    api.reach(contents["asking"], "waiting_input")
    schedule = {"name": name, "prompt": "hello", "rrule": "FREQ=YEARLY", "agent_id": "default"}
    contents["schedule"] = ok(api.post("/scheduled-tasks", json=schedule))["id"]
    ok(api.put("/secrets/HOOK", json={"value": "http://127.0.0.1/hook"}))
    Cli(stack.env)("backup", directory / "home.zip")
    Cli(stack.env)("account", "delete", api.account["id"])
    return directory / "home.zip", contents


def test_a_restored_home_has_everything_and_runs_nothing_until_resumed(backup, new_stack):
    backup_path, contents = backup
    assert stat.S_IMODE(backup_path.stat().st_mode) == 0o600
    stack = new_stack(sandbox="off")
    Cli(stack.env)("restore", backup_path)
    api, cli = stack.up().api, Cli(stack.env, TASKLOOM_TOKEN=contents["token"])
    assert api.task(contents["done"])["result"] == "kept"
    assert run_query(stack, "select from taskloom_reporting.tasks where id = $1", contents["done"])
    assert cli.json("schedule", "show", contents["schedule"])["state"] == "paused"
    cli("stream", "set", "unused", "--webhook-url", "${secret:HOOK}")  # refused unless the secret can be read
    api.reach(contents["asking"], "paused")
    cli("task", "resume", contents["asking"])
    api.reach(contents["asking"], "waiting_input")
    cli("task", "reply", contents["asking"], "yes")
    api.reach(contents["asking"], "completed")
    assert contents["effects"].read_text() == "once\n"


def test_a_home_with_data_is_never_overwritten(backup, stack):
    assert "already holds data" in Cli(stack.env).run_failing("restore", backup[0])


@pytest.mark.parametrize(
    "damage",
    [
        lambda archive: b"",
        lambda archive: archive[: len(archive) // 2],
        lambda archive: archive[:500] + bytes([archive[500] ^ 1]) + archive[501:],
    ],
)
def test_a_damaged_backup_changes_nothing(backup, new_stack, tmp_path, damage):
    (tmp_path / "damaged").write_bytes(damage(backup[0].read_bytes()))
    stack = new_stack()
    assert "damaged" in Cli(stack.env).run_failing("restore", tmp_path / "damaged")
    assert list(stack.home.iterdir()) == []


def test_a_backup_replaces_no_other_file_and_needs_data(stack, new_stack, tmp_path):
    (tmp_path / "notes").write_text("mine")
    assert "is not a backup" in Cli(stack.env).run_failing("backup", tmp_path / "notes")
    assert (tmp_path / "notes").read_text() == "mine"
    assert "no data" in Cli(new_stack().env).run_failing("backup", tmp_path / "new")
    assert "pg_dump" in Cli(stack.env, TASKLOOM_DATABASE_URL="postgresql:///own").run_failing(
        "backup", tmp_path / "new"
    )
