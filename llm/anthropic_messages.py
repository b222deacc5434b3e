"""Anthropic's Messages API, with prompt caching and thinking blocks."""

import json
import re
from collections import defaultdict
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import suppress
from typing import Final

lazy import anthropic  # slow to import, and needed only for a response format

from taskloom.domain.content import PdfPart, TextPart
from taskloom.domain.journal import AssistantEntry, ToolResultEntry, UserEntry
from taskloom.llm import media
from taskloom.llm.api import RequestOptions
from taskloom.llm.call_assembly import RawCall, merge_repeated_calls
from taskloom.llm.dialect import Dialect
from taskloom.llm.errors import ModelError
from taskloom.llm.reply import Reply
from taskloom.llm.token_counts import TokenCounts
from taskloom.llm.tool_schemas import has_only_declared_properties
from taskloom.llm.wire import (
    EPHEMERAL_CACHE,
    WireJson,
    build_truncated_stream_error,
    decode_event,
    encode_content,
    get_nonempty_text,
)

_API_VERSION = "2023-06-01"
_MAX_OUTPUT_TOKENS = 32_000  # the lowest limit among the Claude 4 models
_WEB_SEARCH_TOOL = {"type": "web_search_20250305", "name": "web_search"}  # the version that every model has
# Claude 4.6 and later take an effort and reject a budget. Earlier models, and other vendors' servers, need a budget.
_ADAPTIVE_MODEL = re.compile(r"claude-(?!3|[a-z]+-4([-.][0-5](?!\d)|[-@]20\d{6}|$)|4-)", re.IGNORECASE)
_THINKING_BUDGETS = {"minimal": 1024, "low": 2048, "medium": 8192, "high": 16_384}
_MAX_THINKING_BUDGET = 24_576
_EFFORT_ALIASES = {"none": "low", "minimal": "low", "ultra": "max"}
_PLAIN_BLOCK_KEYS = {"type", "text", "id", "name", "caller"}  # such a block is rebuilt from the turn, and not stored
_TEXT_DELTAS = {"text_delta": "text", "thinking_delta": "thinking", "compaction_delta": "content"}


class AnthropicMessagesApi:
    name: Final = "anthropic"
    path = "/messages"

    def build_headers(self, api_key: str) -> dict[str, str]:
        return {"anthropic-version": _API_VERSION} | ({"x-api-key": api_key} if api_key else {})

    def build_request(self, options: RequestOptions, dialect: Dialect) -> WireJson:
        """Three cache breakpoints: the tools, which tasks share; the system prompt; and the end of the transcript."""
        max_tokens = options.max_output_tokens or dialect.max_output_tokens or _MAX_OUTPUT_TOKENS
        body: WireJson = {"model": options.model, "stream": True, "max_tokens": max_tokens}
        body |= _build_thinking_fields(options, max_tokens)
        if dialect.accepts_response_format and (schema := _convert_output_schema(options.output_schema)):
            body.setdefault("output_config", {})["format"] = {"type": "json_schema", "schema": schema}
        if dialect.accepts_cache_control:  # the server moves this breakpoint, so earlier bytes never change
            body["cache_control"] = EPHEMERAL_CACHE
        tools: list[WireJson] = [dict(_WEB_SEARCH_TOOL)] if options.web_search else []
        for tool in options.tools:
            tools.append({"name": tool["name"], "description": tool["description"], "input_schema": tool["parameters"]})
        if tools:
            tools[-1]["cache_control"] = EPHEMERAL_CACHE
            body["tools"] = tools
        if options.instructions.strip():
            body["system"] = [{"type": "text", "text": options.instructions, "cache_control": EPHEMERAL_CACHE}]
        body["messages"] = []
        return body

    def encode_user_message(self, entry: UserEntry, dialect: Dialect) -> list[WireJson]:
        return [{"role": "user", "content": encode_content(entry, dialect, _encode_part)}]

    def encode_turn(
        self, turn: AssistantEntry, results: Sequence[ToolResultEntry], echo: WireJson, dialect: Dialect
    ) -> list[WireJson]:
        calls = (
            {"type": "tool_use", "id": call.id, "name": call.name, "input": call.arguments} for call in turn.tool_calls
        )
        if "blocks" in echo:
            blocks = [block | next(calls) if block["type"] == "tool_use" else block for block in echo["blocks"]]
        else:
            has_text = turn.text.strip() or not turn.tool_calls
            blocks = [{"type": "text", "text": get_nonempty_text(turn)}, *calls] if has_text else list(calls)
        messages: list[WireJson] = [{"role": "assistant", "content": blocks}]
        if results:
            messages.append({"role": "user", "content": [_encode_result(result, dialect) for result in results]})
        return messages

    async def read_stream(self, events: AsyncIterator[str], reply: Reply) -> None:
        message: WireJson = {}
        usage: WireJson = {}
        builders: dict[int, _BlockBuilder] = {}
        async for data in events:
            if data.startswith("[DONE]"):
                continue
            event = decode_event(data)
            match event.get("type"):
                case "content_block_start":
                    builders[event["index"]] = _BlockBuilder(event["content_block"], reply)
                case "content_block_delta":
                    builders[event["index"]].add_delta(event["delta"])
                case "message_start" | "message_delta":  # a delta's counts are totals, and it omits unchanged ones
                    message |= _drop_nulls(event.get("delta") or event.get("message"))
                    usage |= _drop_nulls(event.get("usage") or event.get("message", {}).get("usage"))
                case _:
                    reply.count_chars(1)
        _read_stop_reason(reply, message)
        _read_usage(reply, usage)
        _read_blocks(reply, list(builders.values()))


