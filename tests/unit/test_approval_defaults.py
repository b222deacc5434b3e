"""An approval shows a call's defaults, and the call runs with exactly those."""

import math
from dataclasses import dataclass, replace
from datetime import date
from types import SimpleNamespace
from typing import Annotated, Any

import pytest
from pydantic import AfterValidator, BaseModel, Field

from taskloom.agent import tool
from taskloom.agent.approvals import authorize_call
from taskloom.domain.agent import create_default_agent
from taskloom.domain.approval import is_approval_granted
from taskloom.domain.errors import Forbidden, InvalidInput
from taskloom.domain.journal import AnswerEntry, ToolCall, parse_entry, serialize_entry
from taskloom.domain.task import TaskRecord
from taskloom.domain.wait import ApprovalWait
from taskloom.tools.core import ask_user
from taskloom.tools.registry import BUILTIN_TOOLS
from taskloom.tools.tool import Tool

pytestmark = pytest.mark.filterwarnings("ignore::pydantic.json_schema.PydanticJsonSchemaWarning")


async def authorize(subject, sent, answer=None):
    call = ToolCall(id="1", name=subject.name, arguments=sent)
    context = SimpleNamespace(answer=answer, task=TaskRecord(intent="Act"), agent=create_default_agent())
    return await authorize_call(subject, call, context)


async def approve(subject, sent):
    """The answer that grants the approval for which `subject` asks, as read back from the journal."""
    condition = await authorize(subject, sent)
    return parse_entry(serialize_entry(AnswerEntry(content="yes", call=condition.call)))


def make_tool(annotation, default):
    def act(value=default):
        return value

    act.__annotations__ = {"value": annotation}
    return tool(approval=True)(act)


@pytest.mark.parametrize("text", ["yes", "y", "Yes.", " YES! "])
def test_answers_that_grant(text):
    assert is_approval_granted(text)


@pytest.mark.parametrize("text", [None, "", "no", "yes?", "yes, but not that file", "yesterday"])
def test_answers_that_deny(text):
    assert not is_approval_granted(text)


@pytest.mark.parametrize(
    "annotation, old_default, new_default",
    [(str | None, None, "all"), (date, date(2030, 1, 1), date(2031, 1, 1)), (float, math.inf, 1.0), (int, 2**70, 0)],
)
async def test_a_changed_default_is_restored(annotation, old_default, new_default):
    answer, deployed = await approve(make_tool(annotation, old_default), {}), make_tool(annotation, new_default)
    assert deployed(**await authorize(deployed, {}, answer)) == old_default


@pytest.mark.parametrize("default", [object(), b"\xff", "\x00", math.nan, print], ids=range(5))
async def test_an_unchanged_default_that_is_not_json_is_passed_as_it_is(default):
    subject = make_tool(Any, default)
    assert subject(**await authorize(subject, {}, await approve(subject, {}))) is default


@pytest.mark.parametrize(
    "old_tool, new_tool",
    [
        (make_tool(Any, print), make_tool(Any, input)),
        (make_tool(str, "all"), make_tool(int, 0)),
        (make_tool(str, "all"), replace(tool(approval=True)(lambda: None), name="act")),
    ],
    ids=["not_json", "new_type", "removed"],
)
async def test_a_default_that_cannot_be_restored_asks_again(old_tool, new_tool):
    assert isinstance(await authorize(new_tool, {}, await approve(old_tool, {})), ApprovalWait)


async def test_a_removed_parameter_that_was_sent_is_an_error():
    answer = await approve(make_tool(str, "all"), {"value": "one"})
    with pytest.raises(InvalidInput, match="value: unknown key"):
        await authorize(replace(tool(lambda: None), name="act"), {"value": "one"}, answer)


def make_order_tool(default_speed):
    @dataclass
    class Shipping:
        speed: str = default_speed

    class Item(BaseModel):
        cents: Annotated[int, AfterValidator(lambda dollars: dollars * 100)]
        shipping: Shipping
        gift_note: str | None = Field(None, alias="giftNote")

    return make_tool(dict[str, list[Item]], None)


async def test_nested_defaults_are_restored_and_sent_values_are_validated_once():
    sent = {"value": {"cart": [{"cents": 2, "shipping": {}}]}}
    answer = await approve(make_order_tool("slow"), sent)
    assert answer.call.arguments == {"value": {"cart": [{"cents": 2, "shipping": {"speed": "slow"}, "giftNote": None}]}}
    [item] = (await authorize(make_order_tool("express"), sent, answer))["value"]["cart"]
    assert (item.cents, item.shipping.speed, item.model_fields_set) == (200, "slow", {"cents", "shipping"})


async def test_a_remote_tools_declared_default_is_sent_only_if_it_changed():
    def make_remote_tool(default):
        return Tool("push", "", {"properties": {"force": {"default": default}}}, run=None, approval=True)

    answer = await approve(make_remote_tool(False), {})
    assert await authorize(make_remote_tool(False), {}, answer) == {}
    assert await authorize(make_remote_tool(True), {}, answer) == {"force": False}


async def test_an_approved_schedule_update_clears_only_what_was_sent_as_null():
    update = replace(BUILTIN_TOOLS["sys_scheduled_task_update"], approval=True, describe_call=None)
    sent = {"scheduled_task_id": "abc", "model_override": None}
    answer = await approve(update, sent)
    assert answer.call.arguments == await authorize(update, sent, answer) == sent


async def test_an_answer_with_no_call_is_an_approval_of_version_1_or_a_plain_answer():
    subject, answer = make_tool(str, "all"), AnswerEntry(content="yes", actor="ada")
    assert await authorize(subject, {}, answer) == {}
    with pytest.raises(Forbidden):
        await authorize(subject, {}, answer.model_copy(update={"content": "no"}))
    assert isinstance(await authorize(subject, {}, answer.model_copy(update={"actor": "temporal"})), ApprovalWait)
    assert await authorize(ask_user, {"question": "Go?"}, AnswerEntry(content="no")) == {"question": "Go?"}
