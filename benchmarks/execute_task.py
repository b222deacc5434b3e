"""What `execute_task` adds to `create` and `wait`, and what workflows hold while they wait on tasks.

uv run python benchmarks/execute_task.py [--samples 100] [--waiting 1000]
"""

import argparse
import asyncio
import statistics
import time
import uuid

from temporalio import activity, workflow

from taskloom.workflows import execute_task

with workflow.unsafe.imports_passed_through():
    from common import run_model_process
    from temporalio.client import Client as Temporal
    from temporalio.worker import ActivityInboundInterceptor, Interceptor, Worker

    from taskloom.testing import Stack, say, script
    from taskloom.worker import TaskloomPlugin

TASK_QUEUE = "benchmark"
WARM_UP_COUNT = 5


@workflow.defn
class TimeTask:
    @workflow.run
    async def run(self, intent: str, delay_seconds: float) -> float:
        """Seconds around the call. The clock is not deterministic, but no command depends on it."""
        with workflow.unsafe.sandbox_unrestricted():
            started_at = time.perf_counter()
        await execute_task(intent, title="Benchmark", execution_target="none", delay_seconds=delay_seconds)
        with workflow.unsafe.sandbox_unrestricted():
            return time.perf_counter() - started_at


class ActivityCounter(Interceptor):
    """Counts the activities, local ones too, that are running in the user's worker."""

    def __init__(self):
        self.running_count, self.subscribed_ids = 0, set()

    def intercept_activity(self, next):
        counter = self

        class Counting(ActivityInboundInterceptor):
            async def execute_activity(self, input):
                counter.running_count += 1
                try:
                    return await super().execute_activity(input)
                finally:
                    counter.running_count -= 1
                    if activity.info().activity_type == "taskloom_read_task":
                        counter.subscribed_ids.add(activity.info().workflow_id)

        return Counting(next)


def start_workflow(temporal, delay_seconds=0):
    arguments = [script(say("done")), delay_seconds]
    return temporal.start_workflow(TimeTask.run, args=arguments, id=uuid.uuid4().hex, task_queue=TASK_QUEUE)


async def time_create_and_wait(client):
    started_at = time.perf_counter()
    task = await client.tasks.create(script(say("done")), title="Benchmark", execution_target="none")
    assert (await client.tasks.wait(task.id)).status == "completed"
    return time.perf_counter() - started_at


async def measure_latency(temporal, client, sample_count):
    direct, called = [], []
    for _ in range(WARM_UP_COUNT + sample_count):  # alternated, so that both see the same load
        direct.append(await time_create_and_wait(client))
        await asyncio.sleep(0.05)  # the task's workflow closes after the wait returns
        called.append(await (await start_workflow(temporal)).result())
        await asyncio.sleep(0.05)
    direct_ms, called_ms = (1000 * statistics.median(times[WARM_UP_COUNT:]) for times in (direct, called))
    print(f"median of {sample_count}: create and wait {direct_ms:.1f} ms, execute_task {called_ms:.1f} ms")
    print(f"execute_task adds {called_ms - direct_ms:.1f} ms (target: under 50)")


async def measure_waiting(temporal, counter, workflow_count):
    started_at = time.perf_counter()
    handles = [await start_workflow(temporal, delay_seconds=86_400) for _ in range(workflow_count)]
    while not all(handle.id in counter.subscribed_ids for handle in handles):
        await asyncio.sleep(0.1)
    seconds = time.perf_counter() - started_at
    descriptions = [(await handle.describe()).raw_description for handle in handles]
    pending_count = sum(len(description.pending_activities) for description in descriptions)
    running_counts = [await asyncio.sleep(0.01, counter.running_count) for _ in range(100)]  # timers cause brief reads
    print(f"{workflow_count} workflows were waiting after {seconds:.1f} s")
    print(f"they hold {min(running_counts)} activity slots, with {pending_count} activities pending (target: 0)")


async def run_benchmark(stack, sample_count, workflow_count):
    temporal, counter = await Temporal.connect(stack.runtime.temporal_address), ActivityCounter()
    async with await stack.connect() as client:
        options = {"plugins": [TaskloomPlugin(client)], "interceptors": [counter], "max_cached_workflows": 2000}
        async with Worker(temporal, task_queue=TASK_QUEUE, workflows=[TimeTask], **options):
            await measure_latency(temporal, client, sample_count)
            await measure_waiting(temporal, counter, workflow_count)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--samples", type=int, default=100)
    parser.add_argument("--waiting", type=int, default=1000)
    options = parser.parse_args()
    with run_model_process() as model_url, Stack(model_url).up() as running_stack:
        asyncio.run(run_benchmark(running_stack, options.samples, options.waiting))
