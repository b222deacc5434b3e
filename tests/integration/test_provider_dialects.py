"""What each provider is sent and streams, and the requests that are changed after a rejection."""

import base64
import json

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer
from anthropic.types.message_create_params import MessageCreateParamsStreaming as AnthropicRequest
from openai.types.chat.completion_create_params import CompletionCreateParamsStreaming as ChatRequest
from openai.types.responses.response_create_params import ResponseCreateParamsStreaming as ResponsesRequest
from support.common import DONE, LOOKUP, MODEL_KEY, script
from support.conversations import BLOB_CONTENT, TOOLS, ConversationDriver, build_stream, validate_deeply

from taskloom.domain.blob import BlobRef
from taskloom.domain.content import ImagePart, PdfPart, TextPart
from taskloom.domain.errors import InvalidInput
from taskloom.domain.journal import UserEntry
from taskloom.llm.errors import ModelError, RefusalError
from taskloom.settings.providers import BUILTIN_PROVIDERS

CLAUDE = "anthropic:claude-sonnet-4-5"
SCHEMA = {"type": "object", "properties": {"count": {"type": "integer", "minimum": 1}}, "required": ["count"]}
IMAGE = ImagePart(blob=BlobRef(id="i", size=1, media_type="image/png", name="photo.png"), width=8, height=8)
PDF = PdfPart(
    blob=BlobRef(id="p", size=1, media_type="application/pdf", name="Bill.PDF"),
    page_count=1,
    fallback=[TextPart(text="Amount due")],
)


@pytest.fixture
def drive(connect, model):
    """Makes a driver for which every built-in provider, and `home`, is the scripted model."""
    providers = {name: {"base_url": model.base_url, "api_key": f"key-of-{name}"} for name in BUILTIN_PROVIDERS}
    providers["home"] = {"base_url": model.base_url}
    return lambda name, *steps, **options: ConversationDriver(
        connect(providers=providers), model, steps, name, **options
    )


def reject_once(step, message, status=400, **fields):
    return step | {"fail": {"status": status, "message": message, **fields}}


def build_anthropic_stream(*blocks, stop_reason="end_turn", **usage):
    events = [{"type": "message_start", "message": {"usage": {"input_tokens": 10, **usage}}}]
    events += [{"type": "content_block_start", "index": i, "content_block": block} for i, block in enumerate(blocks)]
    end = {"type": "message_delta", "delta": {"stop_reason": stop_reason}, "usage": {"output_tokens": 5}}
    return {"events": [*events, end]}


@pytest.mark.parametrize("provider", [*BUILTIN_PROVIDERS, "home"])
async def test_a_provider_gets_only_its_own_credentials(drive, model, monkeypatch, provider):
    monkeypatch.setenv("OPENAI_ORG_ID", "key-of-organization")
    driver = drive(f"{provider}:some:model", LOOKUP, DONE)
    await driver.run_until_answer()
    for request in model.requests(driver.intent):
        credentials = [value for value in request["headers"].values() if "key-of" in value or MODEL_KEY in value]
        expected = {"home": [], "anthropic": ["key-of-anthropic"]}.get(provider, [f"Bearer key-of-{provider}"])
        assert (credentials, request["body"]["model"]) == (expected, "some:model")
        assert ("stream_options" in request["body"]) == (provider not in ("mistral", "openai", "azure", "anthropic"))


@pytest.mark.parametrize(
    ("name", "request_type", "file_count"),
    [(CLAUDE, AnthropicRequest, 3), ("openai:gpt-5.2", ResponsesRequest, 3), ("home:gpt-4o", ChatRequest, 2)],
)
async def test_files_and_a_response_format_match_the_sdk_types(drive, name, request_type, file_count):
    driver = drive(name, {"calls": [LOOKUP, LOOKUP]}, DONE, output_schema=SCHEMA)
    driver.add_entry(UserEntry(kind="files", content=[IMAGE, PDF]))
    results = iter([[TextPart(text="chart"), IMAGE], "found"])
    await driver.run_turn(lambda: next(results))
    assert (await driver.run_turn()).warnings is None
    body, text = driver.bodies[-1], json.dumps(driver.bodies[-1])
    assert validate_deeply(request_type, body) == body and '"json_schema"' in text
    assert text.count(base64.b64encode(BLOB_CONTENT).decode()) == file_count
    assert ("Amount due" in text) == (file_count == 2)


