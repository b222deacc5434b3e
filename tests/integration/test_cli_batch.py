"""`task batch` against a running `up`."""

import json

import pytest
from support.cli import Cli
from support.common import DONE, call, generate_name, ok, script

ASK = call("ask_user", question="Which region?")


@pytest.fixture
def cli(stack):
    return Cli(stack.env)


def submit_lines(cli, key, lines, *options):
    """The tasks of the group `key` afterwards, oldest first."""
    cli("task", "batch", "-", "--detach", "--idempotency-key", key, *options, stdin="\n".join(lines))
    return cli.json("task", "list", "--group", key)[::-1]


def test_a_batch_reports_each_outcome_and_repeats_nothing(cli, model, tmp_path):
    good, bad, group = script(DONE), script(call("fail_task", reason="no")), generate_name()
    file = tmp_path / "batch.txt"
    file.write_bytes(f"\ufeff{good} \r\n\r\n{json.dumps({'intent': bad, 'priority': 3})}\r\n".encode())
    for _ in range(2):
        result = cli.run("task", "batch", file, "--group", group, "--idempotency-key", group, "--json")
        outcomes = {
            task["intent"]: (task["status"], task["priority"]) for task in map(json.loads, result.out.splitlines())
        }
        assert (result.code, outcomes) == (1, {good: ("completed", 0), bad: ("failed", 3)})
    assert len(model.requests(good)) == 1
    assert len(cli.run("task", "wait", "--group", group).out.splitlines()) == 2


def test_a_batch_is_cancelled_as_one(cli):
    group = cli("task", "batch", "-", "--detach", stdin=f"{script(ASK)}\n{script(ASK)}")
    assert cli.run("task", "cancel", "--group", group).err == "Cancelled 2 tasks.\n"
    assert cli.run("task", "wait", "--group", group).err == "2 cancelled.\n"


def test_a_rerun_creates_only_the_missing_tasks(cli):
    key = generate_name("clé")
    submit_lines(cli, key, ["a", "b", "a"], "--max-rounds", "3")
    tasks = submit_lines(cli, key, ["c", "", "b", "a", "a", "a"], "--max-rounds", "4")
    assert [(task["intent"], task["max_rounds"]) for task in tasks] == [*zip("abaca", (3, 3, 3, 4, 4), strict=True)]
    error = cli.run_failing("task", "batch", "-", "--idempotency-key", key, "--group", generate_name(), stdin="a")
    assert f"belongs to the group {key!r}" in error


def test_another_key_in_the_same_group_creates_its_own_tasks(cli):
    group = generate_name()
    submit_lines(cli, group, ["a"])
    submit_lines(cli, generate_name(), ["a"], "--group", group)
    assert len(cli.json("task", "list", "--group", group)) == 2


def test_a_batch_that_was_keyed_by_line_number_does_not_run_again(cli, api):
    key = generate_name()
    old_lines = [{"intent": "audit", "metadata": {"shard": shard}} for shard in (1, 2)] + [{"intent": "report"}]
    for number, fields in enumerate(old_lines, 1):
        ok(api.post("/tasks", json=fields | {"group": key}, headers={"Idempotency-Key": f"{key}:{number}"}))
    new_line = {"intent": "audit", "metadata": {"shard": 0}}
    for _ in range(2):
        tasks = submit_lines(cli, key, map(json.dumps, [new_line, *old_lines]))
        assert [task["metadata"].get("shard") for task in tasks] == [1, 2, None, 0]


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"title": "t" * 1001}, "title"),
        ({"agent_id": "absent"}, "absent"),
        ({"host_id": "absent"}, "absent"),
        ({"workspace": "/no/such/directory"}, "/no/such/directory"),
        ({"output_schema": {"type": "colour"}}, "schema"),
        ({"stream_id": "nobody:alerts"}, "nobody:alerts"),
    ],
)
def test_an_invalid_last_line_creates_nothing(cli, fields, expected):
    group = generate_name()
    content = f"valid\n\n{json.dumps({'intent': 'invalid'} | fields)}"
    error = cli.run_failing("task", "batch", "-", "--group", group, stdin=content)
    assert "line 3" in error and expected in error
    assert cli.json("task", "list", "--group", group) == []
