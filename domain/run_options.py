"""The options of a saved prompt that starts tasks, as a scheduled task does."""

from datetime import datetime
from typing import Annotated, Self
from zoneinfo import ZoneInfo

from pydantic import Field, model_validator

from taskloom.domain.host import PermissionMode
from taskloom.domain.limits import MAX_MINUTES
from taskloom.domain.options import (
    AskTimeoutAction,
    Dollars,
    Minutes,
    Option,
    SharedArguments,
    SharedOptions,
    get_options,
)
from taskloom.domain.task import NewTask, NotifyMode


class RunOptions(SharedOptions):
    """The fields from which each run's task is built. A subclass adds `name` and `prompt`."""

    agent_id: str = Field("default", description="An agent's id or name")
    timezone: str = Field("UTC", description="IANA name; the account's if unset")
    model_override: Annotated[str | None, Option(label="Model", placeholder="The agent's own")] = Field(
        None, description="The agent's model if unset"
    )
    reasoning_effort: str | None = Field(None, description="The agent's reasoning effort if unset")
    monthly_budget_usd: Annotated[Dollars | None, Option(label="Dollars a month", placeholder="No cap")] = Field(
        None, description="Limit on the cost of a calendar month's runs"
    )
    notifications: bool = Field(True, description="Whether results are sent. Questions and alerts always are.")

    # Shared fields whose released default, type or label differs from a task's.
    permission_mode: PermissionMode | None = None  # type: ignore[assignment]
    on_ask_timeout: AskTimeoutAction | None = None  # type: ignore[assignment]
    ask_timeout_min: Minutes = 720
    max_runtime_min: float = Field(60, ge=0, le=MAX_MINUTES)
    max_cost_usd: Annotated[Dollars | None, Option(label="Dollars a run", placeholder="No cap")] = None

    @model_validator(mode="after")
    def _check_sandbox_has_no_host(self) -> Self:
        if self.execution_target == "managed_sandbox" and (self.host_id is not None or self.workspace is not None):
            raise ValueError("a managed_sandbox has no host_id or workspace; send one or the other")
        return self

    @property
    def notify_mode(self) -> NotifyMode:
        """The `notify` of a run's task. It sends no failure, because the schedule alerts once for a streak of them."""
        return "results" if self.notifications else "none"

    def get_changed_fields(self, previous: Self) -> set[str]:
        return {name for name, value in self if value != getattr(previous, name)}

    def cap_cost(self, max_cost_usd: float | None) -> float | None:
        """The lower of `max_cost_usd` and `monthly_budget_usd`, where None is no limit."""
        return min(filter(None, (max_cost_usd, self.monthly_budget_usd)), default=None)

    def build_task_request(self) -> NewTask:
        """The request for one run's task, with each field of `NewTask` that this definition sets."""
        values = {
            name: value
            for name, option in get_options(NewTask).items()
            if (value := getattr(self, option.schedule_field or name, None)) is not None
        }
        overrides = {"max_cost_usd": self.cap_cost(self.max_cost_usd), "notify": self.notify_mode}
        return NewTask.model_validate(values | overrides)


class RunArguments(SharedArguments, total=False):
    """The fields of `RunOptions` except `agent_id`, which a subclass may require."""

    timezone: str
    model_override: str | None
    reasoning_effort: str | None
    monthly_budget_usd: float | None
    notifications: bool
    permission_mode: PermissionMode | None
    on_ask_timeout: AskTimeoutAction | None
    ask_timeout_min: float
    max_runtime_min: float


def get_month_start(now: datetime, zone: ZoneInfo) -> datetime:
    """The start of the month in which `monthly_budget_usd` applies at `now`."""
    return now.astimezone(zone).replace(day=1, hour=0, minute=0, second=0, microsecond=0)
