"""Applying the permission policy to a call of a running task."""

from dataclasses import replace

from taskloom.domain.permissions import Decision, PermissionRequest, decide_permission
from taskloom.domain.rules import Rules
from taskloom.tools.tool import BuiltinToolContext


def get_rules(context: BuiltinToolContext) -> Rules:
    """The rules of the task of `context`, with those of its agent."""
    task, agent = context.task, context.agent
    return Rules(allow=(*agent.allow, *task.allow), deny=(*agent.deny, *task.deny))


def decide_call(context: BuiltinToolContext, tool_name: str, request: PermissionRequest) -> Decision:
    """Decide `request`, a call of `tool_name`, by the mode and the rules of the task of `context`."""
    return decide_permission(replace(request, tool_name=tool_name), context.task.permission_mode, get_rules(context))


def list_denied_paths(context: BuiltinToolContext, tool_name: str) -> list[str]:
    """The patterns of the paths that `tool_name` must leave out of its results in the task of `context`."""
    return [rule.pattern or "**" for rule in get_rules(context).select_deny(tool_name)]
