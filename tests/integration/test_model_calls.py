"""Tool calls assembled from streams that deviate as real endpoints' do."""

import json

import pytest
from support.common import DONE, LOOKUP
from support.conversations import all_apis, build_fragment, build_stream

from taskloom.domain.journal import (
    ToolResultEntry,
    UserEntry,
)
from taskloom.llm.reply import MAX_REPLY_CHARS


@pytest.mark.parametrize(
    "parts",
    [
        [
            build_fragment('{"k":', "lookup", id="a"),
            build_fragment("1}"),
            build_fragment("", "lookup", id="b"),
            build_fragment('{"k":2}'),
        ],
        [
            build_fragment('{"k":', "lookup", id="a"),
            build_fragment('{"k":', "lookup", id="b"),
            build_fragment("1}", id="a"),
            build_fragment("2}"),
        ],
        [build_fragment('{"k":1}', "lookup"), build_fragment('{"k":2}', "lookup")],
        [build_fragment('{"k":1}', "lookup", id="a", index=0), build_fragment('{"k":2}', "lookup", id="a", index=0)],
        [
            build_fragment('{"k":', "lookup", index=0),
            build_fragment({"k": 2}, "lookup", index=1),
            build_fragment("1}", "lookup", index=0),
        ],
    ],
    ids=["no index", "interleaved by id", "no index or id", "one index and id", "repeated name"],
)
async def test_calls_are_assembled_whatever_the_fragments_lack(create_driver, parts):
    driver = create_driver(build_stream(*parts), DONE)
    calls = (await driver.run_turn()).tool_calls
    assert [(c.name, c.arguments, c.problem) for c in calls] == [("lookup", {"k": 1}, None), ("lookup", {"k": 2}, None)]
    assert (await driver.run_turn()).content == "done"


@all_apis
@pytest.mark.parametrize("call_id", ["", "same"])
async def test_bad_ids_are_replaced(create_driver, dialect, call_id):
    calls = [LOOKUP | {"id": call_id, "args": {"key": key}} for key in "abc"]
    driver = create_driver({"calls": calls, "repeat": 2}, DONE, dialect=dialect)
    assert (await driver.run_until_answer()).content == "done"
    assert len({call.id for turn in driver.turns for call in turn.tool_calls}) == 6


@all_apis
@pytest.mark.parametrize(("call_ids", "call_count"), [("aaa", 1), ("aba", 2), ("abc", 3), (["", "", ""], 3)])
async def test_identical_calls_are_merged_only_by_a_shared_id(create_driver, dialect, call_ids, call_count):
    calls = [LOOKUP | {"id": call_id, "extra": {"signature": "sig"}} for call_id in call_ids]
    driver = create_driver({"calls": calls}, DONE, dialect=dialect)
    assert len((await driver.run_turn()).tool_calls) == call_count
    assert (await driver.run_turn()).content == "done"
    assert json.dumps(driver.bodies[-1]).count('"signature": "sig"') == call_count


WHOLE = '{"k": "abc", "n": 1}'
HEADER = {"name": "lookup", "id": "a", "index": 0}
REPEATED_STREAMS = {
    "closing chunk": [
        build_fragment(WHOLE[:5], **HEADER),
        build_fragment(WHOLE[5:], index=0),
        build_fragment(WHOLE, **HEADER),
    ],
    "closing chunk, no name": [build_fragment(WHOLE[:5], **HEADER), build_fragment(WHOLE[5:]), build_fragment(WHOLE)],
    "closing chunk, no id": [build_fragment(WHOLE, **HEADER), build_fragment(WHOLE, "lookup", index=0)],
    "closing chunk, no arguments": [build_fragment(WHOLE, **HEADER), build_fragment("", "lookup", id="a")],
    "serialized again": [build_fragment(WHOLE, **HEADER), build_fragment({"n": 1, "k": "abc"}, **HEADER)],
    "serialized again, no name": [build_fragment(WHOLE, **HEADER), build_fragment('{"n":1,"k":"abc"}', index=0)],
    "deltas twice": [
        build_fragment("", **HEADER),
        build_fragment(WHOLE[:5], index=0),
        build_fragment(WHOLE[5:], index=0),
    ]
    * 2,
    "snapshots": [
        build_fragment("", **HEADER),
        *(build_fragment(WHOLE[:end], index=0) for end in (1, 8, 8, 14, None, None)),
    ],
    "named snapshots": [build_fragment(WHOLE[:end], **HEADER) for end in (1, 8, None, None)],
    "snapshots at new indexes": [build_fragment(WHOLE[:end], "lookup", id="a", index=end) for end in (0, 8, 99)],
    "closed snapshots": [
        build_fragment("{}", **HEADER),
        build_fragment('{"k": "a"}', index=0),
        build_fragment(WHOLE, index=0),
    ],
    "named closed snapshots": [build_fragment(snapshot, **HEADER) for snapshot in ("{}", '{"k": "a"}', WHOLE)],
    "deltas at new indexes": [build_fragment(WHOLE[:5], **HEADER), build_fragment(WHOLE[5:], id="a", index=1)],
}


