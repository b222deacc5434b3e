"""How soon an event reaches the model while many other tasks wait, and a burst of webhook deliveries.

uv run python benchmarks/events.py [--waiting 10000] [--events 200] [--deliveries 1000] [--connections 100]
"""

import argparse
import asyncio
import statistics
import time
from collections import Counter

import aiohttp

from taskloom.testing import ScriptedModel, Stack, call, say, script

# The other tasks are copies of the rows of one that really waits. An idle workflow costs Temporal only its timer.
_COPY_WAITING_TASK = """
    with copies as (
        insert into taskloom.tasks (id, thread_id, owner, status, version, firing, created_at, spec, title, priority,
                                    ask_stream, reply_stream, state, rounds, task_queue)
        select md5(n::text), md5(n::text), owner, status, version, firing, now() + interval '1 day',
            spec || jsonb_build_object('id', md5(n::text)), title, priority, ask_stream, reply_stream,
            jsonb_set(state, '{wait_condition,event_name}', to_jsonb('other-' || n)), rounds, task_queue
        from taskloom.tasks, generate_series($2::integer, $3::integer) n where id = $1 returning id, state
    ) insert into taskloom.waits (task_id, call_index, tool_call_id, condition)
    select id, 0, tool_call_id, jsonb_set(condition, '{name}', state -> 'wait_condition' -> 'event_name')
    from copies, taskloom.waits where task_id = $1"""


async def wait_for_event_wait(client, task_id, round_count):
    while (task := await client.tasks.get(task_id)).status != "waiting_input" or task.rounds < round_count:
        await asyncio.sleep(0.02)


async def create_waiting_tasks(client, count, has_workflows):
    async def create_remaining():
        for number in remaining:
            task = await client.tasks.create(script(call("wait_for_event", name=f"other-{number}")), title="Other")
            await wait_for_event_wait(client, task.id, 1)
            task_ids.append(task.id)

    remaining, task_ids = iter(range(count if has_workflows else 1)), []
    await asyncio.gather(*(create_remaining() for _ in range(16)))
    for first in range(len(task_ids) + 1, count + 1, 1000):
        # `created_at` is ahead, so that reconciliation does not start the copies' workflows.
        await client.backend.db.execute(_COPY_WAITING_TASK, task_ids[0], first, min(first + 999, count))
    await client.backend.db.execute("analyze")


async def measure_events(client, model, waiting_count, event_count):
    intent = script(call("wait_for_event", name="deployed") | {"repeat": 10}, say("done"))
    latencies = []
    while len(latencies) < event_count:
        task = await client.tasks.create(tagged := f"{len(latencies)} {intent}", title="Benchmark")
        for round_count in range(1, 11):
            await wait_for_event_wait(client, task.id, round_count)
            await asyncio.sleep(0.05)  # the workflow has yet to start its timer
            sent_at = time.time()
            await client.events.send("deployed", {"version": round_count})
            while len(requests := model.requests(tagged)) <= round_count:
                await asyncio.sleep(0.02)
            latencies.append((requests[round_count]["time"] - sent_at) * 1000)
        await client.tasks.wait(task.id)
    quantiles = statistics.quantiles(latencies, n=20)
    print(f"From sending an event to the model's request, with {waiting_count:,} other tasks waiting:")
    print(f"  {quantiles[9]:.0f} ms at the median (target 50), {quantiles[18]:.0f} ms at the 95th percentile")


async def measure_burst(client, base_url, count, connection_count):
    trigger = await client.triggers.create(
        name="Burst", prompt=script(say("done")), filter="body.action == 'opened'", max_per_hour=count
    )
    headers, remaining, latencies = {"Authorization": f"Bearer {trigger.secret}"}, iter(range(count)), []
    statuses = Counter()

    async def post_remaining(session):
        for number in remaining:
            body, sent_at = {"action": "opened", "number": number, "text": "x" * 10_000}, time.perf_counter()
            async with session.post(base_url + trigger.url, json=body, headers=headers) as response:
                statuses[response.status] += 1
            latencies.append(time.perf_counter() - sent_at)

    started_at = time.perf_counter()
    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session:
        await asyncio.gather(*(post_remaining(session) for _ in range(connection_count)))
    seconds = time.perf_counter() - started_at
    query = "select count(*), count(task_id) from taskloom.trigger_deliveries where trigger_id = $1"
    stored_count, _ = await client.backend.db.fetchrow(query, trigger.id)
    print(f"{count:,} deliveries of 10 KB on {connection_count} connections, in {seconds:.1f} s:")
    print(f"  {statuses[202]:,} got 202 and {stored_count:,} are stored (target {count:,})")
    print(f"  response in {statistics.median(latencies):.2f} s at the median, {max(latencies):.2f} s at most")
    while (await client.backend.db.fetchrow(query, trigger.id))[1] < stored_count:
        await asyncio.sleep(0.2)
    query = "select count(*) from taskloom.tasks where spec ->> 'trigger_id' = $1"
    task_count = await client.backend.db.fetchval(query, trigger.id)
    print(f"  {task_count:,} tasks were created after {time.perf_counter() - started_at:.1f} s")
    assert statuses[202] == stored_count == task_count == count


async def main(stack, model, options):
    async with await stack.connect() as client:
        if options.events:
            await create_waiting_tasks(client, options.waiting, options.workflows)
            await measure_events(client, model, options.waiting, options.events)
        if options.deliveries:
            await measure_burst(client, stack.api.url, options.deliveries, options.connections)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--waiting", type=int, default=10_000)
    parser.add_argument("--workflows", action="store_true", help="run each waiting task, which takes minutes")
    parser.add_argument("--events", type=int, default=200)
    parser.add_argument("--deliveries", type=int, default=1000)
    parser.add_argument("--connections", type=int, default=100)
    options = parser.parse_args()
    with ScriptedModel() as model, Stack(model, max_concurrent_tasks=16).up() as stack:
        asyncio.run(main(stack, model, options))
