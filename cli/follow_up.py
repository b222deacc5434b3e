"""Continuing a thread from the command line: `task follow-up` and `run --continue`."""

from typing import Annotated, cast

import typer

from taskloom.cli.output import print_json, print_result, print_status, shorten_id, to_single_line
from taskloom.cli.session import Session, open_session
from taskloom.cli.task_options import IdempotencyKey, InputFiles, LimitFields, TaskId, parse_limit_options
from taskloom.cli.text_input import read_text_argument
from taskloom.cli.typer_helpers import AsJson, async_command, with_option_groups
from taskloom.domain.errors import InvalidInput, NotFound
lazy from taskloom.cli.follow import follow_task, report_outcome
lazy from taskloom.domain.task import FollowUpArguments, FollowUpOptions, NewTaskArguments, TaskRecord

_DIRECTORY_FIELDS = {"workspace", "host_id", "timezone"}  # they select the thread, or have an implicit value


@with_option_groups(limits=parse_limit_options)
@async_command
async def follow_up(
    task_id: TaskId,
    text: Annotated[list[str], typer.Argument(metavar="TEXT", help="The next message; - reads stdin.")],
    limits: LimitFields,
    files: InputFiles = None,
    wait: Annotated[bool, typer.Option("--wait", help="Follow it as `run` does. Needs no `up`.")] = False,
    idempotency_key: IdempotencyKey = None,
    as_json: AsJson = False,
) -> None:
    """Continue an ended task's thread in a new task, and print its id."""
    message = read_text_argument(" ".join(text))
    async with open_session(may_start=wait, model=limits.get("model")) as session:
        task = await session.client.tasks.follow_up(
            task_id, message, idempotency_key=idempotency_key, files=files or [], **limits
        )
        await _follow_or_print(session, task, wait=wait, as_json=as_json)


async def continue_directory_thread(request: NewTaskArguments, *, wait: bool, as_json: bool) -> None:
    """Follow up the latest thread in the directory of `request`, with its intent as the text."""
    changes = {name: value for name, value in request.items() if name in FollowUpOptions.model_fields}
    if fixed_names := sorted(request.keys() - changes.keys() - _DIRECTORY_FIELDS - {"intent", "model"}):
        raise InvalidInput(
            f"A follow-up keeps its thread's {' and '.join(fixed_names)}. Leave out that option, or --continue."
        )
    async with open_session(may_start=wait, model=request.get("model")) as session:
        previous = await _find_latest_task(session, session.add_workspace(request).get("workspace"))
        task = await session.client.tasks.follow_up(
            previous.id, request["intent"], request.get("model"), **cast(FollowUpArguments, changes)
        )
        print_status(f"Continuing {shorten_id(previous.id)}: {to_single_line(previous.title)}")
        await _follow_or_print(session, task, wait=wait, as_json=as_json)


async def _find_latest_task(session: Session, workspace: str | None) -> TaskRecord:
    """The caller's newest task in `workspace`, leaving out subtasks, batches, scheduled runs and tasks not yet due."""
    if workspace is None:
        raise InvalidInput(
            "This directory is not a workspace of the server's. Give --workspace, or use `taskloom task follow-up ID`."
        )
    cursor = None
    while True:
        page = await session.client.tasks.list(workspace=workspace, mine=True, after=cursor)
        for task in page.tasks:
            if not (task.parent_id or task.group or task.is_recurring_run or task.status == "scheduled"):
                return task
        if (cursor := page.next_cursor) is None:
            raise NotFound(f"You have no thread in {workspace}. Leave out --continue to start one.")


async def _follow_or_print(session: Session, task: TaskRecord, *, wait: bool, as_json: bool) -> None:
    if not wait:
        return print_json(task) if as_json else print_result(task.id)
    session.print_endpoint(task.model or "the default model")
    print_status(f"Task {shorten_id(task.id)} started.")
    async with session.follow(task_id=task.id):
        return report_outcome(await follow_task(session.client, task.id), as_json)
