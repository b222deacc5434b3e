"""`@tool` keeps a function callable, and hides its `ToolContext` parameter however that is annotated."""

from types import SimpleNamespace

import pytest

from taskloom.agent import ToolContext, tool
from taskloom.tools.user_code import UserCodeRunner


def define_tool(signature, header=""):
    namespace = {"__name__": "shop", "ToolContext": ToolContext, "tool": tool}
    exec(f"{header}\n@tool\ndef stock{signature}:\n    return context.deps[item]", namespace)
    return namespace["stock"]


@pytest.mark.parametrize("header", ["", "from __future__ import annotations"], ids=["deferred", "strings"])
@pytest.mark.parametrize(
    "annotation",
    ["ToolContext", "ToolContext[dict[str, int]]", "ToolContext[Undefined]", "'ToolContext[Undefined]'", "Alias"],
)
async def test_the_context_parameter_is_hidden_from_the_model_and_passed_to_the_function(header, annotation):
    header += "\ntype Alias = ToolContext[Undefined]"
    stock = define_tool(f"(item: str, context: {annotation}) -> Undefined", header)
    assert stock.parameters["properties"] == {"item": {"type": "string"}}
    context = SimpleNamespace(deps={"bolt": 12}, idempotency_key="key", user_code=UserCodeRunner())
    assert await stock.run(context, stock.validate_arguments({"item": "bolt"})) == "12"
    assert stock("bolt", context) == 12


@pytest.mark.parametrize("header", ["", "from __future__ import annotations"], ids=["deferred", "strings"])
@pytest.mark.parametrize("annotation", ["Undefined", "list[Undefined]", "Undefined | None"])
def test_an_undefined_type_of_another_parameter_is_an_error(header, annotation):
    with pytest.raises(NameError, match="Undefined"):
        define_tool(f"(item: {annotation}, context: ToolContext)", header)


def test_options_and_their_defaults():
    def ping() -> None: ...

    def get_options(created):
        return created.repeatable, created.approval, created.timeout, created.everyone

    assert get_options(tool(ping)) == get_options(tool()(ping)) == (False, False, 600, False)
    assert get_options(tool(repeatable=True, approval=True, timeout=None, everyone=True)(ping)) == (
        True,
        True,
        None,
        True,
    )
