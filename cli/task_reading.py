"""The commands that show tasks: lists, one record, its history, its events and its files."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from taskloom.cli.connection import connect_client
from taskloom.cli.output import (
    format_dollars,
    format_local_time,
    format_relative_time,
    print_details,
    print_json,
    print_result,
    print_status,
    print_table,
    print_with_label,
    shorten_id,
    to_single_line,
)
from taskloom.cli.pagination import TaskFilters, list_newest_tasks
from taskloom.cli.parsing import parse_time
from taskloom.cli.session import open_session
from taskloom.cli.task_options import Group, TaskId
from taskloom.cli.typer_helpers import AsJson, async_command
from taskloom.domain.errors import Conflict, NotFound
lazy from taskloom.cli.answers import build_reply_command, format_question, read_answer
lazy from taskloom.cli.follow import TaskFollower, format_call, report_outcome
lazy from taskloom.cli.schedule import find_schedule
lazy from taskloom.domain.base import truncate_text

_MAX_RESULT_CHARS = 500


@async_command
async def list_tasks(
    status: Annotated[str | None, typer.Option("--status", metavar="STATUS", help="Only in this state.")] = None,
    group: Group = None,
    schedule: Annotated[str | None, typer.Option(metavar="ID", help="Only a scheduled task's runs.")] = None,
    parent: Annotated[str | None, typer.Option(metavar="ID", help="Only this task's subtasks.")] = None,
    thread: Annotated[str | None, typer.Option(metavar="ID", help="Only the tasks of this task's thread.")] = None,
    since: Annotated[str | None, typer.Option(metavar="WHEN", help="Such as 2h, 7d or 2031-01-31.")] = None,
    search: Annotated[str | None, typer.Option(metavar="TEXT", help="Only titles that hold this.")] = None,
    mine: Annotated[bool, typer.Option("--mine", help="For an admin: leave out everyone else's.")] = False,
    limit: Annotated[int, typer.Option("--limit", "-n", min=1, metavar="N", help="How many to list.")] = 30,
    as_json: AsJson = False,
) -> None:
    """List tasks, newest first."""
    filters = TaskFilters(
        status=status, group=group, since=None if since is None else parse_time(since), search=search, mine=mine
    )
    async with connect_client(allow_offline=True) as client:
        if parent:
            filters["parent_id"] = (await client.tasks.get(parent)).id
        if thread:
            filters["thread_id"] = (await client.tasks.get(thread)).thread_id
        if schedule:
            filters["scheduled_task_id"] = (await find_schedule(client, schedule)).id
        tasks = await list_newest_tasks(client, limit + 1, **filters)
    if as_json:
        print_json(tasks[:limit])
    else:
        rows = [
            (shorten_id(task.id), task.status.value, format_relative_time(task.created_at), task.title)
            for task in tasks
        ]
        print_table(("id", "status", "created", "title"), rows[:limit], empty="No tasks.")
    if len(tasks) > limit:
        print_status(f"These are the newest {limit}. --limit shows more.")


@async_command
async def show_task(task_id: TaskId, as_json: AsJson = False) -> None:
    """Show a task's state, its open question and its result."""
    async with connect_client(allow_offline=True) as client:
        task = await client.tasks.get(task_id)
    if as_json:
        return print_json(task)
    question = task.question
    wait = task.wait_condition if task.wait_condition and task.wait_condition.kind in ("sleep", "event") else None
    return print_details(
        {
            "id": task.id,
            "title": task.title,
            "status": task.status.value,
            "held up by": task.waiting_reason,
            "waiting for": task.waiting_for,
            "wait": wait.describe() if wait else None,
            "wait ends": wait and wait.deadline,
            "intent": task.intent,
            "model": task.model,
            "fallback models": task.fallback_models,
            "workspace": task.workspace,
            "mode": None if task.permission_mode == "default" else task.permission_mode,
            "allow": "\n".join(task.allow),
            "deny": "\n".join(task.deny),
            "worktree of": task.worktree and f"{task.worktree.checkout}, on the branch {task.worktree.branch}",
            "group": task.group,
            "priority": task.priority or None,
            "parent": task.parent_id,
            "retry of" if task.retry_of else "follows up": task.previous_task_id,
            "next task": task.next_task_id,
            "schedule": task.scheduled_task_id,
            "trigger": task.trigger_id,
            "cron": task.cron_expr and f"{task.cron_expr} ({task.timezone})",
            "created": task.created_at,
            "starts": task.scheduled_at if task.status == "scheduled" else None,
            "finished": task.finished_at,
            "rounds": task.rounds or None,
            "tokens": task.usage.total_tokens or None,
            "cached tokens": task.usage.cached_tokens or None,
            "cost": format_dollars(task.usage.cost_usd),
            "input files": task.file_names,
            "files": [f"{file.name} ({file.size:,} bytes)" for file in task.artifacts],
            question.kind if question else "question": question and question.text,
            "choices": question and question.choices,
            "always allows": question and question.rule,
            "expires": question and format_relative_time(question.expires_at),
            "answer with": question and build_reply_command(task.id, question),
            "error": task.error and f"{task.error_code or task.status}: {task.error}",
            "changed": "\n".join(to_single_line(str(change)) for change in task.file_changes),
            "checks passed" if task.checks_passed else "checks": "\n".join(map(str, task.list_checks())),
            "warnings": "\n".join(task.warnings),
            "result": task.result,
        }
    )


