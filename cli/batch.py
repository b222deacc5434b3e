"""Batches: creating many tasks, a progress bar while they run, and exporting their results."""

import io
import json
import shlex
import sys
from collections import Counter
from pathlib import Path
from typing import Annotated, cast
lazy import asyncio
lazy import secrets

import typer
lazy from rich.console import Console
lazy from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeRemainingColumn

from taskloom.cli.connection import connect_client
from taskloom.cli.output import format_count, print_json, print_result, print_status, shorten_id, to_single_line
from taskloom.cli.pagination import list_newest_tasks
from taskloom.cli.session import Session, open_session
from taskloom.cli.task_options import IdempotencyKey, LimitFields, TaskFields, parse_limit_options, parse_task_options
from taskloom.cli.text_input import read_text_argument
from taskloom.cli.typer_helpers import async_command, with_option_groups
from taskloom.domain.errors import InvalidInput, NotFound, TaskloomError
lazy from taskloom.cli.batch_file import BatchLine, locate_errors, read_batch
lazy from taskloom.cli.batch_inputs import read_glob_batch, read_table_batch
lazy from taskloom.cli.batch_keys import derive_line_keys, find_existing_tasks
lazy from taskloom.client.files import check_sources
lazy from taskloom.domain.export import SUCCESSOR_KEY
lazy from taskloom.domain.task import NewTaskArguments, TaskRecord
lazy from taskloom.settings import Settings

_LOCALLY_CHECKED_FIELDS = ("intent", "title", "metadata", "priority", "delay_seconds", "files")

JsonLines = Annotated[bool, typer.Option("--json", help="Print each task as one line of JSON.")]


@with_option_groups(limits=parse_limit_options, fields=parse_task_options)
@async_command
async def batch(
    sources: Annotated[
        list[str], typer.Argument(metavar="FILE|INTENT", help="A file, or with --input-glob the intent; - reads stdin.")
    ],
    limits: LimitFields,
    fields: TaskFields,
    input_glob: Annotated[
        str | None, typer.Option(metavar="PATTERN", help="A task for each matching file, as in 'inbox/*'.")
    ] = None,
    template: Annotated[
        str | None, typer.Option(metavar="TEXT", help="A task for each row of FILE, as in 'Classify {subject}'.")
    ] = None,
    sheet: Annotated[str | None, typer.Option(metavar="NAME", help="The sheet that has the rows.")] = None,
    detach: Annotated[bool, typer.Option("--detach", "-d", help="Print the group's name and return.")] = False,
    idempotency_key: IdempotencyKey = None,
    as_json: JsonLines = False,
) -> None:
    """Run a task in this directory for each line, row or file.

    FILE has one intent or one JSON task a line or, with --template, is a CSV file or a spreadsheet.
    Shows a progress bar, prints each outcome, and exits with 0 only if all completed. Ctrl-C does not cancel them.
    """
    batch_key = (idempotency_key or "").strip() or f"batch-{secrets.token_hex(6)}"
    group = batch_key if (named_group := fields.get("group")) is None else named_group
    options = {**fields, **limits, "group": group}
    check_sources(fields.get("files", []))
    lines = await _read_lines(sources, input_glob, template, sheet, options)
    async with open_session(
        may_start=not detach, model=limits.get("model"), fallback_models=fields.get("fallback_models")
    ) as session:
        existing = await find_existing_tasks(session.client, group, batch_key, lines) if idempotency_key else {}
        requests = _build_requests(session, lines, options, existing)
        await _validate_requests(session, requests)
        existing_note = f" {len(existing):,} already created, with the options given then." if existing else ""
        print_status(f"Group {group}: {format_count(len(lines), 'task')}.{existing_note}")
        await _print_endpoints(session, [request for _, request in requests])
        task_ids = {task.id for task in existing.values()}
        keys = derive_line_keys(batch_key, lines)
        try:
            shared_ids = await session.client.files.resolve(fields.get("files", []) if requests else [], batch_key)
            with _create_progress_bar() as bar:
                for line, request in bar.track(requests, description="Creating"):
                    if shared_ids:
                        request["files"] = [*shared_ids, *cast(list[str], line.fields.get("files", []))]
                    with locate_errors(line.location):
                        task = await session.client.tasks.create(idempotency_key=keys[line.number], **request)
                    task_ids.add(task.id)
        except asyncio.CancelledError, TaskloomError:
            print_status(f"Stopped after creating {len(task_ids):,} of {format_count(len(lines), 'task')}.")
            print_status(f"To create the rest, repeat the command with: --idempotency-key {shlex.quote(batch_key)}")
            _print_group_commands(session, group)
            raise
        return print_result(group) if detach else await _wait_for_tasks(session, group, task_ids, as_json)


@async_command
async def wait(
    group: Annotated[str, typer.Option(metavar="NAME", help="The name of the batch.")], as_json: JsonLines = False
) -> None:
    """Wait for a batch, with a progress bar, and print each outcome.

    With no `up`, it starts the servers for the duration, and so resumes the batch.
    """
    async with open_session(may_start=True, creates_tasks=False) as session:
        if not (tasks := await list_newest_tasks(session.client, group=group, mine=True)):
            raise NotFound(f"You have no tasks in the group {group!r}. Check its name.")
        await session.prepare_resume(tasks)
        await _wait_for_tasks(session, group, {task.id for task in tasks}, as_json)


