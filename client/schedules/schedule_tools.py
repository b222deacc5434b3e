"""The `sys_scheduled_task_*` tools, for agents and for outside planners."""

from dataclasses import replace
from typing import Any, Literal

from pydantic import Field

from taskloom.client.agents import Agents
from taskloom.client.schedules import permissions
from taskloom.client.schedules.service import Schedules
from taskloom.client.service import Caller
from taskloom.client.tasks.task_tools import is_in_recurring_run, is_outside_thread
from taskloom.client.toolset import ClientTool, drop_unset
from taskloom.connections.context import RequestContext
from taskloom.domain.agent import DEFAULT_AGENT_ID
from taskloom.domain.base import Model, truncate_text
from taskloom.domain.errors import InvalidInput
from taskloom.domain.host import ExecutionTarget, PermissionMode
from taskloom.domain.permissions import PermissionRequest
from taskloom.domain.schedule import Deleted, Rrule, ScheduledTask
from taskloom.domain.task import DEFAULT_STREAM
from taskloom.domain.tool_defaults import Arguments, JsonObject
from taskloom.store import schedules

_BUDGET_FIELDS = {"max_cost_usd", "monthly_budget_usd"}
_CLEARABLE_FIELDS = {*_BUDGET_FIELDS, "model_override", "reasoning_effort", "permission_mode"}


class _Options(Model):
    """A subset of the REST fields, because the schema costs tokens in every round."""

    agent_id: str | None = None
    timezone: str | None = Field(None, description="IANA zone; this task's if unset")
    dtstart: str | None = Field(None, description="Local ISO time from which the rule counts")
    model_override: str | None = None
    reasoning_effort: str | None = None
    execution_target: ExecutionTarget | None = Field(None, description="none if runs need no files or shell")
    host_id: str | None = None
    workspace: str | None = None
    permission_mode: PermissionMode | None = None
    max_cost_usd: float | None = None
    monthly_budget_usd: float | None = None
    stream_id: str | None = None


def _create_clearable_field() -> Any:
    """A field that null clears. With a plain default of None, the schema would omit the null type."""
    return Field(default_factory=lambda: None)


class _Changes(_Options):
    name: str | None = None
    prompt: str | None = None
    rrule: str | None = None
    state: Literal["active", "paused"] | None = None
    model_override: str | None = _create_clearable_field()
    reasoning_effort: str | None = _create_clearable_field()
    permission_mode: PermissionMode | None = _create_clearable_field()
    max_cost_usd: float | None = _create_clearable_field()
    monthly_budget_usd: float | None = _create_clearable_field()


async def sys_scheduled_task_create(
    caller: Caller, name: str, prompt: str, rrule: Rrule, **options: object
) -> JsonObject:
    """Save a prompt that an agent runs on a recurring rule. Each run sees only `prompt`; leave the timing out of it."""
    task = caller.task
    defaults: Arguments = {"agent_id": task.agent_id if task else DEFAULT_AGENT_ID}
    fields: Arguments = defaults | drop_unset(**options) | {"name": name, "prompt": prompt, "rrule": rrule}
    if task and task.max_cost_usd:
        fields["max_cost_usd"] = min(fields.get("max_cost_usd", task.max_cost_usd), task.max_cost_usd)
        fields.setdefault("model_override", task.model)  # a cap needs a price, and this one has it
    return _serialize_schedule(await Schedules(caller).create(idempotency_key=caller.call_key, **fields))


async def sys_scheduled_task_list(caller: Caller) -> JsonObject:
    """List the user's scheduled tasks."""
    scheduled_tasks = await Schedules(caller).list()
    return {
        "scheduled_tasks": [
            _serialize_schedule(scheduled) | {"prompt": truncate_text(scheduled.prompt, 4000)}
            for scheduled in scheduled_tasks
        ]
    }


async def sys_scheduled_task_update(caller: Caller, scheduled_task_id: str, **changes: object) -> JsonObject:
    """Change the given fields of a scheduled task, or pause or resume it. Null clears a model, effort or budget."""
    if not (fields := _get_changes(changes)):
        raise InvalidInput("Nothing to change. Give a field, or state.")
    return _serialize_schedule(await Schedules(caller).update(scheduled_task_id, **fields))


async def sys_scheduled_task_delete(caller: Caller, scheduled_task_id: str) -> Deleted:
    """Delete a scheduled task. A run in flight goes on."""
    return await Schedules(caller).delete(scheduled_task_id)


def _get_changes(arguments: Arguments) -> Arguments:
    cleared = {name: None for name in _CLEARABLE_FIELDS if arguments.get(name, "") is None}
    return {name: value for name, value in drop_unset(**arguments).items() if name != "scheduled_task_id"} | cleared


def _serialize_schedule(scheduled: ScheduledTask) -> JsonObject:
    # A sandbox's variables and git URL may hold a key, and so may a monitored command or URL.
    return scheduled.model_dump(mode="json", exclude={"sandbox", "change_detection"}, exclude_none=True)


async def _describe_create(context: RequestContext, arguments: Arguments) -> PermissionRequest:
    assert context.task
    fields = drop_unset(**arguments)
    agent_id = (await Agents(context).get(fields["agent_id"])).id if "agent_id" in fields else context.task.agent_id
    return replace(
        await permissions.describe_streams(context, fields.get("stream_id")),
        agent_escalation=await permissions.find_agent_escalation(context, agent_id),
        outlasts_recurring_run=await is_in_recurring_run(context),
    )


async def _describe_change(context: RequestContext, arguments: Arguments) -> PermissionRequest:
    """Describe an update or a deletion. A run may change its own scheduled task, except for its budgets and agent."""
    task, request = context.task, PermissionRequest()
    assert task
    stored = await schedules.get_schedule(context.backend.db, arguments["scheduled_task_id"].strip().lower())
    if stored is None or stored.owner != task.owner or stored.state == "deleted":
        return request  # the call raises NotFound
    changes = _get_changes(arguments)
    agent_id = (await Agents(context).get(changes["agent_id"])).id if "agent_id" in changes else None
    if changes.keys() & {"name", "prompt", "stream_id"}:
        stream_id = changes.get("stream_id", stored.definition.stream_id or "").strip() or DEFAULT_STREAM
        request = await permissions.describe_streams(context, stream_id, stored.definition.reply_stream_id)
    if changes.keys() - permissions.UNPRIVILEGED_FIELDS:
        escalation = await permissions.find_agent_escalation(context, agent_id or stored.definition.agent_id)
        request = replace(request, agent_escalation=escalation)
    is_own = stored.id == task.scheduled_task_id
    if not is_own and await is_outside_thread(context, stored.created_by_task_id):
        request = replace(request, outside_thread="scheduled task")
    changes_budget = bool(_BUDGET_FIELDS & changes.keys())
    switches_agent = agent_id not in (None, task.agent_id)
    return replace(
        request,
        bypasses_cost_limit=changes_budget and task.max_cost_usd is not None,
        outlasts_recurring_run=(not is_own or switches_agent or changes_budget) and await is_in_recurring_run(context),
    )


TOOLS = [
    ClientTool(sys_scheduled_task_create, repeatable=True, describe_call=_describe_create, fields=_Options),
    ClientTool(sys_scheduled_task_list, read_only=True, repeatable=True),
    ClientTool(sys_scheduled_task_update, repeatable=True, describe_call=_describe_change, fields=_Changes),
    ClientTool(sys_scheduled_task_delete, describe_call=_describe_change),
]
