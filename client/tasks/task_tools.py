"""The `subagent_*`, `sys_agent_*` and `task_reply` tools, for agents and for outside planners."""

from contextlib import suppress
from typing import Annotated, Literal

from pydantic import Field

from taskloom.client import taint
from taskloom.client.agents import Agents
from taskloom.client.service import Caller
from taskloom.client.tasks.service import Tasks
from taskloom.client.toolset import ClientTool, drop_unset
from taskloom.connections.context import RequestContext
from taskloom.domain.approval import format_approval_text
from taskloom.domain.base import truncate_text
from taskloom.domain.errors import InvalidInput
from taskloom.domain.options import get_options
from taskloom.domain.permissions import PermissionRequest
from taskloom.domain.state import TaskStatus
from taskloom.domain.task import NewTask, Priority, TaskRecord
from taskloom.domain.tool_defaults import Arguments, JsonObject
from taskloom.store import tasks, threads

WAIT_SECONDS = 50  # for an outside planner, whose MCP client usually gives up on a call after a minute
_SUMMARY_FIELDS = {"id", "title", "status", "parent_id", "cron_expr", "scheduled_at", "error_code"}
_DETAIL_FIELDS = _SUMMARY_FIELDS | {
    "result",
    "output",
    "error",
    "question",
    "artifacts",
    "warnings",
    "checks_passed",
    "waiting_reason",
    "wait_condition",
}
_PERMISSION_FIELDS = {name for name, option in get_options(NewTask).items() if option.grants_access}

Count = Annotated[int, Field(ge=1, le=100)]


async def subagent_create(
    caller: Caller,
    intent: str,
    title: str | None = None,
    delay_seconds: float | None = None,
    cron_expr: str | None = None,
    timezone: str | None = None,
    level: Literal["agent", "instant"] = "agent",
    wait: bool = False,
) -> JsonObject:
    """Start another task. It sees only `intent`, so put all that it needs there.

    `wait` returns its result. `delay_seconds` starts it later; `cron_expr` (five fields, in the IANA `timezone`)
    repeats it. At level `instant` the intent is sent to the user as it is: a reminder.
    """
    if wait and cron_expr:
        raise InvalidInput("A task with cron_expr never ends, so it cannot be waited for. Leave out wait.")
    options = drop_unset(title=title, delay_seconds=delay_seconds, cron_expr=cron_expr, timezone=timezone)
    if wait and caller.task and level == "agent":
        options["notify"] = "none"  # its outcome goes to its parent
    task = await Tasks(caller).create(intent, level=level, idempotency_key=caller.call_key, **options)
    return await _get_task_details(caller, task, wait)


async def subagent_list(caller: Caller, status: TaskStatus | None = None, limit: Count = 20) -> list[JsonObject]:
    """List the user's tasks, newest first. A subtask has its creator as `parent_id`."""
    page = await Tasks(caller).list(status=status, limit=limit, mine=True)
    await taint.propagate_from_tasks(caller, *(task.id for task in page.tasks), titles_only=True)
    return [_serialize_task(task, _SUMMARY_FIELDS) for task in page.tasks]


async def subagent_status(caller: Caller, task_id: str, wait: bool = False) -> JsonObject:
    """Show a task's status, with its result, error or open question. `wait` waits for it to end first."""
    task = await Tasks(caller).get(task_id)
    if wait and caller.task and (task.parent_id != caller.task.id or task.cron_expr):
        raise InvalidInput("You can wait only for a subtask that you created and that does not repeat. Leave out wait.")
    return await _get_task_details(caller, task, wait)


async def subagent_modify(
    caller: Caller,
    task_id: str,
    instruction: str | None = None,
    action: Literal["pause", "resume"] | None = None,
    title: str | None = None,
    priority: Priority | None = None,
    intent: str | None = None,
) -> JsonObject:
    """Give a task a further `instruction`, pause or resume it, or edit it. `intent` changes only before it starts."""
    edits = drop_unset(title=title, priority=priority, intent=intent)
    if not (edits or instruction or action):
        raise InvalidInput("Nothing to change. Give instruction, action, title, priority or intent.")
    if title or intent or instruction:
        await taint.propagate_to_task(caller, task_id, intent=bool(intent))
    if edits:
        await Tasks(caller).update(task_id, **edits)
    if instruction:
        await Tasks(caller).inject(task_id, instruction)
    if action:
        await getattr(Tasks(caller), action)(task_id)
    task = await Tasks(caller).get(task_id)
    await taint.propagate_from_tasks(caller, task.id, titles_only=True)
    return _serialize_task(task, _SUMMARY_FIELDS) | {"accepted": True}


async def subagent_history(caller: Caller, task_id: str, limit: Count = 20) -> list[JsonObject]:
    """Show the last messages of a task's transcript."""
    task = await Tasks(caller).get(task_id)
    messages = await Tasks(caller).last_messages(task.id, limit)
    await taint.propagate_from_tasks(caller, task.id)
    return [
        drop_unset(
            round=message.round,
            role=message.role,
            name=message.name,
            content=truncate_text(message.content or "", 2000),
            calls=[
                truncate_text(call.model_dump_json(include={"name", "arguments"}), 500) for call in message.tool_calls
            ]
            or None,
        )
        for message in messages
    ]


