"""Creating a task, answering one and handing over a slot: on an empty system, then behind a backlog.

uv run python benchmarks/backlog.py [--pending 2000] [--waiting 1000] [--samples 30]
"""

import argparse
import asyncio
import statistics
import time

import uvloop

from taskloom.testing import ScriptedModel, Stack, call, say, script

SLOTS = 4
ASK, HOLD = call("ask_user", question="Which?"), say("done") | {"hold": True}


class Benchmark:
    def __init__(self, client, model):
        self.tasks, self.db, self.model = client.tasks, client.backend.db, model

    async def create(self, *steps):
        return await self.tasks.create(script(*steps), title="bench", ask_timeout_min=600)

    async def create_many(self, count, *steps):
        semaphore = asyncio.Semaphore(16)

        async def create_one():
            async with semaphore:
                return await self.create(*steps)

        return await asyncio.gather(*(create_one() for _ in range(count)))

    async def wait_for_status(self, task, status):
        async with self.db.subscribe("taskloom_tasks", key=task.id) as changes:
            while (task := await self.tasks.get(task.id)).status != status:
                await changes.get()
        return task

    async def wait_until_queued(self, count):
        while await self.db.fetchval("select count(*) from taskloom.slots where not granted") != count:
            await asyncio.sleep(0.02)

    async def measure(self, samples, pending, waiting):
        """Median milliseconds. An answered task takes the freed slot, so the backlog stays whole throughout."""
        asking = await self.create_many(samples + waiting, ASK, HOLD)
        for task in asking:
            await self.tasks.wait(task.id)
        holder, *others = [await self.wait_for_status(task, "running") for task in await self.create_many(SLOTS, HOLD)]
        await self.create_many(pending, HOLD)
        await self.wait_until_queued(pending)

        times = {"create": [], "answer": [], "hand over": []}
        for answered in asking[:samples]:
            start = time.perf_counter()
            extra = await self.create(HOLD)
            times["create"].append(time.perf_counter() - start)
            await self.tasks.cancel(extra.id)
            await self.wait_for_status(extra, "cancelled")

            start = time.perf_counter()
            await self.tasks.reply(answered.id, "this")
            await self.wait_for_status(answered, "pending")
            times["answer"].append(time.perf_counter() - start)

            start = time.perf_counter()
            self.model.release(holder.intent)
            holder = await self.wait_for_status(answered, "running")
            times["hand over"].append(time.perf_counter() - start)
            while len(self.model.requests(holder.intent)) < 2:
                await asyncio.sleep(0.01)
        if not pending:
            for task in (holder, *others):
                self.model.release(task.intent)
                await self.wait_for_status(task, "completed")
        return {name: statistics.median(seconds) * 1000 for name, seconds in times.items()}


async def main(stack, model, options):
    async with await stack.connect() as client:
        benchmark = Benchmark(client, model)
        await benchmark.measure(3, 0, 0)  # warms the caches
        empty = await benchmark.measure(options.samples, 0, 0)
        loaded = await benchmark.measure(options.samples, options.pending, options.waiting)
    print(f"Median of {options.samples}; the backlog is {options.pending:,} pending and {options.waiting:,} waiting.")
    print(
        "An answer counts until its task has moved; a hand-over, from the model's last word to the next task running."
    )
    print(f"{'':10} {'empty':>9} {'backlog':>9} {'ratio':>6}  target")
    for name, before in empty.items():
        target = "ratio <= 1.5" + (", and <= 100 ms" if name == "hand over" else "")
        print(f"{name:10} {before:6.1f} ms {loaded[name]:6.1f} ms {loaded[name] / before:6.2f}  {target}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pending", type=int, default=2000)
    parser.add_argument("--waiting", type=int, default=1000)
    parser.add_argument("--samples", type=int, default=30)
    options = parser.parse_args()
    with ScriptedModel() as model, Stack(model, max_concurrent_tasks=SLOTS).up() as stack:
        uvloop.run(main(stack, model, options))