class _BlockBuilder:
    """One content block, assembled from its deltas."""

    def __init__(self, block: WireJson, reply: Reply) -> None:
        self.block, self._reply = block, reply
        self.call = RawCall(block.get("id") or "", block.get("name") or "")
        self._fragments: defaultdict[str, list[str]] = defaultdict(list)
        if block["type"] == "tool_use":
            reply.calls.append(self.call)
        reply.count_chars(len(str(block)))

    def add_delta(self, delta: WireJson) -> None:
        if key := _TEXT_DELTAS.get(delta["type"]):
            self._fragments[key].append(fragment := delta[key] or "")
            self._reply.append_text(fragment) if key == "text" else self._reply.count_chars(len(fragment))
        elif delta["type"] == "input_json_delta":
            self._reply.count_chars(self.call.add_fragment(delta["partial_json"]) or 1)
        else:
            self._reply.count_chars(len(str(delta)))
            if delta["type"] == "signature_delta":
                self.block["signature"] = delta["signature"]
            elif delta["type"] == "citations_delta":
                self.block["citations"] = citations = self.block.get("citations") or []
                citations.append(delta["citation"])

    def build_block(self) -> WireJson:
        """The whole block. A `tool_use` has no `input`, because the turn's calls hold it."""
        block = self.block | {
            key: (self.block.get(key) or "") + "".join(self._fragments[key]) for key in self._fragments
        }
        if block["type"] == "tool_use":
            start_input = block.pop("input", None)
            self.call.fragments = self.call.fragments or [json.dumps(start_input or {})]
        elif self.call.fragments:  # of a tool that the provider runs
            with suppress(ValueError):
                block["input"] = json.loads(self.call.join_arguments())
        return block


def _read_stop_reason(reply: Reply, message: WireJson) -> None:
    match message.get("stop_reason"):
        case None:
            raise build_truncated_stream_error()
        case "schema_enforcement_failed":
            raise ModelError("The provider discarded a turn that did not match output_schema.", retryable=True)
        case "refusal":
            details = message.get("stop_details") or {}
            reason = details.get("explanation") or "the provider's safety classifier stopped the answer."
            reply.refusal = f"({details['category']}) {reason}" if details.get("category") else reason
        case "pause_turn":
            reply.is_paused = True
        case "max_tokens" | "model_context_window_exceeded":
            reply.is_truncated = True


