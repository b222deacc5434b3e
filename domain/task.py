"""The request that creates a task, and the task's record."""

from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from typing import Annotated, Any, Literal, Self, TypeForm, Unpack
from uuid import uuid4

from pydantic import Field, JsonValue, SkipValidation, TypeAdapter, computed_field, model_validator
from pydantic_core import to_json

from taskloom.domain import cron, limits
from taskloom.domain.agent import normalize_model_name
from taskloom.domain.base import Model, truncate_text
from taskloom.domain.checks import Check
from taskloom.domain.command_environment import CommandEnvironment
from taskloom.domain.errors import Conflict, InvalidInput
from taskloom.domain.file import FileSource, check_file_count
from taskloom.domain.file_changes import FileChange
from taskloom.domain.host import PermissionMode
from taskloom.domain.journal import Usage
from taskloom.domain.limits import MAX_MINUTES
from taskloom.domain.options import (
    AskTimeoutAction,
    LimitArguments,
    LimitOptions,
    Option,
    PermissionArguments,
    PermissionOptions,
    SharedArguments,
    SharedOptions,
    get_options,
)
from taskloom.domain.rules import check_rule_tools
from taskloom.domain.state import TaskState, TaskStatus
from taskloom.domain.temporal_names import TASK_ID_PREFIX
from taskloom.domain.worktree import Worktree
lazy from taskloom.domain.permissions import restrict_permissions

SCHEMA_VERSION = 1
DEFAULT_STREAM = "default"
_RESERVED_QUEUE_PREFIXES = ("/_sys/", "temporal-sys-")
Priority = Annotated[int, Field(ge=-1_000_000, le=1_000_000)]
TaskLevel = Literal["agent", "instant"]
NotifyMode = Literal["all", "results", "failures", "none"]


def generate_id() -> str:
    return uuid4().hex


def get_workflow_id(task_id: str) -> str:
    return f"{TASK_ID_PREFIX}{task_id}"


class RetryOptions(PermissionOptions, LimitOptions):
    """The fields that a retry may change, besides `model`."""

    max_rounds: Annotated[int | None, Option(inherited=True, default_setting="max_rounds")] = Field(
        None, ge=1, le=100_000, description="Limit on model turns"
    )
    max_total_tokens: Annotated[int | None, Option(inherited=True, set_by="person")] = Field(
        None, ge=1, le=10**15, description="Limit on tokens, shared with subtasks"
    )


class _RetryArguments(PermissionArguments, LimitArguments, total=False):
    max_rounds: int | None
    max_total_tokens: int | None
    max_runtime_min: float | None
    ask_timeout_min: float | None
    on_ask_timeout: AskTimeoutAction
    permission_mode: PermissionMode


class RetryArguments(_RetryArguments, closed=True):
    """The keyword arguments of `tasks.retry`: the fields of `RetryOptions`."""


class RetryChanges(_RetryArguments, total=False, closed=True):
    """The fields that a retry may change: `model` and those of `RetryOptions`."""

    model: str | None


class FollowUpOptions(RetryOptions):
    """The fields that a follow-up may set, besides `text` and `model`."""

    files: list[str] = Field([], description="Ids from `PUT /v1/files`")


class FollowUpArguments(_RetryArguments, total=False, closed=True):
    """The keyword arguments of `tasks.follow_up`: the fields of `FollowUpOptions`."""

    files: Sequence[FileSource]


class NewTask(SharedOptions, RetryOptions):
    """A request to create a task."""

    intent: Annotated[str, Option(schedule_field="prompt")] = Field(description="The job: the model's first message")
    title: Annotated[str | None, Option(schedule_field="name")] = Field(
        None, description="Written by the model if unset"
    )
    agent_id: Annotated[str, Option(inherited=True, set_by="person", grants_access=True)] = Field(
        "default", description="An agent's id or name"
    )
    model: Annotated[
        str | None,
        Option(inherited=True, schedule_field="model_override", label="Model", placeholder="The agent's own"),
    ] = Field(None, description="The agent's model if unset")
    files: Annotated[list[str], Option(set_by="person")] = Field([], description="Ids from `PUT /v1/files`")
    level: TaskLevel = Field("agent", description="`instant` sends the intent as a message, with no model call")
    platform: Annotated[str | None, Option(inherited=True)] = Field(None, description="Where the request came from")
    delay_seconds: float | None = Field(None, ge=0, le=MAX_MINUTES * 60, description="Delay before it starts")
    cron_expr: str | None = Field(None, description="Five-field cron expression on which it repeats")
    timezone: Annotated[str | None, Option(inherited=True)] = Field(
        None, description="IANA name; the account's if unset"
    )
    priority: Priority = Field(0, description="Higher runs first")
    metadata: dict[str, Any] = Field({}, description="The caller's own data, stored and returned unchanged")
    output_schema: dict[str, Any] | None = Field(None, description="JSON Schema that `output` must match")
    group: str | None = Field(None, description="Name of a batch of tasks")
    notify: NotifyMode = Field("all", description="Which outcomes are sent to the reply stream")
    command_env: Annotated[CommandEnvironment, Option(inherited=True, set_by="person")] = Field(
        {}, description="PATH and VIRTUAL_ENV for commands on a connected host; the host's own if unset"
    )

    @staticmethod
    def from_validated(fields: Mapping[str, Any]) -> NewTask:
        """Build the request from `fields` that a route has already validated."""
        return NewTask.model_construct(**fields)


