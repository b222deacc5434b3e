"""An outside planner: the OpenAI schemas with their dispatcher, and the official MCP client."""

import json

import httpx2
import jsonschema
import mcp
import openai
import pytest
from mcp.client.streamable_http import streamable_http_client
from support.common import call, ok, say, script

from taskloom.client import Client
from taskloom.testing.stack import COMMAND

NAMES = {
    *(f"subagent_{verb}" for verb in ("create", "list", "status", "modify", "history", "cancel")),
    *(f"sys_scheduled_task_{verb}" for verb in ("create", "list", "update", "delete")),
    *("sys_agent_list", "sys_agent_get", "task_reply"),
}
ASK = call("ask_user", question="Which region?")


async def create_watch_answer_and_cancel(planner, api):
    async def call_tool(name, **arguments):
        result = await planner.call_tool(name, arguments)
        assert not result.is_error, result.content
        return json.loads(result.content[0].text)

    assert {tool.name for tool in (await planner.list_tools()).tools} == NAMES
    task_id = (await call_tool("subagent_create", intent=script(ASK, say("got {last}"))))["id"]
    question = (await call_tool("subagent_status", task_id=task_id, wait=True))["question"]
    await call_tool("task_reply", task_id=task_id, text="north", question_id=question["id"])
    assert (await call_tool("subagent_status", task_id=task_id, wait=True))["result"] == "got north"

    asking = await call_tool("subagent_create", intent=script(ASK), wait=True)
    await call_tool("subagent_cancel", task_id=asking["id"])
    api.reach(asking["id"], "cancelled")
    late = await planner.call_tool("task_reply", {"task_id": asking["id"], "text": "north"})
    assert (late.is_error, json.loads(late.content[0].text)["error"]["code"]) == (True, "conflict")


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_mcp_over_http(user, mode):
    async with (
        httpx2.AsyncClient(headers=user.headers, trust_env=False, timeout=60) as http,
        mcp.Client(streamable_http_client(f"{user.url}/mcp", http_client=http), mode=mode) as planner,
    ):
        await create_watch_answer_and_cancel(planner, user)


async def test_mcp_on_stdio(stack):
    server = mcp.StdioServerParameters(command=COMMAND[0], args=[*COMMAND[1:], "mcp"], env=stack.env)
    async with mcp.Client(server) as planner:
        await create_watch_answer_and_cancel(planner, stack.api)


@pytest.mark.parametrize("headers", [{}, {"Authorization": "Bearer wrong"}])
def test_mcp_needs_a_token(api, headers):
    response = httpx2.post(f"{api.url}/mcp", json={}, headers=headers, trust_env=False)
    assert (response.status_code, response.json()["error"]["code"]) == (401, "unauthorized")


async def test_an_openai_loop_delegates_through_the_dispatcher_over_http(user, model):
    plan = script(call("subagent_create", intent=script(say("42 incidents")), wait=True), say("{last}"))
    messages = [{"role": "user", "content": plan}]
    async with (
        await Client.connect(url=user.url, token=user.token) as client,
        openai.AsyncOpenAI(base_url=model.base_url, api_key="unused") as llm,
        llm.chat.completions.stream(model="scripted", messages=messages, tools=client.planner.tools()) as stream,
    ):
        [tool_call] = (await stream.get_final_completion()).choices[0].message.tool_calls
        answer = await client.planner.dispatch(tool_call.function.name, tool_call.function.arguments)
    assert json.loads(answer)["result"] == "42 incidents"


async def test_both_apis_get_valid_schemas(client):
    responses_tools = client.planner.tools("responses")
    assert (
        {tool["name"] for tool in responses_tools}
        == {tool["function"]["name"] for tool in client.planner.tools()}
        == NAMES
    )
    for tool in responses_tools:
        jsonschema.Draft202012Validator.check_schema(tool["parameters"])
        assert tool["description"] and not {"client", "caller"} & tool["parameters"]["properties"].keys()


@pytest.mark.parametrize(
    ("name", "arguments", "code"),
    [
        ("subagent_kill", "{}", "not_found"),
        ("subagent_create", '{"intent": "cut', "invalid_input"),
        ("subagent_create", "[1]", "invalid_input"),
        ("subagent_create", {"intent": "x", "owner": "someone"}, "invalid_input"),
        ("subagent_create", {"intent": "x", "cron_expr": "often"}, "invalid_input"),
        ("subagent_modify", {"task_id": "ab12"}, "invalid_input"),
        ("subagent_status", {"task_id": "f" * 32}, "not_found"),
    ],
)
async def test_a_bad_call_comes_back_as_text_for_the_model(client, name, arguments, code):
    assert json.loads(await client.planner.dispatch(name, arguments))["error"]["code"] == code


async def test_an_agent_is_shown_without_its_servers_keys(stack, receiver):
    admin = stack.account("admin")
    server = {"name": "tracker", "url": f"{receiver.url}?key=hidden", "headers": {"Authorization": "hidden"}}
    ok(admin.post("/agents", json={"name": "triage", "instructions": "Be brief.", "mcp_servers": [server]}))
    async with await Client.connect(url=admin.url, token=admin.token) as client:
        assert "triage" in await client.planner.call("sys_agent_list")
        agent_json = await client.planner.call("sys_agent_get", {"agent_id": "triage"})
    assert "Be brief." in agent_json and "tracker" in agent_json and "hidden" not in agent_json
