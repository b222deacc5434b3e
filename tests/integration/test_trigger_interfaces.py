"""Triggers and events from the command line, from Python, and in examples/github_issue.py."""

import inspect
import json
import re
from pathlib import Path
from typing import get_args

import httpx2
from support.cli import Cli
from support.common import PUBLIC_URL, call, ok, run_python, say, script, until
from support.typed_dicts import assert_keys_match_model
from support.webhooks import sign_as_github

from taskloom.cli import trigger as trigger_commands
from taskloom.domain.trigger import (
    AuthScheme,
    TriggerArguments,
    TriggerChangeArguments,
    TriggerChanges,
    TriggerDefinition,
)

EXAMPLE = Path(__file__).parents[2] / "examples" / "github_issue.py"


def test_the_keywords_and_the_commands_have_every_field():
    assert_keys_match_model(TriggerArguments, TriggerDefinition, exclude=set())
    assert_keys_match_model(TriggerChangeArguments, TriggerChanges, exclude=set())
    for command, model in ((trigger_commands.create, TriggerDefinition), (trigger_commands.update, TriggerChanges)):
        assert model.model_fields.keys() <= inspect.signature(command).parameters.keys()
    assert set(get_args(AuthScheme)) == set(trigger_commands.AUTH_SCHEMES)


def test_the_commands_manage_a_trigger_and_send_an_event(stack, user):
    cli = Cli(stack.env, TASKLOOM_URL=user.url, TASKLOOM_TOKEN=user.token)
    prompt = script(call("wait_for_event", name="built"), say("{last}"))
    printed = cli("trigger", "create", prompt, "--name", "Issues", "--filter", "body.open", "--max-runtime-min", 5)
    url, secret = (re.search(rf"^{name} +(\S+)", printed, re.MULTILINE)[1] for name in ("url", "secret"))
    assert secret not in cli("trigger", "show", "issues") and "Issues" in cli("trigger", "list")
    for body in ({"open": False}, {"open": True}):
        ok(httpx2.post(url.replace(PUBLIC_URL, user.url), json=body, headers={"Authorization": f"Bearer {secret}"}))
    task_id = until(lambda: cli.json("trigger", "deliveries", "issues")[0]["task_id"])
    _heading, accepted, filtered = cli("trigger", "deliveries", "issues").splitlines()
    assert task_id[:8] in accepted
    assert json.loads(cli("trigger", "deliveries", "issues", filtered.split()[0]))["body"] == {"open": False}

    assert user.reach(task_id, "waiting_input")["max_runtime_min"] == 5
    assert "Waiting for the event built" in cli("task", "show", task_id)
    cli("event", "send", "built", '{"status": "green"}')
    assert "green" in user.reach(task_id, "completed")["result"]

    updated = cli.json("trigger", "update", "issues", "--clear", "filter", "--auth", "GitHub", "--rotate-secret")
    assert (updated["filter"], updated["auth_scheme"], updated["secret"] == secret) == (None, "github", False)
    assert [cli.json("trigger", verb, "issues")["state"] for verb in ("pause", "resume")] == ["paused", "active"]
    assert "filter" in cli.run("trigger", "update", "issues", "--filter", "body.a ==").err
    cli("trigger", "delete", updated["id"][:8])
    assert cli.json("trigger", "list") == []


def test_an_issue_starts_a_task_that_waits_for_ci_and_then_reports(stack, api, model, tmp_path):
    issues, ci_runs = (line.split() for line in run_python(EXAMPLE, tmp_path, env=stack.env).splitlines())
    push, wait = call("run_command", command="touch pushed"), call("wait_for_event", name="ci-issue-7")
    model.on("Fix the GitHub issue", push, wait, say("Fixed. {last}"))

    def deliver(webhook, event_type, body):
        (url, secret), content = webhook, json.dumps(body).encode()
        headers = sign_as_github(secret, content) | {"X-GitHub-Event": event_type}
        return ok(httpx2.post(url.replace(PUBLIC_URL, api.url), content=content, headers=headers))["status"]

    def deliver_run(action, branch, conclusion):
        run = {"head_branch": branch, "conclusion": conclusion}
        return deliver(ci_runs, "workflow_run", {"action": action, "workflow_run": run})

    assert deliver(issues, "ping", {"zen": "Keep it logically awesome."}) == "filtered"
    assert deliver(issues, "issues", {"action": "opened", "issue": {"id": 1, "number": 7}}) == "accepted"
    [approval] = until(lambda: api.get("/streams/issues/messages").json().get("messages"))
    ok(api.reply(task_id := approval["task_id"], "yes", question_id=approval["question"]["id"]))
    until(lambda: (api.task(task_id)["wait_condition"] or {}).get("kind") == "event")
    assert (tmp_path / "pushed").exists()
    runs = [("requested", "issue-7", None), ("completed", "main", "failure"), ("completed", "issue-7", "success")]
    assert [deliver_run(*run) for run in runs] == ["filtered", "accepted", "accepted"]
    api.reach(task_id, "completed")
    assert "success" in api.messages("issues")[-1]["text"]
