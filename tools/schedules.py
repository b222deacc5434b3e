"""The tools with which a scheduled run keeps notes for the next run, or ends without a message."""

from taskloom.domain.base import sanitize_text
from taskloom.domain.errors import Conflict
from taskloom.domain.limits import check_text
from taskloom.domain.schedule import MAX_NOTES_BYTES
from taskloom.domain.task import TaskRecord
from taskloom.store import schedule_runs, threads
from taskloom.tools.tool import BuiltinToolContext, Finish, Tool, builtin_tool


def _is_scheduled_run(task: TaskRecord) -> bool:
    return task.scheduled_task_id is not None and task.depth == 0


@builtin_tool(repeatable=True, is_available=_is_scheduled_run)
async def remember(notes: str, context: BuiltinToolContext) -> str:
    """Leave notes for the next run, such as what you have reported. They replace the earlier notes."""
    if notes := sanitize_text(notes).strip():
        check_text("note", notes, MAX_NOTES_BYTES)
    if not await schedule_runs.save_notes(context.client.backend.db, context.task_id, notes):
        raise Conflict("This run has been closed, so its notes cannot be stored. Go on without them.")
    return "Noted. The next run sees this if this run succeeds."


@builtin_tool(repeatable=True, is_available=_is_scheduled_run)
async def finish_quietly(context: BuiltinToolContext) -> Finish:
    """End this run as a success and send no message. Use it when there is nothing new to report."""
    # A follow-up has its run's tools, so that the cached prompt prefix stays valid.
    if await threads.is_schedule_follow_up(context.client.backend.db, context.task_id):
        raise Conflict("This is not a scheduled run: the user sent a message and expects a reply. Answer it.")
    return Finish("Nothing to report.", quiet=True)


TOOLS: list[Tool] = [remember, finish_quietly]
