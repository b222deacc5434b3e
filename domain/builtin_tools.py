"""The names of the built-in tools, for the layers that cannot import their registry."""

import re
from collections.abc import Iterable

from taskloom.domain.base import truncate_text
from taskloom.domain.errors import InvalidInput
from taskloom.domain.spelling import find_near_miss

BUILTIN_TOOL_NAMES = frozenset({
    "ask_user", "fail_task", "finish_task", "send_message", "read_output", "fetch_url", "remember", "finish_quietly",
    "read_file", "write_file", "edit_file", "list_files", "search_files", "run_command", "attach_file",
    "sleep", "wait_for_event", "load_tools",
    "subagent_create", "subagent_list", "subagent_status", "subagent_modify", "subagent_history", "subagent_cancel",
    "sys_agent_list", "sys_agent_get",
    "sys_scheduled_task_create", "sys_scheduled_task_list", "sys_scheduled_task_update", "sys_scheduled_task_delete",
})  # fmt: skip


def check_tool_names(entries: Iterable[str]) -> None:
    """Reject an entry of an agent's `tools` that misspells a built-in tool. Other names may be the user's own."""
    for entry in map(str.strip, entries):
        if entry.lower() in BUILTIN_TOOL_NAMES or set(entry) & set("*?["):
            continue
        if builtin_name := find_near_miss(entry, BUILTIN_TOOL_NAMES):
            raise InvalidInput(
                f"tools has {truncate_text(entry, 70)!r}, which is not a built-in tool. Did you mean {builtin_name!r}? "
                f"If it is a tool of your own, write it as the glob {truncate_text(entry, 70) + '*'!r}."
            )
        if not BUILTIN_TOOL_NAMES.isdisjoint(re.split(r"[\s,;]+", entry.lower())):
            raise InvalidInput(
                f"tools has {truncate_text(entry, 70)!r} as one name. Give each tool as a separate item."
            )
