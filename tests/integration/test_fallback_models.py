"""Fallback models, web search and cached tokens, through whole tasks. `claude` is the stack's Anthropic provider."""

import json

import pytest
from support.common import DONE, LOOKUP, generate_name, ok, say, script

CITED = {"type": "text", "text": "It rained.", "citations": [{"url": "https://weather.example/today"}]}
SEARCH_EVENTS = [
    {"type": "message_start", "message": {"usage": {"input_tokens": 10, "cache_read_input_tokens": 90}}},
    {"type": "content_block_start", "index": 0, "content_block": CITED},
    {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": {"output_tokens": 5}},
]


def create_agent(api, **fields):
    return ok(api.post("/agents", json={"name": generate_name(), **fields}))["id"]


def list_requested_models(model, task):
    return [request["body"]["model"] for request in model.requests(task["intent"])]


def test_a_fallback_takes_over_after_two_failures_and_stays(api, model):
    private = LOOKUP | {"extra": {"reasoning_content": "private"}}
    failing = LOOKUP | {"fail": {"status": 503, "times": 2}}
    task = api.finish(private, failing, DONE, model="priced", fallback_models=["claude:claude-sonnet-4-5"])
    assert list_requested_models(model, task) == ["priced"] * 3 + ["claude-sonnet-4-5"] * 2
    assert '"reasoning_content": "private"' not in json.dumps(model.requests(task["intent"])[-1]["body"])
    turns = [message for message in api.history(task["id"]) if message["role"] == "assistant"]
    assert [turn["model"] for turn in turns] == ["priced"] + ["claude:claude-sonnet-4-5"] * 2
    assert turns[0]["usage"]["cost_usd"] > 50 * turns[1]["usage"]["cost_usd"] > 0
    assert (task["model"], len(turns[1]["failed_attempts"])) == ("priced", 2)


@pytest.mark.parametrize(
    "failure", [{"status": 429, "code": "insufficient_quota"}, {"status": 429, "retry_after": 600}]
)
def test_the_agents_fallback_takes_over_at_once_when_waiting_cannot_help(api, model, failure):
    agent_id = create_agent(api, model=(first := generate_name()), fallback_models=["second"])
    assert list_requested_models(model, api.finish(DONE | {"fail": failure}, agent_id=agent_id)) == [first, "second"]


@pytest.mark.parametrize(
    ("step", "fallback_models", "expected_models", "expected_error"),
    [
        (say("Half") | {"finish": "content_filter"}, None, ["first"], "refused"),
        (DONE | {"fail": {"status": 402}}, [], ["first"], "quota"),
        (DONE | {"fail": {"status": 402, "times": 9}}, ["third"], ["first", "third"], "add credit, or change"),
    ],
)
def test_a_task_fails_when_no_model_may_take_over(api, model, step, fallback_models, expected_models, expected_error):
    agent_id = create_agent(api, model="first", fallback_models=["second"])
    task = api.reach(api.create(script(step), agent_id=agent_id, fallback_models=fallback_models), "failed")
    assert (task["error_code"], list_requested_models(model, task)) == ("model_error", expected_models)
    assert task["error"].count(expected_error) == len(expected_models)


def test_a_cost_cap_needs_each_fallbacks_price(api):
    body = {"intent": "x", "model": "priced", "fallback_models": ["unpriced"], "max_cost_usd": 1}
    assert "unpriced has none" in api.post("/tasks", json=body).text


def test_the_result_lists_the_sources_of_an_earlier_turn(api, model):
    agent_id = create_agent(api, model="claude:m", web_search=True)
    task = api.finish({"events": SEARCH_EVENTS}, say("Take an umbrella."), agent_id=agent_id)
    assert task["result"] == "Take an umbrella.\n\nSources:\n- https://weather.example/today"
    assert task["usage"]["cached_tokens"] == 90
    assert model.requests(task["intent"])[0]["body"]["tools"][0]["name"] == "web_search"


def test_a_deny_rule_turns_web_search_off(api, model):
    task = api.finish(DONE, agent_id=create_agent(api, model="claude:m", web_search=True), deny=["web_search"])
    assert "web_search" not in [tool["name"] for tool in model.requests(task["intent"])[0]["body"]["tools"]]


def test_web_search_is_rejected_by_name_where_there_is_none(api):
    for response in (
        api.post("/agents", json={"name": generate_name(), "model": "scripted", "web_search": True}),
        api.post("/tasks", json={"intent": "x", "agent_id": create_agent(api, web_search=True)}),
    ):
        assert response.status_code == 400 and "web_search is not available for scripted" in response.text
