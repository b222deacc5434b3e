"""Stated limits on input, each set well above real use."""

from typing import cast

from pydantic_core import PydanticSerializationError, to_json

from taskloom.domain.base import sanitize_text
from taskloom.domain.errors import InvalidInput, TooLarge

KB = 1024
MB = 1024 * KB

MAX_REQUEST_BYTES = 2 * MB
MAX_TEXT_BYTES = 256 * KB  # an intent, a prompt, an answer, an instruction or a question
MAX_JSON_BYTES = 64 * KB  # metadata, an output schema or sandbox options
MAX_TITLE_BYTES = 1000
MAX_NAME_BYTES = 200
MAX_NESTING_DEPTH = 32
MAX_TOOL_OUTPUT_CHARS = 32 * MB
MAX_ARTIFACT_BYTES = 25 * MB
MAX_PAGE_SIZE = 1000
MAX_UNREAD_INSTRUCTIONS = 100
MAX_SUBTASK_DEPTH = 3
MAX_SUBTASKS = 50  # under one top-level task, at every depth together
MAX_MINUTES = 10 * 366 * 24 * 60


def check_text(name: str, text: str, limit: int = MAX_TEXT_BYTES) -> str:
    if not text.strip():
        raise InvalidInput(f"The {name} is empty. Give it some text.")
    check_size(name, text, limit)
    return text


def check_size(name: str, text: str | None, limit: int = MAX_TEXT_BYTES) -> None:
    if text and (len(text) > limit or len(text.encode()) > limit):
        raise TooLarge(f"The {name} is over the limit of {limit:,} bytes. Shorten it.")


def check_json(name: str, value: object) -> None:
    try:
        check_size(name, to_json(value).decode(), MAX_JSON_BYTES)
    except PydanticSerializationError:
        raise InvalidInput(
            f"The {name} holds something that is not JSON. Use text, numbers, lists and dicts."
        ) from None


def sanitize_json[T](value: T) -> T:
    """Copy `value` with its text sanitized. Raises InvalidInput for deep nesting or a number out of range."""
    return cast(T, _sanitize_value(value, 0))


def _sanitize_value(value: object, depth: int) -> object:
    if isinstance(value, str):
        return sanitize_text(value)
    if isinstance(value, int | float) and not abs(value) < (2**63 if isinstance(value, int) else float("inf")):
        raise InvalidInput("A number is too large to store, or is not finite. Send it as text.")
    if not isinstance(value, dict | list):
        return value
    if depth >= MAX_NESTING_DEPTH:
        raise InvalidInput(f"A value is nested more than {MAX_NESTING_DEPTH} levels deep. Flatten it.")
    if isinstance(value, list):
        return [_sanitize_value(item, depth + 1) for item in value]
    return {_sanitize_value(key, 0): _sanitize_value(item, depth + 1) for key, item in value.items()}
