"""`up --detach`, `down`, `status` and `service`. The service managers are stand-ins, under a temporary HOME."""

import json
import plistlib
import shlex
import socket
import subprocess
import sys
from datetime import UTC, datetime, timedelta
from pathlib import Path

import psutil
import pytest
from support.cli import Cli
from support.common import MODEL_KEY, call, ok, run_python, run_query, say, until

from taskloom.embedded import service_managers
from taskloom.settings import Runtime
from taskloom.testing.api import Api

BRIEFING_EXAMPLE = Path(__file__).parents[2] / "examples" / "morning_briefing.py"
STAND_IN = """#!/bin/sh
echo "${0##*/} $*" >> "$HOME/calls"
[ -z "$REFUSAL" ] || { echo "$REFUSAL" >&2; exit 1; }
"""


@pytest.fixture
def user_environment(tmp_path):
    """The variables of a user whose PATH holds only the stand-ins."""
    (programs := tmp_path / "bin").mkdir()
    for name in ("systemctl", "launchctl"):
        (programs / name).write_text(STAND_IN)
        (programs / name).chmod(0o700)
    return {"HOME": str(tmp_path), "PATH": str(programs), "OPENAI_API_KEY": MODEL_KEY, "UNRELATED_KEY": "other"}


@pytest.fixture
def use_manager(monkeypatch):
    return lambda manager: monkeypatch.setattr("taskloom.cli.background.get_service_manager", manager)


def read_calls(home):
    return (home / "calls").read_text().splitlines()


def test_a_briefing_on_a_machine_that_was_stopped_overnight_arrives_once(new_stack, model, tmp_path):
    (tmp_path / "today.txt").write_text("The invoice is due.")
    model.on("Read the notes in this directory", call("read_file", path="today.txt"), say("{last}"))
    stack = new_stack().up("--no-worker")
    schedule_id = run_python(BRIEFING_EXAMPLE, tmp_path, env=stack.env | {"TZ": "UTC"}).split()[0]
    path = f"/scheduled-tasks/{schedule_id}"
    # Move 07:00 to a moment from now, and make it the third morning since the machine last ran.
    due = datetime.now(UTC).replace(microsecond=0) + timedelta(seconds=2)
    first_due = due - timedelta(days=2)
    ok(stack.api.patch(path, json={"rrule": "FREQ=DAILY", "dtstart": f"{first_due:%Y-%m-%dT%H:%M:%S}"}))
    run_query(stack, "update taskloom.scheduled_tasks set next_due = $1", first_due)
    cli = Cli(stack.env)
    assert cli("down") == "Stopped." and psutil.Process(stack.server.pid).status() == psutil.STATUS_ZOMBIE
    stack.server.wait()  # it can be reaped only once its last thread has exited too
    assert (cli.run("status").code, cli("down")) == (1, "taskloom is not running.")
    until(lambda: datetime.now(UTC) > due)

    try:
        assert stack.cli("up", "--detach", "--port", "0").returncode == 0
        runtime = Runtime.read(stack.home)
        assert (cli.json("status")["status"], cli.json("status")["pid"]) == ("up", runtime.pid)
        assert "already running" in stack.cli("up", "--detach", "--port", "0").stderr
        processes = psutil.Process(runtime.pid).children(recursive=True)
        with Api(runtime.api_url, runtime.token) as api:
            until(lambda: ok(api.get(path))["last_run_status"] == "succeeded", 90)
            assert [run["error_code"] for run in ok(api.get(f"{path}/runs"))["runs"]] == [None, "missed", "missed"]
            [briefing] = [message for message in api.messages("briefing") if message["kind"] == "result"]
            assert "The invoice is due." in briefing["text"]
    finally:
        assert cli("down") == "Stopped."
    until(lambda: not any(each.is_running() and each.status() != psutil.STATUS_ZOMBIE for each in processes))


def test_a_detached_up_that_cannot_start_reports_why(new_stack):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        result = new_stack().cli("up", "--detach", "--port", str(listener.getsockname()[1]))
    assert result.returncode == 1 and "Cannot listen on port" in result.stderr


def test_a_detached_up_passes_on_the_warning_that_no_model_works(new_stack):
    stack = new_stack()
    try:
        result = stack.cli("up", "--detach", "--port", "0", env={"OPENAI_BASE_URL": "", "OPENAI_API_KEY": ""})
    finally:
        Cli(stack.env)("down")
    assert result.returncode == 0 and "No model can work" in result.stderr


