"""A command's connection to the servers, which it starts for its own duration when no `up` is running."""

import os
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
lazy import asyncio

import typer

from taskloom.cli.connection import connect_client, find_local_runtime, has_embedded_database
from taskloom.cli.output import format_count, print_status, shorten_id
from taskloom.cli.pagination import list_newest_tasks
from taskloom.cli.task_options import target_current_directory
from taskloom.domain.errors import Unavailable
lazy from taskloom.cli.draining import wait_for_deliveries, wait_for_subtasks
lazy from taskloom.cli.model_checks import check_models, check_same_endpoint, get_runtime_url
lazy from taskloom.client import Client
lazy from taskloom.connections.temporal_config import get_external_temporal_address
lazy from taskloom.domain.command_environment import select_command_variables
lazy from taskloom.domain.host import LOCAL_HOST
lazy from taskloom.domain.state import TERMINAL_STATUSES
lazy from taskloom.domain.task import NewTaskArguments, TaskRecord
lazy from taskloom.embedded.following import follow_tasks
lazy from taskloom.embedded.on_demand import is_on_demand, use_shared_stack
lazy from taskloom.embedded.servers import list_required_programs
lazy from taskloom.settings import OPENAI_URL, Runtime, Settings, get_configured_endpoint


class Session:
    # Not a dataclass, which would evaluate the annotations and so load their lazy imports for --help.
    def __init__(self, client: Client, settings: Settings, runtime: Runtime | None) -> None:
        """`runtime` is that of the `up` on this machine, if that is the server."""
        self.client, self.settings, self.runtime = client, settings, runtime

    @property
    def is_on_demand(self) -> bool:
        """Whether the servers were started by a command, and so run only the tasks that are followed."""
        return self.runtime is not None and is_on_demand(self.settings.home)

    @property
    def is_offline(self) -> bool:
        """Whether this is an embedded home with no persistent `up`."""
        return self.is_on_demand or not (self.runtime or self.settings.url or self.settings.database_url)

    def add_workspace(self, fields: NewTaskArguments) -> NewTaskArguments:
        """Default the workspace to the current directory, if this machine is the caller's host.

        Commands on this machine get this shell's PATH and VIRTUAL_ENV.
        """
        if not self.runtime or self.settings.token:
            return fields
        fields = target_current_directory(fields, os.getcwd())
        is_local = (fields.get("host_id") or "").strip().lower() == LOCAL_HOST
        return {"command_env": select_command_variables(os.environ), **fields} if is_local else fields

    def print_endpoint(self, model: str) -> None:
        server = f"the endpoint of {self.settings.url or 'your workers'}"
        print_status(f"Using {model} at {get_runtime_url(self.runtime, model) if self.runtime else server}")

    def warn_if_no_worker(self, task: TaskRecord) -> None:
        if self.is_offline:
            print_status(
                f"No `up` is running. To run the task: taskloom up, or taskloom task watch {shorten_id(task.id)}"
            )

    async def prepare_resume(self, tasks: Sequence[TaskRecord]) -> None:
        """Check and print the endpoint, if following `tasks` is what makes them run."""
        models = {task.model for task in tasks if task.level == "agent" and not task.is_terminal()}
        if models and self.runtime and self.is_on_demand:
            for model in sorted(model or "" for model in models):
                check_same_endpoint(self.settings, self.runtime, model)
                if self.runtime.model_endpoint == (get_configured_endpoint() or OPENAI_URL):
                    fallback_models = next(task.fallback_models for task in tasks if (task.model or "") == model)
                    await check_models(self.settings, model, fallback_models)
                self.print_endpoint(model or "the default model")

    @asynccontextmanager
    async def follow(self, *, task_id: str | None = None, group: str | None = None) -> AsyncIterator[None]:
        """Have on-demand servers run `task_id` or `group`, and afterwards their subtasks and deliveries."""
        if not self.is_on_demand:
            yield
            return
        with follow_tasks(self.settings.home, task_id=task_id, group=group):
            try:
                yield
            except asyncio.CancelledError:
                await self._print_open_task_count("unfinished task")
                raise
            except typer.Exit:
                await self._drain(task_id, group)
                raise
            await self._drain(task_id, group)

    async def _drain(self, task_id: str | None, group: str | None) -> None:
        if task_id:
            tasks = [await self.client.tasks.get(task_id)]
        else:
            tasks = await list_newest_tasks(self.client, group=group, mine=True)
        subtasks = await wait_for_subtasks(self.client, tasks)
        await wait_for_deliveries(self.client, tasks + subtasks)
        await self._print_open_task_count("other task")

    async def _print_open_task_count(self, noun: str) -> None:
        counts = await self.client.tasks.counts()
        if open_count := sum(count for status, count in counts.items() if status not in TERMINAL_STATUSES):
            verb = "waits" if open_count == 1 else "wait"
            print_status(f"{format_count(open_count, noun)} {verb} for `taskloom up`. See `taskloom task list`.")


@asynccontextmanager
async def connect_session(*, allow_offline: bool = False) -> AsyncIterator[Session]:
    """Open a session without starting a worker. `allow_offline` is passed to `connect_client`."""
    settings = Settings.load()
    async with connect_client(allow_offline=allow_offline) as client:
        yield Session(client, settings, find_local_runtime(settings))


@asynccontextmanager
async def open_session(
    *,
    may_start: bool,
    creates_tasks: bool = True,
    model: str | None = None,
    fallback_models: Sequence[str] | None = None,
) -> AsyncIterator[Session]:
    """Open a session that has a worker. With `may_start`, on-demand servers start if no `up` is running.

    With `creates_tasks`, the endpoints of `model` and `fallback_models` are checked before any server starts.
    """
    settings = Settings.load()
    runtime = find_local_runtime(settings)
    is_empty_home = not (creates_tasks or settings.database_url or has_embedded_database(settings))
    has_external_servers = settings.url or (settings.database_url and get_external_temporal_address(settings))
    if not runtime and (has_external_servers or is_empty_home):
        async with connect_session() as session:
            yield session
        return
    if not may_start and (runtime is None or is_on_demand(settings.home)):
        raise Unavailable("Nothing would run the task after this command ends. Start `taskloom up` first.")
    if runtime is None:
        if creates_tasks:
            await check_models(settings, model, fallback_models)
        for program in list_required_programs(settings):
            await program.install()  # here, because the servers' own process has no terminal for a progress bar
        print_status("Starting the servers for this command. `taskloom up` keeps them running.")
    async with use_shared_stack(settings.home) as runtime, connect_client() as client:
        if creates_tasks:
            check_same_endpoint(settings, runtime, model)
        yield Session(client, settings, runtime)
