"""`taskloom setup`, and the model checks of `doctor`, `run` and `up`."""

import json
import os
import pty
import subprocess
import sys
import tomllib

import pytest
from support.cli import Cli
from support.common import DONE, call, find_free_port

from taskloom.cli.model_checks import find_model_warning
from taskloom.settings import Settings
from taskloom.testing import ScriptedModel

KEY = "key-that-setup-stores"
LIST_FILES = call("list_files")


@pytest.fixture
def trial_model():
    with ScriptedModel() as model:
        model.on("list_files", LIST_FILES, DONE)
        yield model


@pytest.fixture
def cli(tmp_path, trial_model):
    env = {"PATH": os.environ["PATH"], "HOME": str(tmp_path)}
    return Cli(env, TASKLOOM_HOME=tmp_path, TASKLOOM_SANDBOX="off", OPENAI_BASE_URL=trial_model.base_url)


def list_model_findings(cli):
    findings = json.loads(cli.run("doctor", "--no-probe", "--json").out)
    return [
        finding
        for finding in findings
        if finding["check"] in ("model", "fallback") and "Not measured" not in finding["detail"]
    ]


def test_setup_stores_privately_and_keeps_the_rest_of_the_file(cli, trial_model, tmp_path):
    (config := tmp_path / "config.toml").write_text('# Mine\nmax_rounds = 5\n[providers.groq]\napi_key = "other"\n')
    options = ("--provider", "Anthropic", "--model", "anthropic:m", "--base-url", trial_model.base_url)
    result = cli.run("setup", *options, stdin=f'export ANTHROPIC_API_KEY="{KEY}"\r\n')
    assert result.code == 0 and KEY not in result.out + result.err and "It works" in result.err
    assert config.stat().st_mode & 0o777 == 0o600 and config.read_text().startswith("# Mine")
    providers = {"groq": {"api_key": "other"}, "anthropic": {"base_url": trial_model.base_url, "api_key": KEY}}
    assert tomllib.loads(config.read_text()) == {"max_rounds": 5, "model": "anthropic:m", "providers": providers}
    assert [request["headers"]["x-api-key"] for request in trial_model.requests()] == [KEY, KEY]


def test_setup_adds_each_fallback_once_and_keeps_the_default(cli, trial_model, tmp_path):
    cli("setup", "--provider", "home", "--base-url", trial_model.base_url)
    for name in ("home:b", "home:c", "home:b"):
        cli("setup", "--model", name, "--fallback")
    config = tomllib.loads((tmp_path / "config.toml").read_text())
    assert (config["model"], config["fallback_models"]) == ("home:scripted", ["home:b", "home:c"])


def test_setup_keeps_the_settings_after_a_dotted_key(cli, trial_model, tmp_path):
    (config := tmp_path / "config.toml").write_text('providers.groq.api_key = "other"\nmax_rounds = 5\n')
    cli("setup", "--provider", "home", "--base-url", trial_model.base_url)
    providers = {"groq": {"api_key": "other"}, "home": {"base_url": trial_model.base_url}}
    assert tomllib.loads(config.read_text()) == {"max_rounds": 5, "model": "home:scripted", "providers": providers}


def test_a_stored_key_is_kept_only_for_its_address(cli, trial_model):
    cli("setup", "--provider", "home", "--base-url", trial_model.base_url, stdin=KEY)
    cli("setup", "--model", "home:other")
    assert trial_model.requests()[-1]["headers"]["authorization"] == f"Bearer {KEY}"
    with ScriptedModel() as other_model:
        cli("setup", "--provider", "home", "--base-url", other_model.base_url)
        assert "authorization" not in other_model.requests()[-1]["headers"]


@pytest.mark.parametrize(
    ("steps", "expected"),
    [
        ([DONE | {"fail": {"status": 401}}], "does not accept the key"),
        ([LIST_FILES, DONE | {"fail": {"status": 400, "message": "Bad role"}}], "Bad role"),
    ],
)
def test_setup_stores_nothing_if_either_round_fails(cli, trial_model, tmp_path, steps, expected):
    trial_model.on("list_files", *steps)
    error = cli.run_failing(
        "setup", "--provider", "groq", "--model", "m", "--base-url", trial_model.base_url, stdin=KEY
    )
    assert "Nothing was stored" in error and expected in error and not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("options", "expected"),
    [((), "Give --provider"), (("--provider", "gorq"), "Give --base-url"), (("--provider", "azure"), "--base-url")],
)
def test_setup_names_a_missing_option(cli, options, expected):
    assert expected in cli.run_failing("setup", *options)


def test_run_offers_setup_in_a_terminal(cli, trial_model, tmp_path):
    """The trial fails, so that no server starts."""
    trial_model.on("list_files", DONE | {"fail": {"status": 404, "message": "No such model"}})
    controller, terminal = pty.openpty()
    os.write(controller, b"y\nollama\n\n")
    (tmp_path / "config.toml").write_text(f'[providers.ollama]\nbase_url = "{trial_model.base_url}"')
    command = [sys.executable, "-m", "taskloom.cli", "run", "hello"]
    result = subprocess.run(command, env=cli.env, stdin=terminal, stderr=terminal, timeout=60)
    output = os.read(controller, 10_000).decode()
    os.close(controller), os.close(terminal)
    assert result.returncode == 1 and "No model is set" in output and "Trying ollama:scripted" in output


def test_doctor_makes_two_rounds_with_the_real_schemas_for_each_model(cli, trial_model):
    cli.env |= {"TASKLOOM_MODEL": "first", "TASKLOOM_FALLBACK_MODELS": "second"}
    assert [finding["state"] for finding in list_model_findings(cli)] == ["ok", "ok"]
    bodies = [request["body"] for request in trial_model.requests()]
    assert [body["model"] for body in bodies] == ["first", "first", "second", "second"]
    assert {"run_command", "finish_task"} <= {tool["function"]["name"] for tool in bodies[0]["tools"]}
    trial_model.on("list_files", DONE | {"declare": False})
    assert all(found["state"] == "fail" and "called no tool" in found["detail"] for found in list_model_findings(cli))


async def test_the_startup_warning_needs_every_model_to_fail(trial_model):
    providers = {"down": {"base_url": f"http://127.0.0.1:{find_free_port()}/v1"}}
    settings = Settings(model="down:m", providers=providers).with_model_endpoint(trial_model.base_url, "")
    assert "No model can work" in await find_model_warning(settings)
    assert await find_model_warning(settings.model_copy(update={"fallback_models": ["scripted"]})) is None


def test_run_rejects_a_provider_that_was_set_up_after_up_started(stack, model):
    providers = json.dumps({"later": {"base_url": model.base_url}})
    error = Cli(stack.env, TASKLOOM_PROVIDERS=providers).run_failing("run", "hello", "--model", "later:m")
    assert "started without [providers.later]" in error
