"""A worker, which runs the workflows and activities. Any number may run. `python worker.py` starts one."""

import asyncio
import signal
import sys
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import AsyncExitStack, asynccontextmanager
from types import TracebackType
from typing import Self

import uvloop
from temporalio import worker as sdk
from temporalio.client import Client as Temporal

from taskloom import logs
from taskloom.activities.delivery import DeliveryActivities
from taskloom.activities.plugin import TaskloomPlugin
from taskloom.activities.reconciliation import ReconciliationActivities
from taskloom.activities.reconciliation_loop import run_reconciliation_loop
from taskloom.activities.replies import ReplyActivities
from taskloom.activities.round import RoundActivities
from taskloom.activities.scheduled_run import ScheduledRunActivities
from taskloom.activities.suspension import SuspensionMonitor
from taskloom.activities.transitions import TransitionActivities
from taskloom.activities.workflow_lifecycle import WorkflowLifecycleActivities
from taskloom.agent.round_runner import RoundRunner
from taskloom.connections.backend import Backend
from taskloom.connections.secret_key import check_secret_key
from taskloom.connections.worker_options import build_worker_options, check_worker_options
from taskloom.domain.errors import InvalidInput, TaskloomError
from taskloom.llm.endpoint import Endpoint
from taskloom.settings import Settings
from taskloom.tools.loop_thread import enter_in_thread
from taskloom.tools.registry import ToolRegistry, ToolSource
from taskloom.tools.user_code import UserCodeRunner
from taskloom.workflows.delivery import DeliveryWorkflow
from taskloom.workflows.reconciliation import ReconciliationWorkflow
from taskloom.workflows.scheduled_run import ScheduledRunWorkflow
from taskloom.workflows.task import AgentTaskWorkflow

__all__ = ["TaskloomPlugin", "Worker"]

WORKFLOWS = [AgentTaskWorkflow, DeliveryWorkflow, ReconciliationWorkflow, ScheduledRunWorkflow]


class Worker[Deps = object]:
    """`async with Worker(tools=[...], deps=...)` runs a worker inside your own program.

    Async tools run on the caller's event loop and the worker runs on another, so a tool that blocks cannot stop the
    worker's heartbeats.

    Args:
        tools: Tools, plain functions, module names or file paths, in addition to the `tools` setting.
        deps: What tools receive as `ToolContext.deps`. `Worker[Deps](...)` has a type checker verify it.
        settings: Defaults to `Settings.load()`.
        backend: Open connections to share, whose settings replace `settings`. The worker then uses the caller's loop.
        temporal_client: A connected client to use in place of the configured Temporal, with its codec and plugins.
        worker_options: Keyword arguments for `temporalio.worker.Worker`, such as `deployment_config`.
    """

    def __init__(
        self,
        *,
        tools: Iterable[ToolSource] = (),
        deps: Deps | None = None,
        settings: Settings | None = None,
        backend: Backend | None = None,
        temporal_client: Temporal | None = None,
        worker_options: sdk.WorkerConfig | None = None,
    ) -> None:
        if backend and temporal_client:
            raise InvalidInput("A backend has its own Temporal client. Give either backend or temporal_client.")
        self._temporal_client, self._worker_options = temporal_client, worker_options or {}
        check_worker_options(self._worker_options)
        self._settings = backend.settings if backend else settings or Settings.load()
        program_tools = list(tools)
        self._registry = ToolRegistry([*self._settings.tools, *program_tools])
        self._deps, self._backend = deps, backend
        # A `backend` binds the worker to the caller's loop, so tools get their own unless they may need that one.
        self._tools_use_caller_loop = not backend or bool(program_tools) or deps is not None

    async def __aenter__(self) -> Self:
        running = self._run(UserCodeRunner(asyncio.get_running_loop() if self._tools_use_caller_loop else None))
        self._running = running if self._backend else enter_in_thread(running, "taskloom-worker")
        await self._running.__aenter__()
        return self

    async def __aexit__(
        self, error_type: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> bool | None:
        return await self._running.__aexit__(error_type, error, traceback)

    @asynccontextmanager
    async def _run(self, user_code: UserCodeRunner) -> AsyncIterator[None]:
        async with AsyncExitStack() as cleanup:
            cleanup.callback(user_code.close)
            backend = self._backend or await cleanup.enter_async_context(
                Backend.open(self._settings, temporal_client=self._temporal_client)
            )
            await check_secret_key(backend.db, backend.cipher)
            settings, endpoint = backend.settings, Endpoint(backend.settings)
            cleanup.push_async_callback(endpoint.aclose)
            cleanup.push_async_callback(self._registry.aclose)
            runner = RoundRunner(backend, endpoint, self._registry, self._deps, user_code)
            rounds = RoundActivities(backend, endpoint, runner)
            await cleanup.enter_async_context(rounds.serve())
            suspensions = await cleanup.enter_async_context(SuspensionMonitor.start(backend))
            reconciliation_steps = ReconciliationActivities(backend).all
            activities: list[Callable[..., object]] = [
                *rounds.all,
                *TransitionActivities(backend, suspensions).all,
                *ReplyActivities(backend).all,
                *WorkflowLifecycleActivities(backend).all,
                *reconciliation_steps,
                *ScheduledRunActivities(backend).all,
                *DeliveryActivities(backend, endpoint).all,
            ]
            options = build_worker_options(settings, self._worker_options)
            options |= {"client": backend.temporal, "workflows": WORKFLOWS, "activities": activities}
            worker = sdk.Worker(**options)
            await cleanup.enter_async_context(worker)
            cleanup.callback(runner.stopping.set)
            await backend.start_reconciliation()
            cleanup.callback(asyncio.create_task(run_reconciliation_loop(backend, reconciliation_steps)).cancel)
            yield


async def _serve() -> None:
    settings, stop = Settings.load(), asyncio.Event()
    logs.configure_logging(settings.log_level, settings.log_format)
    for signal_number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(signal_number, stop.set)
    async with Backend.open(settings) as backend, Worker(backend=backend):
        print("The worker is running. Ctrl-C stops it.", file=sys.stderr)
        await stop.wait()


def main() -> None:
    try:
        uvloop.run(_serve())
    except TaskloomError as error:
        sys.exit(f"Error: {error.message}")


if __name__ == "__main__":
    main()
