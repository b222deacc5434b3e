"""The commands that review and apply an isolated task's changes."""

import sys
from typing import Annotated

import typer

from taskloom.cli.output import (
    escape_control_characters,
    format_count,
    print_json,
    print_result,
    print_status,
    shorten_id,
    to_single_line,
)
from taskloom.cli.session import open_session
from taskloom.cli.task_options import TaskId
from taskloom.cli.typer_helpers import AsJson, async_command
lazy from taskloom.domain.task import TaskRecord

_LINE_COLOURS = {"+": "green", "-": "red", "@": "cyan"}
_MAX_LISTED_CHANGES = 10


@async_command
async def diff(
    task_id: TaskId,
    thread: Annotated[bool, typer.Option("--thread", help="The whole thread's, which `apply` applies.")] = False,
    as_json: AsJson = False,
) -> None:
    """Show what an isolated task changed."""
    async with open_session(may_start=True, creates_tasks=False) as session:
        task = await session.client.tasks.get(task_id)
        changes = await session.client.tasks.diff(task.id, thread=thread)
    if as_json:
        return print_json(changes)
    if not changes.diff:
        print_status("No changes.")
    elif sys.stdout.isatty():
        for line in escape_control_characters(changes.diff).removesuffix("\n").split("\n"):
            typer.secho(line, fg=_LINE_COLOURS.get(line[:1]), bold=line.startswith("diff "))
    else:
        # CRLF is kept, so that it stays a valid patch.
        sys.stdout.write("\r\n".join(map(escape_control_characters, changes.diff.split("\r\n"))))
    if not thread and (task.previous_task_id or task.next_task_id):
        print_status(
            f"Its thread has other tasks. For all their changes: taskloom task diff {shorten_id(task.id)} --thread"
        )
    return None


@async_command
async def apply(task_id: TaskId, as_json: AsJson = False) -> None:
    """Apply an isolated thread's changes to your working tree, or name the conflict and change nothing."""
    async with open_session(may_start=True, creates_tasks=False) as session:
        applied = await session.client.tasks.apply(task_id)
    if as_json:
        return print_json(applied)
    if not applied.file_changes:
        return print_status(f"Nothing to apply: {applied.checkout} has all of the thread's changes.")
    for change in applied.file_changes:
        print_result(to_single_line(str(change)))
    count = format_count(len(applied.file_changes), "file")
    return print_status(f"Changed {count} in {applied.checkout}. Nothing is staged or committed.")


def describe_workspace(task: TaskRecord) -> str:
    """The workspace of `task`, to follow "in"."""
    if not (worktree := task.worktree):
        return task.workspace or ""
    commit = worktree.base_commit[:8]
    return f"a worktree of {worktree.requested_workspace} at commit {commit}, without uncommitted changes"


def print_change_summary(task: TaskRecord) -> None:
    """Print the `file_changes` of the ended `task`, and how to apply them if it is isolated."""
    if not task.file_changes:
        return
    names = [to_single_line(str(change)) for change in task.file_changes[:_MAX_LISTED_CHANGES]]
    if unlisted_count := len(task.file_changes) - len(names):
        names.append(f"and {unlisted_count:,} more")
    print_status(f"Changed: {', '.join(names)}")
    if task.worktree:
        short_id = shorten_id(task.id)
        print_status(f"To review: taskloom task diff {short_id}. To apply: taskloom task apply {short_id}")