@pytest.mark.parametrize("name", ["groq:openai/gpt-oss-120b", "ollama:qwen3", "gemini:gemini-2.5-pro"])
async def test_no_response_format_goes_where_it_would_disable_tools(drive, name):
    driver = drive(name, DONE, output_schema=SCHEMA)
    await driver.run_turn()
    assert "response_format" not in driver.bodies[0]


@pytest.mark.parametrize("name", [CLAUDE, "openrouter:anthropic/claude-sonnet-4.5"])
async def test_claudes_prompt_is_cached_and_only_grows_at_its_end(drive, name):
    driver = drive(name, LOOKUP | {"repeat": 2}, DONE)
    await driver.run_until_answer(restarting=True)
    first, second, third = map(json.dumps, driver.bodies)
    assert driver.bodies[0]["cache_control"] and second.startswith(first[:-2]) and third.startswith(second[:-2])


@pytest.mark.parametrize(
    ("name", "thinking_type"),
    [
        ("claude-sonnet-4-5-20250929", "enabled"),
        ("claude-sonnet-4-20250514", "enabled"),
        ("claude-3-7-sonnet-latest", "enabled"),
        ("claude-opus-4-7", "adaptive"),
        ("claude-fable-5-1", "adaptive"),
    ],
)
async def test_an_effort_becomes_the_thinking_that_the_model_takes(drive, name, thinking_type):
    driver = drive(f"anthropic:{name}", DONE, effort="ultra")
    await driver.run_turn()
    assert driver.bodies[0]["thinking"]["type"] == thinking_type
    assert validate_deeply(AnthropicRequest, driver.bodies[0]) == driver.bodies[0]


async def test_a_paused_search_continues_and_both_requests_are_billed(drive):
    search = {"type": "server_tool_use", "id": "s", "name": "web_search", "input": {"query": "q"}}
    found = [{"url": "https://found.example/"}, {"url": "javascript:alert(1)"}]
    paused = build_anthropic_stream({"type": "text", "text": "Searching."}, search, stop_reason="pause_turn")
    result = {"type": "web_search_tool_result", "tool_use_id": "s", "content": found}
    answer = build_anthropic_stream(result, {"type": "text", "text": "Found."}, cache_read_input_tokens=7)
    driver = drive(CLAUDE, paused, answer, DONE, web_search=True)
    turn = await driver.run_turn()
    assert (turn.content, turn.sources) == ("Found.", ["https://found.example/"])
    assert (turn.usage.input_tokens, turn.usage.cached_tokens, turn.usage.output_tokens) == (27, 7, 10)
    driver.add_entry(UserEntry(kind="instruction", content="Go on."))
    await driver.run_turn()
    assert driver.bodies[-1]["messages"][1]["content"][1:3] == [search, result]


async def test_reasoning_details_go_back_merged_and_a_channel_does_not(drive):
    details = [
        {"type": "reasoning.text", "index": 0, "text": "a", "signature": ""},
        {"type": "reasoning.encrypted", "index": 0, "id": "1", "data": "x"},
        {"type": "reasoning.encrypted", "index": 0, "id": "2", "data": "y"},
        {"type": "reasoning.text", "index": 0, "text": "b", "signature": "sig"},
        {"type": "reasoning.text", "index": 0, "text": "", "signature": None},
    ]
    deltas = [{"reasoning_details": [detail], "channel": "analysis"} for detail in details]
    driver = drive("openrouter:m", build_stream(*deltas, {"content": "Hi."}), DONE)
    await driver.run_turn()
    await driver.run_turn()
    merged = [details[3] | {"text": "ab"}, *details[1:3]]
    assert driver.bodies[-1]["messages"][-1] == {"role": "assistant", "content": "Hi.", "reasoning_details": merged}


