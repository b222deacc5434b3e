"""The `Tool` type, its decorators, the context that a tool receives and the special values that it may return."""

import asyncio
import functools
import inspect
from annotationlib import Format, call_evaluate_function
from collections.abc import Awaitable, Callable, Collection
from dataclasses import dataclass, field, replace
from typing import Any, Protocol, TypeAliasType, cast, get_origin, get_type_hints, overload

from pydantic import JsonValue

from taskloom.domain.agent import Agent
from taskloom.domain.error_codes import TaskErrorCode
from taskloom.domain.errors import Forbidden, OutcomeUnknown, TaskloomError
from taskloom.domain.journal import AnswerEntry, JournalEntry
from taskloom.domain.permissions import PermissionRequest
from taskloom.domain.task import TaskRecord
from taskloom.domain.task_warnings import FailureCause
from taskloom.domain.tool_defaults import Arguments, JsonObject, ResolvedArguments, add_schema_defaults
from taskloom.domain.tool_parameters import ToolParameters
from taskloom.tools.user_code import UserCodeRunner
lazy from taskloom.client import Client

_DEFAULT_TIMEOUT_SECONDS = 600
_MAX_SCHEMA_BOUND = 64
_CONSTRAINT_KEYWORDS = (
    "additionalProperties",
    "minLength",
    "maxItems",
    "minimum",
    "exclusiveMinimum",
    "exclusiveMaximum",
)


@dataclass
class ToolContext[Deps = Any]:
    """Passed to a tool's parameter that is annotated `ToolContext` or `ToolContext[Deps]`. The model never sees it.

    Attributes:
        task_id: The id of the calling task.
        owner: The `owner` of the calling task.
        metadata: The `metadata` of the calling task.
        deps: The value of `Worker(deps=...)`.
        idempotency_key: Unique to this call, and the same on every attempt of it.
    """

    task_id: str
    owner: str
    metadata: dict[str, Any]
    deps: Deps
    idempotency_key: str


@dataclass
class BuiltinToolContext(ToolContext[object]):
    """The context of a built-in tool, which may return a `WaitCondition` and is called again once it is met."""

    task: TaskRecord
    agent: Agent
    client: Client  # acts as the owner, inside this task
    journal: list[JournalEntry]
    answer: AnswerEntry | None = None  # set once the question or approval that this call waited for has closed
    authorized_path: str | None = None  # what the call's path resolved to, if its permission depended on that
    mask_secrets: Callable[[str], str] = str  # the masking that this call's result gets
    user_code: UserCodeRunner = field(default_factory=UserCodeRunner)  # shared by the worker's calls
    retry_lock: asyncio.Lock = field(default_factory=asyncio.Lock)  # likewise; see agent/call_retries.py
    crashed_at_seq: int | None = None  # the journal's last `seq` when a worker died or froze during this round
    tool_names: Collection[str] = ()  # of every tool that the task may call
    is_result_deferred: bool = False  # an earlier call of the turn is waiting, so this one will run again


@dataclass
class Finish:
    """Returned by a tool to end the task: as completed, or with an `error_code` as failed."""

    text: str
    error_code: TaskErrorCode | None = None
    quiet: bool = False  # complete with no message


@dataclass
class ToolFailure:
    """Returned by a built-in tool to mark its result as an error. The model gets `text` unchanged."""

    text: str
    cause: FailureCause | None = None  # if set, the task gets a warning that names the tool

    @staticmethod
    def from_error(error: TaskloomError) -> ToolFailure:
        """The result of a call that raised `error`."""
        causes: dict[type[TaskloomError], FailureCause] = {Forbidden: "denied", OutcomeUnknown: "unknown_outcome"}
        return ToolFailure(f"Error: {error.message}", causes.get(type(error)))


type CallDescriber = Callable[[BuiltinToolContext, Arguments], Awaitable[PermissionRequest]]


@dataclass
class Tool[**P = ..., R = Any]:
    """A tool that a model can call. `P` and `R` are the parameters and the return type of `function`."""

    name: str
    description: str
    parameters: JsonObject  # JSON Schema
    run: Callable[[BuiltinToolContext, Arguments], Awaitable[object]]
    repeatable: bool = False
    read_only: bool = False  # adjacent calls run concurrently; such a tool is also `repeatable`
    is_deferred: bool = False  # its schema is sent only once the model loads it; see tools/loading.py
    approval: bool = False
    timeout: float | None = None  # seconds
    everyone: bool = False
    uses_host: bool = False  # runs on the task's host or in its sandbox
    may_taint: bool = False  # its result may hold text from a host
    is_available: Callable[[TaskRecord], bool] | None = None  # None: available to every task
    describe_call: CallDescriber | None = None  # None: no fact about a call matters to the permission policy
    signature: ToolParameters | None = field(default=None, repr=False)  # None: an MCP server validates the arguments
    function: Callable[P, R] | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        self.repeatable = self.repeatable or self.read_only

    def validate_arguments(self, arguments: JsonObject) -> Arguments:
        """Convert the model's `arguments` to the values that `run` takes. Raises InvalidInput."""
        return self.signature.validate_arguments(arguments) if self.signature else dict(arguments)

    def resolve_arguments(self, arguments: JsonObject) -> ResolvedArguments:
        """Validate `arguments`, and add their defaults for an approval to show."""
        if self.function and self.signature:
            return self.signature.resolve_arguments(arguments)
        # Only the defaults that the schema declares apply: a planner's tool tells an omitted field from null.
        displayed = add_schema_defaults(arguments, self.parameters, self.parameters)
        return ResolvedArguments(self.validate_arguments(arguments), cast(JsonObject, displayed))

    @functools.cached_property
    def schema(self) -> dict[str, Any]:
        """The definition that is sent to the model."""
        return {"name": self.name, "description": self.description, "parameters": _drop_large_bounds(self.parameters)}

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        """Call the decorated function directly, as a unit test would."""
        assert self.function, f"{self.name} was not made with @tool"
        return self.function(*args, **kwargs)


