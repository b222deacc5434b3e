"""The management commands and their output."""

import json
import re
import subprocess
import sys

import httpx2
import pytest
from support.cli import Cli
from support.common import DONE, call, find_free_port, generate_name, say, script, until

from taskloom.testing import ScriptedModel

ECHO = say("got {last}")
CONTROL_SEQUENCES = "\x1b]0;title\x07\x1b[2J\x9b1m\rover\u202e[bold]"


@pytest.fixture
def admin(stack):
    return Cli(stack.env)


@pytest.fixture
def cli(stack, user, tmp_path):
    """A user on another machine."""
    return Cli(stack.env, TASKLOOM_HOME=tmp_path / "home", TASKLOOM_URL=user.url, TASKLOOM_TOKEN=user.token)


def test_a_task_from_creation_to_deletion(cli, user):
    task_id = cli("task", "create", script(call("ask_user", question="How cold?"), ECHO), "--title", "Weather")
    short_id = task_id[:8]
    user.reach(task_id, "waiting_input")
    assert re.search(rf"{short_id} +waiting_input +\d+s ago +Weather", cli("task", "list"))
    assert "How cold?" in cli("task", "show", short_id) and "How cold?" in cli("inbox")
    cli("task", "pause", short_id)
    user.reach(task_id, "paused")
    cli("task", "edit", short_id, "--title", "Frost", "--priority", "-2")
    cli("task", "resume", short_id)
    user.reach(task_id, "waiting_input")
    cli("task", "reply", short_id, "-5", "degrees")
    assert "-5 degrees" in cli("task", "watch", short_id)
    events = [json.loads(line) for line in cli("task", "watch", short_id, "--json").splitlines()]
    assert events[-1]["status"]["status"] == "completed"
    assert '→ ask_user(question="How cold?")' in cli("task", "history", short_id)
    assert [(task["title"], task["priority"]) for task in cli.json("task", "list", "--since", "1h")] == [("Frost", -2)]
    assert "total" in cli("usage", "--by", "Model") and cli.json("usage")[0]["calls"] == 2
    cli("task", "delete", short_id)
    assert "no task" in cli.run_failing("task", "show", short_id)


def test_delayed_and_cron_tasks_accept_instructions_and_cancellation(cli, user):
    cron = cli.json("task", "create", "later", "--cron", "0 9 1 1 *", "--timezone", "Europe/Paris")
    reminder = cli.json("task", "create", "stand up", "--level", "Instant", "--delay", "3600")
    assert (cron["timezone"], reminder["level"], reminder["status"]) == ("Europe/Paris", "instant", "scheduled")
    cli("task", "inject", cron["id"], "be", "brief")
    assert cli.json("task", "history", cron["id"])[-1]["content"] == "be brief"
    newest = cli.run("task", "list", "-n", "1")
    assert reminder["id"][:8] in newest.out and cron["id"][:8] not in newest.out and "--limit" in newest.err
    for task in (cron, reminder):
        cli("task", "cancel", task["id"])
        user.reach(task["id"], "cancelled")


def test_an_approval_requires_the_question_id(admin, api, tmp_path):
    task_id = admin("task", "create", script(call("guarded_append", path=str(tmp_path / "log"), line="x"), DONE))
    api.reach(task_id, "waiting_input")
    assert "must be named" in admin.run_failing("task", "reply", task_id, "yes")
    admin(*re.search("answer with +taskloom (.*)", admin("task", "show", task_id))[1].split())
    api.reach(task_id, "completed")
    assert (tmp_path / "log").read_text() == "x\n"


def test_download_overwrites_only_with_force(admin, api, tmp_path):
    (tmp_path / "report.csv").write_text("a,b")
    task_id = admin("task", "create", script(call("attach_file", path="report.csv"), DONE), "--workspace", tmp_path)
    api.reach(task_id, "completed")
    saved = tmp_path / "out" / "report.csv"
    assert admin("task", "download", task_id, "--to", saved.parent) == str(saved)
    saved.write_text("mine")
    assert "--force" in admin.run_failing("task", "download", task_id, "--to", saved.parent)
    admin("task", "download", task_id, "report.csv", "--to", saved.parent, "--force")
    assert saved.read_text() == "a,b"


