"""The journal entries with which a follow-up continues its thread's transcript."""

from collections.abc import Sequence
from datetime import datetime, timedelta

from taskloom.domain import cron
from taskloom.domain.content import Content, TextPart
from taskloom.domain.journal import AssistantEntry, CallStartedEntry, JournalEntry, ToolCall, ToolResultEntry, UserEntry
from taskloom.domain.state import TaskStatus
from taskloom.domain.task import TaskRecord

NOT_RUN_MESSAGE = "Not run: the task ended while this call was waiting."
SUBTASK_NOT_AWAITED_MESSAGE = (
    "Not run to completion: the task ended while this call was open. Its subtask may have done some or all of its "
    "work. Check that before you repeat it."
)
INTERRUPTED_MESSAGE = "Error: Outcome unknown: the task ended during this call. It may or may not have taken effect."
_CLOCK_TOLERANCE = timedelta(minutes=5)  # until then, the start time in the system prompt is accurate enough


def build_intent_entry(task: TaskRecord) -> UserEntry:
    """The message with which `task` addresses the model. Its `time` is the task's start time."""
    return UserEntry(kind="intent", content=task.intent, time=task.started_at or task.created_at)


def format_start_time(time: datetime, timezone: str) -> str:
    """`time` in `timezone`, worded for the model."""
    return f"{time.astimezone(cron.parse_timezone(timezone)):%A %Y-%m-%d at %H:%M} ({timezone})"


def build_follow_up_entry(task: TaskRecord, preamble: str | None, thread_started_at: datetime) -> UserEntry:
    """The message of the follow-up `task`, after `preamble`. It has the time, which the system prompt cannot update."""
    notes = [preamble] if preamble else []
    if task.created_at - thread_started_at > _CLOCK_TOLERANCE:
        notes.insert(0, f"[Sent on {format_start_time(task.created_at, task.timezone)}.]")
    content: Content = build_intent_entry(task).content
    if prefix := "".join(f"{note}\n\n" for note in notes):
        content = prefix + content if isinstance(content, str) else [TextPart(text=prefix), *content]
    return UserEntry(kind="follow_up", content=content)


def close_open_calls(task: TaskRecord, entries: Sequence[JournalEntry]) -> list[ToolResultEntry]:
    """A result for each call that the ended `task` left open. `entries` are its newest turn and those after it."""
    closed_ids = {entry.tool_call_id for entry in entries if isinstance(entry, ToolResultEntry)}
    started_ids = {entry.tool_call_id for entry in entries if isinstance(entry, CallStartedEntry)}
    calls = [call for entry in entries if isinstance(entry, AssistantEntry) for call in entry.tool_calls]
    open_calls = [call for call in calls if call.id not in closed_ids]
    was_running = any(entry.status is TaskStatus.RUNNING for entry in task.status_log[-2:-1])
    if was_running and open_calls and started_ids <= closed_ids:
        started_ids.add(open_calls[0].id)  # a repeatable call starts with no entry
    return [
        ToolResultEntry(
            tool_call_id=call.id,
            tool_name=call.name,
            content=INTERRUPTED_MESSAGE if call.id in started_ids else _describe_waiting_call(call),
            is_error=call.id in started_ids,
        )
        for call in open_calls
    ]


def _describe_waiting_call(call: ToolCall) -> str:
    """`subagent_create` is the only call that has had an effect by the time it waits."""
    has_subtask = call.name == "subagent_create" and call.arguments.get("wait")
    return SUBTASK_NOT_AWAITED_MESSAGE if has_subtask else NOT_RUN_MESSAGE
