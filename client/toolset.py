"""Tools that consist of client calls, declared once for agents and for outside planners."""

import functools
import inspect
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel

from taskloom.connections.context import RequestContext
from taskloom.domain.permissions import PermissionRequest
from taskloom.domain.tool_defaults import Arguments
from taskloom.domain.tool_parameters import ToolParameters


def drop_unset(**values: object) -> Arguments:
    """Remove the values None and "", which models send for arguments that they mean to omit."""
    return {name: value for name, value in values.items() if value not in (None, "")}


@dataclass
class ClientTool:
    """`function(caller, **arguments)` returns text or anything that pydantic can write as JSON.

    Inside a task, `caller.task` is the calling task and `caller.call_key` is the same on every
    attempt of this call: pass it as `idempotency_key`. Both are None for an outside planner.
    """

    function: Callable[..., Awaitable[Any]]
    read_only: bool = False
    repeatable: bool = False
    describe_call: Callable[[RequestContext, Arguments], Awaitable[PermissionRequest]] | None = None  # in a task only
    fields: type[BaseModel] | None = None  # the model of the function's `**fields`

    @property
    def name(self) -> str:
        return self.function.__name__

    @property
    def description(self) -> str:
        return inspect.getdoc(self.function) or ""

    @functools.cached_property
    def parameters(self) -> ToolParameters:
        return ToolParameters(self.function, skip="caller", base=self.fields)
