"""Typed results: checking an `output_schema` at creation, and a model's final text against it."""

from pydantic import JsonValue
from pydantic_core import to_jsonable_python

from taskloom.domain import output
from taskloom.domain.errors import InvalidInput
from taskloom.domain.limits import MB
from taskloom.domain.schema_keywords import Schema
from taskloom.subprocess_pool import ResourceLimitExceeded, ResourceLimits, SubprocessPool

_LIMITS = ResourceLimits(cpu_seconds=2, memory_bytes=512 * MB)
_LIMITS_TEXT = f"{_LIMITS.cpu_seconds:g} seconds of CPU time or {_LIMITS.memory_bytes // MB} MB"
_POOL = SubprocessPool(_LIMITS)


async def normalize_output_schema(schema: Schema) -> Schema:
    """Return the schema to store. Raises InvalidInput if it is not a usable JSON Schema."""
    schema = output.unwrap_schema(to_jsonable_python(schema))  # the child cannot unpickle a user's Enum
    try:
        await _POOL.run(output.check_schema, schema)
    except ResourceLimitExceeded:
        raise InvalidInput(
            f"output_schema is too complex: validating a value takes more than {_LIMITS_TEXT}. "
            "Use fewer nested allOf, anyOf, oneOf and $ref."
        ) from None
    return schema


async def parse_output(text: str, schema: Schema) -> JsonValue:
    """Return the JSON value in `text`. Raises InvalidInput with the message for the model's repair turn."""
    value, schema = output.parse_json_answer(text), output.unwrap_schema(schema)  # version 1 stored the wrapper
    try:
        if await _POOL.run(output.matches_schema, value, schema):
            return value
    except ResourceLimitExceeded:
        raise InvalidInput(f"Validating it takes more than {_LIMITS_TEXT}. Give a less deeply nested value.") from None
    try:
        message = await _POOL.run(output.describe_mismatch, value, schema)
    except ResourceLimitExceeded:
        message = "The mismatch is nested too deeply to locate. Check each nested value's type and required keys."
    raise InvalidInput(message)
