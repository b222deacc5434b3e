"""Validation of requests to create or update a scheduled task."""

import asyncio
import dataclasses
from datetime import UTC, datetime

from taskloom.client.schedules.permissions import UNPRIVILEGED_FIELDS
from taskloom.client.tasks.intake import get_default_timezone
from taskloom.client.tasks.isolation import isolate_placement
from taskloom.connections.context import RequestContext
from taskloom.domain.agent import normalize_model_name, normalize_reasoning_effort
from taskloom.domain.cron import parse_timezone
from taskloom.domain.errors import Forbidden, InvalidInput
from taskloom.domain.host import Placement
from taskloom.domain.limits import MAX_TITLE_BYTES, check_text
from taskloom.domain.options import ExecutionOptions, StreamOptions
from taskloom.domain.recurrence import Series, parse_rule
from taskloom.domain.recurrence.series import parse_dtstart
from taskloom.domain.run_options import RunArguments, RunOptions
from taskloom.domain.schedule import ScheduleArguments, ScheduleChangeArguments, ScheduleDefinition, StoredSchedule
from taskloom.domain.task import generate_id, normalize_task_queue
lazy from taskloom.client.hosts import Hosts
lazy from taskloom.client.tasks.service import Tasks
lazy from taskloom.scheduling.temporal_sync import resolve_schedule_queue

_CLONE_SUFFIX = " (copy)"
# Fields whose validity depends on stored agents, prices or streams, or on an agent's checks.
_REFERENCE_FIELDS = {
    "agent_id", "model_override", "fallback_models", "max_cost_usd", "monthly_budget_usd", "allow", "deny", "checks",
    "execution_target", *StreamOptions.model_fields,
}  # fmt: skip


async def plan_series(context: RequestContext, rrule: str, timezone: str | None, dtstart: str | None) -> Series:
    """With no `timezone` and no TZID in `rrule`, the series is in the caller's default time zone."""
    default_timezone = await get_default_timezone(context) if timezone is None else timezone
    # In a thread, because the worst rules take most of a second.
    return await asyncio.to_thread(Series.from_input, rrule, timezone, dtstart, datetime.now(UTC), default_timezone)


async def validate_new(context: RequestContext, fields: ScheduleArguments) -> tuple[ScheduleDefinition, Series]:
    _check_set_by_person(context, fields)
    series = await plan_series(context, fields["rrule"], fields.get("timezone"), fields.get("dtstart"))
    definition = ScheduleDefinition.parse(fields | {"timezone": series.zone.key})
    return await _validate_fields(context, definition, set(ScheduleDefinition.model_fields)), series


async def validate_edit(
    context: RequestContext, stored: StoredSchedule, fields: ScheduleChangeArguments
) -> tuple[ScheduleDefinition, Series]:
    """Validate only the changed fields, so that pausing works after the host or the agent was removed."""
    _check_set_by_person(context, fields)
    new, series = await apply_changes(context, stored, fields)
    return await _validate_fields(context, new, new.get_changed_fields(stored.definition)), series


async def validate_clone(context: RequestContext, source: StoredSchedule) -> ScheduleDefinition:
    """The definition of a copy of `source`. Its other fields were validated when they were stored."""
    if context.task:
        raise Forbidden("A task cannot clone a scheduled task. Create one instead.")
    name = source.definition.name.encode()[: MAX_TITLE_BYTES - len(_CLONE_SUFFIX)].decode(errors="ignore")
    task_queue = await resolve_schedule_queue(context.backend, source)
    return source.definition.model_copy(update={"name": name.rstrip() + _CLONE_SUFFIX, "task_queue": task_queue})


async def apply_changes(
    context: RequestContext, stored: StoredSchedule, fields: ScheduleChangeArguments
) -> tuple[ScheduleDefinition, Series]:
    """The edited definition and its series, which is `stored.series` unless the timing changed."""
    old = stored.definition
    new = old.model_copy(update={**get_implied_changes(old, fields), **_get_implied_timing(old, fields), **fields})
    if _get_timing(new) == _get_timing(old):
        series = stored.series
    else:
        series = await plan_series(context, new.rrule, new.timezone, new.dtstart)
    new.timezone = series.zone.key
    return new, series


