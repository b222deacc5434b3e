"""Changes to a request that an endpoint has rejected. Each applies at most once, so resending always ends."""

import re
from dataclasses import dataclass

from pydantic import JsonValue

from taskloom.domain.builtin_tools import BUILTIN_TOOL_NAMES
from taskloom.llm.dialect import Dialect
from taskloom.llm.errors import Rejection
from taskloom.settings import ApiName, Provider

type DialectChanges = dict[str, JsonValue]

_INVALID_REQUEST_STATUSES = (400, 415, 422)
_NEEDS_RESPONSES = re.compile(r"/responses|responses (api|endpoint)|chatCompletion operation does not", re.IGNORECASE)
_UNSUPPORTED = re.compile(
    r"model (is )?not supported|unsupported.model|operation is unsupported|responses api", re.IGNORECASE
)
_MEDIA = re.compile(
    r"image|\bvision|multi-?modal|\bpdf|document(?!ation|ed)|input_file|content must be a string", re.IGNORECASE
)
_RESPONSE_FORMAT = re.compile(
    r"response.?(format|schema|mime|type)|text\.format|output.?(config\.)?format|json.(mode|schema)|structured output",
    re.IGNORECASE,
)
_ECHO = re.compile(
    r"signature|encrypted.content|thinking`? blocks?|property '\w+' is unsupported|extra.(forbidden|inputs)"
    r"|(unknown|unrecognized) (field|key|name|parameter)",
    re.IGNORECASE,
)
_MAX_TOKENS = re.compile(r"max_tokens(?:: \d+ > | is \[1, )(\d{3,6})")
_TOOL_INDEX = re.compile(r"function_?declarations\[(\d+)\]|tools[.\[](\d+)\b(?!\]\.function_?decl)", re.IGNORECASE)
_TOOL_NAME = re.compile(r"(?:schema|parameters) for (?:function|tool) ['\"`]?([\w-]+)", re.IGNORECASE)
_TOO_MANY_TOOLS = re.compile(r"tools.{0,80}?maximum (?:length|number of items is|of) (\d{2,4})\b", re.IGNORECASE)


@dataclass(frozen=True)
class SentRequest:
    """The facts about a rejected request that decide which change can help."""

    dialect: Dialect
    tool_names: list[str]  # in the request's order; a provider's own tool has an empty name
    has_response_format: bool
    has_pdfs: bool
    has_images: bool
    last_echo_seq: int  # of the newest turn that has provider fields; -1 if there is none


def find_other_api(provider: Provider, api: ApiName, rejection: Rejection) -> ApiName | None:
    """The API that the model needs instead of `api`, unless the user has chosen one."""
    if provider.is_api_configured or rejection.status not in (400, 404):
        return None
    if api == "chat" and _NEEDS_RESPONSES.search(rejection.text):
        return "responses"
    # Azure has Responses only for some models and regions.
    lacks_responses = rejection.status == 404 or _UNSUPPORTED.search(rejection.text)
    return "chat" if api == "responses" and provider.kind == "azure" and lacks_responses else None


def find_dialect_changes(request: SentRequest, rejection: Rejection) -> DialectChanges | None:
    """The first change to `request.dialect` that may make the endpoint accept the request."""
    text, is_invalid = rejection.text, rejection.status in _INVALID_REQUEST_STATUSES
    # OpenRouter answers 404 if no host has a capability, and llama.cpp and Ollama answer 500.
    names_media = (is_invalid or rejection.status in (404, 500, 501)) and _MEDIA.search(text)
    candidates: list[DialectChanges | None] = [
        *(_list_named_changes(request, text) if is_invalid else ()),
        omit_media(request) if names_media else None,
        # Servers word these two rejections in too many ways to list, so each is also tried for an unknown cause.
        {"accepts_response_format": False} if is_invalid and request.has_response_format else None,
        omit_media(request) if is_invalid else None,
    ]
    current = request.dialect.model_dump()
    return next((changes for changes in candidates if changes and current | changes != current), None)


def omit_media(request: SentRequest) -> DialectChanges | None:
    """Replace the PDFs of `request` with their text, or else its images with notes."""
    if request.has_pdfs:
        return {"accepts_pdfs": False}
    return {"accepts_images": False} if request.has_images else None


def _list_named_changes(request: SentRequest, text: str) -> list[DialectChanges]:
    dialect = request.dialect
    changes: list[DialectChanges] = []
    if "stream_options" in text:
        changes.append({"accepts_stream_options": False})
    if "cache_control" in text:
        changes.append({"accepts_cache_control": False})
    if limit := _MAX_TOKENS.search(text):
        changes.append({"max_output_tokens": min(int(limit[1]), dialect.max_output_tokens or int(limit[1]))})
    if limit := _TOO_MANY_TOOLS.search(text):
        changes.append({"max_tool_count": min(int(limit[1]), dialect.max_tool_count or int(limit[1]))})
    if request.has_response_format and _RESPONSE_FORMAT.search(text) and "tools" not in text:
        changes.append({"accepts_response_format": False})
    if "function_declarations" in text:  # Gemini, behind a gateway that renames it
        changes.append({"accepts_json_schema": False})
    if names := _find_rejected_tools(request.tool_names, text):
        changes.append({"rejected_tools": [*dialect.rejected_tools, *names]})
    if re.search(r"missing a `?thought.?signature", text):
        changes.append({"requires_thought_signature": True})
    if "reasoning_content" in text and re.search("passed back|missing", text, re.IGNORECASE):
        changes.append({"requires_reasoning_content": True})
    if _ECHO.search(text):  # Claude's signatures cover the prompt before them, which compaction changes
        changes.append({"last_rejected_echo_seq": max(request.last_echo_seq, dialect.last_rejected_echo_seq)})
    return changes


def _find_rejected_tools(tool_names: list[str], text: str) -> list[str]:
    """The tools whose schema `text` names. A rejected built-in means that the model takes no tools at all."""
    names = set(_TOOL_NAME.findall(text))
    if not names:
        indexes = {int(first or second) for first, second in _TOOL_INDEX.findall(text)}
        names = {name for index, name in enumerate(tool_names) if index in indexes}
    return [name for name in tool_names if name and name in names - BUILTIN_TOOL_NAMES]
