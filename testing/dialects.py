"""The scripted model's wire formats: request parsing and response building for each model API."""

import re
import time
from collections.abc import Iterator
from typing import NamedTuple

from taskloom.llm.wire import WireJson


class RequestMessage(NamedTuple):
    """One message of a request, in a form common to all APIs."""

    role: str
    text: str
    call_ids: list[str]  # the calls that it makes, or the one that it answers


class ScriptedTurn(NamedTuple):
    model: str
    text: str
    calls: list[WireJson]  # id, name, arguments, extra
    extra: WireJson
    finish: str | None
    tokens: tuple[int, int] | None


def parse_chat_request(body: WireJson) -> list[RequestMessage]:
    def get_call_ids(message: WireJson) -> list[str]:
        return (
            [message["tool_call_id"]]
            if message["role"] == "tool"
            else [call["id"] for call in message.get("tool_calls", ())]
        )

    return [
        RequestMessage(message["role"], _get_text(message.get("content")), get_call_ids(message))
        for message in body["messages"]
    ]


def parse_responses_request(body: WireJson) -> list[RequestMessage]:
    messages: list[RequestMessage] = []
    for item in body["input"]:
        match item.get("type", "message"):
            case "message":
                messages.append(RequestMessage(item["role"], _get_text(item["content"]), []))
            case "function_call" if messages[-1].role == "assistant":
                messages[-1].call_ids.append(item["call_id"])
            case "function_call":
                messages.append(RequestMessage("assistant", "", [item["call_id"]]))
            case "function_call_output":
                messages.append(RequestMessage("tool", _get_text(item["output"]), [item["call_id"]]))
    return messages


def parse_anthropic_request(body: WireJson) -> list[RequestMessage]:
    messages: list[RequestMessage] = []
    for message in body["messages"]:
        blocks = [] if isinstance(message["content"], str) else message["content"]
        results = [block for block in blocks if block["type"] == "tool_result"]
        messages += [RequestMessage("tool", _get_text(block["content"]), [block["tool_use_id"]]) for block in results]
        if not results or len(results) < len(blocks):
            call_ids = [block["id"] for block in blocks if block["type"] == "tool_use"]
            messages.append(RequestMessage(message["role"], _get_text(message["content"]), call_ids))
    return messages


def _get_text(content: str | list[WireJson] | None) -> str:
    return content if isinstance(content, str) else "".join(part.get("text", "") for part in content or ())


