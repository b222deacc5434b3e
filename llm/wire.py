"""Wire-format helpers that the API adapters share."""

import json
from collections.abc import Callable, Mapping
from typing import Any

import orjson

from taskloom.domain.content import TextPart
from taskloom.domain.journal import ConversationEntry, ToolCall, ToolResultEntry, UserEntry
from taskloom.llm import media
from taskloom.llm.dialect import Dialect
from taskloom.llm.errors import ModelError, ProviderError
from taskloom.llm.reply import Reply
from taskloom.llm.token_counts import TokenCounts

# Unvalidated provider JSON, for use inside adapters only. `ProviderConnection.send_request` reports the exception
# from an unexpected shape as an unreadable stream, which is cheaper than validating every event.
type WireJson = dict[str, Any]

EPHEMERAL_CACHE = {"type": "ephemeral"}
FILTERED = "the provider's content filter stopped the answer"


def decode_event(event: str) -> WireJson:
    """Parse the data of a server-sent event. Raises `ProviderError` if it has an `error`."""
    try:
        data: WireJson = orjson.loads(event)
    except orjson.JSONDecodeError:
        data = json.loads(event)  # unlike orjson, it accepts an unpaired surrogate
    if data.get("error"):
        raise ProviderError(data)
    return data


def build_bearer_header(api_key: str) -> dict[str, str]:
    return {"Authorization": f"Bearer {api_key}"} if api_key else {}


def serialize_arguments(call: ToolCall) -> str:
    return json.dumps(call.arguments, ensure_ascii=False, sort_keys=True)


def get_nonempty_text(entry: ConversationEntry) -> str:
    """The text of `entry`, or a placeholder, because several endpoints reject an empty message."""
    text = entry.text
    return text if text and not text.isspace() else "(empty)"


def encode_content(
    entry: UserEntry | ToolResultEntry, dialect: Dialect, encode_part: Callable[[media.VisiblePart], WireJson]
) -> str | list[WireJson]:
    """The content of `entry`: a string, or parts if it has an image or a PDF that `dialect` accepts."""
    if not media.has_media(entry.content):
        return get_nonempty_text(entry)
    match media.select_parts(entry.content, dialect.media_support):
        case [TextPart(text=text)]:
            return text
        case parts:
            return [encode_part(part) for part in parts] or get_nonempty_text(entry)


def build_json_schema_format(schema: Mapping[str, object] | None, dialect: Dialect) -> WireJson | None:
    """OpenAI's format for `schema`, which must describe an object. Strict mode would reject optional properties."""
    is_accepted = dialect.accepts_response_format and schema and schema.get("type") == "object"
    return {"name": "output", "schema": schema, "strict": False} if is_accepted else None


def read_openai_usage(reply: Reply, usage: WireJson, input_name: str, output_name: str) -> None:
    """Read `usage`, whose counts are `{input_name}_tokens` and `{output_name}_tokens`."""
    details = usage.get(f"{input_name}_tokens_details") or {}
    reply.tokens = tokens = TokenCounts.from_reported(
        input=usage.get(f"{input_name}_tokens"),
        output=usage.get(f"{output_name}_tokens"),
        cached=details.get("cached_tokens") or usage.get("prompt_cache_hit_tokens") or usage.get("cached_tokens"),
        cache_write=details.get("cache_write_tokens"),
    )
    total = TokenCounts.from_reported(input=usage.get("total_tokens")).input
    if tokens.input and total > tokens.input + tokens.output:  # Gemini and xAI count thinking only in the total
        reply.tokens = tokens._replace(output=total - tokens.input)
    if isinstance(cost := usage.get("cost"), int | float) and 0 <= cost < 10**6 and not usage.get("is_byok"):
        reply.reported_cost_usd = cost


def read_url_citations(reply: Reply, annotations: list[WireJson] | None) -> None:
    for annotation in annotations or ():
        if annotation.get("type") == "url_citation":
            reply.add_source(annotation.get("url_citation", annotation).get("url"), is_cited=True)


def build_truncated_stream_error() -> ModelError:
    return ModelError("The model's stream ended before its answer did.", retryable=True)
