"""The bytes of one model's requests: a constant prefix, and the transcript items that follow it."""

import hashlib
import json
import re
from collections.abc import Sequence
from dataclasses import replace

import orjson

from taskloom.domain.content import PdfPart, TextPart
from taskloom.domain.journal import AssistantEntry, ConversationEntry, ProviderState, ToolResultEntry, UserEntry
from taskloom.llm import media
from taskloom.llm.api import ModelApi, RequestOptions, TranscriptItems
from taskloom.llm.dialect import Dialect
from taskloom.llm.tool_schemas import select_tool_schemas
from taskloom.llm.wire import WireJson
from taskloom.llm.workarounds import SentRequest

_PORTABLE_CALL_ID = re.compile(r"[A-Za-z0-9_-]{1,40}")
_MISTRAL_CALL_ID = re.compile(r"[A-Za-z0-9]{9}")


class RequestEncoder:
    def __init__(self, options: RequestOptions, model_name: str, api: ModelApi, dialect: Dialect) -> None:
        """`model_name` is `options.model` without its provider."""
        self.api, self.dialect, self._model = api, dialect, options.model
        tools, self._tool_warnings = select_tool_schemas(options.tools, dialect)
        self._fields: WireJson = api.build_request(replace(options, model=model_name, tools=tools), dialect)
        prefix = _serialize_json(self._fields).removesuffix(b"]}")
        self.prefix = prefix if prefix.endswith(b"[") else prefix + b","

    def build_body(self, encoded_steps: Sequence[bytes]) -> bytes:
        parts = list(encoded_steps) or [b""]
        parts[0] = self.prefix + parts[0]
        parts[-1] += b"]}"
        return b",".join(parts)

    def encode_entries(self, entries: Sequence[ConversationEntry]) -> bytes:
        """Encode the `entries` of one transcript step, whose results all belong to its turn."""
        results = [entry for entry in entries if isinstance(entry, ToolResultEntry)]
        items: list[object] = []
        for entry in entries:
            if isinstance(entry, UserEntry):
                items += self.api.encode_user_message(entry, self.dialect)
            elif isinstance(entry, AssistantEntry):
                items += self._encode_turn(entry, results)
        return _serialize_items(items)

    def encode_paused_turn(self, echo: dict[str, object]) -> bytes:
        return _serialize_items(self.api.encode_turn(AssistantEntry(), [], echo, self.dialect))

    def get_provider_state(self, entry: ConversationEntry) -> ProviderState:
        """Empty for another model's turn: its fields are private to its provider, and its window is different."""
        if isinstance(entry, AssistantEntry) and entry.model == self._model:
            return entry.provider_state if entry.provider_state.get("api") == self.api.name else {}
        return {}

    def list_warnings(self, entries: Sequence[UserEntry | ToolResultEntry]) -> list[str]:
        """The tools, and the files in `entries`, that the model is not shown."""
        support = self.dialect.media_support
        hidden_files = (warning for entry in entries for warning in media.list_media_warnings(entry.content, support))
        return [*self._tool_warnings, *hidden_files]

    def describe_request(self, entries: Sequence[ConversationEntry]) -> SentRequest:
        """The facts about a request with `entries` that decide a workaround."""
        fields, support = self._fields, self.dialect.media_support
        contents = [entry.content for entry in entries if not isinstance(entry, AssistantEntry)]
        parts = [part for content in filter(media.has_media, contents) for part in media.select_parts(content, support)]
        echo_seqs = (entry.seq for entry in entries if "echo" in self.get_provider_state(entry))
        return SentRequest(
            dialect=self.dialect,
            tool_names=[
                "" if "web_search" in tool.get("type", "") else tool.get("function", tool)["name"]
                for tool in fields.get("tools", ())
            ],
            has_response_format=bool(fields.keys() & {"response_format", "text"})
            or "format" in fields.get("output_config", ()),
            has_pdfs=any(isinstance(part, PdfPart) for part in parts),
            has_images=not all(isinstance(part, TextPart | PdfPart) for part in parts),
            last_echo_seq=max(echo_seqs, default=-1),
        )

    def _encode_turn(self, turn: AssistantEntry, results: list[ToolResultEntry]) -> TranscriptItems:
        state = self.get_provider_state(turn)
        if not state:  # another provider's call ids may have a form that this one rejects
            calls = [call.model_copy(update={"id": self._convert_call_id(call.id)}) for call in turn.tool_calls]
            turn = turn.model_copy(update={"tool_calls": calls})
            results = [
                result.model_copy(update={"tool_call_id": self._convert_call_id(result.tool_call_id)})
                for result in results
            ]
        echo = state.get("echo", {}) if turn.seq > self.dialect.last_rejected_echo_seq else {}
        return self.api.encode_turn(turn, results, echo, self.dialect)

    def _convert_call_id(self, call_id: str) -> str:
        if self.dialect.is_mistral:
            return call_id if _MISTRAL_CALL_ID.fullmatch(call_id) else _hash_text(call_id)[:9]
        return call_id if _PORTABLE_CALL_ID.fullmatch(call_id) else _hash_text(call_id)[:24]


def _serialize_items(items: Sequence[object]) -> bytes:
    """JSON list items without the brackets. Keys are sorted so that every worker sends the same bytes."""
    return _serialize_json(items, sort_keys=True)[1:-1]


def _serialize_json(value: object, *, sort_keys: bool = False) -> bytes:
    try:
        return orjson.dumps(value, option=orjson.OPT_SORT_KEYS if sort_keys else None)
    except orjson.JSONEncodeError:  # a schema or a call's arguments may have an integer of more than 64 bits
        return json.dumps(value, sort_keys=sort_keys, separators=(",", ":")).encode()


def _hash_text(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()
