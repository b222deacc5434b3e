"""Fitting a transcript to the context window."""

import itertools
import json

import pytest
from support.common import DONE, LOOKUP, say
from support.conversations import all_apis

from taskloom.domain.journal import (
    UserEntry,
)
from taskloom.llm.errors import ModelError
from taskloom.llm.probe import ContextWindow, probe_context_window
from taskloom.testing import ScriptedModel


@all_apis
@pytest.mark.parametrize("restarting", [False, True])
async def test_compaction_keeps_the_intent_instructions_and_the_start_of_the_prompt(create_driver, dialect, restarting):
    driver = create_driver(LOOKUP | {"repeat": 60}, DONE, dialect=dialect, context_tokens=6000)
    await driver.run_turn()
    driver.add_entry(UserEntry(kind="instruction", content="Use metric units."))
    assert (await driver.run_until_answer("x" * 2000, restarting)).content == "done"
    assert len(driver.bodies) == 61 and max(entry.usage.input_tokens for entry in driver.turns) < 6000
    prompts = [body.get("messages") or body["input"] for body in driver.bodies]
    texts = [item["content"] for item in prompts[-1] if isinstance(item.get("content"), str)]
    assert driver.intent in texts and "Use metric units." in texts and any("left out here" in text for text in texts)
    rewrites = sum(later[: len(earlier)] != earlier for earlier, later in itertools.pairwise(prompts))
    assert 0 < rewrites <= 15


@all_apis
async def test_an_overflow_is_learned_once_and_remembered_after_a_restart(create_driver, dialect):
    limit = {"max_bytes": 40_000}
    driver = create_driver(LOOKUP | {"repeat": 30} | limit, DONE | limit, dialect=dialect)
    assert (await driver.run_until_answer("x" * 5000, restarting=True)).content == "done"
    assert len(driver.bodies) == 32


async def test_one_result_larger_than_the_window_is_truncated(create_driver):
    driver = create_driver(LOOKUP, say("{last}") | {"max_bytes": 5000})
    answer = (await driver.run_until_answer("start" + "x" * 200_000 + "end")).content
    assert answer.startswith("startx") and answer.endswith("xend") and "left out" in answer


async def test_an_intent_larger_than_the_window_fails_at_once(create_driver):
    driver = create_driver(DONE | {"max_bytes": 100})
    with pytest.raises(ModelError, match="cannot be shortened") as raised:
        await driver.run_turn()
    assert not raised.value.retryable and len(driver.bodies) == 1


@all_apis
async def test_silent_truncation_counts_as_an_overflow_and_is_paid_for(create_driver, dialect):
    driver = create_driver(LOOKUP | {"repeat": 12, "window": 2048}, DONE | {"window": 2048}, dialect=dialect)
    await driver.run_until_answer("word " * 600, restarting=True)
    assert len(driver.bodies) == 14 and len(json.dumps(driver.bodies[-1])) < 2048 * 4
    assert max(entry.usage.output_tokens for entry in driver.turns) == 20


async def test_a_placeholder_count_is_no_sign_of_truncation(create_driver):
    driver = create_driver(LOOKUP | {"window": 10}, say("{last}") | {"window": 10})
    assert len((await driver.run_until_answer("x" * 50_000)).content) == 50_000


@pytest.mark.parametrize(
    ("step_options", "window"),
    [
        ({}, ContextWindow(36_000, "at least")),
        ({"window": 4096}, ContextWindow(4096, "cut silently")),
        ({"max_bytes": 40_000}, ContextWindow(9000, "at least")),
        (
            {"fail": {"status": 400, "message": "The maximum context length is 8192 tokens."}},
            ContextWindow(8192, "stated"),
        ),
    ],
)
async def test_the_probe_finds_the_real_window(connect, step_options, window):
    with ScriptedModel(plain=say("OK") | step_options) as own_model:
        assert await probe_context_window(connect(own_model.base_url), "scripted") == window