def test_every_command_escapes_control_characters(cli, user):
    intent = CONTROL_SEQUENCES + script(
        call("ask_user", question=CONTROL_SEQUENCES, choices=[CONTROL_SEQUENCES, "b"]),
        call(CONTROL_SEQUENCES),
        say(CONTROL_SEQUENCES),
    )
    task_id = cli("task", "create", intent, "--title", CONTROL_SEQUENCES)
    user.reach(task_id, "waiting_input")
    results = [cli.run("inbox"), cli.run("task", "show", task_id)]
    cli("task", "reply", task_id, CONTROL_SEQUENCES)
    results += [cli.run("task", verb, task_id) for verb in ("watch", "history", "show")]
    results += [cli.run("task", "list"), cli.run("stream", "messages"), cli.run("task", "show", CONTROL_SEQUENCES)]
    for result in results:
        assert "\\x1b" in result.out + result.err and not re.search("[\x07\x1b\x9b\r\u202e]", result.out + result.err)
    assert cli.json("task", "show", task_id)["result"] == CONTROL_SEQUENCES


def test_tables_fit_a_narrow_terminal(cli, user):
    user.reach(cli("task", "create", script(say("long " * 50)), "--title", "wide " * 30), "completed")
    cli("agent", "create", "name " * 30, "--instructions", "long " * 50)
    narrow = Cli(cli.env, terminal=True, COLUMNS=80)
    for listing in (
        ("task", "list"),
        ("agent", "list"),
        ("stream", "messages"),
        ("usage",),
        ("agent", "show", "name " * 30),
    ):
        lines = re.sub(r"\x1b\[[\d;]*m", "", narrow(*listing)).splitlines()
        assert len(lines) > 1 and max(map(len, lines)) <= 80


def test_agent_commands(cli):
    cli(
        "agent",
        "create",
        "terse",
        "--instructions",
        "-",
        "--tools",
        "lookup, fetch_url",
        "--model",
        "m",
        stdin="Short.",
    )
    cli("agent", "update", "terse", "--model", "", "--polish")
    agent = cli.json("agent", "show", "terse")
    assert (agent["instructions"], agent["tools"], agent["model"]) == ("Short.", ["lookup", "fetch_url"], None)
    assert cli.json("agent", "create", "twin", "--definition", json.dumps(agent))["polish"] is True
    cli("agent", "delete", "terse")
    assert [agent["name"] for agent in cli.json("agent", "list")] == ["default", "twin"]


def test_a_stream_url_expands_a_secret(admin, receiver):
    name = generate_name()
    admin("secret", "set", name, stdin=f"{receiver.url}\r\n")
    assert name in admin("secret", "list")
    assert "whsec_" in admin("stream", "set", name, "--webhook-url", f"${{secret:{name}}}")
    assert "Created task" in admin("stream", "send", name, "/task", "create", script(DONE))
    until(lambda: re.search("result +delivered", admin("stream", "messages", name)))
    assert len(receiver.posts) == 1
    assert admin.json("stream", "set", name, "--webhook-url", "")["webhook_url"] is None
    admin("secret", "delete", name)
    assert name not in admin("secret", "list") and name in admin("stream", "list")


def test_accounts_and_hosts(admin):
    name = generate_name()
    first = Cli(admin.env, TASKLOOM_TOKEN=admin("account", "create", name))
    assert first.json("account", "whoami")["role"] == "user" and "admin role" in first.run_failing("account", "list")
    second = Cli(admin.env, TASKLOOM_TOKEN=first("account", "rotate", name))
    assert "token" in first.run_failing("task", "list")
    assert second("host", "add", "laptop").startswith("tl_")
    assert re.search("offline +machine .* laptop", second("host", "list"))
    second("host", "remove", "laptop")
    assert second.json("host", "list") == []
    admin("account", "delete", name)
    assert name not in admin("account", "list")


