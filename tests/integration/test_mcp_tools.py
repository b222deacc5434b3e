"""Tools from MCP servers, on stdio and over HTTP."""

import contextlib
import re
import socket
import subprocess
import sys
from http.server import BaseHTTPRequestHandler
from pathlib import Path

import pytest
from support.common import DONE, MODEL_KEY, call, generate_name, ok, script
from support.hosts import approve_all, get_tool_results, run_tool_calls, serve_http

from taskloom import network
from taskloom.domain.agent import McpServer
from taskloom.domain.errors import Unavailable
from taskloom.tools.mcp_connection import McpConnection

PROBE = str(Path(__file__).parents[1] / "support" / "mcp_probe.py")


def create_agent(api, *servers):
    return ok(api.post("/agents", json={"name": generate_name(), "mcp_servers": servers}))["id"]


def get_offered_mcp_tools(model, intent):
    tools = [tool["function"] for tool in model.requests(intent)[0]["body"]["tools"]]
    return {tool["name"]: tool["description"] for tool in tools if tool["name"].startswith("mcp_")}


@contextlib.contextmanager
def start_http_probe():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        process = subprocess.Popen([sys.executable, PROBE, str(listener.fileno())], pass_fds=[listener.fileno()])
        process.url = f"http://127.0.0.1:{listener.getsockname()[1]}/mcp"
    with process:
        try:
            yield process
        finally:
            process.kill()


@pytest.fixture(scope="module")
def http_probe():
    with start_http_probe() as process:
        yield process


def test_mcp_server_git_reads_freely_and_asks_before_it_writes(api, model, tmp_path):
    subprocess.run(["git", "init", "-q"], cwd=tmp_path, check=True)
    (tmp_path / "new.txt").touch()
    git = {"name": "git", "command": sys.executable, "args": ["-m", "mcp_server_git"], "tools": ["git_st*", "GIT_ADD"]}
    status = call("mcp_git_git_status", repo_path=str(tmp_path))
    intent = script(status, call("mcp_git_git_add", repo_path=str(tmp_path), files=["new.txt"]), status, DONE)
    task_id = api.create(intent, agent_id=create_agent(api, git))
    [approval] = approve_all(api, task_id)
    before, _, after = get_tool_results(api, task_id)
    assert "mcp_git_git_add" in approval and "Untracked files" in before and "new file:   new.txt" in after
    assert set(get_offered_mcp_tools(model, intent)) == {"mcp_git_git_status", "mcp_git_git_add"}


def test_an_agents_list_of_tools_covers_its_servers(api, model, http_probe):
    servers = [{"name": "p", "url": http_probe.url}, {"name": "gone", "command": "no-such-program"}]
    agent = ok(api.post("/agents", json={"name": generate_name(), "mcp_servers": servers, "tools": ["MCP_p_proc*"]}))
    intent = api.finish(DONE, agent_id=agent["id"])["intent"]
    assert set(get_offered_mcp_tools(model, intent)) == {"mcp_p_process", "mcp_gone_unavailable"}


def test_a_stdio_server_is_reused_until_it_exits_and_an_interrupted_call_is_not_repeated(stack, tmp_path):
    admin = stack.account("admin")
    ok(admin.put("/secrets/KEY", json={"value": "s3cret-value"}))
    env = {"KEY": "${secret:KEY}"}
    agent = create_agent(admin, {"name": "p", "command": sys.executable, "args": [PROBE], "env": env, "approval": []})
    process, die = call("mcp_p_process"), call("mcp_p_act_and_die", path=str(tmp_path / "log"))
    first, variables = run_tool_calls(admin, process, call("mcp_p_environment"), agent_id=agent)
    assert "KEY=[secret]" in variables and MODEL_KEY not in variables and not re.search("OPENAI|TASKLOOM", variables)
    second, interrupted, third = run_tool_calls(admin, process, die, process, agent_id=agent)
    assert first == second != third and third.isdigit()
    assert "Outcome unknown" in interrupted and (tmp_path / "log").read_text() == "acted\n"


def test_an_http_server_gets_its_headers_and_approval_follows_the_globs(stack, http_probe):
    admin = stack.account("admin")
    ok(admin.put("/secrets/KEY", json={"value": "s3cret-value"}))
    server = {"name": "p", "url": http_probe.url, "headers": {"X-Key": "is ${secret:KEY}"}, "approval": ["mcp_p_proc*"]}
    steps = call("mcp_p_header", name="x-key"), call("mcp_p_header"), call("mcp_p_process"), DONE
    task_id = admin.create(script(*steps), agent_id=create_agent(admin, server))
    [approval] = approve_all(admin, task_id)
    header, bad_arguments, process = get_tool_results(admin, task_id)
    assert header == "is [secret]" and "required" in bad_arguments
    assert "mcp_p_process" in approval and process == str(http_probe.pid)


def test_an_unavailable_server_is_reported_and_the_task_continues(api, model, tmp_path):
    with serve_http(BaseHTTPRequestHandler) as not_mcp:
        servers = (
            {"name": "absent", "command": str(tmp_path / "absent")},
            {"name": "crashes", "command": "sh", "args": ["-c", "echo no licence >&2; exit 1"]},
            {"name": "web", "url": not_mcp.url},
        )
        intent = script(call("mcp_crashes_unavailable"), DONE)
        task = api.reach(api.create(intent, agent_id=create_agent(api, *servers)), "completed")
    tools = get_offered_mcp_tools(model, intent)
    assert all(f"server {s['name']} is not available" in tools[f"mcp_{s['name']}_unavailable"] for s in servers)
    assert "it printed: no licence" in get_tool_results(api, task["id"])[0]


def test_a_user_cannot_add_a_program_or_a_private_address(user, http_probe):
    for server in ({"command": "true"}, {"url": http_probe.url}):
        body = {"name": generate_name(), "mcp_servers": [{"name": "p", **server}]}
        assert user.post("/agents", json=body).status_code in (400, 403)


async def test_a_users_server_is_checked_again_on_connecting(http_probe, monkeypatch):
    for fields, message in (({"command": "true"}, "only an admin"), ({"url": http_probe.url}, "loopback")):
        with pytest.raises(Unavailable, match=message):
            await McpConnection(McpServer(name="p", **fields), trusted=False).list_tools()
    monkeypatch.setattr(network, "is_allowed", "127.0.0.1".__eq__)
    connection = McpConnection(McpServer(name="p", url=http_probe.url), trusted=False)
    assert await connection.call_tool("process", {}) == str(http_probe.pid)
    await connection.aclose()


async def test_a_server_that_died_between_calls_is_unavailable_and_not_an_unknown_outcome():
    with start_http_probe() as probe:
        connection = McpConnection(McpServer(name="p", url=probe.url), trusted=True)
        assert await connection.list_tools()
    with pytest.raises(Unavailable, match="p is not available"):
        await connection.call_tool("process", {})
