"""The text that the model gets for an MCP tool result."""

import re

import pytest

from taskloom.tools.mcp_results import render_result
from taskloom.tools.mcp_servers import build_tool_name


@pytest.mark.parametrize(
    ("texts", "data", "expected"),
    [
        (["1 row"], {"rows": ["é"]}, '1 row\n{"rows": ["é"]}'),
        (['{\n "b": 2, "a": 1}'], {"a": 1, "b": 2}, '{\n "b": 2, "a": 1}'),
        (["Found:", '{"a": 1}'], {"a": 1}, 'Found:\n{"a": 1}'),
        (["12"], {"result": "12"}, "12"),
        (["12"], {"result": 12}, "12"),
        (["a", '{"b": 1}'], {"result": ["a", {"b": 1}]}, 'a\n{"b": 1}'),
        (["12"], {"result": 13}, '12\n{"result": 13}'),
        ([], {"result": []}, '{"result": []}'),
    ],
)
def test_structured_content_is_added_unless_the_text_has_it(texts, data, expected):
    content = [{"type": "text", "text": text} for text in texts]
    assert render_result({"content": content, "structuredContent": data}) == expected


@pytest.mark.parametrize(
    ("result", "expected"),
    [
        ({"content": "plain"}, "plain"),
        ({"content": {"type": "text", "text": "one block"}}, "one block"),
        ({"content": [{"type": "text", "text": {"id": 1}}]}, '{"type": "text", "text": {"id": 1}}'),
        ({"content": [{"type": "image", "data": "AAAA"}, "after"]}, "[File: image]\nafter"),
        ({"content": [{"type": "resource", "resource": {"text": "no uri"}}]}, "no uri"),
        ({"content": [{"type": "resource_link", "uri": "file:///a"}]}, "[link to file:///a]"),
        ({"toolResult": 5}, '{"toolResult": 5}'),
        ({"content": [], "isError": False}, ""),
    ],
)
def test_every_content_block_is_rendered(result, expected):
    assert render_result(result) == expected


def test_tool_names_fit_a_model_endpoint_and_stay_distinct():
    names = [build_tool_name("s", tool) for tool in ("a_b", "a.b", "a/b", "x" * 99, "x" * 100)]
    assert names[0] == "mcp_s_a_b" and len(set(names)) == 5
    assert all(re.fullmatch(r"[\w-]{1,64}", name) for name in names)
