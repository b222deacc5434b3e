"""An endpoint's errors: whether each is retried, and the fix that it names."""

import time
from email.utils import formatdate

import pytest
from support.common import DONE, LOOKUP, MODEL_KEY, find_free_port, say
from support.conversations import all_apis, build_stream

from taskloom.domain.errors import InvalidInput
from taskloom.llm.errors import ModelError
from taskloom.llm.reply import MAX_REPLY_CHARS
from taskloom.settings import DEFAULT_MODEL


@pytest.mark.parametrize(
    ("fail", "retryable", "wait", "hint"),
    [
        ({"status": 429, "code": "insufficient_quota"}, False, None, "add credit"),
        ({"status": 401, "message": f"Bad key {MODEL_KEY}"}, False, None, "OPENAI_API_KEY"),
        ({"status": 403, "message": f"Not for {MODEL_KEY}"}, False, None, "OPENAI_API_KEY"),
        ({"status": 404}, False, None, "'scripted'"),
        ({"status": 400, "message": "Tools with reasoning_effort are refused"}, False, None, "MODEL_API to responses"),
        ({"status": 429, "retry_after": 7}, True, 7, "429"),
        ({"status": 429, "retry_after": "soon"}, True, None, "429"),
        ({"status": 503, "retry_after": formatdate(time.time() - 5, usegmt=True)}, True, 0, "503"),
        ({"status": 500}, True, None, "500"),
    ],
)
async def test_an_error_is_not_retried_and_says_what_to_do(create_driver, fail, retryable, wait, hint):
    driver = create_driver(DONE | {"fail": fail})
    with pytest.raises(ModelError, match=hint) as raised:
        await driver.run_turn()
    assert (raised.value.retryable, raised.value.retry_after, len(driver.bodies)) == (retryable, wait, 1)
    assert MODEL_KEY not in str(raised.value)


@pytest.mark.parametrize(
    ("dialect", "step", "retryable"),
    [
        ("chat", say("a b c d e f") | {"cut": 1}, True),
        ("responses", say("a b c d e f") | {"cut": 1}, True),
        ("chat", {"events": [{"error": {"message": "Overloaded", "code": 529}}]}, True),
        ("chat", {"events": [{"choices": 7}]}, True),
        ("chat", build_stream({"content": "Half"}, finish="error"), True),
        ("chat", build_stream({"refusal": "No."}), False),
        ("chat", say("Half") | {"finish": "content_filter"}, False),
        ("responses", say("Half") | {"finish": "content_filter"}, False),
        ("responses", {"events": [{"type": "error", "code": "insufficient_quota", "message": "Pay."}]}, False),
        ("responses", {"events": [{"type": "response.failed", "response": {"error": {"code": "server_error"}}}]}, True),
        ("chat", {"calls": [LOOKUP] * 201}, False),
        ("anthropic", say("a b c d e f") | {"cut": 1}, True),
        ("anthropic", say("Half") | {"finish": "content_filter"}, False),
        ("anthropic", {"events": [{"type": "error", "error": {"type": "overloaded_error"}}]}, True),
        ("anthropic", {"events": [{"type": "error", "error": {"type": "billing_error"}}]}, False),
        ("anthropic", {"calls": [LOOKUP] * 201}, False),
    ],
)
async def test_a_failed_stream_is_never_an_answer(create_driver, dialect, step, retryable):
    with pytest.raises(ModelError) as raised:
        await create_driver(step, dialect=dialect).run_turn()
    assert raised.value.retryable is retryable


@all_apis
async def test_an_oversized_answer_is_rejected(create_driver, dialect):
    driver = create_driver(LOOKUP, say("{last} {last} {last}"), dialect=dialect, context_tokens=10**9)
    await driver.run_turn("x" * (MAX_REPLY_CHARS // 3 + 1))
    with pytest.raises(ModelError, match="passed the limit"):
        await driver.run_turn()


async def test_configuration_errors_name_their_fix(connect, model):
    with pytest.raises(InvalidInput, match=r"TASKLOOM_MODEL.*It offers: scripted"):
        await connect().check()
    with pytest.raises(ModelError, match="OPENAI_API_KEY is not set"):
        await connect("", key="").check()
    with pytest.raises(ModelError, match="Write it like"):
        await connect("localhost:11434", model="m").check()
    with pytest.raises(ModelError, match="Check that it is running") as raised:
        await connect(f"http://ada:hunter2@127.0.0.1:{find_free_port()}/v1", model="m").check()
    assert "hunter2" not in str(raised.value)
    assert await connect("").get_default_model() == DEFAULT_MODEL
    keyless = connect(f" {model.base_url}/\n", key="", model="m")
    await keyless.check()
    assert (await keyless.ask("m", "Write a title.", "Hello")).content == "Scripted title"