def _read_usage(reply: Reply, usage: WireJson) -> None:
    """The totals leave out server-side compaction, which `iterations` lists."""
    compactions = [step for step in usage.get("iterations") or () if step.get("type") == "compaction"]
    for step in (usage, *compactions):
        counts = TokenCounts.from_reported(
            input=step.get("input_tokens"),
            output=step.get("output_tokens"),
            cached=step.get("cache_read_input_tokens"),
            cache_write=step.get("cache_creation_input_tokens"),
            web_searches=(step.get("server_tool_use") or {}).get("web_search_requests"),
        )
        reply.tokens = reply.tokens.add(counts._replace(input=counts.input + counts.cached + counts.cache_write))


def _read_blocks(reply: Reply, builders: list[_BlockBuilder]) -> None:
    """`reply.echo` may already hold the blocks of the paused reply that this one continues."""
    built = [(builder.build_block(), builder.call) for builder in builders]
    reply.calls = merge_repeated_calls(reply.calls)
    earlier: WireJson = reply.echo
    blocks: list[WireJson] = [*earlier.get("blocks", ())]
    blocks += [block for block, call in built if block["type"] != "tool_use" or any(call is c for c in reply.calls)]
    texts: list[list[str]] = [[]]  # split at each result of a tool that the provider runs
    for block in blocks:
        if block["type"] == "text":
            texts[-1].append(block["text"])
            for citation in block.get("citations") or ():
                reply.add_source(citation.get("url"), is_cited=True)
        elif block["type"].endswith("_tool_result"):
            texts.append([])
            reply.has_run_server_tool = True
            if block["type"] == "web_search_tool_result" and isinstance(block["content"], list):
                for result in block["content"]:
                    reply.add_source(result.get("url"), is_cited=False)
    reply.text = texts[-1]  # text before a search only announces it
    blocks = [block for block in blocks if block["type"] != "text" or block["text"].strip()]
    # The API rejects an incomplete block, and a message that ends with thinking.
    is_whole = not reply.is_truncated and (reply.calls or reply.is_paused or "".join(reply.text).strip())
    has_provider_fields = reply.split_text()[0] or any(block.keys() - _PLAIN_BLOCK_KEYS for block in blocks)
    reply.echo = {"blocks": blocks} if is_whole and (has_provider_fields or reply.is_paused) else {}


def _build_thinking_fields(options: RequestOptions, max_tokens: int) -> WireJson:
    if not (effort := options.reasoning_effort):
        return {}
    if _ADAPTIVE_MODEL.search(options.model):  # some of them cannot turn thinking off
        thinking = {} if effort == "none" else {"thinking": {"type": "adaptive"}}
        return thinking | {"output_config": {"effort": _EFFORT_ALIASES.get(effort, effort)}}
    budget = min(_THINKING_BUDGETS.get(effort, _MAX_THINKING_BUDGET), max_tokens * 3 // 4)
    return {} if effort == "none" else {"thinking": {"type": "enabled", "budget_tokens": budget}}


def _convert_output_schema(schema: Mapping[str, object] | None) -> WireJson | None:
    """`schema` in the subset that the API enforces, or None if that would forbid a key that `schema` asks for."""
    if schema and has_only_declared_properties(schema):
        with suppress(ValueError, TypeError, AttributeError):
            return anthropic.transform_schema(dict(schema))
    return None


def _encode_result(result: ToolResultEntry, dialect: Dialect) -> WireJson:
    content = encode_content(result, dialect, _encode_part)
    block: WireJson = {"type": "tool_result", "tool_use_id": result.tool_call_id, "content": content}
    return block | {"is_error": True} if result.is_error else block


def _encode_part(part: media.VisiblePart) -> WireJson:
    if isinstance(part, TextPart):
        return {"type": "text", "text": part.text}
    source = {"type": "base64", "media_type": part.blob.media_type, "data": media.get_base64(part)}
    return {"type": "document" if isinstance(part, PdfPart) else "image", "source": source}


def _drop_nulls(values: WireJson | None) -> WireJson:
    return {key: value for key, value in (values or {}).items() if value is not None}
