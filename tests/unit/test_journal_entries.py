"""The stored JSON of journal entries, the flat `Message` shape, and the order of concurrent appends."""

import asyncio
import json
from types import SimpleNamespace
from typing import get_args

import pytest

from taskloom.agent.session import Session
from taskloom.domain.blob import BlobRef
from taskloom.domain.content import BlobPart, TextPart
from taskloom.domain.journal import (
    AnswerEntry,
    AssistantEntry,
    CallAttemptEntry,
    CallStartedEntry,
    ModelFailureEntry,
    TaskOutcome,
    ToolCall,
    ToolResultEntry,
    Usage,
    UserEntry,
    parse_entry,
    serialize_entry,
    to_history,
)
from taskloom.domain.task import TaskRecord
from taskloom.llm.registry import MODEL_APIS
from taskloom.settings import Settings

PROVIDER_STATE = {"api": "chat", "echo": {"a": None}, "measure": [9, 8, 2], "cuts": [0, 1, None]}
# Each entry as earlier releases stored it, without default values.
STORED_ENTRIES = [
    ({"role": "user", "content": "Go", "seq": 1, "name": "nudge"}, UserEntry(content="Go", seq=1, kind="nudge")),
    (
        {
            "role": "assistant",
            "tool_calls": [{"id": "a", "name": "lookup", "arguments": {"key": None}}],
            "usage": {"input_tokens": 2},
            "cut_off": True,
            "ending": {"result": "done"},
            "provider": PROVIDER_STATE,
        },
        AssistantEntry(
            tool_calls=[ToolCall(id="a", name="lookup", arguments={"key": None})],
            usage=Usage(input_tokens=2),
            is_truncated=True,
            outcome=TaskOutcome(result="done"),
            provider_state=PROVIDER_STATE,
        ),
    ),
    (
        {"role": "tool", "content": "", "name": "lookup", "tool_call_id": "a", "ending": {"result": ""}},
        ToolResultEntry(tool_call_id="a", tool_name="lookup", outcome=TaskOutcome(result="")),
    ),
    ({"role": "started", "name": "send", "tool_call_id": "a"}, CallStartedEntry(tool_call_id="a", tool_name="send")),
    (
        {"role": "attempt", "content": "survived", "name": "lookup", "tool_call_id": "a"},
        CallAttemptEntry(tool_call_id="a", tool_name="lookup", status="survived"),
    ),
    ({"role": "answer", "content": "yes", "name": "ada"}, AnswerEntry(content="yes", actor="ada")),
    ({"role": "answer", "tool_call_id": "a"}, AnswerEntry(tool_call_id="a")),
    ({"role": "failure", "content": "503", "duration": 2}, ModelFailureEntry(error="503", duration=2)),
]


@pytest.mark.parametrize(("stored", "entry"), STORED_ENTRIES, ids=[stored["role"] for stored, _ in STORED_ENTRIES])
def test_stored_keys_are_read_and_written(stored, entry):
    assert parse_entry(json.dumps(stored | {"added_later": 1})) == entry
    assert parse_entry(serialize_entry(entry)) == entry
    assert json.loads(serialize_entry(entry)).keys() >= stored.keys()


def test_an_unknown_error_code_and_provider_key_load():
    stored = {"role": "assistant", "ending": {"result": "", "error_code": "added_later"}, "provider": {"new": 1}}
    assert parse_entry(json.dumps(stored)).outcome.error_code == "added_later"


def test_content_parts_keep_their_tags_and_history_shows_their_text():
    entry = ToolResultEntry(tool_call_id="a", content=[TextPart(text="start"), BlobPart(blob=BlobRef(id="b", size=9))])
    assert parse_entry(serialize_entry(entry)) == entry
    assert [message.content for message in to_history([entry])] == ["start"]


def test_history_has_the_same_public_keys_for_every_role():
    user, turn, result, failure = history = to_history([entry for _, entry in STORED_ENTRIES])
    for message in history:
        assert list(message.model_dump()) == [
            *("role", "content", "seq", "round", "time", "duration", "name", "tool_calls", "tool_call_id", "model"),
            *("usage", "sources", "is_error", "call", "note", "cut_off", "failed_attempts"),
        ]
    assert (user.name, turn.cut_off, turn.provider, result.name) == ("nudge", True, {}, "lookup")
    assert (result.ending, failure.content, failure.failed_attempts) == (TaskOutcome(result=""), "503", ["503"])


async def test_concurrent_appends_are_stored_in_call_order(monkeypatch):
    stored = []

    async def append_entry(db, task_id, firing, entry):
        await asyncio.sleep(0.01 if entry.tool_call_id == "a" else 0)
        stored.append((entry.seq, entry.tool_call_id))
        return True

    monkeypatch.setattr("taskloom.store.journal.append_entry", append_entry)
    client = SimpleNamespace(backend=SimpleNamespace(db=None, settings=SimpleNamespace(require_finish=True)))
    task = TaskRecord(intent="")
    session = Session(SimpleNamespace(task=task, client=client, journal=[]), "scripted")
    await asyncio.gather(*(session.append(ToolResultEntry(tool_call_id=call_id)) for call_id in "abc"))
    assert stored == [(1, "a"), (2, "b"), (3, "c")]


def test_the_setting_model_api_accepts_exactly_the_registered_apis():
    literal, _ = get_args(Settings.model_fields["model_api"].annotation)
    assert set(get_args(literal)) == MODEL_APIS.keys()
