"""A tool's return value as text for the model."""

import dataclasses
import json
from contextlib import suppress

from pydantic import BaseModel
from pydantic_core import to_json


def format_result(value: object) -> str:
    """Text as it is, and any other `value` as JSON or else its `repr`. Never raises: the tool has already acted."""
    if isinstance(value, str):
        return value
    with suppress(Exception):
        return to_json(value, serialize_unknown=True).decode()
    with suppress(Exception):  # unlike pydantic, the standard library accepts lone surrogates
        return json.dumps(value, ensure_ascii=False, separators=(",", ":"), default=_convert_to_json)
    with suppress(Exception):
        return repr(value)
    return f"The call finished. Its result, of type {type(value).__name__}, cannot be shown as text."


def _convert_to_json(value: object) -> object:
    if isinstance(value, bytes | bytearray):
        return value.decode(errors="backslashreplace")
    if isinstance(value, BaseModel):
        return value.model_dump()
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    return list(value) if isinstance(value, set | frozenset) else str(value)
