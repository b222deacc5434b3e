"""`taskloom run`: one task, from the prompt to the result."""

from typing import Annotated

import typer

from taskloom.cli.follow_up import continue_directory_thread
from taskloom.cli.output import print_json, print_result, print_status, shorten_id
from taskloom.cli.session import Session, open_session
from taskloom.cli.task_changes import describe_workspace
from taskloom.cli.task_options import Intent, LimitFields, TaskFields, parse_limit_options, parse_task_options
from taskloom.cli.text_input import read_text_argument
from taskloom.cli.typer_helpers import AsJson, async_command, with_option_groups
lazy from taskloom.cli.follow import follow_task, report_outcome
lazy from taskloom.cli.setup import offer_setup
lazy from taskloom.client.files import check_sources
lazy from taskloom.domain.task import NewTask, NewTaskArguments, validate_new_task
lazy from taskloom.settings import Settings


@with_option_groups(limits=parse_limit_options, fields=parse_task_options)
@async_command
async def run(
    intent: Intent,
    limits: LimitFields,
    fields: TaskFields,
    detach: Annotated[bool, typer.Option("--detach", "-d", help="Print the id and return. Needs `up`.")] = False,
    continue_thread: Annotated[
        bool, typer.Option("--continue", "-c", help="Follow up this directory's latest thread.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Run one task in this directory, and print its result.

    Progress and questions go to stderr, and answers come from stdin. It exits with 0 only if the task completed.
    Ctrl-C cancels the task. It uses the running `up`, or else starts the servers for the duration.
    """
    request: NewTaskArguments = {**fields, **limits, "intent": read_text_argument(intent)}
    validate_new_task(NewTask.parse(request))
    check_sources(request.get("files", []))
    if continue_thread:
        return await continue_directory_thread(request, wait=not detach, as_json=as_json)
    model, fallback_models = request.get("model"), request.get("fallback_models")
    if not (model or detach or "agent_id" in request):
        await offer_setup()
    async with open_session(may_start=not detach, model=model, fallback_models=fallback_models) as session:
        request = session.add_workspace(request)
        await _select_model(session, request)
        task = await session.client.tasks.create(**request)
        if detach:
            return print_json(task) if as_json else print_result(task.id)
        location = f" in {describe_workspace(task)}" if task.workspace else ""
        print_status(f"Task {shorten_id(task.id)} started{location}.")
        async with session.follow(task_id=task.id):
            return report_outcome(await follow_task(session.client, task.id), as_json)


async def _select_model(session: Session, fields: NewTaskArguments) -> None:
    """Set and print the model. Precedence: --model, the agent, this shell's settings, the server's settings."""
    runtime = session.runtime
    agent = await session.client.agents.get(fields["agent_id"]) if "agent_id" in fields else None
    if model := fields.get("model") or (agent and agent.model) or session.settings.model:
        fields["model"] = model
    elif runtime:
        model = Settings.from_runtime(runtime).get_default_model()
    session.print_endpoint(model or "the default model")
