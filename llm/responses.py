"""The Responses API, used without state: the provider stores nothing, and reasoning goes back encrypted."""

import json
from collections import defaultdict
from collections.abc import AsyncIterator, Sequence
from typing import Final

from taskloom.domain.content import ImagePart, TextPart
from taskloom.domain.journal import AssistantEntry, ToolCall, ToolResultEntry, UserEntry
from taskloom.llm import media
from taskloom.llm.api import RequestOptions
from taskloom.llm.call_assembly import RawCall, merge_repeated_calls
from taskloom.llm.dialect import Dialect
from taskloom.llm.errors import ProviderError
from taskloom.llm.reply import Reply
from taskloom.llm.wire import (
    FILTERED,
    WireJson,
    build_bearer_header,
    build_json_schema_format,
    build_truncated_stream_error,
    decode_event,
    encode_content,
    get_nonempty_text,
    read_openai_usage,
    read_url_citations,
    serialize_arguments,
)


class ResponsesApi:
    name: Final = "responses"
    path = "/responses"

    def build_headers(self, api_key: str) -> dict[str, str]:
        return build_bearer_header(api_key)

    def build_request(self, options: RequestOptions, dialect: Dialect) -> WireJson:
        body: WireJson = {
            "model": options.model,
            "stream": True,
            "store": False,
            "include": ["reasoning.encrypted_content"],
        }
        if options.instructions:
            body["instructions"] = options.instructions
        if options.tools:
            # Strict mode would make every optional argument required.
            body["tools"] = [{"type": "function", "strict": False, **tool} for tool in options.tools]
        if options.web_search:
            body.setdefault("tools", []).append({"type": "web_search"})
            body["include"].append("web_search_call.action.sources")
        if json_schema := build_json_schema_format(options.output_schema, dialect):
            body["text"] = {"format": {"type": "json_schema", **json_schema}}
        if options.reasoning_effort:
            body["reasoning"] = {"effort": options.reasoning_effort}
        if options.max_output_tokens:
            body["max_output_tokens"] = options.max_output_tokens
        body["input"] = []
        return body

    def encode_user_message(self, entry: UserEntry, dialect: Dialect) -> list[WireJson]:
        return [{"role": "user", "content": encode_content(entry, dialect, _encode_part)}]

    def encode_turn(
        self, turn: AssistantEntry, results: Sequence[ToolResultEntry], echo: WireJson, dialect: Dialect
    ) -> list[WireJson]:
        calls = map(_encode_call, turn.tool_calls)
        if output := echo.get("output"):
            items = [item | next(calls) if item["type"] == "function_call" else item for item in output]
        else:
            message = {"role": "assistant", "content": get_nonempty_text(turn)}
            items = [message, *calls] if turn.content or not turn.tool_calls else list(calls)
        for result in results:
            content = encode_content(result, dialect, _encode_part)
            items.append({"type": "function_call_output", "call_id": result.tool_call_id, "output": content})
        return items

    async def read_stream(self, events: AsyncIterator[str], reply: Reply) -> None:
        response = None
        finished_items = []
        streamed_calls: defaultdict[int | None, RawCall] = defaultdict(RawCall)
        async for data in events:
            if data.startswith("[DONE]"):
                continue
            event = decode_event(data)
            match event.get("type"):
                case "response.output_text.delta":
                    reply.append_text(event["delta"])
                case "response.function_call_arguments.delta":  # only measured: the finished item has the arguments
                    reply.count_chars(
                        streamed_calls[event.get("output_index")].add_fragment(event.get("delta") or "") or 1
                    )
                case "response.output_item.done":
                    finished_items.append(event["item"])
                case "response.completed" | "response.incomplete":
                    response = event["response"]
                case "response.failed":
                    raise ProviderError(event["response"].get("error"))
                case "error":
                    raise ProviderError(event)
                case _:
                    reply.count_chars(len(event.get("delta") or "."))
        if response is None:
            raise build_truncated_stream_error()
        if response.get("status") == "failed":
            raise ProviderError(response.get("error"))
        if usage := response.get("usage"):
            read_openai_usage(reply, usage, "input", "output")
        reply.is_truncated = response.get("status") == "incomplete"
        if (response.get("incomplete_details") or {}).get("reason") == "content_filter":
            reply.refusal = FILTERED
        _read_output(reply, response.get("output") or finished_items)


