"""Validates a request for a task, and builds its record with every default filled in."""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import TypedDict

from taskloom.client.files import Files
from taskloom.client.tasks.isolation import isolate_placement
from taskloom.client.tasks.output_validation import normalize_output_schema
from taskloom.connections.context import RequestContext
from taskloom.domain import cron, limits
from taskloom.domain.agent import normalize_model_name
from taskloom.domain.checks import Check
from taskloom.domain.errors import Forbidden, InvalidInput
from taskloom.domain.host import Placement
from taskloom.domain.options import get_options
from taskloom.domain.state import StatusEntry, TaskStatus
from taskloom.domain.task import (
    DEFAULT_STREAM,
    NewTask,
    TaskRecord,
    generate_id,
    get_workflow_id,
    normalize_task_queue,
    validate_new_task,
)
from taskloom.llm import prices
from taskloom.settings import DEFAULT_MODEL, Settings
from taskloom.store import accounts, agents, tasks
lazy from taskloom.client.agents import Agents
lazy from taskloom.client.hosts import Hosts
lazy from taskloom.connections.streams import resolve_stream
lazy from taskloom.llm.dialect import require_web_search


class RecordFields(TypedDict, total=False, closed=True):
    """The fields of `TaskRecord` that the server sets and no caller may send."""

    id: str
    scheduled_task_id: str
    trigger_id: str | None
    retry_of: str
    thread_id: str
    retries_recurring_run: bool
    depth: int
    reasoning_effort: str | None
    instructions: str | None
    approved_rules: list[str]


@dataclass
class PreparedTask:
    record: TaskRecord
    streams: tuple[list[str], list[str]]  # [owner, name] for questions, and for results


async def prepare_task(
    context: RequestContext, new: NewTask, placement: Placement | None, record_fields: RecordFields
) -> PreparedTask:
    """Build the record for `new`. `record_fields` override every other value."""
    settings, now = context.backend.settings, datetime.now(UTC)
    validate_new_task(new)
    output_schema = None if new.output_schema is None else await normalize_output_schema(new.output_schema)
    timezone = cron.parse_timezone(new.timezone or await get_default_timezone(context)).key
    inherited: dict[str, object] = {}
    if parent := context.task:
        new, placement = await _build_subtask_request(context, new, parent), get_placement(parent)
        inherited = parent.model_dump(include={"reasoning_effort", "cost_limit_source", "trigger_id"})
        inherited |= {"parent_id": parent.id, "depth": parent.depth + 1}
        agent = await agents.get_agent(context.backend.db, parent.agent_id)
    else:
        agent = await Agents(context).get(new.agent_id)
    model = normalize_model_name(new.model) or agent.model or settings.model
    fallback_models = (agent.fallback_models if new.fallback_models is None else new.fallback_models) or ()
    for name in (model or DEFAULT_MODEL, *fallback_models) if new.level == "agent" else ():
        if new.max_cost_usd:
            prices.require_price(settings, name)
        if agent.web_search:
            require_web_search(settings, name)
    if new.level == "instant":
        placement, model = Placement(execution_target="none"), None
    placement = placement or await Hosts(context).select_execution_target(
        new.execution_target, new.host_id, new.workspace, new.sandbox
    )
    if new.permission_mode == "workspaceWrite" and not context.task:
        await Hosts(context).check_confinement(placement)
    stream_id, reply_stream_id = (
        _normalize_whitespace(new.stream_id) or DEFAULT_STREAM,
        _normalize_whitespace(new.reply_stream_id),
    )
    question_stream = await resolve_stream(context.backend, context.account, stream_id)
    result_stream = (
        await resolve_stream(context.backend, context.account, reply_stream_id) if reply_stream_id else question_stream
    )
    scheduled_at = _get_first_start_time(new, timezone, now)
    status = TaskStatus.SCHEDULED if scheduled_at else TaskStatus.PENDING
    task_id = record_fields.get("id") or generate_id()
    agent_checks = [] if parent or record_fields.get("depth") or new.level == "instant" else agent.checks
    _validate_checks(new, agent_checks, placement)
    # An instant task has no execution target, and neither has the trial run that validates a scheduled task.
    if new.isolation and not placement.worktree and placement.execution_target == new.execution_target:
        placement = await isolate_placement(context, placement, task_id)
    resolved = {
        "agent_checks": agent_checks,
        "id": task_id,
        "workflow_id": context.workflow_id or get_workflow_id(task_id),
        "owner": context.account.id,
        "title": _normalize_whitespace(new.title),
        "titled": bool(_normalize_whitespace(new.title) or _normalize_whitespace(new.group)),
        "file_names": await Files(context).get_names(new.files),
        "group": _normalize_whitespace(new.group),
        "agent_id": agent.id,
        "model": model,
        "stream_id": stream_id,
        "reply_stream_id": reply_stream_id,
        "cron_expr": _normalize_whitespace(new.cron_expr),
        "timezone": timezone,
        "output_schema": output_schema,
        "task_queue": normalize_task_queue(new.task_queue) or context.task_queue,
        **_get_setting_defaults(new, settings),
        "status": status,
        "status_log": [StatusEntry(timestamp=now, status=status, actor=context.account.name, reason="Created")],
        "scheduled_at": scheduled_at,
        "created_at": now,
        "updated_at": now,
    }
    record = TaskRecord.model_validate(dict(new) | dict(placement) | resolved | inherited | record_fields)
    return PreparedTask(record, (list(question_stream), list(result_stream)))


