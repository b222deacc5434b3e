"""Requests and provider fields over each model API."""

import itertools
import json

import pydantic
import pytest
from anthropic.types import RawMessageStreamEvent
from anthropic.types.message_create_params import MessageCreateParamsStreaming
from openai.types.chat import ChatCompletionChunk
from openai.types.chat.completion_create_params import CompletionCreateParamsStreaming
from openai.types.responses import ResponseStreamEvent
from openai.types.responses.response_create_params import ResponseCreateParamsStreaming
from support.common import DONE, LOOKUP, say
from support.conversations import all_apis, build_stream, validate_deeply

from taskloom.domain.journal import (
    UserEntry,
)
from taskloom.testing import ScriptedModel, dialects
from taskloom.tools.tool import Tool


@pytest.mark.parametrize(
    ("dialect", "kind"),
    [
        ("chat", CompletionCreateParamsStreaming),
        ("responses", ResponseCreateParamsStreaming),
        ("anthropic", MessageCreateParamsStreaming),
    ],
)
async def test_requests_match_the_sdk_types_and_store_nothing(create_driver, dialect, kind):
    driver = create_driver(
        {"calls": [LOOKUP, LOOKUP], "say": "Looking."}, say("one two"), DONE, dialect=dialect, effort="high"
    )
    assert (await driver.run_until_answer()).content == "one two"
    assert driver.streamed == ["Looking.", "one ", "two"]
    driver.add_entry(UserEntry(kind="instruction", content="Go on."))
    await driver.run_turn()
    body = driver.bodies[-1]
    assert validate_deeply(kind, body) == body  # an unknown key would have been left out
    if dialect == "chat":
        assert (body["reasoning_effort"], body.get("store")) == ("high", None)
    elif dialect == "anthropic":
        assert body["thinking"] == {"type": "enabled", "budget_tokens": 16_384} and body["max_tokens"] > 16_384
    else:
        assert (body["reasoning"], body["store"]) == ({"effort": "high"}, False)


def test_the_scripted_streams_match_the_sdk_types():
    call = {"id": "a", "name": "lookup", "arguments": "{}", "extra": {}}
    events = pydantic.TypeAdapter(ResponseStreamEvent)
    for finish in (None, "length"):
        turn = dialects.ScriptedTurn("scripted", "one two", [call], {}, finish, (5, 5))
        assert all(ChatCompletionChunk.model_validate(chunk) for chunk in dialects.build_chat_chunks(turn))
        assert all(events.validate_python(event) for event in dialects.build_responses_events(turn))
        assert all(
            map(pydantic.TypeAdapter(RawMessageStreamEvent).validate_python, dialects.build_anthropic_events(turn))
        )


@all_apis
async def test_provider_fields_go_back_after_a_restart_but_not_to_another_model(create_driver, dialect):
    signed = LOOKUP | {"extra": {"extra_content": {"google": {"thought_signature": "sig-1"}}}}
    driver = create_driver({"calls": [signed], "extra": {"reasoning_content": "thought-1"}}, DONE, dialect=dialect)
    assert (await driver.run_turn()).content is None
    driver.restart()
    await driver.run_turn()
    sent = json.dumps(driver.bodies[-1])
    assert '"thought_signature": "sig-1"' in sent and '"reasoning_content": "thought-1"' in sent
    driver.name = "another"
    driver.restart()
    await driver.run_turn()
    assert '"thought_signature": "sig-1"' not in json.dumps(driver.bodies[-1])


@pytest.mark.parametrize(("first", "second"), list(itertools.permutations(["chat", "responses", "anthropic"], 2)))
async def test_a_transcript_moves_between_apis(create_driver, connect, first, second):
    driver = create_driver(
        LOOKUP | {"say": "Looking.", "extra": {"reasoning_content": "x"}}, say("{last}"), dialect=first
    )
    await driver.run_turn()
    driver.endpoint = connect(model_api=second)
    driver.restart()
    assert (await driver.run_turn()).content == "found"


async def test_streamed_reasoning_and_a_split_emoji_are_joined(create_driver):
    parts = [
        {"reasoning_content": "a"},
        {"reasoning_content": "b", "content": "\ud83d"},
        {"content": "\ude00\x00\ud83d"},
    ]
    driver = create_driver(build_stream(*parts), DONE)
    assert (await driver.run_turn()).content == "\U0001f600\ufffd\ufffd"
    await driver.run_turn()
    assert driver.bodies[-1]["messages"][-1]["reasoning_content"] == "ab"


@all_apis
async def test_a_think_block_stays_out_of_the_text_and_the_draft_and_is_sent_back(create_driver, dialect):
    text = "<think> the key is k </think>\n\nLooking now."
    driver = create_driver(LOOKUP | {"say": text}, DONE, dialect=dialect)
    assert ((await driver.run_turn()).content, "".join(driver.streamed)) == ("Looking now.", "Looking now.")
    driver.restart()
    await driver.run_turn()
    assert f": {json.dumps(text)}" in json.dumps(driver.bodies[-1])


async def test_a_think_block_stays_out_of_a_title_or_a_polished_result(connect):
    with ScriptedModel(plain=say("<think>\nKeep it short.\n</think>\nGate code")) as own_model:
        assert (await connect(own_model.base_url).ask("scripted", "Write a title.", "Hello")).content == "Gate code"


@pytest.mark.parametrize(("name", "roles"), [("scripted", ["tool"]), ("devstral-small", ["tool", "assistant"])])
async def test_mistral_models_get_a_turn_between_a_result_and_a_user_message(create_driver, name, roles):
    driver = create_driver(LOOKUP, DONE, name=name)
    await driver.run_turn()
    driver.add_entry(UserEntry(kind="loop_warning", content="Stop repeating."))
    await driver.run_turn()
    assert [message["role"] for message in driver.bodies[-1]["messages"][3:]] == [*roles, "user"]


@all_apis
async def test_missing_usage_is_estimated_and_priced(create_driver, dialect):
    driver = create_driver(
        DONE | {"usage": False}, dialect=dialect, model_prices={"scripted": {"input": 1, "output": 1}}
    )
    usage = (await driver.run_turn()).usage
    assert usage.input_tokens > 50 and usage.output_tokens > 0 and usage.cost_usd == usage.total_tokens / 1e6


def test_bounds_that_llama_cpp_cannot_unroll_are_not_sent(api, model):
    tools = model.requests(api.finish(DONE)["intent"])[0]["body"]["tools"]
    [ask_user] = [tool["function"] for tool in tools if tool["function"]["name"] == "ask_user"]
    choices = {"type": "array", "items": {"type": "string"}}  # less a maxLength of 200
    assert ask_user["parameters"]["properties"]["choices"] == choices


def test_bounds_are_dropped_at_any_depth_but_a_parameter_may_share_their_name():
    fields = {"maxLength": {"type": "array", "maxItems": 3, "items": {"anyOf": [{"maxLength": 4096}]}}}
    sent = Tool("any", "", {"properties": fields}, run=None).schema["parameters"]["properties"]
    assert sent == {"maxLength": {"type": "array", "maxItems": 3, "items": {"anyOf": [{}]}}}
