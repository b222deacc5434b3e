"""A task queue of a test's own on the shared stack, with processes that it may kill, freeze or crash."""

import asyncio
import itertools
import multiprocessing
import os
import signal
import sys
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from operator import attrgetter
from pathlib import Path

from support.common import generate_name, run_blocking, run_query, until
from taskloom.testing.stack import to_environment

# Forked from one process that has done the imports, a worker starts in a fraction of the time.
_FORKS = multiprocessing.get_context("forkserver")
_FORKS.set_forkserver_preload(["pytest", "taskloom.cli.main", "taskloom.worker", "genai_prices.data", "httpcore2"])
_MAX_CONCURRENT_SCENARIOS = 24  # each has processes of its own, and more would exceed their timeouts on two cores
_STARTING = threading.Semaphore(2)  # dozens of starts at once would starve the shared worker of its heartbeats


class IsolatedTaskQueue:
    def __init__(self, stack, model):
        self.stack, self.model, self.api, self.name = stack, model, stack.api, generate_name("queue")
        self._processes, self._directory = [], tempfile.TemporaryDirectory()
        self.directory = Path(self._directory.name)
        self.effects_file = self.directory / "effects"
        self.effects_file.touch()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self._processes:
            process.kill()
            process.join()
        self._directory.cleanup()

    def start_worker(self, crash_at=None, passes=0, **settings):
        """With `crash_at`, it dies at that fault point, once it has passed it so many times."""
        with _STARTING:
            ready, ready_sender = _FORKS.Pipe(duplex=False)
            process = self._fork(_run_worker, (crash_at, passes), settings, ready_sender)
            ready_sender.close()
            ready.poll(120)
        return process

    def start_process(self, work, *arguments, crash_at=None, passes=0):
        """Run `work(*arguments)` with this queue's settings. `crash_at` and `passes` are those of `start_worker`."""
        with _STARTING:
            return self._fork(work, (crash_at, passes), {}, *arguments)

    def create_task(self, intent, **fields):
        return self.call_client("tasks.create", intent, **fields).id

    def call_client(self, method, *arguments, **options):
        """One call of the Python client, whose workflows go to this queue."""
        return self.run_with_client(lambda client: attrgetter(method)(client)(*arguments, **options))

    def run_with_client(self, work, queue=None):
        async def connect_and_run():
            async with await self.stack.connect(self.api.account["name"], task_queue=queue or self.name) as client:
                return await work(client)

        return run_blocking(connect_and_run())

    def crash_during_call(self, point, method, *arguments, **options):
        """Make that call from a process that dies at the fault point. `method` may be a function of the client."""
        with _STARTING:
            self.wait_for_crash(self._fork(_call_client, (point, 0), {}, method, arguments, options))

    def wait_for_crash(self, process):
        process.join(120)
        assert process.exitcode == -signal.SIGKILL, "The fault point was not reached."

    def send_signal(self, task_id, name, *arguments):
        return self.run_with_client(
            lambda client: client.backend.temporal.get_workflow_handle(f"task-{task_id}").signal(name, args=arguments)
        )

    def wait_until_reconciled(self, check):
        """The first true value of `check()`, while upkeep runs far more often than it would."""
        for _ in range(25):
            try:
                return until(check, 3)
            except AssertionError:
                self.run_with_client(
                    lambda client: client.backend.start_reconciliation(), queue=self.stack.settings.task_queue
                )
        return until(check, 0)

    def run_query(self, statement, *values):
        return run_query(self.stack, statement, *values)

    def list_model_steps(self, intent):
        return [request["step"] for request in self.model.requests(intent)]

    def _fork(self, work, crash, settings, *arguments):
        env = self.stack.env | to_environment({"task_queue": self.name, **settings})
        self._processes.append(
            process := _FORKS.Process(target=_run_with_crash_point, args=(env, crash, work, arguments))
        )
        process.start()
        return process


def _run_with_crash_point(env, crash, work, arguments):
    from taskloom.domain import faults

    os.environ.clear()
    os.environ.update(env)
    (point, passes), seen = crash, itertools.count()
    faults.listeners.append(lambda name: name == point and next(seen) == passes and signal.raise_signal(signal.SIGKILL))
    work(*arguments)


def _run_worker(ready_sender):
    from taskloom.cli.main import main
    from taskloom.connections.backend import Backend

    # The shared stack reconciles every queue, so this call only reports that the worker is ready.
    Backend.start_reconciliation = lambda _: asyncio.to_thread(ready_sender.close)
    sys.argv = ["taskloom", "worker"]
    main()


def _call_client(method, arguments, options):
    from taskloom.client import Client

    async def connect_and_run():
        async with await Client.connect() as client:
            function = partial(method, client) if callable(method) else attrgetter(method)(client)
            await function(*arguments, **options)

    run_blocking(connect_and_run())


def concurrent_scenario(scenario):
    """Make `scenario(queue)` a test that runs alongside all others like it, so that their timeouts pass together."""

    def test(scenario_results):
        scenario_results[scenario].result()

    test.scenario, test.__doc__ = scenario, scenario.__doc__
    return test


def crashes_at(point, **arguments):
    """Make `scenario(queue, point, **arguments)` a concurrent scenario, which covers the fault point `point`."""
    return lambda scenario: concurrent_scenario(lambda queue: scenario(queue, point, **arguments))


def get_scenario(item):
    return getattr(item.function, "scenario", None)


def run_scenarios(items, stack, model):
    def run(scenario):
        with IsolatedTaskQueue(stack, model) as queue:
            scenario(queue)

    async def warm_up():
        """Do the slow first imports once, before every thread needs them."""
        async with await stack.connect() as client:
            await client.tasks.wait((await client.tasks.create("Warm up")).id)

    run_blocking(warm_up())
    scenarios = list(filter(None, map(get_scenario, items)))
    with ThreadPoolExecutor(_MAX_CONCURRENT_SCENARIOS) as pool:
        return {scenario: pool.submit(run, scenario) for scenario in scenarios}
