"""Checks: conditions that must all hold before a task is completed."""

from typing import Annotated, Self, TypedDict

from pydantic import Field, SerializerFunctionWrapHandler, model_serializer, model_validator

from taskloom.domain.base import Model, truncate_text
from taskloom.domain.builtin_tools import BUILTIN_TOOL_NAMES
from taskloom.domain.limits import KB

MAX_CHECK_FAILURES = 3
_CheckText = Annotated[str | None, Field(max_length=32 * KB)]


class Check(Model):
    """One check, with exactly one of its fields set."""

    command: _CheckText = Field(None, description="A shell command that must exit with 0")
    judge: _CheckText = Field(None, description="A criterion that a separate model call must confirm")
    tool: _CheckText = Field(None, description="A tool of your own that must accept `result` without raising")

    @model_validator(mode="before")
    @classmethod
    def _reject_bare_text(cls, value: object) -> object:
        if isinstance(value, str):
            raise ValueError('a check is an object, such as {"command": "pytest -q"}')
        return value

    @model_validator(mode="after")
    def _normalize(self) -> Self:
        values = {name: value for name, value in self if value is not None}
        if len(values) != 1:
            raise ValueError("a check has exactly one of command, judge and tool")
        [(name, value)] = values.items()
        if not value.strip():
            raise ValueError(f"a check's {name} is blank")
        setattr(self, name, value.replace("\r\n", "\n").strip())
        if self.tool in BUILTIN_TOOL_NAMES:
            raise ValueError(f"{self.tool} is a built-in tool; name a tool of your own, or use a command check")
        return self

    @model_serializer(mode="wrap")
    def _omit_unset_kinds(self, serialize: SerializerFunctionWrapHandler) -> dict[str, str]:
        return {name: value for name, value in serialize(self).items() if value is not None}

    def __str__(self) -> str:
        kind = "command" if self.command else "judge" if self.judge else "tool"
        return f"{kind} `{truncate_text(self.command or self.judge or self.tool or '', 500)}`"


class CheckArguments(TypedDict, total=False, closed=True):
    """A `Check` as a dictionary."""

    command: str
    judge: str
    tool: str


Checks = Annotated[list[Check], Field(max_length=20)]