@pytest.mark.parametrize("stream", REPEATED_STREAMS)
async def test_a_repeated_or_resent_call_is_one_call(create_driver, stream):
    [call] = (await create_driver(build_stream(*REPEATED_STREAMS[stream])).run_turn()).tool_calls
    assert (call.name, call.arguments, call.problem) == ("lookup", {"k": "abc", "n": 1}, None)


@pytest.mark.parametrize(
    ("fragments", "expected"),
    [
        (['{"a":', '{"a":', "1}}"], {"a": {"a": 1}}),
        (['{"a":', '{"a":1}', "}"], {"a": {"a": 1}}),
        (['{"a":', '{"b":1}'], {}),
        (['{"a":1}', '{"b":2}'], {}),
    ],
)
async def test_deltas_that_resemble_snapshots_are_not_read_as_snapshots(create_driver, fragments, expected):
    [call] = (
        await create_driver(build_stream(build_fragment("", **HEADER), *map(build_fragment, fragments))).run_turn()
    ).tool_calls
    assert (call.arguments, call.problem is None) == (expected, bool(expected))


async def test_snapshots_count_once_against_the_size_limit(create_driver):
    arguments = json.dumps({"text": "x" * (MAX_REPLY_CHARS // 20)})
    snapshots = [build_fragment(arguments[:end], **HEADER) for end in range(4000, len(arguments) + 4000, 4000)]
    [call] = (await create_driver(build_stream(*snapshots), context_tokens=10**9).run_turn()).tool_calls
    assert call.arguments == json.loads(arguments)


async def test_responses_items_that_are_finished_twice_count_once(create_driver):
    message = {"type": "message", "id": "m", "role": "assistant", "content": [{"type": "output_text", "text": "Hi."}]}
    call = {"type": "function_call", "id": "f", "call_id": "a", "name": "lookup", "arguments": WHOLE}
    items = [message, call | {"arguments": WHOLE[:5]}, message, call, call]
    events = [{"type": "response.output_item.done", "item": item} for item in items]
    driver = create_driver(
        {"events": [*events, {"type": "response.completed", "response": {}}]}, DONE, dialect="responses"
    )
    turn = await driver.run_turn()
    assert (turn.content, [call.arguments for call in turn.tool_calls]) == ("Hi.", [json.loads(WHOLE)])
    assert (await driver.run_turn()).content == "done"


@all_apis
@pytest.mark.parametrize("arguments", ['{"key": "a"', "[1]", '{"a": NaN}', '{"a": 1e999}', '{"a":' + "[" * 5000])
async def test_broken_arguments_never_reach_a_tool_or_the_history(create_driver, dialect, arguments):
    driver = create_driver({"call": "lookup", "args": arguments}, DONE, dialect=dialect)
    assert "Try again" in (await driver.run_turn()).tool_calls[0].problem
    await driver.run_turn()
    assert ('"input": {}' if dialect == "anthropic" else '"arguments": "{}"') in json.dumps(driver.bodies[-1])


@all_apis
async def test_a_call_at_the_token_limit_never_runs_even_if_it_parses(create_driver, dialect):
    turn = await create_driver({"calls": [LOOKUP, LOOKUP], "finish": "length"}, dialect=dialect).run_turn()
    assert turn.is_truncated and turn.tool_calls[0].problem is None
    assert "cut off" in turn.tool_calls[1].problem and turn.tool_calls[1].arguments == {}


@all_apis
async def test_an_interrupted_turn_still_makes_a_valid_history(create_driver, dialect):
    driver = create_driver({"calls": [LOOKUP, LOOKUP]}, DONE, dialect=dialect)
    turn = await driver.conversation.request_turn(print)
    driver.add_entry(turn)
    driver.add_entry(UserEntry(kind="instruction", content="Hurry."))
    driver.add_entry(ToolResultEntry(tool_call_id=turn.tool_calls[1].id, content="late"))
    assert (await driver.run_turn()).content == "done"