def get_implied_changes(old: RunOptions, fields: RunArguments) -> RunArguments:
    """The changes to the execution target of `old` that follow from those in `fields`."""
    implied: RunArguments = {}
    target = fields.get("execution_target", old.execution_target)
    if target != "connected_host" or not fields.get("host_id", old.host_id):
        implied |= {"host_id": None, "workspace": None}
    if target != "managed_sandbox":
        implied["sandbox"] = None
    return implied


def _get_implied_timing(old: ScheduleDefinition, fields: ScheduleChangeArguments) -> ScheduleChangeArguments:
    """A DTSTART line that is pasted with the rule replaces `dtstart`, and `timezone` if it has a TZID."""
    if "rrule" in fields and (rule := parse_rule(fields["rrule"])).start:
        return {"dtstart": None, "timezone": rule.timezone or old.timezone}
    return {}


def _get_timing(definition: ScheduleDefinition) -> tuple[object, ...]:
    rule = parse_rule(definition.rrule)
    return rule, rule.start, rule.timezone, parse_timezone(definition.timezone).key, parse_dtstart(definition.dtstart)


async def _validate_fields(
    context: RequestContext, definition: ScheduleDefinition, changed: set[str]
) -> ScheduleDefinition:
    check_text("prompt", definition.prompt)
    definition.name = " ".join(check_text("name", definition.name, MAX_TITLE_BYTES).split())
    definition.dtstart = (definition.dtstart or "").strip() or None
    _check_change_detection(context, definition, changed)
    await validate_run_options(context, definition, changed)
    return definition


def _check_set_by_person(context: RequestContext, fields: ScheduleArguments | ScheduleChangeArguments) -> None:
    if context.task and "change_detection" in fields:
        raise Forbidden("Only a person sets change_detection. Ask the user to do this with `taskloom schedule`.")


def _check_change_detection(context: RequestContext, definition: ScheduleDefinition, changed: set[str]) -> None:
    source = definition.change_detection
    # The command runs without approval, so a task must neither move it nor direct its output.
    if context.task and source and source.command and changed - UNPRIVILEGED_FIELDS:
        raise Forbidden(
            "That scheduled task runs a change_detection command, so a task may change only its name, state and "
            "timing. Ask the user to do this with `taskloom schedule`."
        )
    if source and source.command and definition.execution_target == "none":
        raise InvalidInput(
            "A change_detection command runs on the execution_target, which is none. "
            "Set that to connected_host or managed_sandbox, or give a url."
        )


async def validate_run_options(context: RequestContext, definition: RunOptions, changed: set[str]) -> None:
    """Normalize `definition` in place, and raise what its `changed` fields would make each run raise."""
    if "model_override" in changed:
        definition.model_override = normalize_model_name(definition.model_override)
    definition.reasoning_effort = normalize_reasoning_effort(definition.reasoning_effort)
    for name in ("host_id", "workspace", "stream_id", "reply_stream_id"):
        setattr(definition, name, (getattr(definition, name) or "").strip() or None)
    if "task_queue" in changed:
        # A task cannot choose a queue, whose workers may have tools that its own worker lacks.
        task_queue = context.task.task_queue if context.task else normalize_task_queue(definition.task_queue)
        definition.task_queue = task_queue or context.task_queue
    if changed & _REFERENCE_FIELDS:
        # Prepare a run's task without storing it, to raise now what each run would raise.
        request = definition.build_task_request()
        owner = dataclasses.replace(context, task=None, call_key=None)  # a run is not a subtask
        prepared = await Tasks(owner).prepare(request, placement=Placement(execution_target="none"))
        definition.agent_id = prepared.record.agent_id
    is_confined = definition.permission_mode == "workspaceWrite"
    if changed & ExecutionOptions.model_fields.keys() or (is_confined and "permission_mode" in changed):
        if definition.workspace and not definition.host_id and definition.execution_target == "connected_host":
            raise InvalidInput(
                "A workspace is a directory on one host, and each run could get another. Give its host_id too."
            )
        placement = await Hosts(context).select_execution_target(
            definition.execution_target, definition.host_id, definition.workspace, definition.sandbox
        )
        if is_confined:
            await Hosts(context).check_confinement(placement)
        if definition.isolation:
            await isolate_placement(context, placement, generate_id())  # only to raise what each run would
        definition.host_id = definition.host_id and placement.host_id  # a name becomes the id; unpinned stays so