def test_a_stale_runtime_file_is_down_and_its_pid_is_left_alone(stack, tmp_path):
    with subprocess.Popen([sys.executable, "-c", "input()"], stdin=subprocess.PIPE) as unrelated:
        stale = stack.runtime.model_copy(update={"pid": unrelated.pid})
        (tmp_path / "runtime.json").write_text(stale.model_dump_json())
        cli = Cli(stack.env, TASKLOOM_HOME=tmp_path)
        assert (cli.run("status").code, cli("down"), unrelated.poll()) == (1, "taskloom is not running.", None)
        unrelated.communicate(b"\n")
    assert Cli(stack.env, TASKLOOM_HOME=tmp_path, TASKLOOM_URL=stack.runtime.api_url).json("status")["status"] == "up"


def test_a_systemd_unit_names_the_home_and_holds_no_key(user_environment, use_manager, tmp_path):
    use_manager(service_managers.Systemd)
    cli = Cli(user_environment, TASKLOOM_HOME=(home := tmp_path / '100% "my" home'))
    printed = cli("service", "install", "--print", "--port", 9000)
    assert [path.name for path in tmp_path.iterdir()] == ["bin"]
    cli("service", "install", "--port", 9000)
    [unit] = (tmp_path / ".config/systemd/user").iterdir()
    values = dict(line.split("=", 1) for line in printed.splitlines() if "=" in line)
    assert unit.read_text().strip() == printed and MODEL_KEY not in printed
    assert shlex.split(values["Environment"].replace("%%", "%")) == [f"TASKLOOM_HOME={home}"]
    assert shlex.split(values["ExecStart"])[-4:] == ["up", "--service", "--port", "9000"]
    environment_file = home / "service-environment.json"
    assert json.loads(environment_file.read_text()).keys() == {"OPENAI_API_KEY", "PATH"}
    assert environment_file.stat().st_mode & 0o777 == 0o600

    cli("service", "uninstall")
    assert not unit.exists() and not environment_file.exists()
    actions = ["daemon-reload", f"enable {unit.name}", f"restart {unit.name}", f"disable --now {unit.name}"]
    assert read_calls(tmp_path) == [f"systemctl --user {action}" for action in (*actions, "daemon-reload")]
    assert "No service is installed" in cli("service", "uninstall")


def test_a_launchd_agent_starts_up_with_the_variables_of_its_installation(user_environment, use_manager, tmp_path):
    use_manager(service_managers.Launchd)
    cli = Cli(user_environment, TASKLOOM_HOME=(home := tmp_path / "<a & b>"))
    cli("service", "install")
    [agent_file] = (tmp_path / "Library/LaunchAgents").iterdir()
    agent = plistlib.loads(agent_file.read_bytes())
    assert agent["EnvironmentVariables"] == {"TASKLOOM_HOME": str(home)} and MODEL_KEY not in agent_file.read_text()
    assert read_calls(tmp_path)[-1].startswith("launchctl bootstrap gui/")

    (home / "service-environment.json").write_text('{"TASKLOOM_MAX_ROUNDS": "many"}')  # `up` stops at this value
    environment = agent["EnvironmentVariables"] | {"HOME": str(tmp_path)}
    result = subprocess.run(agent["ProgramArguments"], env=environment, capture_output=True, text=True, timeout=60)
    assert "Bad setting max_rounds" in result.stderr
    cli("service", "uninstall")
    assert not agent_file.exists() and read_calls(tmp_path)[-1].startswith("launchctl bootout gui/")


def test_a_failed_installation_names_the_cause_and_leaves_nothing(stack, user_environment, use_manager, tmp_path):
    use_manager(service_managers.Systemd)
    causes = {
        "No medium found": {"REFUSAL": "Failed to connect to bus: No medium found"},
        "systemctl is not installed": {"PATH": tmp_path / "empty"},
        "taskloom down": {"TASKLOOM_HOME": stack.home},
    }
    for cause, variables in causes.items():
        assert cause in Cli(user_environment, **variables).run_failing("service", "install")
    assert [*tmp_path.rglob("*.service"), *tmp_path.rglob("*.json")] == []
