"""A scheduled task that a task creates or changes gets no more permissions than that task has."""

from typing import cast

from taskloom.client import taint
from taskloom.connections.context import RequestContext
from taskloom.connections.streams import resolve_stream
from taskloom.domain.agent import DEFAULT_AGENT_ID
from taskloom.domain.agent_permissions import is_within_permissions
from taskloom.domain.errors import Forbidden
from taskloom.domain.permissions import AgentEscalation, PermissionRequest, decide_permission, restrict_permissions
from taskloom.domain.schedule import ScheduleArguments, ScheduleChangeArguments, ScheduleDefinition
from taskloom.domain.task import TaskRecord
from taskloom.store import agents, hosts, threads

# These fields affect only when the owner's prompt runs, so changing them gives the calling task no permission.
UNPRIVILEGED_FIELDS = {"name", "state", "rrule", "timezone", "dtstart"}


async def apply_inherited_fields(context: RequestContext, fields: ScheduleArguments) -> ScheduleArguments:
    """Add the calling task's execution target, streams and `deny` rules to the `fields` of a new scheduled task."""
    task = context.task
    if task is None:
        return fields
    defaults = task.model_dump(include={"execution_target", "stream_id", "reply_stream_id"})
    defaults["deny"] = await _list_deny_rules(context, task, fields["agent_id"])
    defaults["permission_mode"] = "workspaceWrite" if task.permission_mode == "workspaceWrite" else None
    if fields.get("execution_target", task.execution_target) == task.execution_target:
        defaults["sandbox"] = task.sandbox
        if not fields.get("host_id") and (fields.get("workspace") or await _has_custom_workspace(context, task)):
            defaults |= {"host_id": task.host_id, "workspace": task.workspace}
        if task.worktree:
            defaults |= {"workspace": task.worktree.requested_workspace, "isolation": task.isolation}
    return restrict_permission_mode(context, cast(ScheduleArguments, {**defaults, **fields}))


def restrict_permission_mode[T: (ScheduleArguments, ScheduleChangeArguments)](context: RequestContext, fields: T) -> T:
    if context.task is None or "permission_mode" not in fields:
        return fields
    allowed = restrict_permissions(fields["permission_mode"], context.task.permission_mode)
    return fields if allowed == (fields["permission_mode"] or "default") else fields | {"permission_mode": allowed}


async def check_permissions(
    context: RequestContext, definition: ScheduleDefinition, thread_id: str | None = None
) -> None:
    """Raise Forbidden if the runs of `definition`, which continue `thread_id`, would exceed the calling task."""
    task = context.task
    if task is None:
        return
    mode = definition.permission_mode or "default"
    is_mode_allowed = restrict_permissions(mode, task.permission_mode) == mode
    if not (is_mode_allowed and await _can_access_execution_target(context, task, definition)):
        raise Forbidden(
            "That scheduled task would reach files or have permissions that this task does not. "
            "Leave out where it runs, or ask the user to do this with `taskloom schedule`."
        )
    await _check_rules(context, task, definition, thread_id)
    if (definition.task_queue or context.backend.settings.task_queue) != context.task_queue:
        raise Forbidden(
            "That scheduled task is on another task_queue, whose workers may have other tools. "
            "Ask the user to do this with `taskloom schedule`."
        )
    # If the decision is `ask`, the tool call that led here has already been approved.
    request = PermissionRequest(agent_escalation=await find_agent_escalation(context, definition.agent_id))
    decide_permission(request, task.permission_mode).raise_if_denied()


async def find_agent_escalation(context: RequestContext, agent_id: str) -> AgentEscalation | None:
    """None if the agent `agent_id` has no permission that the calling task's agent lacks."""
    task = context.task
    assert task
    if agent_id == task.agent_id:
        return None
    requested = await agents.get_agent(context.backend.db, agent_id)
    current = await agents.get_agent(context.backend.db, task.agent_id)
    if is_within_permissions(requested, current):
        return None
    return AgentEscalation(
        requested_name=requested.name, current_name=current.name, is_current_default=task.agent_id == DEFAULT_AGENT_ID
    )


async def describe_streams(context: RequestContext, *stream_ids: str | None) -> PermissionRequest:
    """Describe sending a scheduled task's messages to `stream_ids`, by which a tainted task could exfiltrate text."""
    task = context.task
    assert task
    own_ids = {task.stream_id, task.reply_target}
    other_ids = {stripped for stream_id in stream_ids if (stripped := (stream_id or "").strip())} - own_ids
    if not (other_ids and await taint.is_tainted(context)):
        return PermissionRequest()
    own_streams = {await resolve_stream(context.backend, context.account, stream_id) for stream_id in own_ids}
    other_streams = {await resolve_stream(context.backend, context.account, stream_id) for stream_id in other_ids}
    return PermissionRequest(is_tainted=True, is_other_stream=not other_streams <= own_streams)


async def _list_deny_rules(context: RequestContext, task: TaskRecord, agent_id: str) -> list[str]:
    """The `deny` rules that work on the agent `agent_id` must have, to keep those of `task` and of its agent."""
    if agent_id == task.agent_id:
        return task.deny
    return [*task.deny, *(await agents.get_agent(context.backend.db, task.agent_id)).deny]


async def _check_rules(
    context: RequestContext, task: TaskRecord, definition: ScheduleDefinition, thread_id: str | None
) -> None:
    agent = await agents.get_agent(context.backend.db, definition.agent_id)
    keeps_deny = set(await _list_deny_rules(context, task, agent.id)) <= {*definition.deny, *agent.deny}
    newest = await threads.get_newest_task(context.backend.db, thread_id) if thread_id else None
    allow = {*definition.allow, *(newest.approved_rules if newest else ())}
    # Outside workspaceWrite, an allowed command is not confined.
    leaves_confinement = task.permission_mode == "workspaceWrite" != definition.permission_mode
    adds_allow = bool(allow or agent.allow) if leaves_confinement else allow - {*task.allow}
    if adds_allow or not keeps_deny:
        raise Forbidden(
            "That scheduled task would lack a deny rule of this task, or have an allow rule that reaches further. "
            "Ask the user to do this with `taskloom schedule`."
        )


async def _can_access_execution_target(
    context: RequestContext, task: TaskRecord, definition: ScheduleDefinition
) -> bool:
    if definition.execution_target == "none":
        return True
    if definition.execution_target == "managed_sandbox":
        return task.execution_target != "none" and definition.sandbox in (None, task.sandbox)
    if definition.host_id is None:
        return task.execution_target == "connected_host" and not await _has_custom_workspace(context, task)
    if definition.host_id != task.host_id:
        return False
    if task.worktree and task.permission_mode != "bypassPermissions":  # its checkout must not change
        return (definition.workspace, definition.isolation) == (task.worktree.requested_workspace, task.isolation)
    # Even a subdirectory of the workspace could be a symlink that leaves it. A shell can reach the whole host.
    if definition.workspace == task.workspace or task.permission_mode == "bypassPermissions":
        return True
    return definition.workspace is None and not await _has_custom_workspace(context, task)


async def _has_custom_workspace(context: RequestContext, task: TaskRecord) -> bool:
    """Whether `task` has a workspace other than the default, which is its host's home directory."""
    if not (task.host_id and task.workspace):
        return False
    host = await hosts.find_host(context.backend.db, task.owner, task.host_id)
    return host is None or host.home != task.workspace
