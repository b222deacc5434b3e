"""Asking for a call's approval, and binding the call to the arguments that the approval showed."""

import asyncio
import json
from contextlib import suppress

from taskloom.agent.call_description import describe_call, preview_file_call
from taskloom.domain import limits
from taskloom.domain.approval import ApprovalCall, format_approval_text, is_approval_granted
from taskloom.domain.errors import Forbidden, InvalidInput, Unavailable
from taskloom.domain.journal import AnswerEntry, ToolCall
from taskloom.domain.permissions import Decision, PermissionRequest, build_narrow_rule
from taskloom.domain.tool_defaults import Arguments, JsonObject, find_defaults, restore_defaults
from taskloom.domain.wait import ApprovalWait
from taskloom.store.database import DatabaseUnavailableError
from taskloom.tools.core import ask_user
from taskloom.tools.permissions import decide_call, get_rules
from taskloom.tools.tool import BuiltinToolContext, Tool

_MAX_INLINE_COMMAND_CHARS = 2000  # a longer command is parsed in a thread


async def authorize_call(tool: Tool, call: ToolCall, context: BuiltinToolContext) -> Arguments | ApprovalWait:
    """The validated arguments with which `call` may run, or the approval to wait for. Raises Forbidden."""
    # A denial, and the arguments that were shown, stand even if the call would need no approval by now.
    approval = context.answer if context.answer and _answers_approval(context.answer, tool) else None
    if approval and not is_approval_granted(approval.content):
        reason = f"The user said: {approval.content}" if approval.content else "Nobody answered in time."
        raise Forbidden(f"The call was not approved, so it did not run. {reason}")
    arguments: Arguments | None
    if approval and approval.call:
        arguments = _bind_approved_arguments(tool, call.arguments, approval.call)
    else:
        arguments = tool.validate_arguments(call.arguments)
    if arguments is None:
        return _build_approval_wait(tool, call, context)
    request = await describe_call(tool, context, arguments)
    decision = await _decide_request(context, request, arguments)
    decision.raise_if_denied()  # an approval does not override a denial
    approved_diff = approval.call.diff if approval and approval.call else None
    if approved_diff is None and (approval or decision.effect == "allow"):
        return arguments
    request, diff = await _preview_call(context, request, arguments)
    # The file may have changed while the approval was open. A change that no longer applies fails by itself.
    if approved_diff is not None and (not diff or _list_changed_lines(diff) == _list_changed_lines(approved_diff)):
        return arguments
    rule = None
    if not context.task.trigger_id:  # an outside payload steers that thread
        rule = await asyncio.to_thread(build_narrow_rule, request, context.task.permission_mode, get_rules(context))
    return _build_approval_wait(tool, call, context, diff, rule)


async def _decide_request(context: BuiltinToolContext, request: PermissionRequest, arguments: Arguments) -> Decision:
    if request.capability == "shell" and len(arguments["command"]) > _MAX_INLINE_COMMAND_CHARS:
        return await asyncio.to_thread(decide_call, context, request.tool_name, request)
    return decide_call(context, request.tool_name, request)


async def _preview_call(
    context: BuiltinToolContext, request: PermissionRequest, arguments: Arguments
) -> tuple[PermissionRequest, str | None]:
    """An approval does without a diff if the host is offline or too old, or would refuse the path."""
    try:
        if request.capability in ("read", "write"):
            return await preview_file_call(context, request, arguments)
    except DatabaseUnavailableError:
        raise
    except InvalidInput, Unavailable:
        pass
    return request, None


def _list_changed_lines(diff: str) -> list[str]:
    return [line for line in diff.split("\n") if line.startswith(("+", "-"))]


def _answers_approval(answer: AnswerEntry, tool: Tool) -> bool:
    """An approval that version 1 opened has no `call`. Its only plain questions came from `ask_user`."""
    return answer.call is not None or (tool is not ask_user and answer.actor != "temporal")


def _bind_approved_arguments(tool: Tool, sent: JsonObject, approved: ApprovalCall) -> Arguments | None:
    """None if the tool has changed so that it cannot run with exactly `approved.arguments`."""
    restored = restore_defaults(sent, approved.arguments, tool.resolve_arguments(sent).displayed)
    with suppress(InvalidInput):
        resolved = tool.resolve_arguments(restored)
        has_same_defaults = find_defaults(sent, resolved.displayed) == find_defaults(sent, approved.arguments)
        if approved.tool == tool.name and has_same_defaults:
            return resolved.values
    return None


def _build_approval_wait(
    tool: Tool, call: ToolCall, context: BuiltinToolContext, diff: str | None = None, rule: str | None = None
) -> ApprovalWait:
    arguments = tool.resolve_arguments(call.arguments).displayed
    limits.check_size("call, which a person must read to approve it,", json.dumps(arguments, ensure_ascii=False))
    approval_call = ApprovalCall(tool=tool.name, arguments=arguments, diff=diff)
    if tool.uses_host:
        approval_call.host, approval_call.workspace = context.task.host_id, context.task.workspace
    return ApprovalWait(text=format_approval_text(approval_call), call=approval_call, rule=rule)