async def test_mistrals_thinking_stays_out_of_the_text_and_goes_back(drive):
    thinking = {"type": "thinking", "thinking": [{"type": "text", "text": "Hm"}]}
    driver = drive("mistral:m", build_stream({"content": [thinking]}, {"content": "Hi."}), DONE)
    assert (await driver.run_turn()).content == "Hi."
    await driver.run_turn()
    assert driver.bodies[-1]["messages"][-1]["content"] == [thinking, {"type": "text", "text": "Hi."}]


@pytest.mark.parametrize(
    ("chunk", "expected"),
    [
        ({"usage": {"prompt_tokens": 35, "completion_tokens": 12, "total_tokens": 109}}, (35, 74, 0)),
        ({"x_groq": {"usage": {"prompt_tokens": 35, "completion_tokens": 12}}}, (35, 12, 0)),
        ({"usage": {"prompt_tokens": 35, "completion_tokens": 12, "prompt_cache_hit_tokens": 30}}, (35, 12, 30)),
    ],
)
async def test_usage_is_read_wherever_it_is_reported(drive, chunk, expected):
    usage = (await drive("home:m", {"events": [*build_stream({"content": "Hi."})["events"], chunk]}).run_turn()).usage
    assert (usage.input_tokens, usage.output_tokens, usage.cached_tokens) == expected


@pytest.mark.parametrize(
    "step",
    [
        {"events": [{"error": {"code": "tool_use_failed", "message": "No key", "failed_generation": '{"name": "x"'}}]},
        reject_once(DONE, "No key", code="tool_use_failed"),
        build_stream(finish="function_call_filter: MALFORMED_FUNCTION_CALL"),
    ],
)
async def test_a_call_that_the_provider_discards_is_told_to_the_model(drive, step):
    driver = drive("groq:m", step, DONE)
    assert (await driver.run_until_answer()).content == "done"
    assert "The provider rejected the call" in driver.bodies[-1]["messages"][-1]["content"]


def test_text_whose_call_was_lost_is_undeclared_text(api):
    turn = {"say": "Reading it now.", "declare": False, "finish": "malformed_function_call"}
    task = api.reach(api.create(script(turn)), "failed")
    assert task["error_code"] == "finish_not_called" and "Reading it now." in task["error"]


async def test_an_upstream_error_is_shown_and_a_policy_code_is_a_refusal(drive):
    error = {"code": 400, "message": "Provider returned error", "metadata": {"raw": '{"error": {"message": "No GPU"}}'}}
    with pytest.raises(ModelError, match="Provider returned error: No GPU"):
        await drive("openrouter:m", {"events": [{"error": error}]}).run_turn()
    with pytest.raises(RefusalError, match="bio_policy"):
        await drive("openai:m", {"events": [{"type": "error", "code": "bio_policy", "message": "No."}]}).run_turn()


async def test_request_too_large_is_an_overflow(drive):
    too_large = "Request too large for m on tokens per minute (TPM): Limit 4000, Requested 9000"
    driver = drive("groq:m", LOOKUP, reject_once(DONE, too_large, 429))
    await driver.run_until_answer("x" * 36_000)
    assert len(json.dumps(driver.bodies[-1])) < 16_000


async def test_compactly_rendered_schemas_are_no_sign_of_truncation(drive):
    tools = [TOOLS[0] | {"name": f"tool_{index}", "description": "x" * 2000} for index in range(10)]
    assert (await drive("home:gpt-oss", DONE | {"window": 1100}, tools=tools).run_turn()).content == "done"


@pytest.mark.parametrize(
    ("name", "message", "status", "paths"),
    [
        ("home:m", "Please use /v1/responses instead.", 400, ["completions", "responses", "responses"]),
        ("azure:m", "Resource not found", 404, ["responses", "completions", "completions"]),
    ],
)
async def test_the_api_that_a_model_needs_is_learned(drive, model, name, message, status, paths):
    driver = drive(name, reject_once(LOOKUP, message, status), DONE)
    await driver.run_until_answer(restarting=True)
    assert [request["path"].rpartition("/")[2] for request in model.requests(driver.intent)] == paths