def _read_output(reply: Reply, output: list[WireJson]) -> None:
    calls = {
        index: RawCall(item.get("call_id") or "", item.get("name") or "", [item.get("arguments") or ""])
        for index, item in enumerate(output)
        if item["type"] == "function_call"
    }
    reply.calls = list(calls.values())
    reply.count_chars(0)  # enforces the limit on calls before they are compared in pairs
    reply.calls = merge_repeated_calls(reply.calls)
    output = _drop_repeated_items(output, calls, reply.calls)
    messages = _read_server_tools(reply, output)
    final = [item for item in messages if item.get("phase") == "final_answer"]
    parts = [part for item in final or messages for part in item.get("content") or ()]
    if messages or reply.has_run_server_tool:
        reply.text = [part.get("text", "") for part in parts]
    reply.refusal += "".join(part.get("refusal") or "" for part in parts)
    reply.char_count = 0  # the output repeats the deltas, which were already counted
    reply.count_chars(sum(map(len, reply.text)) + sum(len(call.join_arguments()) for call in reply.calls))
    # The API rejects an incomplete item, and a reasoning item with no item after it.
    if not reply.is_truncated and (reply.calls or "".join(reply.text).strip()):
        reply.echo["output"] = [
            {key: value for key, value in item.items() if (item["type"], key) != ("function_call", "arguments")}
            for item in output
        ]


def _read_server_tools(reply: Reply, output: list[WireJson]) -> list[WireJson]:
    """Record searches and sources. Returns the messages after the provider's last call: earlier ones announce it."""
    messages: list[WireJson] = []
    for item in output:
        if item["type"] == "message":
            messages.append(item)
            for part in item.get("content") or ():
                read_url_citations(reply, part.get("annotations"))
        elif item["type"] != "function_call" and item["type"].endswith("_call"):
            messages, reply.has_run_server_tool = [], True
            action = item.get("action") or {}
            if item["type"] == "web_search_call" and action.get("type", "search") == "search":
                reply.tokens = reply.tokens._replace(web_searches=reply.tokens.web_searches + 1)
            for source in action.get("sources") or ():
                reply.add_source(source.get("url"), is_cited=False)
    return messages


def _drop_repeated_items(
    output: list[WireJson], calls: dict[int, RawCall], kept_calls: list[RawCall]
) -> list[WireJson]:
    """Keep the items of `kept_calls`, and one copy of any other item that has an id. `calls` is keyed by index."""
    items: dict[int | str, WireJson] = {}
    for index, item in enumerate(output):
        if index not in calls:
            items[json.dumps(item, sort_keys=True) if item.get("id") else index] = item
        elif any(call is calls[index] for call in kept_calls):
            items[index] = item
    return list(items.values())


def _encode_part(part: media.VisiblePart) -> WireJson:
    if isinstance(part, TextPart):
        return {"type": "input_text", "text": part.text}
    if isinstance(part, ImagePart):
        return {"type": "input_image", "image_url": media.get_data_url(part), "detail": "auto"}
    name = part.blob.name or "document"  # the API takes the type from the extension
    filename = name if name.endswith(".pdf") else f"{name}.pdf"
    return {"type": "input_file", "filename": filename, "file_data": media.get_data_url(part)}


def _encode_call(call: ToolCall) -> WireJson:
    return {"type": "function_call", "call_id": call.id, "name": call.name, "arguments": serialize_arguments(call)}
