"""The size of the embedded Temporal's SQLite file as tasks are run and then deleted, with no restart.

uv run python benchmarks/temporal_size.py [--tasks 5000] [--settle-seconds 10]
"""

import argparse
import asyncio
import time

import uvloop

from taskloom.testing import ScriptedModel, Stack, say, script

CONCURRENCY = 16


def print_sizes(stack, label):
    database_mb, wal_mb = ((stack.home / f"temporal/temporal.db{end}").stat().st_size / 1e6 for end in ("", "-wal"))
    print(f"{label}: {database_mb:.1f} MB, and a WAL of {wal_mb:.1f} MB", flush=True)


async def measure_sizes(stack, task_count, settle_seconds):
    task_ids = []

    async def run_tasks(numbers):
        for _ in numbers:
            created = await client.tasks.create(script(say("done")), title="bench", execution_target="none")
            task = await client.tasks.wait(created.id)
            assert task.status == "completed", task.error
            task_ids.append(task.id)

    async def delete_tasks(numbers):
        for number in numbers:
            await client.tasks.delete(task_ids[number])

    print_sizes(stack, "Empty")
    async with await stack.connect() as client:
        for verb, step in (("Ran", run_tasks), ("Deleted", delete_tasks)):
            numbers, start = iter(range(task_count)), time.perf_counter()
            await asyncio.gather(*(step(numbers) for _ in range(CONCURRENCY)))
            seconds = time.perf_counter() - start
            await asyncio.sleep(settle_seconds)  # Temporal indexes and deletes in the background
            print_sizes(stack, f"{verb} {task_count:,} tasks in {seconds:.1f} s")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", type=int, default=5000)
    parser.add_argument("--settle-seconds", type=float, default=10)
    options = parser.parse_args()
    with ScriptedModel(record=False) as model, Stack(model, max_concurrent_tasks=CONCURRENCY) as stack:
        uvloop.run(measure_sizes(stack.up(), options.tasks, options.settle_seconds))
