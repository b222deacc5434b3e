"""A worker's memory as it runs thousands of tasks.

    uv run python benchmarks/memory.py [--tasks 5000] [--samples 10]

Each task has a title, a tool call with a 10 KB result, and an answer. Growth is counted over the second half,
by when the worker's caches are full.
"""

import argparse
import asyncio
import sys

import psutil
from common import TOOLS

from taskloom.testing import ScriptedModel, Stack, call, say, script

CONCURRENCY = 32
MAX_KB_PER_TASK = 4


async def measure(stack, worker, tasks, samples):
    async def run_tasks(numbers):
        for _ in numbers:
            intent = script(call("lookup", key="k", size=10_000), say("done"))
            task = await client.tasks.wait((await client.tasks.create(intent, execution_target="none")).id)
            assert task.status == "completed", task.error

    sizes = []
    print(f"{'tasks':>7}{'resident MB':>13}{'open files':>12}")
    async with await stack.connect() as client:
        for sample in range(1, samples + 1):
            batch = iter(range(tasks // samples))
            await asyncio.gather(*(run_tasks(batch) for _ in range(CONCURRENCY)))
            sizes.append(worker.memory_info().rss)
            print(f"{sample * (tasks // samples):>7,}{sizes[-1] / 2**20:>13.1f}{worker.num_fds():>12}", flush=True)
    half = samples // 2
    return (sizes[-1] - sizes[-1 - half]) / 1024 / (half * (tasks // samples))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--tasks", type=int, default=5000)
    parser.add_argument("--samples", type=int, default=10)
    options = parser.parse_args()
    with ScriptedModel(record=False) as model, Stack(model, tools=TOOLS, max_concurrent_tasks=CONCURRENCY) as stack:
        worker = psutil.Process(stack.up("--no-worker").worker().pid)
        growth = asyncio.run(measure(stack, worker, options.tasks, options.samples))
    print(f"Growth over the second half: {growth:.1f} KB a task (target: flat, under {MAX_KB_PER_TASK})")
    sys.exit(growth >= MAX_KB_PER_TASK)
