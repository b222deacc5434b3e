"""Adapts the planner's tools for agents: calls go through the permission policy, and waiting holds no slot."""

from pydantic_core import to_json

from taskloom.client.schedules import schedule_tools
from taskloom.client.tasks import task_tools
from taskloom.client.toolset import ClientTool
from taskloom.domain.journal import ToolCall
from taskloom.domain.permissions import PermissionRequest
from taskloom.domain.state import TERMINAL_STATUSES, TaskStatus
from taskloom.domain.tool_defaults import Arguments
from taskloom.domain.wait import SubtaskWait
from taskloom.tools.tool import BuiltinToolContext, Tool, ToolFailure


def _adapt_client_tool(tool: ClientTool) -> Tool:
    async def run(context: BuiltinToolContext, arguments: Arguments) -> object:
        result = await tool.function(context.client.context, **arguments)
        if arguments.get("wait") and (context.is_result_deferred or result["status"] not in TERMINAL_STATUSES):
            return SubtaskWait(task_id=result["id"])
        if arguments.get("wait") and result["status"] != TaskStatus.COMPLETED:
            return ToolFailure(to_json(result).decode())  # so that a finish_task in the same turn does not count
        return result

    async def describe_call(context: BuiltinToolContext, arguments: Arguments) -> PermissionRequest:
        return (
            await tool.describe_call(context.client.context, arguments) if tool.describe_call else PermissionRequest()
        )

    return Tool(
        tool.name,
        tool.description,
        tool.parameters.schema,
        run,
        repeatable=tool.repeatable,
        read_only=tool.read_only and tool.function is not task_tools.subagent_status,  # which may wait
        is_deferred=True,
        may_taint=True,
        everyone=True,
        describe_call=describe_call,
        signature=tool.parameters,
    )


def waits_for_subtask(call: ToolCall) -> bool:
    """Whether `call` may start while the calls before it wait for their subtasks."""
    tool_names = (task_tools.subagent_create.__name__, task_tools.subagent_status.__name__)
    return call.name in tool_names and call.arguments.get("wait") not in (None, False, "false")


TOOLS = [_adapt_client_tool(tool) for tool in (*task_tools.TOOLS, *schedule_tools.TOOLS)]
