"""Checking an `output_schema`, and a result against it."""

import asyncio
from datetime import date
from decimal import Decimal
from typing import Annotated, Any, Literal

import pytest
from pydantic import BaseModel, Field

from taskloom.client.tasks.output_validation import normalize_output_schema, parse_output
from taskloom.domain.errors import InvalidInput
from taskloom.domain.schema_keywords import check_keywords

SCHEMA = {"type": "object", "properties": {"score": {"type": "integer"}}, "required": ["score"]}
NAMED = {"name": "review", "description": "A review", "strict": True, "schema": SCHEMA}
RESPONSE_FORMAT = {"type": "json_schema", "json_schema": NAMED}


class Leaf(BaseModel):
    kind: Literal["leaf"]
    anything: Any = Field(None, json_schema_extra={"unit": "ms"})
    price: Decimal = Field(ge=0, max_digits=5, examples=[1], deprecated=True)
    day: date = Field(gt=date(2020, 1, 1))
    pair: tuple[int, str]
    counts: dict[str, int] = {"require": 1}


class Branch(BaseModel):
    kind: Literal["branch"]
    children: list[Annotated[Leaf | Branch, Field(discriminator="kind")]]


@pytest.mark.parametrize(
    "wrapper",
    [
        {"name": "review", "schema": SCHEMA},
        NAMED,
        NAMED | {"type": "json_schema"},
        RESPONSE_FORMAT,
        {"response_format": RESPONSE_FORMAT},
    ],
)
async def test_openais_wrappers_are_unwrapped(wrapper):
    assert await normalize_output_schema(wrapper) == SCHEMA
    with pytest.raises(InvalidInput, match='"score" is a required property'):
        await parse_output("{}", wrapper)


@pytest.mark.parametrize(
    ("key", "schema"),
    [
        ("score", {"score": "integer"}),
        ("score", {"title": "string", "score": "integer"}),
        ("score", {"type": "string", "score": "integer"}),
        ("title", {"title": "string"}),
        ("score", {"type": "object", "score": {"type": "integer"}}),
        ("parameters", {"name": "review", "description": "A review", "parameters": SCHEMA}),
        ("score", {"type": "object", "properties": {"review": {"score": "integer"}}}),
        ("requried", {"type": "object", "requried": ["score"]}),
        ("Type", {"Type": "object"}),
        ("additional_properties", SCHEMA | {"additional_properties": False}),
        ("item", {"type": "array", "item": SCHEMA}),
        ("max", {"type": "array", "items": {"anyOf": [{"type": "integer", "max": 5}]}}),
        ("enums", {"$defs": {"level": {"type": "string", "enums": ["low"]}}, "$ref": "#/$defs/level"}),
        ("minLenght", {"components": {"name": {"type": "string", "minLenght": 1}}, "$ref": "#/components/name"}),
        ("require", {"name": "review", "schema": {"type": "object", "require": ["score"]}}),
    ],
)
async def test_a_mistaken_keyword_is_rejected_by_name(key, schema):
    with pytest.raises(InvalidInput, match=f"'{key}' at "):
        await normalize_output_schema(schema)


@pytest.mark.parametrize(
    "schema",
    [
        {},
        {"description": "Any value"},
        Branch.model_json_schema(),
        SCHEMA | {"x-require": 1, "x-type": "string", "note": "n", "name": "review", "propertyOrdering": ["score"]},
        {"type": "string", "nullable": True, "example": {"typ": 1}, "externalDocs": {"url": "u"}, "xml": {"name": "n"}},
        {"type": "object", "properties": {name: {"type": "string"} for name in ("require", "item", "name", "schema")}},
        {"properties": {"properties": {"type": "object"}, "type": True, "any": {}}, "dependencies": {"a": ["b"]}},
        {"enum": [{"require": 1}], "default": {"typ": 1}, "examples": [{"item": 1}]},
        {"$ref": "#/components/schemas/Review", "components": {"schemas": {"Review": SCHEMA}}},
    ],
)
async def test_a_valid_schema_is_unchanged(schema):
    assert await normalize_output_schema(schema) == schema


async def test_a_result_is_parsed_or_its_mismatch_is_located():
    assert await parse_output('```json\n{"score": 3}\n```', SCHEMA) == {"score": 3}
    with pytest.raises(InvalidInput, match='At score: "high" is not of type "integer"'):
        await parse_output('{"score": "high"}', SCHEMA)


async def test_a_doubling_schema_is_rejected_at_creation_or_gives_a_repair_message():
    """Which of the two depends on whether this release of jsonschema-rs caches a $ref's result."""
    levels = {f"level{n}": {"allOf": [{"$ref": f"#/$defs/level{n + 1}"}] * 2} for n in range(60)}
    schema = {"$defs": levels | {"level60": {"type": "integer"}}, "$ref": "#/$defs/level0"}
    with pytest.raises(InvalidInput, match=r'output_schema is too complex|nested too deeply|not of type "integer"'):
        await parse_output('"text"', await normalize_output_schema(schema))


async def test_an_exponential_mismatch_gives_a_repair_message_while_other_results_are_checked():
    branches = [{"type": "array", "items": {"$ref": "#"}, "maxItems": count} for count in range(1, 9)]
    schema = await normalize_output_schema({"anyOf": [*branches, {"type": "integer"}]})
    exponential = asyncio.create_task(parse_output("[" * 25 + '"leaf"' + "]" * 25, schema))
    await asyncio.sleep(0)
    assert await parse_output("[[1]]", schema) == [[1]]
    with pytest.raises(InvalidInput, match="nested"):
        await exponential


@pytest.mark.parametrize(
    ("schema", "expected"),
    [
        ({"id": "integer"}, "'id' at the top level"),
        ({"cost": "number"}, "'cost' at the top level"),
        ({"type": "object", "count": "int"}, "'count' at the top level"),
        ({"type": "object", "fields": {"name": {"type": "string"}}}, "Write 'properties'"),
    ],
)
def test_fields_outside_properties_are_rejected_whatever_their_names(schema, expected):
    with pytest.raises(InvalidInput, match=expected):
        check_keywords(schema)
