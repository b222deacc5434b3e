"""Run tasks while workers, the HTTP server, a host, Temporal and Postgres are killed and frozen, then audit them.

    uv run python benchmarks/chaos.py [--tasks 1000] [--schedules 50] [--faults 108] [--seed 1]

The seed fixes the tasks and the order, kind and length of the faults. Exits 1 on any finding.
"""

import argparse
import asyncio
import contextlib
import itertools
import random
import shutil
import sys
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from pathlib import Path

from chaos_audit import Audit
from chaos_cluster import Cluster
from chaos_workload import Workload

from taskloom.testing import Receiver, ScriptedModel

PENDING_WORK_QUERY = """
    select (select count(*) from taskloom.tasks where finished_at is null)
        + (select count(*) from taskloom.messages where delivery = 'pending')
        + (select count(*) from taskloom.trigger_deliveries where dispatch_due is not null)
        + (select count(*) from taskloom.scheduled_runs where status = 'running')
        + (select count(*) from unnest($1::text[]) as due
           where not exists (select from taskloom.scheduled_runs where scheduled_task_id = due))"""


def plan_faults(rng, names, count, longest_freeze):
    """Each process is picked in turn. Only a worker or a host stays frozen for long, since the others block all."""
    turns = itertools.chain.from_iterable(rng.sample(names, len(names)) for _ in itertools.count())
    for name in itertools.islice(turns, count):
        if rng.random() < 0.6:
            yield name, "kill", rng.uniform(0, 1)
        else:
            yield name, "freeze", rng.uniform(1, longest_freeze if name.startswith(("worker", "host")) else 4)


def inject_faults(processes, faults, gap):
    """Faults overlap: the next comes while earlier targets are still down, frozen or starting."""
    restart_times = {}  # by process name

    def supervise(deadline):
        while time.monotonic() < deadline:
            for name, process in processes.items():
                if restart_times.get(name, 0) < time.monotonic():
                    if restart_times.pop(name, None):
                        process.resume()
                    process.start()
            time.sleep(0.05)

    for name, action, seconds in faults:
        supervise(max(time.monotonic() + gap, restart_times.get(name, 0) + 1))
        getattr(processes[name], action)()
        restart_times[name] = time.monotonic() + seconds
    supervise(max(restart_times.values(), default=0) + 2)


async def wait_and_audit(cluster, workload, receiver, last_fault_at, timeout_seconds):
    due = [job.schedule_id for job in workload.jobs if job.is_due]
    async with await cluster.connect() as client:
        backend, deadline = client.backend, time.monotonic() + timeout_seconds
        while time.monotonic() < deadline and (
            workload.unfinished
            or await backend.db.fetchval(PENDING_WORK_QUERY, due)
            or (await backend.temporal.count_workflows("WorkflowType='AgentTask' and ExecutionStatus='Running'")).count
        ):
            await asyncio.sleep(0.5)
        return await Audit(client, workload, receiver).run(last_fault_at)


def run(options, directory):
    rng, finished = random.Random(options.seed), threading.Event()
    with contextlib.ExitStack() as cleanup:
        model = cleanup.enter_context(ScriptedModel(record=False))
        receiver = cleanup.enter_context(Receiver())
        cluster = Cluster(model, directory, cleanup)
        workload = Workload(cluster, rng, options.tasks, options.schedules, receiver)
        faults = list(plan_faults(rng, sorted(cluster.processes), options.faults, options.longest_freeze))
        started, spacing = time.monotonic(), options.gap * options.faults / len(workload.jobs)

        def submit(number):
            if not finished.wait(started + number * spacing - time.monotonic()):
                workload.submit(workload.jobs[number])

        def answer_until_finished():
            while not finished.wait(0.3):
                workload.answer_questions()
                workload.send_last_inputs()

        users, background = (cleanup.enter_context(ThreadPoolExecutor(threads)) for threads in (16, 2))
        cleanup.callback(finished.set)
        answering = background.submit(answer_until_finished)
        submitted = users.map(submit, range(len(workload.jobs)))
        inject_faults(cluster.processes, faults, options.gap)
        fault_seconds, last_fault_at = time.monotonic() - started, datetime.now(UTC)
        background.submit(restart_exited_processes, cluster.processes, finished)
        list(submitted)
        cluster.get("/tasks", limit=1)
        audit = asyncio.run(wait_and_audit(cluster, workload, receiver, last_fault_at, options.timeout_seconds))
        finished.set()
        answering.result()
    return audit, faults, fault_seconds


def restart_exited_processes(processes, finished):
    """A process that restarted before Postgres or Temporal was ready has exited again."""
    while not finished.wait(0.2):
        for process in processes.values():
            process.start()


def print_report(audit, faults, fault_seconds):
    hits = Counter(f"{name.rstrip(' 12')} {action}" for name, action, _ in faults)
    print(f"{len(faults)} faults in {fault_seconds:.0f} s: {', '.join(f'{n} x{hits[n]}' for n in sorted(hits))}")
    print(", ".join(f"{count:,} {what}" for what, count in audit.seen.items()))
    print(f"The last task ended {audit.recovery_seconds:.0f} s after the last fault.\n")
    print(f"{'':46}{'found':>6}{'target':>8}")
    for check, found in audit.findings.items():
        print(f"{check:46}{len(found):>6}{0:>8}", *(f"    {detail}" for detail in found[:5]), sep="\n")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--tasks", type=int, default=1000)
    parser.add_argument("--schedules", type=int, default=50)
    parser.add_argument("--faults", type=int, default=108)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--gap", type=float, default=3, help="seconds between faults")
    parser.add_argument("--longest-freeze", type=float, default=15, help="seconds")
    parser.add_argument(
        "--timeout-seconds", type=float, default=300, help="seconds after which an open task counts as stuck"
    )
    parser.add_argument("--keep-logs", action="store_true")
    options, directory = parser.parse_args(), Path(tempfile.mkdtemp(prefix="chaos-"))
    audit, *figures = run(options, directory)
    print_report(audit, *figures)
    if (failed := any(audit.findings.values())) or options.keep_logs:
        print(f"The logs are in {directory}.")
    else:
        shutil.rmtree(directory)
    sys.exit(failed)
