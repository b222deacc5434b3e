"""Typed results: a JSON Schema, and the check of a model's final text against it.

Validation can take exponential time and memory, so `output_validation.py` runs it in a child process.
"""

import json
import re

from pydantic import JsonValue
lazy import jsonschema_rs  # its patterns cannot backtrack without end, as those of `re` can

from taskloom.domain.base import truncate_text
from taskloom.domain.errors import InvalidInput
from taskloom.domain.limits import sanitize_json
from taskloom.domain.schema_keywords import Schema, check_keywords

_WRAPPER_KEYS = ("response_format", "format", "json_schema", "schema")
_WRAPPER_METADATA = {"type", "name", "description", "strict"}
_SAMPLE_VALUES: tuple[JsonValue, ...] = (None, True, 0, 0.5, "", [], {})


def unwrap_schema(schema: Schema) -> Schema:
    """Return the JSON Schema inside OpenAI's `response_format`, `text.format` or `json_schema` object."""
    if schema == {"type": "json_object"}:
        return {"type": "object"}
    for key in _WRAPPER_KEYS:
        is_wrapper = schema.keys() - _WRAPPER_METADATA == {key} and schema.get("type") in (None, "json_schema")
        if is_wrapper and isinstance(inner := schema[key], dict):
            return unwrap_schema(inner)
    return schema


def check_schema(schema: Schema) -> None:
    """Raise InvalidInput if `schema` is malformed. Validating samples exposes one that is exponential for any value."""
    check_keywords(schema)
    validator = _compile_schema(schema)
    for value in _SAMPLE_VALUES:
        validator.is_valid(value)


def parse_json_answer(text: str) -> JsonValue:
    """Return the value in `text`, which may be in a Markdown code fence."""
    text = text.strip()
    fenced = re.fullmatch(r"```[A-Za-z]*\n(.*)```", text, re.DOTALL)
    try:
        value: JsonValue = sanitize_json(json.loads(fenced[1] if fenced else text))
    except (ValueError, RecursionError) as error:
        raise InvalidInput(f"It is not JSON ({error}).") from None
    return value


def matches_schema(value: JsonValue, schema: Schema) -> bool:
    return _compile_schema(schema).is_valid(value)


def describe_mismatch(value: JsonValue, schema: Schema) -> str:
    """Describe the first error in an invalid `value`. This can cost far more than `matches_schema`."""
    mismatch = next(_compile_schema(schema).iter_errors(value))
    location = ".".join(map(str, mismatch.instance_path)) or "the top level"
    return f"At {truncate_text(location, 100)}: {truncate_text(mismatch.message, 400)}."


def _compile_schema(schema: Schema) -> jsonschema_rs.Validator:
    try:
        return jsonschema_rs.validator_for(schema, offline=True)
    except ValueError as error:
        problem = truncate_text(str(error).partition("\n")[0], 300)
        raise InvalidInput(f"output_schema is not a usable JSON Schema: {problem}. Correct it.") from None
