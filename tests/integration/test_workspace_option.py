"""`--workspace` of the commands that save a prompt."""

import pytest
from support.cli import Cli
from support.common import generate_name, ok


@pytest.mark.parametrize(("group", "options"), [("trigger", []), ("schedule", ["--rrule", "FREQ=YEARLY"])])
def test_a_workspace_with_no_host_is_on_this_machine(stack, api, tmp_path, monkeypatch, group, options):
    (tmp_path / "other").mkdir()
    monkeypatch.chdir(tmp_path)
    cli, local_id = Cli(stack.env), ok(api.get("/hosts/local"))["id"]
    created = cli.json(group, "create", generate_name(), "--workspace", ".", *options)
    assert (created["host_id"], created["workspace"]) == (local_id, str(tmp_path))
    assert cli.json(group, "update", created["id"], "--clear", "host")["workspace"] is None
    updated = cli.json(group, "update", created["id"], "--workspace", "other")
    assert (updated["host_id"], updated["workspace"]) == (local_id, str(tmp_path / "other"))
    cli(group, "delete", created["id"])