@async_command
async def watch(
    task_id: TaskId, as_json: Annotated[bool, typer.Option("--json", help="Print one JSON event a line.")] = False
) -> None:
    """Follow a task to its end, and print its result. Ctrl-C does not cancel it.

    With no `up`, it starts the servers for the duration.
    """
    async with open_session(may_start=True, creates_tasks=False) as session:
        client = session.client
        task = await client.tasks.get(task_id)
        await session.prepare_resume([task])
        async with session.follow(task_id=task.id):
            if not as_json:
                return report_outcome(
                    await TaskFollower(
                        client, task.id, read_answer if sys.stdin.isatty() else None
                    ).follow_until_terminal()
                )
            async for event in client.tasks.watch(task.id):
                print_json(event.model_dump(mode="json", exclude_none=True), indent=None)
            raise typer.Exit(0 if (await client.tasks.get(task.id)).status == "completed" else 1)


@async_command
async def history(
    task_id: TaskId,
    full: Annotated[bool, typer.Option("--full", help="Do not shorten tools' results.")] = False,
    firing: Annotated[int | None, typer.Option(min=0, metavar="N", help="One of a cron task's runs.")] = None,
    as_json: AsJson = False,
) -> None:
    """Show a task's transcript."""
    async with connect_client(allow_offline=True) as client:
        messages = await client.tasks.history(task_id, firing=firing)
    if as_json:
        return print_json(messages)
    for message in messages:
        details = [
            message.round and f"round {message.round}",
            message.time and format_local_time(message.time),
            message.duration and f"{message.duration:.1f}s",
            message.usage and f"{message.usage.total_tokens:,} tokens",
        ]
        author = to_single_line(" ".join(filter(None, (message.role, message.name or message.model))))
        print_result("  ".join([author, *(detail for detail in details if detail)]))
        text = "" if message.role == "failure" else message.content or ""
        body = [
            *(f"! {attempt}" for attempt in message.failed_attempts),
            truncate_text(text, _MAX_RESULT_CHARS) if message.role == "tool" and not full else text,
            *(f"→ {format_call(call)}" for call in message.tool_calls),
        ]
        print_with_label("    ", "\n".join(filter(None, body)))
    return None if messages else print_status("The task's transcript was not kept.")


@async_command
async def download(
    task_id: TaskId,
    name: Annotated[str | None, typer.Argument(help="One file's name. All of them if unset.")] = None,
    to: Annotated[Path, typer.Option(metavar="DIRECTORY", help="Where to put them.")] = Path(),
    force: Annotated[bool, typer.Option("--force", help="Replace files that exist.")] = False,
) -> None:
    """Save the files that a task attached."""
    async with connect_client(allow_offline=True) as client:
        task = await client.tasks.get(task_id)
        # The model chose these names, so directory components are dropped, and only --force overwrites.
        paths = {
            file_name: to / Path(file_name).name
            for file_name in ([name] if name else [file.name for file in task.artifacts])
        }
        if not paths:
            raise NotFound(f"Task {shorten_id(task.id)} attached no files. Its result is in `taskloom task show`.")
        if not force and (existing := [path for path in paths.values() if path.exists()]):
            raise Conflict(f"{existing[0]} exists. Use --to DIRECTORY, or --force to replace it.")
        for file_name, path in paths.items():
            content = await client.tasks.download(task.id, file_name)
            to.mkdir(parents=True, exist_ok=True)
            path.unlink(missing_ok=True)
            path.write_bytes(content)
            print_result(str(path))


@async_command
async def inbox(as_json: AsJson = False) -> None:
    """List the questions that wait for you."""
    async with connect_client(allow_offline=True) as client:
        tasks = await client.tasks.inbox()
    if as_json:
        return print_json(tasks)
    for task in tasks:
        if question := task.question:
            expiry = format_relative_time(question.expires_at)
            print_result(f"{shorten_id(task.id)}  {to_single_line(task.title)}  (expires {expiry})")
            print_with_label("    ", "\n".join([*format_question(question), build_reply_command(task.id, question)]))
    return None if tasks else print_status("No open questions.")