async def subagent_cancel(caller: Caller, task_id: str) -> JsonObject:
    """Cancel a task. A repeating one does not fire again."""
    task = await Tasks(caller).cancel(task_id)
    await taint.propagate_from_tasks(caller, task.id, titles_only=True)
    return {"id": task.id, "title": task.title, "cancelled": True}


async def task_reply(
    caller: Caller, task_id: str, text: str, question_id: str | None = None, note: str | None = None
) -> JsonObject:
    """Pass on the user's answer to a task's open question. An approval needs `question_id`, and "yes" approves."""
    task = await Tasks(caller).reply(task_id, text, question_id=question_id, note=note)
    return {"id": task.id, "answered": True, **task.model_dump(include={"approval", "added_rule"}, exclude_none=True)}


async def sys_agent_list(caller: Caller) -> list[JsonObject]:
    """List the agents that a task or a scheduled task can use."""
    return [agent.model_dump(include={"id", "name", "model"}) for agent in await Agents(caller).list()]


async def sys_agent_get(caller: Caller, agent_id: str) -> JsonObject:
    """Show an agent, given its id or name."""
    agent = await Agents(caller).get(agent_id)
    # A server's address, arguments and headers may hold a key.
    return agent.model_dump(mode="json") | {"mcp_servers": [server.name for server in agent.mcp_servers]}


async def _get_task_details(caller: Caller, task: TaskRecord, wait: bool) -> JsonObject:
    """Only an outside planner waits here. Inside a task the workflow waits, so that no slot is held."""
    if wait and not caller.task:
        with suppress(TimeoutError):
            await Tasks(caller).wait(task.id, timeout=WAIT_SECONDS)
        task = await Tasks(caller).get(task.id)
    await taint.propagate_from_tasks(caller, task.id)
    return _serialize_task(task, _DETAIL_FIELDS, shows_diff=not caller.task)


def _serialize_task(task: TaskRecord, fields: set[str], *, shows_diff: bool = True) -> JsonObject:
    """A task gets no approval's diff, which shows a file that it may not be allowed to read."""
    serialized = task.model_dump(mode="json", include=fields, exclude={"question": {"tool_call_id"}})
    if not shows_diff and task.question and task.question.call and task.question.call.diff:
        call = task.question.call.model_copy(update={"diff": None})
        serialized["question"] |= {"text": format_approval_text(call), "call": call.model_dump(mode="json")}
    return {
        name: value for name, value in serialized.items() if value is not None and (value != [] or name == "output")
    }


async def _get_lineage(context: RequestContext, task: TaskRecord) -> list[TaskRecord]:
    """`task` and those of its ancestors that still exist."""
    parent = await tasks.get_task(context.backend.db, task.parent_id) if task.parent_id else None
    return [task, *(await _get_lineage(context, parent) if parent else ())]


async def is_in_recurring_run(context: RequestContext) -> bool:
    """Whether the calling task is a scheduled or cron run, or a subtask of one at any depth."""
    lineage = await _get_lineage(context, context.task) if context.task else []
    return any(task.is_recurring_run for task in lineage)


async def is_outside_thread(context: RequestContext, creator_task_id: str | None) -> bool:
    """Whether `creator_task_id` is not a task of the calling task's thread. None means that a person is the creator."""
    assert context.task
    db = context.backend.db
    return not (creator_task_id and await threads.are_in_same_thread(db, context.task.id, creator_task_id))


async def _describe_create(context: RequestContext, arguments: Arguments) -> PermissionRequest:
    starts_later = bool(arguments.get("cron_expr") or arguments.get("delay_seconds"))
    return PermissionRequest(outlasts_recurring_run=starts_later and await is_in_recurring_run(context))


async def _describe_change(context: RequestContext, arguments: Arguments) -> PermissionRequest:
    """Describe a modification or a cancellation. A task may always change itself and its descendants."""
    calling_task, target = context.task, await Tasks(context).get(arguments["task_id"])
    assert calling_task
    if any(task.id == calling_task.id for task in await _get_lineage(context, target)):
        return PermissionRequest()
    # An instruction to a task runs with that task's permissions.
    steers = bool(arguments.get("instruction") or arguments.get("intent") or arguments.get("action") == "resume")
    return PermissionRequest(
        outside_thread="task" if await is_outside_thread(context, target.parent_id) else None,
        steers_other_permissions=steers
        and _get_permissions(context, target) != _get_permissions(context, calling_task),
        is_other_owner=target.owner != calling_task.owner,
        outlasts_recurring_run=await is_in_recurring_run(context),
    )


def _get_permissions(context: RequestContext, task: TaskRecord) -> JsonObject:
    # Another queue's workers may have other tools.
    return task.model_dump(include=_PERMISSION_FIELDS) | {
        "task_queue": task.task_queue or context.backend.settings.task_queue
    }


TOOLS = [
    ClientTool(subagent_create, repeatable=True, describe_call=_describe_create),
    ClientTool(subagent_list, read_only=True, repeatable=True),
    ClientTool(subagent_status, read_only=True, repeatable=True),
    ClientTool(subagent_modify, describe_call=_describe_change),
    ClientTool(subagent_history, read_only=True, repeatable=True),
    ClientTool(subagent_cancel, repeatable=True, describe_call=_describe_change),
    ClientTool(sys_agent_list, read_only=True, repeatable=True),
    ClientTool(sys_agent_get, read_only=True, repeatable=True),
]
REPLY = ClientTool(task_reply)  # for outside planners alone: a task must not answer for a person
