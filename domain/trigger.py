"""The request, row and response models of webhook triggers and their deliveries."""

from datetime import datetime
from typing import Literal

from pydantic import Field, JsonValue

from taskloom.domain.base import Model
from taskloom.domain.run_options import RunArguments, RunOptions
from taskloom.domain.task import NotifyMode

AuthScheme = Literal["github", "standard", "token"]
TriggerState = Literal["active", "paused", "deleted"]
DeliveryStatus = Literal["accepted", "filtered", "duplicate", "rate_limited"]
EXPRESSION_FIELDS = ("filter", "thread_key_expression", "event_name_expression")


class _TriggerOptions(RunOptions):
    """The fields that are optional both in creating and in updating."""

    auth_scheme: AuthScheme = Field("token", description="How a delivery proves that its sender has the secret")
    prompt: str | None = Field(None, description="The task to start. The payload follows it, marked as untrusted.")
    filter: str | None = Field(None, description="JMESPath over `body` and `headers`. A false result starts nothing.")
    thread_key_expression: str | None = Field(None, description="JMESPath. Deliveries with one value share a thread.")
    event_name_expression: str | None = Field(
        None, description="JMESPath, instead of `prompt`. The delivery becomes the event of that name."
    )
    max_per_hour: int = Field(60, ge=1, le=1_000_000, description="Limit on the tasks started in any 60 minutes")

    @property
    def notify_mode(self) -> NotifyMode:
        return "all" if self.notifications else "failures"


class _TriggerArguments(RunArguments, total=False):
    agent_id: str
    auth_scheme: AuthScheme
    prompt: str | None
    filter: str | None
    thread_key_expression: str | None
    event_name_expression: str | None
    max_per_hour: int


class TriggerDefinition(_TriggerOptions):
    name: str


class TriggerArguments(_TriggerArguments, closed=True):
    """The keyword arguments of `triggers.create`: the fields of `TriggerDefinition`."""

    name: str


class TriggerChanges(_TriggerOptions):
    """A partial update. Only the keys that were sent are applied, so these defaults are never used."""

    name: str = ""
    state: Literal["active", "paused"] = "active"


class TriggerChangeArguments(_TriggerArguments, total=False, closed=True):
    """The keyword arguments of `triggers.update`: the fields of `TriggerChanges`."""

    name: str
    state: Literal["active", "paused"]


class Trigger(TriggerDefinition):
    id: str
    owner: str
    state: TriggerState
    url: str  # a path on the server
    public_url: str | None  # that path under the `public_url` setting
    secret: str | None = Field(None, exclude_if=lambda secret: secret is None)  # only when it is created or rotated
    created_at: datetime
    updated_at: datetime


class StoredTrigger(Model):
    """A row of `triggers`; the table's comments describe the columns."""

    id: str
    owner: str
    state: TriggerState
    definition: TriggerDefinition
    sealed_secret: str | None
    request: str | None
    revision: int
    created_at: datetime
    updated_at: datetime

    def to_response(self, base_url: str | None, secret: str | None = None) -> Trigger:
        """`base_url` is the `public_url` setting."""
        path = f"/hooks/{self.id}"
        return Trigger(
            **dict(self.definition),
            **self.model_dump(include={"id", "owner", "state", "created_at", "updated_at"}),
            url=path,
            public_url=base_url and base_url.rstrip("/") + path,
            secret=secret,
        )


class DeliveryReceipt(Model):
    id: str
    status: DeliveryStatus


class Delivery(DeliveryReceipt):
    task_id: str | None  # the task that it started or instructed
    is_pending: bool  # accepted, and yet to reach a task
    external_id: str | None  # the sender's id for it
    thread_key: str | None
    event_name: str | None
    error: str | None  # why it is pending, or why an expression gave no usable value
    created_at: datetime


class DeliveryPage(Model):
    deliveries: list[Delivery]
    next_cursor: str | None


class DeliveryDetails(Delivery):
    """A delivery with its payload, which is kept until a task or an event holds it."""

    headers: dict[str, str] | None
    body: JsonValue