@pytest.mark.parametrize(
    ("name", "message", "removed", "warning"),
    [
        ("home:m", "extra_forbidden: body.stream_options", '"stream_options":', None),
        (CLAUDE, "cache_control: Extra inputs are not permitted", '"ephemeral"}, "tools"', None),
        (CLAUDE, "max_tokens: 32000 > 8192, which is the maximum", '"max_tokens": 32000', None),
        ("openai:m", "This cannot be done", '"json_schema"', None),
        ("openai:m", "Invalid schema for function 'mcp_bad': no", '"name": "mcp_bad"', "mcp_bad"),
        (CLAUDE, "tools.1.custom.input_schema: JSON schema is invalid", '"name": "mcp_bad"', "mcp_bad"),
        ("gemini:m", "Unknown name at 'tools[0].function_declarations[1]'", '"name": "mcp_bad"', "mcp_bad"),
        (CLAUDE, "The PDF specified was not valid", '"application/pdf"', None),
        ("deepseek:m", "unknown variant `image_url`", '"image_url":', "photo.png"),
    ],
)
async def test_a_rejected_feature_is_left_out_and_stays_out_after_a_restart(drive, name, message, removed, warning):
    tools = [*TOOLS, TOOLS[0] | {"name": "mcp_bad"}]
    driver = drive(name, reject_once(LOOKUP, message), DONE, tools=tools, output_schema=SCHEMA)
    driver.add_entry(UserEntry(kind="instruction", content=[IMAGE, PDF]))
    await driver.run_until_answer(restarting=True)
    assert [removed in json.dumps(body) for body in driver.bodies] == [True, False, False]
    assert [warning in text for text in driver.turns[0].warnings or ()] == ([True] if warning else [])


async def test_a_request_that_no_change_helps_fails_with_its_error(drive):
    driver = drive(
        "openai:m", reject_once(DONE, "Bad signature, image or stream_options", times=99), output_schema=SCHEMA
    )
    driver.add_entry(UserEntry(kind="instruction", content=[IMAGE, PDF]))
    with pytest.raises(ModelError, match="Bad signature"):
        await driver.run_turn()
    assert len(driver.bodies) <= 5


async def test_a_rejected_signature_is_dropped_but_later_ones_are_kept(drive):
    thinking = LOOKUP | {"extra": {"thinking": "Hm"}}
    driver = drive(CLAUDE, thinking, reject_once(thinking, "Invalid `signature` in `thinking` block"), DONE)
    await driver.run_until_answer(restarting=True)
    assert [json.dumps(body).count('"signature": "sealed"') for body in driver.bodies] == [0, 1, 0, 1]


async def test_another_models_turn_gets_the_ids_and_fields_that_a_provider_demands(drive):
    steps = (LOOKUP | {"id": "functions.lookup:0"}, reject_once(DONE, "The `reasoning_content` must be passed back"))
    driver = drive("home:m", *steps)
    await driver.run_turn()
    messages = {}
    for provider in ("deepseek", "mistral", "gemini"):
        driver.conversation.set_model(f"{provider}:m")
        await driver.conversation.request_turn(print)
        messages[provider] = driver.bodies[-1]["messages"][2]
    assert messages["deepseek"]["reasoning_content"] == "" and "reasoning_content" not in messages["mistral"]
    assert len(call_id := messages["mistral"]["tool_calls"][0]["id"]) == 9 and call_id.isalnum()
    assert messages["gemini"]["tool_calls"][0]["extra_content"]["google"]["thought_signature"]


async def test_models_are_listed_with_anthropics_header_and_that_key_follows_no_redirect(connect, model):
    async def list_models(request):
        return web.json_response({"data": [{"id": "claude"}]}, status=200 if "x-api-key" in request.headers else 401)

    async def redirect_request(request):
        raise web.HTTPTemporaryRedirect(f"{model.base_url}/messages")

    app = web.Application()
    app.add_routes([web.get("/v1/models", list_models), web.post("/v1/messages", redirect_request)])
    async with TestServer(app) as server:
        url = str(server.make_url("/v1"))
        with pytest.raises(InvalidInput, match="It offers: claude"):
            await connect(url).check()
        with pytest.raises(ModelError, match="answered 307"):
            await connect(url, model_api="anthropic").ask("m", "", "Hello")
