"""The journal: a task's append-only transcript, as a union of entry types tagged by `role`.

The JSON keys are stored and SQL routines use them, so a field whose name differs from its key has an alias.
"""

from collections.abc import Sequence
from datetime import datetime
from typing import Annotated, Any, Literal, TypedDict

from pydantic import ConfigDict, Field, JsonValue, TypeAdapter

from taskloom.domain.approval import ApprovalCall
from taskloom.domain.base import Model
from taskloom.domain.content import Content, get_content_text
from taskloom.domain.error_codes import TaskErrorCode

FeedbackKind = Literal["nudge", "reminder", "repair"]  # for a blank turn, undeclared text and a schema mismatch
UserEntryKind = Literal[
    "intent", "follow_up", "files", "instruction", "loop_warning", "limit_notice", "check_failure", FeedbackKind
]


class Usage(Model):
    """Token counts and cost of one model call, or the sum of several."""

    input_tokens: int = 0
    output_tokens: int = 0
    total_tokens: int = 0
    cached_tokens: int = 0  # the part of `input_tokens` that was read from the provider's prompt cache
    cost_usd: float | None = None  # None: the model has no known price

    def __add__(self, other: Usage) -> Usage:
        costs = [usage.cost_usd for usage in (self, other) if usage.cost_usd is not None]
        return Usage(
            input_tokens=self.input_tokens + other.input_tokens,
            output_tokens=self.output_tokens + other.output_tokens,
            total_tokens=self.total_tokens + other.total_tokens,
            cached_tokens=self.cached_tokens + other.cached_tokens,
            cost_usd=sum(costs) if costs else None,
        )


class ToolCall(Model):
    """A call that the model requested in a turn."""

    id: str  # non-empty, and unique within its turn
    name: str
    arguments: dict[str, Any] = {}
    problem: str | None = None  # why the call must not run, such as invalid or truncated arguments


class TaskOutcome(Model):
    """How a task's work ends: with a result, or with an `error_code` and `result` as the reason."""

    result: str
    output: Any = None
    error_code: TaskErrorCode | None = None
    quiet: bool = False  # no notification is sent
    checks_passed: bool | None = None  # a task that has checks cannot complete without it


class ProviderState(TypedDict, total=False):
    """What `llm/` stores with a turn in order to rebuild the next request exactly."""

    api: str  # the `ModelApi.name` that produced the turn
    echo: dict[str, object]  # provider fields to send back
    measure: tuple[int, int, int]  # the prompt's bytes, characters and tokens
    cuts: tuple[int, int, int | None]  # the transcript's `CompactionState`
    max_file_chars: int  # to which each input file's text was truncated after a context overflow
    limit: int | None  # the maximum request size in bytes, learned from a context overflow
    dialect: dict[str, JsonValue]  # the fields of `Dialect` that rejected requests have changed


class _BaseEntry(Model):
    """The fields of every entry. `Session.append` sets `seq`, `round` and `time`."""

    model_config = ConfigDict(validate_by_name=True, serialize_by_alias=True)

    seq: int = 0
    round: int = 0
    time: datetime | None = None
    warnings: list[str] | None = None  # set by the entry's author; appending it adds them to the task's record


class _ContentEntry(_BaseEntry):
    content: Content = ""

    @property
    def text(self) -> str:
        return get_content_text(self.content)


class UserEntry(_ContentEntry):
    """A message to the model, from a person or from taskloom."""

    role: Literal["user"] = "user"
    kind: UserEntryKind = Field("intent", validation_alias="name", serialization_alias="name")
    instruction_id: int | None = None  # the unread instruction that appending this entry consumes


class AssistantEntry(_BaseEntry):
    """A model turn."""

    role: Literal["assistant"] = "assistant"
    content: str | None = None
    tool_calls: list[ToolCall] = []
    model: str = ""
    usage: Usage = Field(default_factory=Usage)
    duration: float | None = None  # seconds
    # The model stopped at its output token limit.
    is_truncated: bool = Field(False, validation_alias="cut_off", serialization_alias="cut_off")
    nonce: str | None = None  # the idempotency keys of `tool_calls` are derived from it
    finish_call: ToolCall | None = None  # a bare `finish_task()` that declared this text turn. It has no result entry.
    outcome: TaskOutcome | None = Field(None, validation_alias="ending", serialization_alias="ending")
    sources: list[str] | None = None  # URLs from the provider's web search
    provider_state: ProviderState = Field(ProviderState(), validation_alias="provider", serialization_alias="provider")

    @property
    def text(self) -> str:
        return self.content or ""


class ToolResultEntry(_ContentEntry):
    """The result of a tool call, which closes the call."""

    role: Literal["tool"] = "tool"
    tool_call_id: str
    tool_name: str = Field("", validation_alias="name", serialization_alias="name")
    duration: float | None = None  # seconds; None if the tool did not run
    is_error: bool = False  # the call failed, was denied or has an unknown outcome
    feedback_kind: FeedbackKind | None = None  # set on the result of a rejected `finish_task`
    output_digest: str | None = None  # set on a shortened result: the hash of the whole text
    outcome: TaskOutcome | None = Field(None, validation_alias="ending", serialization_alias="ending")


class CallStartedEntry(_BaseEntry):
    """Written before a call that must not run twice."""

    role: Literal["started"] = "started"
    tool_call_id: str
    tool_name: str = Field("", validation_alias="name", serialization_alias="name")


