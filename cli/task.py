"""`taskloom task`: creating and controlling tasks."""

from typing import Annotated, cast
lazy import asyncio

import typer

from taskloom.cli import batch, follow_up, task_changes, task_reading
from taskloom.cli.connection import connect_client
from taskloom.cli.output import format_count, format_local_time, print_json, print_result, print_status, shorten_id
from taskloom.cli.parsing import drop_unset, parse_choice
from taskloom.cli.session import connect_session, open_session
from taskloom.cli.task_options import (
    IdempotencyKey,
    Intent,
    LimitFields,
    Priority,
    TaskFields,
    TaskId,
    Title,
    default_to_local_host,
    parse_limit_options,
    parse_task_options,
)
from taskloom.cli.text_input import read_text_argument
from taskloom.cli.typer_helpers import AsJson, async_command, create_command_group, with_option_groups
from taskloom.domain.errors import InvalidInput, Unavailable
lazy from taskloom.cli.answers import build_reply_command
lazy from taskloom.cli.follow import follow_task, report_outcome
lazy from taskloom.domain.task import NewTaskArguments, TaskRecord

app = create_command_group("Create, follow and steer tasks.")

LEVELS = ("agent", "instant")
_CANCELLATION_TIMEOUT_SECONDS = 30
TextArgument = Annotated[list[str], typer.Argument(metavar="TEXT", help="The text; - reads stdin.")]


@app.command()
@with_option_groups(limits=parse_limit_options, fields=parse_task_options)
@async_command
async def create(
    intent: Intent,
    limits: LimitFields,
    fields: TaskFields,
    delay_seconds: Annotated[
        float | None, typer.Option("--delay", metavar="SECONDS", help="Start this much later.")
    ] = None,
    cron: Annotated[str | None, typer.Option(metavar="EXPR", help="Repeat, as in '0 9 * * 1-5'.")] = None,
    level: Annotated[str, typer.Option("--level", metavar="LEVEL", help="agent, or instant for a reminder.")] = "agent",
    idempotency_key: IdempotencyKey = None,
    as_json: AsJson = False,
) -> None:
    """Hand over a task in this directory, and print its id."""
    options = drop_unset(delay_seconds=delay_seconds, cron_expr=cron, level=parse_choice("--level", level, LEVELS))
    request = cast(NewTaskArguments, {**fields, **limits, **options, "intent": read_text_argument(intent)})
    async with connect_session() as session:
        task = await session.client.tasks.create(
            idempotency_key=idempotency_key, **default_to_local_host(session.add_workspace(request))
        )
        if task.workspace:
            print_status(f"Working in {task_changes.describe_workspace(task)}")
        if cron and "timezone" not in fields:
            print_status(
                f"This machine's time zone has no IANA name, so --cron uses {task.timezone}. --timezone sets another."
            )
        _print_created_task(task, as_json)
        session.warn_if_no_worker(task)


app.command("list")(task_reading.list_tasks)
app.command("show")(task_reading.show_task)
app.command()(task_reading.watch)
app.command()(task_reading.history)
app.command()(task_changes.diff)
app.command()(task_changes.apply)


@app.command(context_settings={"ignore_unknown_options": True, "help_option_names": ["--help"]})  # TEXT may be -5
@async_command
async def reply(
    task_id: TaskId,
    text: TextArgument,
    question: Annotated[
        str | None, typer.Option("--question", metavar="ID", help="The question's id. An approval needs it.")
    ] = None,
    reply_note: Annotated[
        str | None, typer.Option("--note", metavar="TEXT", help="A remark for the model, such as why you deny a call.")
    ] = None,
) -> None:
    """Answer a task's open question."""
    if unknown_options := [word for word in text if word.startswith("--") and " " not in word]:
        raise InvalidInput(f"There is no option {unknown_options[0]}. To send it as the answer, use - and stdin.")
    answer = read_text_argument(" ".join(text))
    async with connect_session(allow_offline=True) as session:
        task = await session.client.tasks.get(task_id)
        if task.question and task.question.kind == "approval" and not question:
            raise InvalidInput(
                f"An approval must be named. Read it with `taskloom task show {shorten_id(task.id)}`, "
                f"then run `{build_reply_command(task.id, task.question)}`."
            )
        answered = await session.client.tasks.reply(task.id, answer, question_id=question, note=reply_note)
        print_status(answered.format_confirmation())
        session.warn_if_no_worker(task)


@app.command()
@async_command
async def inject(task_id: TaskId, text: TextArgument) -> None:
    """Add an instruction before the task's next round."""
    async with connect_client(allow_offline=True) as client:
        task = await client.tasks.inject(task_id, read_text_argument(" ".join(text)))
    print_status(f"Task {shorten_id(task.id)} will see that before its next round.")


