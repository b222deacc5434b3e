"""Tool schemas in a form that a provider accepts. One schema that it rejects would fail every request of an agent.

The conversions only loosen a schema. Each tool still validates its own arguments.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from cachetools import LRUCache

from taskloom.domain.builtin_tools import BUILTIN_TOOL_NAMES
from taskloom.llm.api import ToolSchema
from taskloom.llm.dialect import Dialect
from taskloom.llm.wire import WireJson

_COMBINATORS = ("anyOf", "oneOf", "allOf")
_SCHEMA_MAPS = ("properties", "patternProperties", "$defs", "definitions")
_SUBSCHEMAS = ("items", "prefixItems", "additionalProperties", "not", *_COMBINATORS)
_OPENAPI_KEYWORDS = frozenset({
    "type", "description", "nullable", "enum", "default", "properties", "required", "items", "anyOf",
    "minimum", "maximum", "minItems", "maxItems", "minLength", "maxLength", "pattern",
})  # fmt: skip
_MAX_INLINED_REFERENCES = 200  # for one tool. Nested references can expand exponentially.
_MAX_DEPTH = 32
# Tasks share each tool's schema object. An entry keeps that object alive, so its `id` cannot be reused.
_CONVERSIONS: LRUCache[tuple[int, bool], tuple[object, WireJson]] = LRUCache(512)


class OfferedTools(NamedTuple):
    tools: list[ToolSchema]
    warnings: list[str]  # about the tools that were left out


def select_tool_schemas(tools: Sequence[ToolSchema], dialect: Dialect) -> OfferedTools:
    """Convert the `tools` that `dialect` accepts. Over its limit, MCP tools are left out first and built-ins last."""
    warnings = [f"The tool {name} was not offered: the provider rejects its schema." for name in dialect.rejected_tools]
    accepted = {str(tool["name"]): tool for tool in tools if tool["name"] not in dialect.rejected_tools}
    if (limit := dialect.max_tool_count) and len(accepted) > limit:
        excess = sorted(accepted, key=lambda name: (name not in BUILTIN_TOOL_NAMES, name.startswith("mcp_")))[limit:]
        accepted = {name: accepted[name] for name in accepted if name not in excess}
        names = ", ".join(excess[:20]) + (f" and {len(excess) - 20} more" if len(excess) > 20 else "")
        warnings.append(
            f"The provider accepts {limit} tools, so these were not offered: {names}. Give the agent a tools list."
        )
    converted: list[ToolSchema] = [
        {**tool, "parameters": _convert_parameters(tool["parameters"], dialect)} for tool in accepted.values()
    ]
    return OfferedTools(converted, warnings)


def has_only_declared_properties(schema: Mapping[str, object]) -> bool:
    """Whether each object in `schema` lists all of its keys in `properties`."""
    is_declared = True

    def check_node(node: WireJson, depth: int = 0) -> WireJson:
        nonlocal is_declared
        if _has_type(node, "object"):
            properties = node.get("properties") or {}
            required = node["required"] if isinstance(node.get("required"), list) else []
            has_open_keys = node.get("additionalProperties") or node.keys() & {"patternProperties", *_COMBINATORS}
            is_declared &= bool(properties) and not has_open_keys and all(name in properties for name in required)
        return _map_subschemas(node, check_node, depth)

    check_node(dict(schema))
    return is_declared


def _convert_parameters(parameters: object, dialect: Dialect) -> WireJson:
    key = (id(parameters), dialect.accepts_json_schema)
    if key not in _CONVERSIONS:
        schema = _repair_schema(_flatten_root(parameters if isinstance(parameters, dict) else {}))
        schema = schema if dialect.accepts_json_schema else _OpenApiConverter(schema).convert(schema)
        _CONVERSIONS[key] = (parameters, schema)
    return _CONVERSIONS[key][1]


def _flatten_root(root: WireJson) -> WireJson:
    """OpenAI and Anthropic need a plain object at the top level, so the properties of its variants are merged."""
    variants = [root, *(variant for key in _COMBINATORS if isinstance(root.get(key), list) for variant in root[key])]
    properties: WireJson = {}
    for variant in filter(lambda variant: isinstance(variant, dict), variants):
        for source in (variant, _resolve_reference(root, variant.get("$ref"))):
            if isinstance(source.get("properties"), dict):
                properties |= {name: value for name, value in source["properties"].items() if name not in properties}
    required = {key: value for key, value in _resolve_reference(root, root.get("$ref")).items() if key == "required"}
    kept = {key: value for key, value in root.items() if key not in (*_COMBINATORS, "enum", "not", "$ref")}
    return required | kept | {"type": "object", "properties": properties}


def _repair_schema(node: WireJson, depth: int = 0) -> WireJson:
    node = _map_subschemas(node, _repair_schema, depth)
    if _has_type(node, "array") and not isinstance(node.get("items"), dict):
        node["items"] = {}
    if not isinstance(node.get("required", []), list):  # JSON Schema draft 3 has a boolean
        del node["required"]
    return node


class _OpenApiConverter:
    """Converts one schema to the OpenAPI subset that Gemini parses. It rejects a request with any other keyword."""

    def __init__(self, root: WireJson) -> None:
        self._root = root
        self._reference_count = 0
        self._open_references: list[object] = []

    def convert(self, node: WireJson, depth: int = 0) -> WireJson:
        if "$ref" in node:
            return self._inline_reference(node, depth)
        if isinstance(node.get("allOf"), list):
            merged = {key: value for part in node["allOf"] if isinstance(part, dict) for key, value in part.items()}
            return self.convert(merged | {key: value for key, value in node.items() if key != "allOf"}, depth + 1)
        aliases = {"exclusiveMinimum": "minimum", "exclusiveMaximum": "maximum", "oneOf": "anyOf"}
        node = {alias: node[key] for key, alias in aliases.items() if not isinstance(node.get(key, False), bool)} | node
        if isinstance(node.get("const"), str):
            node |= {"type": "string", "enum": [node["const"]]}
        if isinstance(types := node.get("type"), list):
            node["type"] = next((name for name in types if name != "null"), "string")
            node["nullable"] = "null" in types
        if "enum" in node and not (isinstance(node["enum"], list) and all(isinstance(v, str) for v in node["enum"])):
            node["description"] = f"{node.get('description', '')} One of: {node.pop('enum')}".strip()
        node = _map_subschemas({key: node[key] for key in node if key in _OPENAPI_KEYWORDS}, self.convert, depth)
        if node.get("type") == "array" and not node.get("items"):
            node["items"] = {"type": "string"}
        if isinstance(required := node.pop("required", None), list) and isinstance(node.get("properties"), dict):
            node["required"] = [name for name in node["properties"] if name in required]
        return self._collapse_variants(node) if isinstance(node.get("anyOf"), list) else node

    def _inline_reference(self, node: WireJson, depth: int) -> WireJson:
        reference, siblings = node["$ref"], {key: value for key, value in node.items() if key != "$ref"}
        self._reference_count += 1
        if reference in self._open_references or self._reference_count > _MAX_INLINED_REFERENCES:
            return {"type": "object"}
        self._open_references.append(reference)
        converted = self.convert(_resolve_reference(self._root, reference) | siblings, depth + 1)
        self._open_references.pop()
        return converted

    @staticmethod
    def _collapse_variants(node: WireJson) -> WireJson:
        variants = [variant for variant in node["anyOf"] if isinstance(variant, dict) and variant.get("type") != "null"]
        if len(variants) < len(node.pop("anyOf")):
            node["nullable"] = True
        return node | {"anyOf": variants} if len(variants) > 1 else (variants[0] if variants else {}) | node


def _map_subschemas(node: WireJson, convert: Callable[[WireJson, int], WireJson], depth: int) -> WireJson:
    """A copy of `node` with `convert` applied to each subschema. One below `_MAX_DEPTH` accepts any value."""

    def convert_value(value: object) -> object:
        if isinstance(value, list):
            return [convert_value(item) if isinstance(item, dict) else item for item in value]
        return (convert(value, depth + 1) if depth < _MAX_DEPTH else {}) if isinstance(value, dict) else value

    copy = dict(node)
    for key, value in node.items():
        if key in _SUBSCHEMAS:
            copy[key] = convert_value(value)
        elif key in _SCHEMA_MAPS and isinstance(value, dict):
            copy[key] = {name: convert_value(child) if isinstance(child, dict) else {} for name, child in value.items()}
    return copy


def _resolve_reference(root: WireJson, reference: object) -> WireJson:
    """The subschema of `root` that the JSON pointer `reference` names, or an empty one."""
    if not (isinstance(reference, str) and reference.startswith("#")):
        return {}
    node: object = root
    for key in reference.split("/")[1:]:
        node = node.get(key.replace("~1", "/").replace("~0", "~")) if isinstance(node, dict) else None
    return node if isinstance(node, dict) else {}


def _has_type(node: WireJson, name: str) -> bool:
    declared = node.get("type")
    return declared == name or (isinstance(declared, list) and name in declared)