@async_command
async def export(group: Annotated[str, typer.Option(metavar="NAME", help="The name of the batch.")]) -> None:
    """Write a batch as CSV, in the order of its input, with a column for each field of the output."""
    async with connect_client(allow_offline=True) as client:
        content = await client.tasks.export(group)
    if sys.stdout.isatty():
        print_result(content.decode("utf-8-sig").rstrip())
    else:
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(encoding="utf-8")  # whatever the locale
        sys.stdout.write(content.decode())


async def _read_lines(
    sources: list[str], input_glob: str | None, template: str | None, sheet: str | None, options: dict[str, object]
) -> list[BatchLine]:
    if len(sources) > 1:
        raise InvalidInput(
            f"Expected one FILE or INTENT, but got {len(sources):,}. Quote the pattern and the intent, so that the "
            "shell does not expand them: --input-glob 'inbox/*' 'Classify it'."
        )
    if template is not None:
        if input_glob is not None:
            raise InvalidInput("Give either --input-glob or --template.")
        return await read_table_batch(Path(sources[0]), read_text_argument(template), sheet, options)
    if sheet is not None:
        raise InvalidInput("--sheet needs --template.")
    if input_glob is not None:
        return read_glob_batch(input_glob, read_text_argument(sources[0]), options)
    return read_batch(Path(sources[0]), options)


def _build_requests(
    session: Session, lines: list[BatchLine], options: dict[str, object], existing: dict[int, TaskRecord]
) -> list[tuple[BatchLine, NewTaskArguments]]:
    """A request for each line with no `existing` task. It names the next existing one, which orders the export."""
    requests, successor = [], None
    for line in reversed(lines):
        if line.number in existing:
            successor = existing[line.number]
            continue
        request = session.add_workspace(cast(NewTaskArguments, options | line.fields))
        if successor:
            request["metadata"] = {**request.get("metadata", {}), SUCCESSOR_KEY: successor.thread_id}
        requests.append((line, request))
    return requests[::-1]


async def _validate_requests(session: Session, requests: list[tuple[BatchLine, NewTaskArguments]]) -> None:
    """Have the server check each distinct set of options once."""
    checked_options = set()
    for line, request in requests:
        options = json.dumps(request | dict.fromkeys(_LOCALLY_CHECKED_FIELDS), sort_keys=True)
        if options not in checked_options:
            with locate_errors(line.location):
                await session.client.tasks.validate(**request | {"files": []})
            checked_options.add(options)


async def _print_endpoints(session: Session, requests: list[NewTaskArguments]) -> None:
    """Name each model that `requests` use. Precedence: the request's, its agent's, the server's."""
    default = Settings.from_runtime(session.runtime).get_default_model() if session.runtime else None
    agent_ids = {request.get("agent_id", "default") for request in requests if not request.get("model")}
    models = {(await session.client.agents.get(agent_id)).model or default for agent_id in agent_ids}
    models |= {request["model"] for request in requests if request.get("model")}
    for model in sorted(model or "the default model" for model in models):
        session.print_endpoint(model)


async def _wait_for_tasks(session: Session, group: str, task_ids: set[str], as_json: bool) -> None:
    outcomes: Counter[str] = Counter()
    warned_count = 0
    async with session.follow(group=group):
        try:
            with _create_progress_bar() as bar:
                bar_id = bar.add_task("Running", total=len(task_ids))
                async for task in session.client.tasks.as_completed(group):
                    if task.id not in task_ids:
                        continue
                    outcomes[task.status] += 1
                    warned_count += bool(task.warnings)
                    if as_json:
                        print_json(task, indent=None)
                    else:
                        file_name = f"{task.file_names[-1]}: " if task.title in task.file_names else ""
                        summary = to_single_line(file_name + (task.error or task.result or ""))
                        print_result(f"{shorten_id(task.id)}  {task.status:9}  {summary}")
                        for warning in task.warnings:
                            print_status(f"{shorten_id(task.id)}  {'warning':9}  {warning}")
                    bar.update(bar_id, advance=1, description=_format_outcome_counts(outcomes))
                    if outcomes.total() == len(task_ids):
                        break
        except asyncio.CancelledError:
            unfinished_count = len(task_ids) - outcomes.total()
            print_status(f"Interrupted with {unfinished_count:,} of {format_count(len(task_ids), 'task')} unfinished.")
            _print_group_commands(session, group)
            raise
        warning_note = f" {warned_count:,} with warnings." if warned_count else ""
        print_status(f"{_format_outcome_counts(outcomes)}.{warning_note}")
        raise typer.Exit(0 if outcomes["completed"] == len(task_ids) else 1)


def _print_group_commands(session: Session, group: str) -> None:
    state = "the next `taskloom up` runs them" if session.is_on_demand else "they keep running"
    print_status(f"The group's unfinished tasks are not cancelled: {state}.")
    print_status(
        f"To {'resume' if session.is_on_demand else 'follow'} them: taskloom task wait --group {shlex.quote(group)}"
    )
    print_status(f"To cancel them: taskloom task cancel --group {shlex.quote(group)}")


def _format_outcome_counts(outcomes: Counter[str]) -> str:
    return ", ".join(f"{count:,} {status}" for status, count in outcomes.most_common())


def _create_progress_bar() -> Progress:
    console = Console(stderr=True)
    columns = (BarColumn(30), MofNCompleteColumn(), TimeRemainingColumn(), "{task.description}")
    return Progress(
        *columns, console=console, transient=True, disable=not console.is_terminal, redirect_stdout=sys.stdout.isatty()
    )