@app.command()
@async_command
async def pause(task_id: TaskId) -> None:
    """Hold a task, once its round in flight has ended."""
    async with connect_client(allow_offline=True) as client:
        task = await client.tasks.pause(task_id)
    print_status(
        f"Task {shorten_id(task.id)} {'is paused' if task.status == 'paused' else 'pauses when its round ends'}."
    )


@app.command()
@async_command
async def resume(task_id: TaskId) -> None:
    """Let a paused task go on."""
    async with connect_session(allow_offline=True) as session:
        task = await session.client.tasks.resume(task_id)
        print_status(f"Task {shorten_id(task.id)} goes on.")
        session.warn_if_no_worker(task)


@app.command()
@async_command
async def cancel(
    task_id: Annotated[str | None, typer.Argument(metavar="ID", help="The task's id, or a unique prefix.")] = None,
    group: Annotated[str | None, typer.Option(metavar="NAME", help="Cancel all of your tasks in this batch.")] = None,
    reason: Annotated[str | None, typer.Option(metavar="TEXT", help="Why, for one task's record.")] = None,
) -> None:
    """Cancel a task or a batch, interrupting any call in flight."""
    if (task_id is None) == (group is None):
        raise InvalidInput("Give either a task's id or --group NAME.")
    async with connect_session(allow_offline=True) as session:
        is_offline = session.is_offline
        if task_id is not None:
            task = await session.client.tasks.cancel(task_id, reason=reason)
            print_status(f"Task {shorten_id(task.id)} is {task.status if task.is_terminal() else 'being cancelled'}.")
            is_pending = not task.is_terminal()
        elif group is not None:
            count = (await session.client.tasks.cancel_group(group)).cancelled
            print_status(f"Cancelled {format_count(count, 'task')}.")
            is_pending = count > 0
    if is_offline and is_pending:
        await _apply_cancellation(task_id, group)


async def _apply_cancellation(task_id: str | None, group: str | None) -> None:
    """Start a worker, since only a worker sets the terminal status. No task is followed, so none runs."""
    try:
        async with open_session(may_start=True, creates_tasks=False) as session:
            async with asyncio.timeout(_CANCELLATION_TIMEOUT_SECONDS):
                tasks = session.client.tasks
                async for _ in tasks.watch(task_id) if task_id else tasks.as_completed(group or ""):
                    pass
    except TimeoutError, Unavailable:
        print_status("The cancellation is stored. The status changes when `taskloom up` next runs.")


@app.command()
@with_option_groups(limits=parse_limit_options)
@async_command
async def retry(
    task_id: TaskId,
    limits: LimitFields,
    fresh: Annotated[bool, typer.Option("--fresh", help="Start over, without the old transcript.")] = False,
    wait: Annotated[bool, typer.Option("--wait", help="Follow it as `run` does. Needs no `up`.")] = False,
    as_json: AsJson = False,
) -> None:
    """Go on from a failed or cancelled task, in a new one."""
    async with open_session(may_start=wait, model=limits.get("model")) as session:
        task = await session.client.tasks.retry(task_id, fresh=fresh, **limits)
        if not wait:
            return _print_created_task(task, as_json)
        session.print_endpoint(task.model or "the default model")
        print_status(f"Task {shorten_id(task.id)} started.")
        async with session.follow(task_id=task.id):
            return report_outcome(await follow_task(session.client, task.id), as_json)


app.command("follow-up")(follow_up.follow_up)


@app.command()
@async_command
async def edit(
    task_id: TaskId,
    title: Title = None,
    priority: Priority = None,
    intent: Annotated[str | None, typer.Option(metavar="TEXT", help="Only before the start; - reads stdin.")] = None,
) -> None:
    """Change a task's title, priority or intent."""
    intent = intent and read_text_argument(intent)
    if (title, priority, intent) == (None, None, None):
        raise InvalidInput("There is nothing to change. Give --title, --priority or --intent.")
    async with connect_client(allow_offline=True) as client:
        task = await client.tasks.update(task_id, title=title, priority=priority, intent=intent)
    print_status(f"Changed task {shorten_id(task.id)}.")


app.command()(task_reading.download)


@app.command()
@async_command
async def delete(task_id: TaskId) -> None:
    """Remove an ended task with its transcript, files and messages."""
    async with connect_client(allow_offline=True) as client:
        await client.tasks.delete(task_id)
    print_status("Deleted.")


app.command()(batch.batch)
app.command()(batch.wait)
app.command()(batch.export)


def _print_created_task(task: TaskRecord, as_json: bool) -> None:
    if task.status == "scheduled" and task.scheduled_at:
        print_status(f"It starts at {format_local_time(task.scheduled_at)}.")
    print_json(task) if as_json else print_result(task.id)
