"""Tool schemas that a provider would reject."""

import json

import pytest

from taskloom.llm.dialect import Dialect
from taskloom.llm.tool_schemas import has_only_declared_properties, select_tool_schemas
from taskloom.tools.registry import BUILTIN_TOOLS

GEMINI = Dialect(accepts_json_schema=False)
TEXT = {"type": "string"}


def convert_schema(parameters, dialect):
    return select_tool_schemas([{"name": "t", "parameters": parameters}], dialect).tools[0]["parameters"]


def test_an_array_gets_items_and_the_top_level_is_one_object():
    variants = [{"properties": {"items": {"type": ["array", "null"]}}}, {"$ref": "#/$defs/B"}]
    schema = convert_schema(
        {"anyOf": variants, "required": None, "$defs": {"B": {"properties": {"b": TEXT}}}}, Dialect()
    )
    assert schema.pop("$defs") and schema == {
        "type": "object",
        "properties": {"items": {"type": ["array", "null"], "items": {}}, "b": TEXT},
    }


@pytest.mark.parametrize(
    ("schema", "expected"),
    [
        ({"type": "number", "exclusiveMinimum": 0}, {"type": "number", "minimum": 0}),
        ({"anyOf": [{"$ref": "#/$defs/Name"}, {"type": "null"}]}, TEXT | {"nullable": True}),
        ({"allOf": [{"$ref": "#/$defs/Name"}], "description": "d"}, TEXT | {"description": "d"}),
        ({"$ref": "#/$defs/Tree"}, {"type": "array", "items": {"type": "object"}}),
        ({"const": "x"}, TEXT | {"enum": ["x"]}),
        ({"type": "integer", "enum": [1, 2]}, {"type": "integer", "description": "One of: [1, 2]"}),
        ({"type": "array", "uniqueItems": True}, {"type": "array", "items": TEXT}),
    ],
)
def test_gemini_gets_its_subset(schema, expected):
    definitions = {"Name": TEXT, "Tree": {"type": "array", "items": {"$ref": "#/$defs/Tree"}}}
    converted = convert_schema({"properties": {"const": schema}, "$defs": definitions}, GEMINI)
    assert converted == {"type": "object", "properties": {"const": expected}}


def test_references_that_double_at_each_level_stay_small():
    definitions = {f"d{i}": {"properties": {key: {"$ref": f"#/$defs/d{i + 1}"} for key in "ab"}} for i in range(60)}
    assert len(json.dumps(convert_schema({"$ref": "#/$defs/d0", "$defs": definitions}, GEMINI))) < 20_000


@pytest.mark.parametrize("value", [None, True, 5, "x", [5], {"a": 5}])
def test_a_malformed_keyword_raises_nothing(value):
    for keyword in ("type", "properties", "required", "items", "anyOf", "allOf", "$ref", "enum", "$defs"):
        node = {"required": ["a"], keyword: value}
        assert convert_schema(node | {"x": node, "oneOf": [{"properties": {"a": {"$ref": "#/x"}}}]}, GEMINI)["type"]


def test_the_built_in_tools_keep_their_parameters():
    schemas = [tool.schema for tool in BUILTIN_TOOLS.values()]
    for schema, converted in zip(schemas, select_tool_schemas(schemas, GEMINI).tools, strict=True):
        assert converted["parameters"]["properties"].keys() == schema["parameters"].get("properties", {}).keys()
        assert "$ref" not in json.dumps(converted) and "exclusiveMinimum" not in json.dumps(converted)


def test_the_last_mcp_tools_are_left_out_over_the_limit():
    names = [*(f"mcp_big_{index}" for index in range(128)), "mine", "finish_task"]
    offered = select_tool_schemas([{"name": name, "parameters": {}} for name in names], Dialect(max_tool_count=128))
    assert [tool["name"] for tool in offered.tools] == names[:126] + names[128:]
    assert "mcp_big_126, mcp_big_127" in offered.warnings[0]


def test_a_schema_with_open_keys_is_recognized():
    assert has_only_declared_properties({"type": "object", "properties": {"a": TEXT}, "required": ["a"]})
    assert not has_only_declared_properties(
        {"type": "array", "items": {"type": "object", "additionalProperties": TEXT}}
    )
    assert not has_only_declared_properties({"type": "object", "properties": {"a": TEXT}, "required": ["b"]})
