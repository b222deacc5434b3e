"""Deferred tools cost only their names until they are loaded, and a request extends the one before it."""

from itertools import pairwise

import orjson
import pytest
from support.common import DONE, call, generate_name, ok, script


def run_task(api, model, *steps, **fields):
    intent = script(*steps, DONE)
    api.reach(api.create(intent, **fields), "completed")
    return [request["body"] for request in model.requests(intent)]


def list_tool_names(body):
    return [tool["function"]["name"] for tool in body["tools"]]


def create_agent(api, tools):
    return ok(api.post("/agents", json={"name": generate_name(), "tools": tools}))["id"]


def test_first_requests_are_within_their_size_limits(stack, model, tmp_path):
    api = stack.api
    builtin_globs = [
        "*_file",
        "*_files",
        "run_command",
        "fetch_url",
        "send_message",
        "subagent_*",
        "sleep",
        "wait_for_event",
    ]
    [usual] = run_task(api, model, agent_id=create_agent(api, builtin_globs), workspace=str(tmp_path))
    [bare] = run_task(api, model, agent_id=create_agent(api, []), execution_target="none")
    assert "sys_scheduled_task_create" in bare["messages"][0]["content"]
    assert len(orjson.dumps(usual)) <= 6000 and len(orjson.dumps(bare)) <= 2000


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (["sys_agent_get"], ["sys_agent_get"]),
        (" SYS_agent_get, no_such_tool", ["sys_agent_get"]),
        (["sys_agent_*"], ["sys_agent_list", "sys_agent_get"]),
        (["no_such_tool"], []),
    ],
)
def test_loaded_tools_follow_the_others_and_stay_loaded(user, model, names, expected):
    first, second, third = run_task(user, model, call("load_tools", names=names), call("lookup", key="k", size=2))
    assert list_tool_names(second) == list_tool_names(third) == [*list_tool_names(first), *expected]
    assert second["messages"][:2] == first["messages"]


def test_a_deferred_tool_runs_unloaded_and_a_failed_call_loads_it(user, model):
    first, second, third = run_task(user, model, call("sys_agent_list"), call("sys_agent_get", wrong="x"))
    assert "default" in second["messages"][-1]["content"] and second["tools"] == first["tools"]
    assert list_tool_names(third) == [*list_tool_names(first), "sys_agent_get"]


def test_a_tool_that_the_agent_lacks_cannot_be_loaded_and_one_that_it_names_is_not_deferred(user, model):
    agent_id = create_agent(user, ["subagent_list"])
    first, second = run_task(user, model, call("load_tools", names=["subagent_create"]), agent_id=agent_id)
    assert "subagent_list" in list_tool_names(first) and second["tools"] == first["tools"]
    assert "No tool is named" in second["messages"][-1]["content"]


def test_a_follow_up_keeps_the_loaded_tools_and_extends_the_last_request(user, model):
    intent = script(call("load_tools", names=["sys_agent_get"]), call("lookup", key="k", size=2), DONE, DONE)
    task_id = user.reach(user.create(intent), "completed")["id"]
    user.reach(ok(user.post(f"/tasks/{task_id}/follow-up", json={"text": "again"}))["id"], "completed")
    bodies = [request["body"] for request in model.requests(intent)][1:]
    assert len(bodies) == 3
    for before, after in pairwise(bodies):
        assert (after["tools"], after["messages"][: len(before["messages"])]) == (before["tools"], before["messages"])
