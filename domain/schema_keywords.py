"""Finding mistaken keywords in a JSON Schema. A validator ignores unknown keys, so a typo accepts any value."""

from collections.abc import Iterator
from urllib.parse import unquote

from pydantic import JsonValue

from taskloom.domain.base import truncate_text
from taskloom.domain.errors import InvalidInput
from taskloom.domain.spelling import find_near_miss

type Schema = dict[str, JsonValue]
type _Path = tuple[str, ...]

# fmt: off
_SUBSCHEMA_KEYWORDS = {  # the value is a schema or a list of schemas
    "additionalItems", "additionalProperties", "allOf", "anyOf", "contains", "contentSchema", "else", "if", "items",
    "not", "oneOf", "prefixItems", "propertyNames", "then", "unevaluatedItems", "unevaluatedProperties",
}
_SCHEMA_MAP_KEYWORDS = {"$defs", "definitions", "dependencies", "dependentSchemas", "patternProperties", "properties"}
_CONSTRAINTS = _SUBSCHEMA_KEYWORDS | _SCHEMA_MAP_KEYWORDS | {
    "$dynamicRef", "$recursiveRef", "$ref", "const", "dependentRequired", "enum", "exclusiveMaximum",
    "exclusiveMinimum", "maxContains", "maximum", "maxItems", "maxLength", "maxProperties", "minContains", "minimum",
    "minItems", "minLength", "minProperties", "multipleOf", "pattern", "required", "type", "uniqueItems",
}
_KEYWORDS = _CONSTRAINTS | {
    "$anchor", "$comment", "$dynamicAnchor", "$id", "$recursiveAnchor", "$schema", "$vocabulary", "contentEncoding",
    "contentMediaType", "default", "deprecated", "description", "examples", "format", "readOnly", "title", "writeOnly",
}
_EXTENSIONS = {
    "discriminator", "example", "externalDocs", "nullable", "xml",  # OpenAPI
    "ge", "gt", "le", "lt",  # pydantic
    "comment", "cost", "id", "when",  # draft 4's id, and annotations that only resemble a keyword
}
_SYNONYMS = {
    "min": "minimum", "max": "maximum", "regex": "pattern",
    "fields": "properties", "props": "properties", "property": "properties",
}
_TYPE_NAMES = (
    "array", "boolean", "integer", "null", "number", "object", "string",
    "bool", "dict", "float", "int", "list", "str",  # Python's
)
# fmt: on
_TWO_EDITS_FROM_LENGTH = 10
_EXAMPLE = '{"type": "object", "properties": {"name": {"type": "string"}}, "required": ["name"]}'


def check_keywords(root: Schema) -> None:
    """Raise InvalidInput, naming the key, if `root` or a subschema has a misspelled or misplaced keyword."""
    subschemas = dict(_iterate_subschemas(root))
    # A key that leads to the target of a $ref, such as OpenAPI's `components`, may have any name.
    containers = {path[:length] for path in subschemas for length in range(1, len(path) + 1)}
    for path, schema in subschemas.items():
        unknown_keys = [key for key in schema if not _is_known(key) and (*path, key) not in containers]
        location = f"at {truncate_text('.'.join(path), 200)}" if path else "at the top level"
        for key in unknown_keys:
            if keyword := _SYNONYMS.get(key) or find_near_miss(key, _KEYWORDS, _TWO_EDITS_FROM_LENGTH):
                raise InvalidInput(
                    f"output_schema has the unknown keyword {truncate_text(key, 60)!r} {location}. "
                    f"Write {keyword!r}, or prefix a key of your own with x-."
                )
        if ignored_keys := _find_ignored_keys(schema, unknown_keys, is_root=not path):
            names = ", ".join(repr(truncate_text(key, 60)) for key in ignored_keys[:5])
            raise InvalidInput(
                f"output_schema has {names} {location}, which a validator ignores. "
                f"Describe fields under properties, as in {_EXAMPLE}, and prefix a key of your own with x-."
            )


def _is_known(key: str) -> bool:
    return key in _KEYWORDS or key in _EXTENSIONS or key.lower().startswith("x-")


def _find_ignored_keys(schema: Schema, unknown_keys: list[str], is_root: bool) -> list[str]:
    """Return the keys that were evidently meant as constraints or fields, and that a validator ignores."""
    constraints = _CONSTRAINTS.intersection(schema)
    if len(unknown_keys) == len(schema):
        return unknown_keys
    if is_root and not _KEYWORDS.intersection(schema):  # such as {"id": "integer"}
        return list(schema)
    if is_root and not constraints:  # such as {"title": "string"}
        return unknown_keys or [key for key in schema if key in _KEYWORDS and _describes_field(schema[key])]
    # Fields beside `type`, with no `properties`. At the root, `type` itself may be one of the fields.
    is_object = is_root or schema.get("type", "object") == "object"
    if is_object and constraints <= {"type", "required", "additionalProperties"}:
        return [key for key in unknown_keys if _describes_field(schema[key])]
    return []


def _describes_field(value: JsonValue) -> bool:
    return (value.get("type") if isinstance(value, dict) else value) in _TYPE_NAMES


def _iterate_subschemas(root: Schema) -> Iterator[tuple[_Path, Schema]]:
    """Yield each schema once. Property names, and data such as `enum` and `default`, are not schemas."""
    pending: list[tuple[_Path, JsonValue]] = [((), root)]
    visited: set[_Path] = set()
    while pending:
        path, node = pending.pop()
        if path in visited:
            continue
        visited.add(path)
        if isinstance(node, list):
            pending += [((*path, str(index)), item) for index, item in enumerate(node)]
        elif isinstance(node, dict):
            yield path, node
            for key, value in node.items():
                if key in _SUBSCHEMA_KEYWORDS:
                    pending.append(((*path, key), value))
                elif key in _SCHEMA_MAP_KEYWORDS and isinstance(value, dict):
                    pending += [((*path, key, name), subschema) for name, subschema in value.items()]
                elif key == "$ref" and isinstance(value, str) and value.startswith("#/"):
                    pending.append(_resolve_pointer(root, value))


def _resolve_pointer(root: Schema, reference: str) -> tuple[_Path, JsonValue]:
    path = tuple(part.replace("~1", "/").replace("~0", "~") for part in unquote(reference).split("/")[1:])
    node: JsonValue = root
    for part in path:
        if isinstance(node, list):
            node = {str(index): item for index, item in enumerate(node)}
        node = node.get(part) if isinstance(node, dict) else None
    return path, node
