"""Collecting the facts about a tool call that the permission policy and an approval need."""

from dataclasses import replace

from taskloom.domain import host_call as calls
from taskloom.domain.base import sanitize_text
from taskloom.domain.permissions import PermissionRequest
from taskloom.domain.tool_defaults import Arguments
from taskloom.tools import host_tools
from taskloom.tools.permissions import get_rules
from taskloom.tools.tool import BuiltinToolContext, Tool
lazy from taskloom.domain.rule_matching import CommandTarget, PathTarget

_CHANGE_OPERATIONS: dict[str, type[calls.WriteFile | calls.EditFile]] = {
    host_tools.write_file.name: calls.WriteFile,
    host_tools.edit_file.name: calls.EditFile,
}


async def describe_call(tool: Tool, context: BuiltinToolContext, arguments: Arguments) -> PermissionRequest:
    """Describe the call of `tool` with `arguments`. The host resolves a path only if the decision depends on it."""
    request = await tool.describe_call(context, arguments) if tool.describe_call else PermissionRequest()
    request = replace(request, tool_name=tool.name, tool_requires_approval=tool.approval)
    if request.capability == "shell":
        return replace(request, target=CommandTarget(arguments["command"]))
    if request.capability and _depends_on_resolved_path(context, request):
        inspection = await host_tools.inspect_path(context, calls.InspectPath(path=_get_path(arguments)))
        context.authorized_path = inspection.resolved.path
        return _add_inspection(context, request, inspection)
    return request


async def preview_file_call(
    context: BuiltinToolContext, request: PermissionRequest, arguments: Arguments
) -> tuple[PermissionRequest, str | None]:
    """`request` with its path resolved, and for a write or an edit that could be applied, its masked diff."""
    operation_type = _CHANGE_OPERATIONS.get(request.tool_name)
    operation = calls.InspectPath(path=_get_path(arguments), change=operation_type and operation_type(**arguments))
    inspection = await host_tools.inspect_path(context, operation)
    return _add_inspection(context, request, inspection), inspection.diff and sanitize_text(
        context.mask_secrets(inspection.diff)
    )


def _get_path(arguments: Arguments) -> str:
    return arguments.get("path") or "."


def _depends_on_resolved_path(context: BuiltinToolContext, request: PermissionRequest) -> bool:
    rules, name = get_rules(context), request.tool_name
    may_need_allow = not request.is_sandboxed and (request.capability == "write" or request.is_hidden_path)
    relevant_rules = [*rules.select_deny(name), *(rules.select_allow(name) if may_need_allow else ())]
    return _is_confined_write(context, request) or any(rule.pattern for rule in relevant_rules)


def _is_confined_write(context: BuiltinToolContext, request: PermissionRequest) -> bool:
    is_confined = context.task.permission_mode == "workspaceWrite" and not request.is_sandboxed
    return is_confined and request.capability == "write"


def _add_inspection(
    context: BuiltinToolContext, request: PermissionRequest, inspection: calls.PathInspection
) -> PermissionRequest:
    return replace(
        request,
        target=PathTarget(inspection.resolved, inspection.unresolved, is_write=request.capability == "write"),
        changes_git_control_file=inspection.is_git_control_file and _is_confined_write(context, request),
    )