class _TaskArguments(SharedArguments, _RetryArguments, total=False):
    title: str | None
    agent_id: str
    model: str | None
    files: Sequence[FileSource]
    level: TaskLevel
    platform: str | None
    delay_seconds: float | None
    cron_expr: str | None
    timezone: str | None
    priority: int
    metadata: Mapping[str, object]
    output_schema: Mapping[str, object] | None
    group: str | None
    notify: NotifyMode
    command_env: CommandEnvironment


class TaskArguments(_TaskArguments, closed=True):
    """The keyword arguments of `tasks.create`: the fields of `NewTask` except `intent`."""


class NewTaskArguments(_TaskArguments, closed=True):
    """The keyword arguments of `tasks.submit` and `tasks.validate`: the fields of `NewTask`."""

    intent: str


def validate_new_task(new: NewTask) -> None:
    """Run the creation checks that need no server. Raises `InvalidInput` or `TooLarge`."""
    limits.check_text("intent", new.intent)
    limits.check_size("title", new.title, limits.MAX_TITLE_BYTES)
    for name in ("group", "platform", "timezone"):
        limits.check_size(name, getattr(new, name), limits.MAX_NAME_BYTES)
    for name in ("metadata", "output_schema"):
        limits.check_json(name, getattr(new, name))
    check_file_count(len(new.files))
    if new.files and new.level == "instant":
        raise InvalidInput("An instant task has no model to read its files. Remove files or level.")
    check_rule_tools(new.allow, new.deny)
    normalize_model_name(new.model)
    normalize_task_queue(new.task_queue)
    if new.timezone is not None:
        cron.parse_timezone(new.timezone)
    if new.cron_expr is not None:
        if new.delay_seconds:
            raise InvalidInput("A task has either delay_seconds or cron_expr. Remove one.")
        cron.get_next_occurrence(new.cron_expr, new.timezone or "UTC", datetime.now(UTC))


def normalize_task_queue(task_queue: str | None) -> str | None:
    """Strip `task_queue`, and reject a name on which Temporal would start no workflow. Blank becomes None."""
    name = (task_queue or "").strip()
    limits.check_size("task_queue", name, limits.MAX_NAME_BYTES)
    if not name.isprintable() or name.startswith(_RESERVED_QUEUE_PREFIXES):
        raise InvalidInput(
            f"task_queue {truncate_text(name, 60)!r} has a control character or is reserved by Temporal. "
            "Use the value of your worker's task_queue setting."
        )
    return name or None


class Artifact(Model):
    name: str
    size: int


