"""Normalises an MCP server's results before the mcp package validates them, so that one bad part loses no other."""

import base64
import json
import logging
import mimetypes
from collections.abc import Mapping, Sequence

from mcp import types
from mcp.client import MCPMessage, SendNext
from pydantic import JsonValue, ValidationError

from taskloom.documents.conversion import convert_file
from taskloom.documents.document import MAX_IMAGE_COUNT, Document
from taskloom.domain.base import truncate_text
from taskloom.domain.errors import Unavailable
from taskloom.domain.tool_defaults import JsonObject

log = logging.getLogger(__name__)

_RESULT_KEYS = ("content", "structuredContent", "isError", "resultType", "_meta")


async def normalize_result(message: MCPMessage, call_next: SendNext) -> JsonObject:
    """Client middleware. A `tools/call` result becomes one text block, and a resource for each of its files.

    `tools/list` keeps its valid tools.
    """
    result: JsonObject = await call_next(message)
    if message.method == "tools/call" and result.get("resultType") != "input_required":
        files = filter(None, map(_get_file, _list_blocks(result)))
        resources: list[JsonValue] = [
            {"type": "resource", "resource": {"uri": name, "blob": data}} for name, data in files
        ]
        return {
            "resultType": "complete",
            "content": [{"type": "text", "text": render_result(result)}, *resources],
            "isError": result.get("isError") not in (None, False, "false"),
        }
    if message.method == "tools/list" and isinstance(tools := result.get("tools"), list):
        return result | {"tools": [tool for tool in map(_normalize_tool, tools) if tool]}
    return result


def render_result(result: Mapping[str, JsonValue]) -> str:
    """The text of each content block, then `structuredContent` unless the blocks already hold the same data."""
    blocks = _list_blocks(result)
    texts = [_render_block(block) for block in blocks]
    data = result.get("structuredContent")
    if data is None and not blocks:  # such as `toolResult`, from the protocol's first drafts
        data = {key: result[key] for key in result if key not in _RESULT_KEYS} or None
    if data is not None and not _is_duplicate(data, texts):
        texts.append(_to_json(data))
    return "\n".join(filter(None, texts))


async def attach_files(text: str, blocks: Sequence[types.ContentBlock]) -> str | Document:
    """`text`, followed by the conversion of each file among the normalized `blocks`."""
    resources = [block.resource for block in blocks if block.type == "resource"]
    files = [resource for resource in resources if isinstance(resource, types.BlobResourceContents)]
    if not files:
        return text
    combined = Document(text)
    for file in files[:MAX_IMAGE_COUNT]:
        document = await _convert_base64(file.uri, file.blob)
        combined.text += f"\n[The text of {file.uri}]\n{document.text}" if document.text else ""
        combined.images += document.images
        combined.warnings += document.warnings
    if max(len(files), len(combined.images)) > MAX_IMAGE_COUNT:
        combined.warnings.append(f"The model was shown only the first {MAX_IMAGE_COUNT} files or images of a result.")
        del combined.images[MAX_IMAGE_COUNT:]
    return combined


async def _convert_base64(name: str, data: str) -> Document:
    """Never raises: the tool has already acted."""
    try:
        return await convert_file(name, base64.b64decode(data.rpartition(",")[2] + "=="))  # it may be a data URL
    except ValueError:
        return Document.from_failure(name, "it is not valid base64")
    except Unavailable as error:
        return Document.from_failure(name, error.message.rstrip("."))


def _list_blocks(result: Mapping[str, JsonValue]) -> list[JsonValue]:
    content = result.get("content")
    return content if isinstance(content, list) else [] if content is None else [content]


def _get_file(block: JsonValue) -> tuple[str, str] | None:
    """The name and the base64 content of a binary `block`."""
    match block:
        case {"type": "resource", "resource": {"uri": uri, "blob": str(data)}}:
            return truncate_text(str(uri), 200), data
        case {"type": "image" | "audio" | "video" as kind, "data": str(data), **others}:
            return f"{kind}{mimetypes.guess_extension(str(others.get('mimeType'))) or ''}", data
    return None


def _render_block(block: JsonValue) -> str:
    match block:
        case str(text) | {"type": "text", "text": str(text)} | {"type": "resource", "resource": {"text": str(text)}}:
            return text
        case {"type": "resource_link", "uri": uri}:
            return f"[link to {uri}]"
    return f"[File: {file[0]}]" if (file := _get_file(block)) else _to_json(block)


def _is_duplicate(data: JsonValue, texts: list[str]) -> bool:
    values = [_parse_json(text) for text in texts]
    if data in values:
        return True
    # The Python SDK wraps a value that is not an object in `result`, and sends a list as one block for each item.
    is_wrapped = isinstance(data, dict) and data.keys() == {"result"}
    return bool(texts) and is_wrapped and any(data == {"result": value} for value in (*texts, *values, texts, values))


def _parse_json(text: str) -> JsonValue:
    try:
        value: JsonValue = json.loads(text)
    except ValueError, RecursionError:
        return text
    return value


def _to_json(value: JsonValue) -> str:
    return json.dumps(value, ensure_ascii=False)


def _normalize_tool(tool: JsonValue) -> JsonObject | None:
    """Only the fields that taskloom uses, or None if they are invalid."""
    if not isinstance(tool, dict):
        return None
    schema = tool.get("inputSchema") or {}
    normalized = {key: tool[key] for key in ("name", "description", "annotations") if tool.get(key) is not None}
    normalized["inputSchema"] = schema | {"type": "object"} if isinstance(schema, dict) else schema
    try:
        types.Tool.model_validate(normalized, by_name=False)
    except ValidationError:
        log.warning("Skipping the MCP tool %.100r: its definition is invalid", tool.get("name"))
        return None
    return normalized
