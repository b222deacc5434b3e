"""How long the second and the last follow-up of a thread take to reach the model, and what the thread stores."""

import argparse
import asyncio
import statistics
import time

from taskloom.testing import ScriptedModel, Stack, say, script

ANSWER = say("A paragraph of the answer. " * 20)
_STORED_BYTES = """select sum(octet_length(entry)) from taskloom.transcript_entries where transcript_id = (
    select transcript_id from taskloom.transcript_ranges where task_id = $1)"""


async def follow_up(client, model, task):
    """The completed follow-up of `task`, and the seconds from the call until the model had its request."""
    await asyncio.sleep(0.02)  # lets the previous task's workflow close
    started = time.time()
    created = await client.tasks.follow_up(task.id, "Go on.")
    completed = await client.tasks.wait(created.id)
    assert completed.status == "completed", completed.error
    return completed, model.requests()[-1]["time"] - started


async def build_thread(client, model, follow_up_count):
    task = await client.tasks.wait((await client.tasks.create(script(ANSWER), title="Benchmark")).id)
    for _ in range(follow_up_count):
        task, _ = await follow_up(client, model, task)
    return task


async def main(stack, model, options):
    async with await stack.connect() as client:
        tasks = {number: await build_thread(client, model, number - 1) for number in (2, options.length)}
        seconds = {number: [] for number in tasks}
        for _ in range(options.samples):
            for number, task in tasks.items():  # alternating, so that a drift affects both alike
                sample, elapsed = await follow_up(client, model, task)
                seconds[number].append(elapsed)
                await client.tasks.delete(sample.id)
        stored_bytes = {
            number: await client.backend.db.fetchval(_STORED_BYTES, task.id) for number, task in tasks.items()
        }
    medians = {number: statistics.median(values) * 1000 for number, values in seconds.items()}
    print(f"{'Follow-up':>10}{'median ms to the model':>24}{'transcript bytes a task':>26}")
    for number, median in medians.items():
        print(f"{number:10}{median:24.1f}{stored_bytes[number] / number:26,.0f}")
    print(f"Ratio: {medians[options.length] / medians[2]:.2f} (target: at most 1.5)")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--length", type=int, default=100, help="the follow-up to compare with the second")
    parser.add_argument("--samples", type=int, default=25)
    with ScriptedModel() as model, Stack(model).up() as stack:
        asyncio.run(main(stack, model, parser.parse_args()))