class CallAttemptEntry(_BaseEntry):
    """Written before a repeatable call runs again after a crash, and again if it outlives its isolation period."""

    role: Literal["attempt"] = "attempt"
    tool_call_id: str
    tool_name: str = Field("", validation_alias="name", serialization_alias="name")
    status: Literal["survived"] | None = Field(None, validation_alias="content", serialization_alias="content")


class AnswerEntry(_BaseEntry):
    """Written by the SQL routine `append_answer` when a call's question or approval closes."""

    role: Literal["answer"] = "answer"
    tool_call_id: str | None = None
    content: str | None = None  # None: the question timed out
    actor: str | None = Field(None, validation_alias="name", serialization_alias="name")
    call: ApprovalCall | None = None  # set for an approval: the call that was shown
    note: str | None = None  # the reply's optional note for the model
    rule: str | None = None  # the `allow` rule that the answer `always` added


class ModelFailureEntry(_BaseEntry):
    """A failed model call."""

    role: Literal["failure"] = "failure"
    error: str = Field("", validation_alias="content", serialization_alias="content")
    model: str = ""
    duration: float = 0  # seconds, including the backoff that follows
    waiting_reason: str | None = None  # the task's `waiting_reason` during the backoff; None if there is no retry
    is_final: bool = False  # `model` is not tried again for this turn, though a fallback may be


class CheckEntry(_BaseEntry):
    """The result of one check of the newest turn's declaration."""

    role: Literal["check"] = "check"
    task_id: str
    check_index: int
    check: str = Field("", validation_alias="name", serialization_alias="name")
    content: str = ""  # the verdict
    output: str = ""  # of a failed check
    is_error: bool = False
    is_interrupted: bool = False  # by a crash; it does not count as a failure
    duration: float | None = None  # seconds
    model: str | None = None  # a judge's
    usage: Usage | None = None


class WorkspaceEntry(_BaseEntry):
    """Written once the task has opened its worktree or read AGENTS.md."""

    role: Literal["workspace"] = "workspace"
    task_id: str
    agents_file: str | None = None  # its text, for the system prompt


type ConversationEntry = UserEntry | AssistantEntry | ToolResultEntry  # the entries that the model sees
# Keep this union flat: with a nested alias, pydantic tries each of its members instead of using the tag.
type JournalEntry = (
    UserEntry
    | AssistantEntry
    | ToolResultEntry
    | CallStartedEntry
    | CallAttemptEntry
    | AnswerEntry
    | ModelFailureEntry
    | CheckEntry
    | WorkspaceEntry
)

_ENTRY_ADAPTER: TypeAdapter[JournalEntry] = TypeAdapter(
    Annotated[JournalEntry, Field(discriminator="role")], config=ConfigDict(defer_build=True)
)


def parse_entry(body: str) -> JournalEntry:
    """Parse a stored entry. Unknown keys are ignored at any depth; entries are never rewritten, so they stay stored."""
    return _ENTRY_ADAPTER.validate_json(body, extra="ignore", by_name=False)


def serialize_entry(entry: JournalEntry) -> str:
    """The JSON to store. `exclude_defaults` must not be used here: it would drop the `role` and `type` tags."""
    return entry.model_dump_json(exclude_none=True)


class Message(Model):
    """A journal entry as `history` and `events` show it: one flat shape for every role."""

    role: Literal["user", "assistant", "tool", "started", "attempt", "answer", "failure", "check"]
    content: str | None = None
    seq: int = 0
    round: int = 0
    time: datetime | None = None
    duration: float | None = None  # seconds
    name: str | None = None  # a result's tool, or a user message's kind
    tool_calls: list[ToolCall] = []
    tool_call_id: str | None = None
    model: str | None = None
    usage: Usage | None = None
    sources: list[str] | None = None  # URLs from the provider's web search
    is_error: bool = False  # on a result: the call failed, was denied or has an unknown outcome
    call: ApprovalCall | None = None
    note: str | None = None
    cut_off: bool = False  # the model stopped at its output token limit
    nonce: str | None = Field(None, exclude=True)
    ending: TaskOutcome | None = Field(None, exclude=True)
    finish_call: ToolCall | None = Field(None, exclude=True)
    feedback_kind: FeedbackKind | None = Field(None, exclude=True)
    output_digest: str | None = Field(None, exclude=True)
    provider: dict[str, JsonValue] = Field({}, exclude=True)
    failed_attempts: list[str] = []


def to_message(
    entry: ConversationEntry | ModelFailureEntry | CheckEntry, failed_attempts: Sequence[str] = ()
) -> Message:
    """Flatten `entry`. A message's attributes have the names of the stored keys."""
    fields = type(entry).model_fields
    values = {fields[name].serialization_alias or name: value for name, value in entry}
    if isinstance(entry, _ContentEntry):
        values["content"] = entry.text
    values |= {"provider": {}, "failed_attempts": list(failed_attempts)}
    return Message.model_construct(**values)


def to_history(entries: Sequence[JournalEntry]) -> list[Message]:
    """The messages that the model read and wrote. Each turn lists the errors of the failed calls before it."""
    history: list[Message] = []
    failures: list[ModelFailureEntry] = []
    for entry in entries:
        match entry:
            case ModelFailureEntry():
                failures.append(entry)
            case AssistantEntry():
                history.append(to_message(entry, [failure.error for failure in failures]))
                failures = []
            case UserEntry() | ToolResultEntry() | CheckEntry():
                history.append(to_message(entry))
    if failures:
        history.append(to_message(failures[-1], [failure.error for failure in failures]))
    return history
