"""The options that tasks and scheduled tasks share, and the metadata that says how a field is inherited.

A field of one of these models is accepted by REST and Python, stored, and copied from a scheduled task to its runs.
The TypedDict after a model types the client's keyword arguments. It leaves out the released fields that a scheduled
task declares again with another type.
"""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Literal, NamedTuple, TypedDict

from pydantic import Field

from taskloom.domain.agent import ModelNames
from taskloom.domain.base import Model
from taskloom.domain.checks import Check, CheckArguments, Checks
from taskloom.domain.host import ExecutionTarget, PermissionMode, SandboxOptions
from taskloom.domain.limits import MAX_MINUTES
from taskloom.domain.rules import RuleList
from taskloom.domain.worktree import Isolation

AskTimeoutAction = Literal["cancel", "continue"]
Dollars = Annotated[float, Field(gt=0, le=10**9)]
Minutes = Annotated[float, Field(gt=0, le=MAX_MINUTES)]


@dataclass(frozen=True, kw_only=True)
class Option:
    """Metadata of a request field, given in its `Annotated` type. A field without it has these defaults.

    Attributes:
        inherited: Whether a subtask that does not set the field gets its parent's value.
        set_by: With "person", the value that a task sends for its subtask is ignored. A scheduled task that a task
            creates or updates is checked separately, in `client/schedules/permissions.py`.
        grants_access: Whether the value decides what a task can reach or do without approval.
        schedule_field: The scheduled task's field from which a run gets the value, if it has another name.
        default_setting: The setting that replaces a value of None when a task is created.
        label: The label of its input in the board's form. With None, the form has no generated input for it.
        placeholder: The placeholder of that input.
    """

    inherited: bool = False
    set_by: Literal["anyone", "person"] = "anyone"
    grants_access: bool = False
    schedule_field: str | None = None
    default_setting: str | None = None
    label: str | None = None
    placeholder: str = ""


@functools.cache
def get_options(model: type[Model]) -> Mapping[str, Option]:
    """The `Option` of each field of `model`, by field name."""
    return {
        name: next((item for item in field.metadata if isinstance(item, Option)), Option())
        for name, field in model.model_fields.items()
    }


class FormInput(NamedTuple):
    name: str
    label: str
    placeholder: str
    is_number: bool


@functools.cache
def list_form_inputs(model: type[Model]) -> tuple[FormInput, ...]:
    """The board's inputs for the fields of `model` that have a `label`: text inputs first, then numbers."""
    inputs = [
        FormInput(name, option.label, option.placeholder, _is_number(model, name))
        for name, option in get_options(model).items()
        if option.label
    ]
    return tuple(sorted(inputs, key=lambda form_input: form_input.is_number))


def _is_number(model: type[Model], field_name: str) -> bool:
    schema = model.model_json_schema()["properties"][field_name]
    return any(variant.get("type") in ("integer", "number") for variant in schema.get("anyOf", [schema]))


class LimitOptions(Model):
    max_runtime_min: Annotated[float | None, Option(inherited=True, default_setting="max_runtime_min")] = Field(
        None, ge=0, le=MAX_MINUTES, description="Limit on minutes in `running`; 0 is no limit"
    )
    ask_timeout_min: Annotated[Minutes | None, Option(inherited=True, default_setting="default_timeout_min")] = Field(
        None, description="Minutes for which a question stays open"
    )
    on_ask_timeout: Annotated[AskTimeoutAction, Option(inherited=True)] = Field(
        "cancel", description="What the task does when a question times out"
    )
    max_cost_usd: Annotated[
        Dollars | None, Option(inherited=True, set_by="person", label="Cost cap in dollars", placeholder="None")
    ] = Field(None, description="Limit on cost, shared with subtasks")


class LimitArguments(TypedDict, total=False):
    max_cost_usd: float | None


class PermissionOptions(Model):
    permission_mode: Annotated[PermissionMode, Option(inherited=True, grants_access=True)] = Field(
        "default", description="Which calls need approval. A subtask gets no permission that its parent lacks."
    )


class PermissionArguments(TypedDict, total=False):
    """Empty, because the type of `permission_mode` differs between tasks and scheduled tasks."""


_FROM_PARENT = Option(inherited=True, set_by="person", grants_access=True)


class RuleOptions(Model):
    allow: Annotated[RuleList, _FROM_PARENT] = Field([], description="Rules for calls that run without approval")
    deny: Annotated[RuleList, _FROM_PARENT] = Field([], description="Rules for calls that never run, in any mode")


class RuleArguments(TypedDict, total=False):
    allow: list[str]
    deny: list[str]


class ExecutionOptions(Model):
    execution_target: Annotated[ExecutionTarget, _FROM_PARENT] = Field(
        "connected_host", description="Where file and shell calls run"
    )
    host_id: Annotated[str | None, _FROM_PARENT] = Field(
        None, description="A host's id or name; the owner's most recently active host if unset"
    )
    workspace: Annotated[str | None, _FROM_PARENT] = Field(
        None, description="Absolute directory on the host; the host's home if unset"
    )
    sandbox: Annotated[SandboxOptions | None, _FROM_PARENT] = Field(None, description="Options of a managed_sandbox")
    isolation: Annotated[Isolation | None, _FROM_PARENT] = Field(
        None, description="With `worktree`, the thread works in its own git worktree of `workspace`"
    )


class ExecutionArguments(TypedDict, total=False):
    execution_target: ExecutionTarget
    host_id: str | None
    workspace: str | None
    sandbox: SandboxOptions | Mapping[str, object] | None
    isolation: Isolation | None


class StreamOptions(Model):
    stream_id: Annotated[str | None, Option(inherited=True)] = Field(
        None, description="Stream for questions and results; `default` if unset"
    )
    reply_stream_id: Annotated[str | None, Option(inherited=True)] = Field(
        None, description="Stream for results; `stream_id` if unset"
    )


class StreamArguments(TypedDict, total=False):
    stream_id: str | None
    reply_stream_id: str | None


class SharedOptions(StreamOptions, ExecutionOptions, RuleOptions, PermissionOptions, LimitOptions):
    # Another queue's workers may have other tools.
    task_queue: Annotated[str | None, _FROM_PARENT] = Field(
        None, description="Temporal task queue; the `task_queue` setting if unset"
    )
    fallback_models: Annotated[ModelNames | None, Option(inherited=True, set_by="person")] = Field(
        None, description="Models that take over when the task's fails; the agent's, or else the setting, if unset"
    )
    checks: Annotated[Checks, Option(set_by="person", grants_access=True)] = Field(
        [], description="What must pass, after the agent's own checks, before the task is completed"
    )


class SharedArguments(
    StreamArguments, ExecutionArguments, RuleArguments, PermissionArguments, LimitArguments, total=False
):
    task_queue: str | None
    fallback_models: list[str] | None
    checks: Sequence[Check | CheckArguments]