def test_open_gives_a_link_that_signs_in(cli):
    with httpx2.Client(trust_env=False) as browser:
        assert browser.get(cli("open", "--print")).is_redirect and browser.cookies


def test_the_doctor_names_each_fix(admin, tmp_path):
    def run_doctor(**env):
        result = Cli(admin.env, TASKLOOM_SANDBOX="off", **env).run("doctor", "--json")
        return result.code, {
            finding["check"]: finding["detail"] for finding in json.loads(result.out) if finding["state"] != "ok"
        }

    assert run_doctor() == (0, {})
    (tmp_path / "broken.py").write_text("def (")
    code, problems = run_doctor(
        TASKLOOM_HOME=tmp_path, TASKLOOM_TOOLS=tmp_path / "broken.py", TASKLOOM_MODEL="", TASKLOOM_MODLE="x"
    )
    assert code == 1 and "broken.py" in problems["tools"] and "taskloom up" in problems["server"]
    assert "Did you mean TASKLOOM_MODEL?" in problems["settings"] and "It offers: scripted" in problems["model"]


def test_doctor_detects_a_silently_truncated_context_window(admin, tmp_path):
    with ScriptedModel(plain=say("OK") | {"window": 4096}) as model:
        env = {"OPENAI_BASE_URL": model.base_url, "TASKLOOM_HOME": tmp_path, "TASKLOOM_SANDBOX": "off"}
        result = Cli(admin.env, **env).run("doctor")
    assert result.code == 1 and "context_tokens = 4096" in " ".join(result.out.split())


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["task", "list", "--since", "01/02/2031"], "2031-01-31"),
        (["task", "list", "--since", "3 months"], "7d"),
        (["task", "list", "--status", "asleep"], "waiting_input"),
        (["task", "create", "x", "--permission-mode", "all"], "bypassPermissions"),
        (["task", "create", "x", "--metadata", "{"], "@FILE"),
        (["task", "create", "x", "--metadata", "@/no/such/file"], "/no/such/file"),
        (["task", "create", "x", "--max-cost-usd", "-1"], "max_cost_usd"),
        (["task", "reply", "abc", "yes", "--questoin", "q1"], "no option --questoin"),
        (["task", "cancel"], "--group"),
        (["task", "edit", "abc"], "--title"),
        (["task", "wait", "--group", "nonesuch"], "Check its name"),
        (["agent", "create", "a", "--definition", "[]"], "JSON object"),
        (["stream", "set", "s", "--telegram-chat", "1"], "--telegram-bot"),
        (["host", "--url", "http://127.0.0.1"], "TASKLOOM_HOST_TOKEN"),
    ],
)
def test_bad_input_gets_one_line_with_the_fix(cli, arguments, expected):
    assert expected in cli.run_failing(*arguments)


def test_no_server_gets_one_line_with_the_fix(cli):
    assert "Start `taskloom up`" in Cli(cli.env, TASKLOOM_URL="").run_failing("task", "list")
    assert "TASKLOOM_TOKEN" in Cli(cli.env, TASKLOOM_TOKEN="").run_failing("task", "list")
    assert "Cannot reach" in Cli(cli.env, TASKLOOM_URL=f"http://127.0.0.1:{find_free_port()}").run_failing("inbox")


def test_task_list_imports_no_server_package(stack):
    command = [sys.executable, "-X", "importtime", "-m", "taskloom.cli", "task", "list"]
    result = subprocess.run(command, env=stack.env, capture_output=True, text=True, check=True)
    imported = set(re.findall(r"\| +(\w+)$", result.stderr, re.MULTILINE))
    assert "typer" in imported
    assert imported & {"temporalio", "fastapi", "openai", "asyncpg", "aiohttp", "genai_prices"} == set()