def build_anthropic_events(turn: ScriptedTurn) -> Iterator[WireJson]:
    input_tokens, output_tokens = turn.tokens or (0, 0)
    message = {"id": "msg_scripted", "type": "message", "role": "assistant", "model": turn.model, "content": []}
    yield {"type": "message_start", "message": message | {"usage": {"input_tokens": input_tokens, "output_tokens": 0}}}
    blocks: list[tuple[WireJson, list[WireJson]]] = []  # each block's start, and its deltas
    if turn.extra:
        thinking = {"type": "thinking", "thinking": "", "signature": "", **turn.extra}
        blocks.append((thinking, [{"type": "signature_delta", "signature": "sealed"}]))
    if turn.text:
        deltas = [{"type": "text_delta", "text": word} for word in _split_words(turn.text)]
        blocks.append(({"type": "text", "text": ""}, deltas))
    for call in turn.calls:
        tool_use = {"type": "tool_use", "id": call["id"], "name": call["name"], "input": {}, **call["extra"]}
        blocks.append((tool_use, [{"type": "input_json_delta", "partial_json": call["arguments"]}]))
    for index, (block, deltas) in enumerate(blocks):
        yield {"type": "content_block_start", "index": index, "content_block": block}
        yield from ({"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas)
        yield {"type": "content_block_stop", "index": index}
    stop_reasons = {"length": "max_tokens", "content_filter": "refusal"}
    stop_reason = stop_reasons.get(turn.finish or "", "tool_use" if turn.calls else "end_turn")
    yield {"type": "message_delta", "delta": {"stop_reason": stop_reason}, "usage": {"output_tokens": output_tokens}}
    yield {"type": "message_stop"}


def build_chat_chunks(turn: ScriptedTurn) -> Iterator[WireJson]:
    common_fields = {
        "id": "chatcmpl-scripted",
        "object": "chat.completion.chunk",
        "created": int(time.time()),
        "model": turn.model,
    }

    def build_chunk(delta: WireJson, finish: str | None = None) -> WireJson:
        return common_fields | {"choices": [{"index": 0, "delta": delta, "finish_reason": finish}]}

    yield build_chunk({"role": "assistant", **turn.extra})
    for word in _split_words(turn.text):
        yield build_chunk({"content": word})
    for index, call in enumerate(turn.calls):
        function = {"name": call["name"], "arguments": ""}
        yield build_chunk(
            {
                "tool_calls": [
                    {"index": index, "id": call["id"], "type": "function", "function": function, **call["extra"]}
                ]
            }
        )
        yield build_chunk({"tool_calls": [{"index": index, "function": {"arguments": call["arguments"]}}]})
    yield build_chunk({}, turn.finish or ("tool_calls" if turn.calls else "stop"))
    if turn.tokens:
        input_tokens, output_tokens = turn.tokens
        usage = {
            "prompt_tokens": input_tokens,
            "completion_tokens": output_tokens,
            "total_tokens": input_tokens + output_tokens,
        }
        yield common_fields | {"choices": [], "usage": usage}


def build_responses_events(turn: ScriptedTurn) -> Iterator[WireJson]:
    for index, event in enumerate(_iter_responses_events(turn)):
        yield event | {"sequence_number": index}


def _iter_responses_events(turn: ScriptedTurn) -> Iterator[WireJson]:
    response: WireJson = {
        "id": "resp_scripted", "object": "response", "created_at": int(time.time()), "model": turn.model,
        "parallel_tool_calls": True, "tool_choice": "auto", "tools": [], "output": [],
    }  # fmt: skip
    yield {"type": "response.created", "response": response | {"status": "in_progress"}}
    output: list[WireJson] = [
        {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "sealed", **turn.extra}
    ]
    if turn.text:
        content = [{"type": "output_text", "text": turn.text, "annotations": []}]
        output.append(
            {"type": "message", "id": "msg_1", "role": "assistant", "status": "completed", "content": content}
        )
    for index, call in enumerate(turn.calls):
        call_fields = {"call_id": call["id"], "name": call["name"], "arguments": call["arguments"], **call["extra"]}
        output.append({"type": "function_call", "id": f"fc_{index}", "status": "completed", **call_fields})
    for index, item in enumerate(output):
        location = {"item_id": item["id"], "output_index": index, "content_index": 0, "logprobs": []}
        for word in _split_words(turn.text) if item["type"] == "message" else ():
            yield {"type": "response.output_text.delta", "delta": word, **location}
        yield {"type": "response.output_item.done", "output_index": index, "item": item}
    if turn.tokens:
        input_tokens, output_tokens = turn.tokens
        response["usage"] = {
            "input_tokens": input_tokens, "output_tokens": output_tokens, "total_tokens": input_tokens + output_tokens,
            "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
            "output_tokens_details": {"reasoning_tokens": 0},
        }  # fmt: skip
    status = "completed"
    if turn.finish in ("length", "content_filter"):
        status = "incomplete"
        response["incomplete_details"] = {"reason": turn.finish.replace("length", "max_output_tokens")}
    yield {"type": f"response.{status}", "response": response | {"status": status, "output": output}}


def _split_words(text: str) -> list[str]:
    return re.findall(r"\s*\S+\s*|\s+", text)


def build_chat_completion(turn: ScriptedTurn) -> WireJson:
    """For clients that do not stream, such as the peers in the benchmarks."""
    calls = [
        {"id": call["id"], "type": "function", "function": {"name": call["name"], "arguments": call["arguments"]}}
        for call in turn.calls
    ]
    message = {"role": "assistant", "content": turn.text or None} | ({"tool_calls": calls} if calls else {})
    choice = {"index": 0, "message": message, "finish_reason": turn.finish or ("tool_calls" if calls else "stop")}
    return {"id": "scripted", "object": "chat.completion", "created": 0, "model": turn.model, "choices": [choice]}


# By the last segment of the request's path.
REQUEST_PARSERS = {
    "completions": parse_chat_request,
    "responses": parse_responses_request,
    "messages": parse_anthropic_request,
}
EVENT_BUILDERS = {
    "completions": build_chat_chunks,
    "responses": build_responses_events,
    "messages": build_anthropic_events,
}
