"""The work that each contender is timed on. In every turn of a task but the last, the model calls `lookup`."""

import asyncio
import hashlib
import json
import sys
import time
import uuid
from typing import NamedTuple


class Workload(NamedTuple):
    tasks: int
    concurrency: int
    rounds: int
    result_bytes: int
    slow_call_count: int = 0  # if set, a turn makes this many calls, and each waits `SLOW_CALL_SECONDS`


WORKLOADS = {
    "single": Workload(20, 1, 2, 200),
    "short": Workload(100, 25, 3, 1_000),
    "medium": Workload(40, 20, 10, 2_000),
    "long": Workload(8, 8, 30, 8_000),
    "heavy": Workload(2, 2, 30, 100_000),
    "wide": Workload(8, 4, 4, 1_000, slow_call_count=8),
}
SLOW_CALL_SECONDS = 0.25
WARM_UP = Workload(4, 4, 3, 200)


async def lookup(key: str, size: int) -> str:
    """Return the page stored under a key."""
    if key.startswith("slow"):
        await asyncio.sleep(SLOW_CALL_SECONDS)
    return hashlib.shake_128(key.encode()).hexdigest(size // 2)


async def measure_rounds_per_second(run_task, workload):
    keys = [f"slow{{i}}-{index}" for index in range(workload.slow_call_count)] or ["k{i}"]
    calls = [{"call": "lookup", "args": {"key": key, "size": workload.result_bytes}} for key in keys]
    steps = json.dumps([{"calls": calls, "repeat": workload.rounds - 1}, {"say": "done"}])
    remaining = iter(range(workload.tasks))

    async def run_remaining():
        for _ in remaining:
            assert await run_task(f"{uuid.uuid4()} script: {steps}", workload.rounds) == "done"

    started = time.perf_counter()
    await asyncio.gather(*(run_remaining() for _ in range(workload.concurrency)))
    return workload.tasks * workload.rounds / (time.perf_counter() - started)


async def print_speeds(run_task):
    """Time `run_task(intent, rounds)` on the workloads named on the command line, and print the speeds as JSON."""
    await measure_rounds_per_second(run_task, WARM_UP)
    print(json.dumps({name: await measure_rounds_per_second(run_task, WORKLOADS[name]) for name in sys.argv[1:]}))
