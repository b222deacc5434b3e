"""Start-up and idle cost with many scheduled tasks, and many that are due in the same second.

uv run python benchmarks/schedules.py [--schedules 1000] [--due 200] [--idle-seconds 60]
"""

import argparse
import asyncio
import time
from collections import Counter
from contextlib import suppress
from datetime import UTC, datetime, timedelta

import psutil
import uvloop

from taskloom.testing import ScriptedModel, Stack, say, script

RULES = ["FREQ=YEARLY", "FREQ=MONTHLY;BYDAY=-1FR", "FREQ=WEEKLY;BYDAY=MO,TH", "FREQ=DAILY", "FREQ=HOURLY"]
ZONES = ["UTC", "Europe/Paris", "America/New_York", "Asia/Tokyo"]
PROMPT = script(say("done"))


async def create_all(stack, timings):
    semaphore = asyncio.Semaphore(8)
    async with await stack.connect() as client:

        async def create(timing):
            async with semaphore:
                await client.schedules.create(
                    name="bench", prompt=PROMPT, agent_id="default", execution_target="none", **timing
                )

        await asyncio.gather(*map(create, timings))


def format_restart_times(stack):
    """From `taskloom up` to the end of a first task, three times over."""
    seconds = []
    for _ in range(3):
        stack.stop(stack.server)
        start = time.perf_counter()
        stack.up().api.finish(say("done"), title="bench")
        seconds.append(time.perf_counter() - start)
    return ", ".join(f"{each:.1f}" for each in seconds)


def get_cpu_seconds(stack):
    server, used = psutil.Process(stack.server.pid), Counter()
    for process in (server, *server.children(recursive=True)):
        with suppress(psutil.NoSuchProcess):
            part = next((name for name in ("temporal", "postgres") if name in process.name()), "taskloom")
            used[part] += sum(process.cpu_times()[:2])
    return used


def measure_idle_percent(stack, seconds):
    before = get_cpu_seconds(stack)
    time.sleep(seconds)
    return {part: 100 * (used - before[part]) / seconds for part, used in get_cpu_seconds(stack).items()}


async def wait_for_due_runs(stack, count, due):
    query = """select count(distinct scheduled_task_id) as schedules, count(*) as runs,
                      count(*) filter (where status = 'succeeded') as succeeded, count(finished_at) as ended,
                      max(fired_at) as last_fired
               from taskloom.scheduled_runs"""
    async with await stack.connect() as client, asyncio.timeout(600):
        db = client.backend.db
        while (found := await db.fetchrow(query))["ended"] < count:
            await asyncio.sleep(0.25)
        started = await db.fetchval("select max((state ->> 'started_at')::timestamptz) from taskloom.tasks")
    return found, (found["last_fired"] - due).total_seconds(), (started - due).total_seconds()


def main(options):
    with ScriptedModel() as model, Stack(model) as stack:
        stack.up()
        empty = format_restart_times(stack)
        later = f"{datetime.now(UTC) + timedelta(days=2):%Y-%m-%dT09:00}"
        timings = [
            {"rrule": RULES[n % len(RULES)], "timezone": ZONES[n % len(ZONES)], "dtstart": later}
            for n in range(options.schedules)
        ]
        start = time.perf_counter()
        uvloop.run(create_all(stack, timings))
        each = (time.perf_counter() - start) / options.schedules
        print(f"Creating {options.schedules:,} scheduled tasks: {each * 1000:.0f} ms each")
        full = format_restart_times(stack)
        print(f"From start-up to a first result: {full} s, and {empty} s with none (target: no delay)")

        time.sleep(options.idle_seconds / 6)  # Temporal is still loading
        idle = measure_idle_percent(stack, options.idle_seconds)
        parts = ", ".join(f"{part} {percent:.1f}%" for part, percent in idle.items())
        print(f"Idle, of one core: {parts} (target for upkeep: under 2%)")

        due = datetime.now(UTC).replace(microsecond=0) + timedelta(seconds=int(1.5 * each * options.due) + 4)
        uvloop.run(create_all(stack, [{"rrule": "FREQ=DAILY", "dtstart": due.isoformat()}] * options.due))
        assert datetime.now(UTC) < due, "Creating them took too long. Run this on a quiet machine."
        before = len(model.requests(PROMPT))
        found, fired, started = uvloop.run(wait_for_due_runs(stack, options.due, due))
        counts = [found["schedules"], found["runs"], found["succeeded"], len(model.requests(PROMPT)) - before]
        print("Due in one second: {} fired, {} runs, {} succeeded, {} model calls".format(*counts), end=" ")
        print(f"(target: {options.due} of each)")
        print(f"The last run opened {fired:.1f} s late, and the last task got a slot {started:.1f} s late")
        assert set(counts) == {options.due}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--schedules", type=int, default=1000)
    parser.add_argument("--due", type=int, default=200)
    parser.add_argument("--idle-seconds", type=float, default=60)
    main(parser.parse_args())