class TaskRecord(TaskState, NewTask):
    """A task's request with its defaults filled in, its state and its result."""

    id: str = Field(default_factory=generate_id)
    title: str = ""
    owner: str = "local"
    workflow_id: str = ""
    scheduled_task_id: str | None = None
    trigger_id: str | None = None  # set on every task of a trigger's thread, and on their subtasks
    parent_id: str | None = None
    retry_of: str | None = None
    thread_id: str = ""  # the id of the thread's first task
    previous_task_id: str | None = None  # the task that it retries or follows up
    next_task_id: str | None = None  # its retry or follow-up
    retries_recurring_run: bool = False  # it continues a scheduled or cron run, or a subtask of one
    depth: int = 0  # how many parents it has; the retry of a scheduled run's subtask keeps that subtask's depth
    timezone: str = "UTC"
    cost_limit_source: Literal["max_cost_usd", "monthly_budget_usd"] = "max_cost_usd"  # what set `max_cost_usd`
    schema_version: int = SCHEMA_VERSION
    stream_id: str = DEFAULT_STREAM
    trigger_type: Literal["now", "delay", "cron"] = "now"
    created_at: datetime = Field(default_factory=lambda: datetime.now(UTC))
    updated_at: datetime = Field(default_factory=lambda: datetime.now(UTC))
    reasoning_effort: str | None = None
    instructions: str | None = None  # added to the agent's, for this task alone
    titled: bool = False  # false while the model may still write `title`
    file_names: list[str] = []  # of `files`
    approved_rules: list[str] = []  # those of `allow` that the answer `always` added to its thread
    result: str | None = None
    output: SkipValidation[JsonValue] = None  # validated against `output_schema` before it was stored
    rounds: int = 0
    usage: Usage = Field(default_factory=Usage)
    artifacts: list[Artifact] = []
    warnings: list[str] = []  # denied calls, unknown outcomes and files that the model could not see
    file_changes: list[FileChange] = []
    worktree: Worktree | None = None  # with `isolation`; it holds `workspace`
    has_agents_file: bool | None = None  # whether the workspace that it named had an AGENTS.md at its creation
    agent_checks: list[Check] = []  # its agent's `checks` when it was created; a subtask has none
    checks_passed: bool | None = None  # None until its checks decide its outcome
    waiting_reason: str | None = None  # why a running task is blocked, such as a model's rate limit

    @model_validator(mode="before")
    @classmethod
    def _upgrade(cls, stored: object) -> object:
        """Every field added since version 0 has a default, so an older record needs only the new `schema_version`."""
        if not isinstance(stored, dict):
            return stored
        version = stored.get("schema_version", SCHEMA_VERSION)
        if version > SCHEMA_VERSION:
            raise Conflict(f"This task was stored by a newer taskloom (format {version}). Upgrade this one.")
        trigger = "cron" if stored.get("cron_expr") else "delay" if stored.get("delay_seconds") else "now"
        title = stored.get("title") or cls.derive_title(stored.get("intent", ""))
        fields = {name: value for name, value in stored.items() if name != "reply_target"}
        return fields | {"schema_version": SCHEMA_VERSION, "trigger_type": trigger, "title": title}

    @model_validator(mode="after")
    def _set_thread_defaults(self) -> Self:
        self.thread_id, self.previous_task_id = self.thread_id or self.id, self.previous_task_id or self.retry_of
        return self

    @staticmethod
    def derive_title(intent: str) -> str:
        return intent[:40]

    def parse_output[T](self, output_type: TypeForm[T]) -> T:
        """Return `output` validated as `output_type`.

        Args:
            output_type: A pydantic model or any other type that pydantic validates, usually the one given to
                `tasks.create`. Its Python validators run now.

        Raises:
            Conflict: The task is not completed and has no `output`.
            pydantic.ValidationError: `output` does not match `output_type`.
        """
        if self.output is None and self.status is not TaskStatus.COMPLETED:
            raise Conflict(f"Task {self.id} is {self.status} and has no output. Check its status first.")
        return TypeAdapter[T](output_type).validate_json(to_json(self.output))

    def build_subtask_request(self, request: NewTask) -> NewTask:
        """Apply each field's `Option` to `request`, which this task sent to create a subtask."""
        values: dict[str, object] = {}
        for name, option in get_options(NewTask).items():
            if option.set_by == "person" or name not in request.model_fields_set:
                default = NewTask.model_fields[name].get_default(call_default_factory=True)
                values[name] = getattr(self, name) if option.inherited else default
        subtask = request.model_copy(update=values)
        subtask.permission_mode = restrict_permissions(subtask.permission_mode, self.permission_mode)
        return subtask

    def build_retry_request(self, **changes: Unpack[TaskArguments]) -> NewTask:
        """The request for a retry, with `changes` applied. It has no delay and does not repeat."""
        original = {name: getattr(self, name) for name in NewTask.model_fields}
        resets: TaskArguments = {
            "delay_seconds": None,
            "cron_expr": None,
            "title": self.title if self.titled else None,
            "metadata": {key: value for key, value in self.metadata.items() if key != "_recovered_from_running"},
            "notify": "all" if self.scheduled_task_id or self.parent_id else self.notify,  # nothing else reports it
        }
        return NewTask.from_validated({**original, **resets, **changes})

    def build_follow_up_request(self, text: str, **changes: Unpack[TaskArguments]) -> NewTask:
        """The request for a follow-up with `text`, with `changes` applied. It has the thread's title, and no group."""
        resets: TaskArguments = {"title": self.title, "level": "agent", "group": None}
        # The transcript has this task's files, unless it never started.
        changes["files"] = [*([] if self.started_at else self.files), *changes.get("files", [])]
        return self.build_retry_request(**(resets | changes)).model_copy(update={"intent": text})

    @computed_field  # type: ignore[prop-decorator]
    @property
    def reply_target(self) -> str:
        return self.reply_stream_id or self.stream_id

    @property
    def is_recurring_run(self) -> bool:
        """Whether it is a scheduled or cron run, a retry of one, or a trigger's. Its parents are not considered."""
        return bool(self.scheduled_task_id or self.cron_expr or self.retries_recurring_run or self.trigger_id)

    def share_worktree(self, previous: TaskRecord) -> None:
        """Use the worktree of `previous`, which this task follows up, if both isolate the same workspace."""
        own, other = self.worktree, previous.worktree
        if own and other and (self.host_id, own.requested_workspace) == (previous.host_id, other.requested_workspace):
            self.worktree, self.workspace = other, previous.workspace

    def list_checks(self) -> list[Check]:
        """The agent's checks and then the task's own, each once."""
        return self.agent_checks + [check for check in self.checks if check not in self.agent_checks]

    def get_state(self) -> TaskState:
        return TaskState.model_construct(**{name: getattr(self, name) for name in TaskState.model_fields})


class TaskPage(Model):
    tasks: list[TaskRecord]
    next_cursor: str | None = None
