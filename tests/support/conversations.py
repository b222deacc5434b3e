"""Drives the model layer against a local endpoint, with no worker. conftest.py loads its fixtures."""

import pydantic
import pytest

from support.common import MODEL_KEY, script
from taskloom.domain.journal import (
    AssistantEntry,
    ToolResultEntry,
    UserEntry,
    parse_entry,
    serialize_entry,
)
from taskloom.llm.api import RequestOptions
from taskloom.llm.endpoint import Endpoint
from taskloom.settings import Settings

TOOLS = [{"name": "lookup", "description": "Find a page.", "parameters": {"type": "object", "properties": {}}}]
BLOB_CONTENT = b"the bytes of a file"
all_apis = pytest.mark.parametrize("dialect", ["chat", "responses", "anthropic"])


async def load_blobs(blob_ids):
    return dict.fromkeys(blob_ids, BLOB_CONTENT)


class ConversationDriver:
    """Stands in for the agent: journals each turn and a result for each call."""

    def __init__(self, endpoint, model, steps, name="scripted", effort=None, **options):
        self.endpoint, self.model, self.name = endpoint, model, name
        self.options = {"instructions": "Be brief.", "tools": TOOLS, "reasoning_effort": effort} | options
        self.intent = script(*steps)
        self.journal = [UserEntry(kind="intent", content=self.intent)]
        self.streamed = []
        self.restart()

    def restart(self):
        self.conversation = self.endpoint.create_conversation(RequestOptions(self.name, **self.options), load_blobs)
        for entry in self.journal:
            self.conversation.add_entry(parse_entry(serialize_entry(entry)))

    def add_entry(self, entry):
        entry.seq = len(self.journal)
        self.journal.append(entry)
        self.conversation.add_entry(entry)

    async def run_turn(self, result="found"):
        turn = await self.conversation.request_turn(self.streamed.append)
        self.add_entry(turn)
        for call in turn.tool_calls:
            content = call.problem or (result() if callable(result) else result)
            self.add_entry(ToolResultEntry(tool_call_id=call.id, content=content))
        return turn

    async def run_until_answer(self, result="found", restarting=False):
        while (turn := await self.run_turn(result)).tool_calls:
            if restarting:
                self.restart()
        return turn

    @property
    def turns(self):
        return [entry for entry in self.journal if isinstance(entry, AssistantEntry)]

    @property
    def bodies(self):
        return [request["body"] for request in self.model.requests(self.intent)]


@pytest.fixture
async def connect(model, monkeypatch):
    endpoints = []

    def connect(url=model.base_url, key=MODEL_KEY, **settings):
        monkeypatch.setenv("OPENAI_BASE_URL", url)
        monkeypatch.setenv("OPENAI_API_KEY", key)
        endpoints.append(Endpoint(Settings.parse(settings)))
        return endpoints[-1]

    yield connect
    for endpoint in endpoints:
        await endpoint.aclose()


@pytest.fixture
def create_driver(connect, model):
    def create_driver(*steps, dialect="chat", name="scripted", effort=None, **settings):
        return ConversationDriver(connect(model_api=dialect, **settings), model, steps, name, effort)

    return create_driver


def validate_deeply(kind, value):
    """The package types lists as Iterable, which pydantic checks only as they are read."""

    def read(part):
        if isinstance(part, dict):
            return {key: read(item) for key, item in part.items()}
        return [read(item) for item in part] if hasattr(part, "__iter__") and not isinstance(part, str) else part

    adapter = pydantic.TypeAdapter(kind)
    return read(adapter.validate_python(value))


def build_stream(*parts, finish="stop"):
    chunks = [{"choices": [{"delta": part}]} for part in parts]
    return {"events": [*chunks, {"choices": [{"delta": {}, "finish_reason": finish}]}]}


def build_fragment(arguments, name=None, **fields):
    return {"tool_calls": [{"function": {"name": name, "arguments": arguments}, **fields}]}
