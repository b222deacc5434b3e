"""Storing agents."""

import json

from support.common import DONE, ok
from support.schedules import post_schedule

SERVER = {"name": "crm", "url": "https://crm.invalid/mcp"}


def test_a_misspelled_tool_or_a_flag_as_a_model_name_is_400(user):
    agent = ok(user.post("/agents", json={"name": "reader", "tools": ["read_file"]}))
    for response, expected in (
        (user.post("/agents", json={"name": "other", "tools": ["read-file"]}), "'read_file'"),
        (user.put(f"/agents/{agent['id']}", json={"name": "reader", "tools": ["read-file"]}), "'read_file'"),
        (user.post("/agents", json={"name": "other", "model": "--danger"}), "--danger"),
        (user.post("/tasks", json={"intent": "hello", "model": "--danger"}), "--danger"),
        (post_schedule(user, model_override="--danger"), "--danger"),
    ):
        assert response.status_code == 400 and expected in response.json()["error"]["message"]


def test_unknown_stored_keys_are_ignored_and_kept(user, sql):
    agent_id = ok(user.post("/agents", json={"name": "reader"}))["id"]
    newer_keys = {"future": 1, "mcp_servers": [SERVER | {"name": "old", "future": 3}, SERVER | {"future": 2}]}
    sql(
        "update taskloom.agents set definition = definition || $2::jsonb where id = $1",
        agent_id,
        json.dumps(newer_keys),
    )
    assert [agent["name"] for agent in ok(user.get("/agents"))["agents"]] == ["default", "reader"]

    def replace_servers(*servers):
        ok(user.put(f"/agents/{agent_id}", json={"name": "reader", "mcp_servers": servers}))
        [row] = sql("select definition::text from taskloom.agents where id = $1", agent_id)
        stored = json.loads(row["definition"])
        return stored["future"], [(server["name"], server.get("future")) for server in stored["mcp_servers"]]

    assert replace_servers(SERVER | {"name": "new"}, SERVER) == (1, [("new", None), ("crm", 2)])
    assert replace_servers() == (1, [])
    user.finish(DONE, agent_id="reader")