async def get_default_timezone(context: RequestContext) -> str:
    """The calling task's time zone, or else the account's, read from its row because a client may be long-lived."""
    if context.task:
        return context.task.timezone
    return (await accounts.get_account(context.backend.db, context.account.id) or context.account).timezone


def get_placement(task: TaskRecord) -> Placement:
    return Placement(**{name: getattr(task, name) for name in Placement.model_fields})


def _validate_checks(new: NewTask, agent_checks: list[Check], placement: Placement) -> None:
    if new.checks and new.level == "instant":
        raise InvalidInput("An instant task has no work to check. Remove checks.")
    is_offline = placement.execution_target == "connected_host" and placement.host_id is None
    command_check = next((check for check in (*agent_checks, *new.checks) if check.command), None)
    if command_check and (is_offline or new.execution_target == "none"):
        cause = "you have no host online. Run `taskloom host`" if is_offline else "execution_target is none. Change it"
        raise InvalidInput(f"The check {command_check} needs a shell, but {cause}, or remove the check.")


def _normalize_whitespace(text: str | None) -> str | None:
    return " ".join((text or "").split()) or None


def _get_first_start_time(new: NewTask, timezone: str, now: datetime) -> datetime | None:
    if new.cron_expr is not None:
        return cron.get_next_occurrence(new.cron_expr, timezone, now)
    return now + timedelta(seconds=new.delay_seconds) if new.delay_seconds else None


async def _build_subtask_request(context: RequestContext, new: NewTask, parent: TaskRecord) -> NewTask:
    if parent.depth >= limits.MAX_SUBTASK_DEPTH:
        raise Forbidden(f"Subtasks go no more than {limits.MAX_SUBTASK_DEPTH} levels deep. Do this part yourself.")
    if await tasks.count_task_tree(context.backend.db, parent.id) >= limits.MAX_SUBTASKS:
        raise Forbidden(f"One task has at most {limits.MAX_SUBTASKS} subtasks in all. Do this part yourself.")
    return parent.build_subtask_request(new)


def _get_setting_defaults(new: NewTask, settings: Settings) -> dict[str, object]:
    return {
        name: getattr(settings, option.default_setting)
        for name, option in get_options(NewTask).items()
        if option.default_setting and getattr(new, name) is None
    }
