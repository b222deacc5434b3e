"""A tool call's default arguments as JSON: showing them in an approval, and restoring them for the approved call."""

import copy
import dataclasses
import json
import math
import re
from collections.abc import Iterator, Mapping
from typing import Any

from pydantic import BaseModel, JsonValue, RootModel
from pydantic_core import to_jsonable_python

from taskloom.domain.base import sanitize_text, truncate_text

type JsonObject = dict[str, JsonValue]
type Arguments = dict[str, Any]  # validated: each value has the type that the tool's parameter declares
type JsonPath = tuple[str | int, ...]

_OPAQUE_PREFIX = "<python: "  # begins the description of a default that JSON cannot hold
_MEMORY_ADDRESS = re.compile(r" at 0x[0-9a-f]+")


@dataclasses.dataclass
class ResolvedArguments:
    values: Arguments  # what `Tool.run` is given
    displayed: JsonObject  # the arguments as sent, plus every default that applies


def add_model_defaults(sent: JsonValue, validated: object) -> JsonValue:
    """`sent` plus the fields that validation filled in from defaults, at any depth of `validated`."""
    if isinstance(validated, RootModel):
        return add_model_defaults(sent, validated.root)
    if isinstance(sent, list) and isinstance(validated, list | tuple) and len(sent) == len(validated):
        return [add_model_defaults(*pair) for pair in zip(sent, validated, strict=True)]
    if not isinstance(sent, dict):
        return sent
    displayed = dict(sent)
    for key, value in _iterate_fields(sent, validated):
        displayed[key] = add_model_defaults(sent[key], value) if key in sent else _display_default(value)
    return displayed


def add_schema_defaults(sent: JsonValue, schema: object, root: JsonObject) -> JsonValue:
    """`sent` plus the non-null defaults that the JSON Schema `schema` declares. `root` holds its `$defs`."""
    if not isinstance(schema, dict):
        return sent
    if isinstance(reference := schema.get("$ref"), str) and isinstance(definitions := root.get("$defs"), dict):
        target = definitions.get(reference.removeprefix("#/$defs/"))
        schema = target | schema if isinstance(target, dict) else schema
    if isinstance(sent, list):
        return [add_schema_defaults(item, schema.get("items"), root) for item in sent]
    if not (isinstance(sent, dict) and isinstance(properties := schema.get("properties"), dict)):
        return sent
    displayed = dict(sent)
    for key, child in properties.items():
        if key in sent:
            displayed[key] = add_schema_defaults(sent[key], child, root)
        elif isinstance(child, dict) and child.get("default") is not None:
            displayed[sanitize_text(key)] = _display_default(child["default"])
    return displayed


def find_defaults(sent: JsonValue, displayed: JsonValue, path: JsonPath = ()) -> dict[JsonPath, JsonValue]:
    """The values that `displayed` adds to `sent`, by path."""
    defaults: dict[JsonPath, JsonValue] = {}
    if isinstance(sent, dict) and isinstance(displayed, dict):
        for key, value in displayed.items():
            defaults |= find_defaults(sent[key], value, (*path, key)) if key in sent else {(*path, key): value}
    elif isinstance(sent, list) and isinstance(displayed, list):
        for index, pair in enumerate(zip(sent, displayed, strict=False)):
            defaults |= find_defaults(*pair, (*path, index))
    return defaults


def restore_defaults(sent: JsonObject, approved: JsonObject, current: JsonObject) -> JsonObject:
    """`sent` plus each default in `approved` that differs in `current`, unless it is only a description.

    An unchanged default stays unset, so the tool gets its own object and can still tell unset from null.
    """
    restored, current_defaults = copy.deepcopy(sent), find_defaults(sent, current)
    for path, value in find_defaults(sent, approved).items():
        if (path not in current_defaults or current_defaults[path] != value) and _OPAQUE_PREFIX not in json.dumps(
            value
        ):
            parent: Any = restored
            for key in path[:-1]:
                parent = parent[key]
            parent[path[-1]] = value
    return restored


def _iterate_fields(sent: JsonObject, validated: object) -> Iterator[tuple[str, object]]:
    """Each field of `validated`, under the key by which an argument sets it."""
    if isinstance(validated, BaseModel):
        for name, field in type(validated).model_fields.items():
            alias = field.validation_alias
            yield alias if isinstance(alias, str) and name not in sent else name, getattr(validated, name)
    elif dataclasses.is_dataclass(validated):
        yield from (
            (field.name, getattr(validated, field.name)) for field in dataclasses.fields(validated) if field.init
        )
    elif isinstance(validated, Mapping) and len(sent) == len(validated):
        # Validation keeps the order of a dict whose keys it converts, but not that of a TypedDict.
        yield from validated.items() if validated.keys() == sent.keys() else zip(sent, validated.values(), strict=True)


def _display_default(value: object) -> JsonValue:
    try:
        return _sanitize_json(to_jsonable_python(value, by_alias=True, fallback=_describe_object))
    except ValueError:  # bytes that are not UTF-8, a lone surrogate or a circular reference
        return _describe_object(value)


def _describe_object(value: object) -> str:
    """The same text in every process."""
    return sanitize_text(f"{_OPAQUE_PREFIX}{truncate_text(_MEMORY_ADDRESS.sub('', repr(value)), 200)}>")


def _sanitize_json(value: JsonValue) -> JsonValue:
    """Replace what `jsonb` would refuse or round. Validation reads a number back from its text."""
    match value:
        case str():
            return sanitize_text(value)
        case int() | float() if abs(value) >= 2**63 or math.isnan(value):
            return str(value)
        case list():
            return [_sanitize_json(item) for item in value]
        case dict():
            return {sanitize_text(key): _sanitize_json(item) for key, item in value.items()}
    return value
