"""Checks of each kind, and which tasks get them."""

import json

import pytest
from support.cli import Cli
from support.common import DONE, call, generate_name, ok, say, script, until

FAILS_ONCE = "test -e seen || { touch seen; echo two-failed; exit 1; }"


def list_verdicts(api, task):
    return [(message["name"], message["content"]) for message in api.history(task["id"]) if message["role"] == "check"]


@pytest.mark.parametrize("declaration", [DONE, call("finish_task", result="done")], ids=["text", "call"])
def test_a_failure_goes_back_to_the_model_and_every_check_runs_again(api, model, tmp_path, declaration):
    checks = [{"command": "echo first >> runs"}, {"command": FAILS_ONCE}, {"command": "echo last >> runs"}]
    task = api.finish(declaration, workspace=str(tmp_path), checks=checks, permission_mode="dontAsk")
    assert (task["result"], task["checks_passed"], task["checks"], task["rounds"]) == ("done", True, checks, 2)
    assert (tmp_path / "runs").read_text().split() == ["first", "first", "last"]
    assert [verdict for _, verdict in list_verdicts(api, task)] == ["Passed.", "Failed.", *["Passed."] * 3]
    assert model.requests(task["intent"])[1]["body"]["messages"][-1]["content"].endswith("two-failed\n[exit code 1]")


def test_the_third_failure_fails_the_task_and_a_retry_checks_first(stack, api, model, tmp_path):
    intent = script(DONE)
    check = "echo run >> runs; test -e fixed"
    result = Cli(stack.env).run("run", intent, "--workspace", tmp_path, "--check", check, "--json")
    task = json.loads(result.out)
    assert (result.code, task["error_code"], task["checks_passed"], task["result"]) == (1, "check_failed", False, None)
    assert result.err.count(f"Check command `{check}`: Failed.") == 3 and "[exit code 1]" in task["error"]
    assert result.err.count("← [exit code 1]") == 2
    (tmp_path / "fixed").touch()
    retry = api.reach(ok(api.post(f"/tasks/{task['id']}/retry", json={}))["id"], "completed")
    assert (retry["result"], retry["checks_passed"], len(model.requests(intent))) == ("done", True, 3)
    assert (tmp_path / "runs").read_text() == "run\n" * 4


def test_a_judge_sees_the_work_and_its_tokens_count(api, model, monkeypatch):
    steps, fields = [call("lookup", key="evidence", size=10), say("the answer")], {"title": "Judged"}
    checks = [{"judge": "It has a link"}]
    rejected = api.reach(api.create(script(*steps), checks=checks, **fields), "failed")
    assert rejected["error_code"] == "check_failed"  # the model's answer is no verdict
    monkeypatch.setattr(model, "_plain", say("It has.\nPASS") | {"fail": {"status": 503}})
    task = api.finish(*steps, checks=checks, model="priced", **fields)
    assert task["checks_passed"] and task["rounds"] == 2
    system, user = model.requests(task["intent"][:32], titles=True)[-1]["body"]["messages"]
    evidence = json.loads(user["content"])
    assert "It has a link" in system["content"] and evidence["calls"][0]["tool"] == "lookup"
    assert (evidence["intent"], evidence["result"]) == (task["intent"], "the answer")
    usages = [message["usage"] for message in api.history(task["id"]) if message["usage"]]
    assert len(usages) == 3 and task["usage"]["cost_usd"] == pytest.approx(sum(usage["cost_usd"] for usage in usages))


def test_a_tool_checks_the_result(api, model):
    task = api.finish(say("three items"), say("three items, total 9"), checks=[{"tool": "require_total"}])
    assert (task["result"], task["checks_passed"]) == ("three items, total 9", True)
    assert "no total" in model.requests(task["intent"])[-1]["body"]["messages"][-1]["content"]


def test_a_tool_that_the_task_may_not_call_unasked_fails_it_before_any_round(api, user):
    cases = [
        (api, "guarded_check", {}, "needs approval"),
        (api, "lookup", {}, "no parameter named result"),
        (api, "require_total", {"deny": ["require_total"]}, "deny"),
        (user, "require_total", {}, "no tool named"),
    ]
    created = [(owner.create("x", checks=[{"tool": name}], **fields), cause) for owner, name, fields, cause in cases]
    for task_id, cause in created:
        task = api.reach(task_id, "failed")
        assert (task["error_code"], task["rounds"]) == ("check_failed", 0) and cause in task["error"]


def test_a_check_that_could_never_run_is_rejected(api, user):
    request = {"intent": "x", "checks": [{"command": "true"}]}
    for owner, fields, cause in [(api, {"execution_target": "none"}, "needs a shell"), (user, {}, "no host online")]:
        response = owner.post("/tasks", json=request | fields)
        assert response.status_code == 400 and cause in response.text
    assert api.post("/tasks", json=request | {"level": "instant"}).status_code == 400


def test_an_agents_checks_run_for_its_tasks_and_follow_ups_but_no_subtask(stack, api, tmp_path):
    agent = Cli(stack.env)("agent", "create", generate_name(), "--check", "echo agent >> runs")
    subtask = call("subagent_create", intent=script(DONE), wait=True)
    checks = [{"command": "echo task >> runs"}]
    task = api.finish(subtask, DONE, agent_id=agent, workspace=str(tmp_path), checks=checks)
    [child] = ok(api.get("/tasks", params={"parent_id": task["id"]}))["tasks"]
    assert (child["status"], child["checks"], child["checks_passed"]) == ("completed", [], None)
    Cli(stack.env)("agent", "update", agent, "--check", "none")
    api.reach(ok(api.post(f"/tasks/{task['id']}/follow-up", json={"text": "again"}))["id"], "completed")
    assert (tmp_path / "runs").read_text().split() == ["agent", "task", "task"]


def test_a_quiet_scheduled_run_is_checked(api, tmp_path):
    definition = {"name": generate_name(), "prompt": script(call("finish_quietly")), "rrule": "FREQ=YEARLY"}
    target = {
        "agent_id": "default",
        "host_id": "local",
        "workspace": str(tmp_path),
        "checks": [{"command": FAILS_ONCE}],
    }
    schedule_id = ok(api.post("/scheduled-tasks", json=definition | target))["id"]
    ok(api.post(f"/scheduled-tasks/{schedule_id}/run"))
    [task] = until(lambda: ok(api.get("/tasks", params={"scheduled_task_id": schedule_id}))["tasks"])
    task = api.reach(task["id"], "completed")
    assert (task["checks_passed"], task["rounds"]) == (True, 2)
    ok(api.delete(f"/scheduled-tasks/{schedule_id}"))


def test_a_declaration_alone_does_not_allow_completion(api, sql, tmp_path):
    """Any Temporal client can propose the transition."""
    checks = [{"command": "touch started; until test -e go; do sleep 0.05; done"}]
    task_id = api.create(script(DONE), workspace=str(tmp_path), checks=checks)
    until((tmp_path / "started").exists)
    query = """select taskloom.is_transition_allowed(jsonb_populate_record(tasks, jsonb_build_object(
                   'ending', ending || $2::text::jsonb)), jsonb_build_object(
                   'entered', 'completed', 'from_version', version, 'sources', array['running'], 'state',
                   jsonb_build_object('status', 'completed', 'version', version + 1, 'firing', 0, 'finished_at', 'x')))
               from taskloom.tasks where id = $1"""
    assert [sql(query, task_id, ending)[0][0] for ending in ("{}", '{"checks_passed": true}')] == [False, True]
    (tmp_path / "go").touch()
    api.reach(task_id, "completed")