class ToolDecorator(Protocol):
    def __call__[**P, R](self, function: Callable[P, R], /) -> Tool[P, R]: ...


@overload
def tool[**P, R](function: Callable[P, R], /) -> Tool[P, R]: ...
@overload
def tool(
    *,
    read_only: bool = ...,
    repeatable: bool = ...,
    approval: bool = ...,
    timeout: float | None = ...,
    everyone: bool = ...,
) -> ToolDecorator: ...
def tool(
    function: Callable[..., object] | None = None,
    /,
    *,
    read_only: bool = False,
    repeatable: bool = False,
    approval: bool = False,
    timeout: float | None = _DEFAULT_TIMEOUT_SECONDS,
    everyone: bool = False,
) -> Tool | ToolDecorator:
    """Make a function a tool. The tool can still be called directly, with the function's signature.

    Args:
        function: Sync or async. Its name, docstring and annotations describe the tool to the model.
        read_only: Whether a call changes nothing. Adjacent read-only calls of a turn run concurrently. It implies
            `repeatable`.
        repeatable: Whether a call may run again after a crash interrupted it.
        approval: Whether a person must approve each call.
        timeout: The limit for one call in seconds, or None for no limit.
        everyone: Whether every account's tasks get the tool. By default only admins' tasks do.
    """

    def decorate[**P, R](function: Callable[P, R], /) -> Tool[P, R]:
        created = _create_tool(function, is_user_code=True)
        return replace(
            created, read_only=read_only, repeatable=repeatable, approval=approval, timeout=timeout, everyone=everyone
        )

    return decorate if function is None else decorate(function)


def builtin_tool(
    *,
    read_only: bool = False,
    repeatable: bool = False,
    timeout: float | None = _DEFAULT_TIMEOUT_SECONDS,
    uses_host: bool = False,
    is_available: Callable[[TaskRecord], bool] | None = None,
    describe_call: CallDescriber | None = None,
) -> ToolDecorator:
    """Like `tool`, for a tool that every account gets and that runs on the worker's own event loop."""

    def decorate[**P, R](function: Callable[P, R], /) -> Tool[P, R]:
        created = _create_tool(function, is_user_code=False)
        return replace(
            created,
            parameters=_drop_constraints(created.parameters),
            read_only=read_only,
            repeatable=repeatable,
            timeout=timeout,
            everyone=True,
            uses_host=uses_host,
            may_taint=uses_host,
            is_available=is_available,
            describe_call=describe_call,
        )

    return decorate


def _create_tool[**P, R](function: Callable[P, R], *, is_user_code: bool) -> Tool[P, R]:
    # With FORWARDREF, the `Deps` of `ToolContext[Deps]` may be defined later, or only for type checkers.
    hints = get_type_hints(function, format=Format.FORWARDREF)
    context_parameter = next((name for name, hint in hints.items() if _is_context_type(hint)), None)
    signature = ToolParameters(function, skip=context_parameter)

    async def run(context: BuiltinToolContext, arguments: Arguments) -> object:
        keywords = arguments | {context_parameter: context} if context_parameter else arguments
        bound = functools.partial(cast(Callable[..., object], function), **keywords)
        if not is_user_code and inspect.iscoroutinefunction(function):
            return await cast(Awaitable[object], bound())
        return await context.user_code.run_function(bound, context.idempotency_key)

    description = inspect.getdoc(function) or ""
    return Tool(function.__name__, description, signature.schema, run, signature=signature, function=function)


def _is_context_type(hint: object) -> bool:
    origin = get_origin(hint) or hint
    if isinstance(origin, TypeAliasType):
        return _is_context_type(call_evaluate_function(origin.evaluate_value, Format.FORWARDREF))
    return origin in (ToolContext, BuiltinToolContext)


def _drop_constraints(schema: JsonObject) -> JsonObject:
    """A built-in tool's schema without its constraints, which cost tokens. Its arguments are still validated."""
    kept = {
        key: value for key, value in schema.items() if key not in _CONSTRAINT_KEYWORDS and (value or key != "default")
    }
    if isinstance(items := kept.get("items"), dict):
        kept["items"] = _drop_constraints(items)
    if isinstance(properties := kept.get("properties"), dict):
        kept["properties"] = {name: _drop_constraints(cast(JsonObject, value)) for name, value in properties.items()}
    return kept


def _drop_large_bounds(schema: JsonValue) -> JsonValue:
    """llama.cpp unrolls each bound into its grammar, and drops the grammar of every tool if one is large.

    The tool still validates its own arguments.
    """
    if isinstance(schema, list):
        return [_drop_large_bounds(item) for item in schema]
    if not isinstance(schema, dict):
        return schema
    return {
        key: _drop_large_bounds(value)
        for key, value in schema.items()
        if not (key in ("maxLength", "maxItems") and isinstance(value, int) and value > _MAX_SCHEMA_BOUND)
    }
