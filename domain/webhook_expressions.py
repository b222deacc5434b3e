"""A trigger's JMESPath expressions: checking one when it is saved, and evaluating it on a delivery."""

import re
from collections.abc import Mapping
from typing import TypedDict, cast

from pydantic import JsonValue
lazy import jmespath
lazy from jmespath.functions import Functions

from taskloom.domain.base import truncate_text
from taskloom.domain.errors import InvalidInput
from taskloom.domain.limits import KB, check_size

MAX_EXPRESSION_BYTES = 4 * KB
_MAX_TREE_DEPTH = 100
_ROOT_KEYS = ("body", "headers")
# Only the first child of these nodes is evaluated on the node's own input.
_CHAINING_NODES = ("subexpression", "index_expression", "pipe", "projection", "filter_projection", "value_projection")


class _Node(TypedDict, total=False):
    type: str
    value: str
    children: list[_Node]


def check_expression(field: str, expression: str) -> None:
    """Raise InvalidInput, naming `field`, for a mistake in `expression` that no delivery is needed to find."""
    check_size(field, expression, MAX_EXPRESSION_BYTES)
    try:
        _check_node(cast(_Node, jmespath.compile(expression).parsed), is_on_root=True, depth=0)
    except RecursionError:
        raise InvalidInput(f"{field} is nested more than {_MAX_TREE_DEPTH} levels deep. Simplify it.") from None
    except ValueError as error:
        first_line = str(error).partition("\n")[0].removesuffix(", for expression:")
        cause = truncate_text(re.sub("^(Bad|Invalid) jmespath expression: ", "", first_line).rstrip(":."), 200)
        raise InvalidInput(
            f"{field} is not a valid JMESPath expression: {cause}. "
            "Write it like body.action == 'opened' && body.number > `3` && headers.\"x-github-event\" == 'issues'."
        ) from None


def evaluate_expression(expression: str, headers: Mapping[str, str], body: JsonValue) -> JsonValue:
    """Raises InvalidInput if `expression` applies a function or a comparison to a value of the wrong type."""
    try:
        return cast(JsonValue, jmespath.search(expression, {"body": body, "headers": dict(headers)}))
    except (ValueError, TypeError, ArithmeticError) as error:
        raise InvalidInput(truncate_text(str(error), 200)) from None


def is_true(value: JsonValue) -> bool:
    """JMESPath's rule, by which the number 0 is true."""
    return not (value is None or value is False or value in ("", [], {}))


def _check_node(node: _Node, *, is_on_root: bool, depth: int) -> None:
    if depth > _MAX_TREE_DEPTH:
        raise RecursionError
    kind, children = node["type"], node["children"]
    if kind == "field" and is_on_root and node["value"] not in _ROOT_KEYS:
        raise ValueError(f"{node['value']!r} is neither body nor headers, and text needs single quotes")
    reads_headers = kind == "subexpression" and is_on_root and children[0].get("value") == "headers"
    if reads_headers and children[1]["type"] == "field" and (name := children[1]["value"]) != name.lower():
        raise ValueError(f"header names are in lower case, so use {name.lower()!r}")
    if kind == "function_expression":
        _check_function_call(node["value"], len(children))
    for index, child in enumerate(children if kind != "slice" else []):  # a slice's children are numbers
        has_same_input = kind != "expref" and (index == 0 or kind not in _CHAINING_NODES)
        _check_node(child, is_on_root=is_on_root and has_same_input, depth=depth + 1)


def _check_function_call(name: str, argument_count: int) -> None:
    """The library reports these only when the call is evaluated."""
    if (function := Functions.FUNCTION_TABLE.get(name)) is None:
        raise ValueError(f"there is no function {name}()")
    parameters = function["signature"]
    if argument_count < len(parameters) or (argument_count > len(parameters) and not parameters[-1].get("variadic")):
        raise ValueError(f"{name}() takes {len(parameters)} arguments, not {argument_count}")
