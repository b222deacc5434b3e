"""Many tasks at once: running against a slow model, and waiting for answers.

uv run python benchmarks/concurrency.py [--running 500] [--waiting 10000]
"""

import argparse
import asyncio
import itertools
import statistics
import time

import psutil
from common import TOOLS, run_model_process

from taskloom.testing import Stack, call, say, script

MODEL_SECONDS, ROUNDS = 2, 6


async def create_many(client, count, *steps, **fields):
    remaining, created = iter(range(count)), []

    async def create_remaining():
        for _ in remaining:
            created.append(await client.tasks.create(script(*steps), title="Benchmark", **fields))

    await asyncio.gather(*(create_remaining() for _ in range(8)))
    return created


async def measure_running(client, count):
    slow = {"delay": MODEL_SECONDS}
    steps = [call("lookup", key="k{i}", size=2000) | slow | {"repeat": ROUNDS - 1}, say("done") | slow]
    started = time.perf_counter()
    tasks = await create_many(client, count, *steps, group="concurrent")
    assert {task.status async for task in client.tasks.as_completed("concurrent")} == {"completed"}
    speed, added = count * ROUNDS / (time.perf_counter() - started), []
    for task in tasks:
        turns = [message.time for message in await client.tasks.history(task.id) if message.role == "assistant"]
        added += [((b - a).total_seconds() - MODEL_SECONDS) * 1000 for a, b in itertools.pairwise(turns)]
    quantiles = statistics.quantiles(added, n=20)
    print(f"{count} tasks at once, {MODEL_SECONDS} s a model call: {speed:.0f} rounds a second, start to finish")
    print(f"  added to a round: {quantiles[9]:.0f} ms at the median, {quantiles[18]:.0f} ms at the 95th percentile")


async def measure_waiting(client, stack, count):
    started = time.perf_counter()
    tasks = await create_many(client, count, call("ask_user", question="Which?"), say("done"), ask_timeout_min=600)
    while (await client.tasks.counts())["waiting_input"] < count:
        await asyncio.sleep(0.5)
    print(f"{count:,} tasks created and waiting after {time.perf_counter() - started:.0f} s")
    up, started = psutil.Process(stack.server.pid), time.perf_counter()
    while await measure_cpu_share(up, 5) > 0.1 and time.perf_counter() - started < 300:
        pass
    print(f"  quiet {time.perf_counter() - started:.0f} s later", flush=True)
    print(f"  the whole stack, idle: {await measure_cpu_share(up, 60):.1%} of a core (target 3%)")
    print(f"  the worker, with the server and host: {up.memory_info().rss / 2**20:.0f} MB (target 500)")
    started = time.perf_counter()
    await client.tasks.wait((await client.tasks.reply(tasks[0].id, "this")).id)
    print(f"  answering the oldest, to its result: {(time.perf_counter() - started) * 1000:.0f} ms")


async def measure_cpu_share(root, seconds):
    before = get_cpu_seconds(root)
    await asyncio.sleep(seconds)
    return (get_cpu_seconds(root) - before) / seconds


def get_cpu_seconds(root):
    return sum(sum(process.cpu_times()[:4]) for process in (root, *root.children(recursive=True)))


async def main(stack, options):
    async with await stack.connect() as client:
        if options.running:
            await measure_running(client, options.running)
        if options.waiting:
            await measure_waiting(client, stack, options.waiting)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--running", type=int, default=500)
    parser.add_argument("--waiting", type=int, default=10_000)
    options = parser.parse_args()
    with (
        run_model_process() as model,
        Stack(model, tools=TOOLS, max_concurrent_tasks=options.running or 50).up() as stack,
    ):
        asyncio.run(main(stack, options))
