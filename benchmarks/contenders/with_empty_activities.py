"""One empty activity a round, and no model: as fast as a design with rounds as activities can be."""

import asyncio
import os
from datetime import timedelta
from uuid import uuid4

from temporalio import activity, workflow
from temporalio.client import Client
from temporalio.worker import UnsandboxedWorkflowRunner, Worker
from workloads import print_speeds


@activity.defn
async def empty(): ...


@workflow.defn
class Rounds:
    @workflow.run
    async def run(self, count: int) -> str:
        for _ in range(count):
            await workflow.execute_activity(empty, start_to_close_timeout=timedelta(minutes=1))
        return "done"


async def main():
    client, queue = await Client.connect(os.environ["PEER_TEMPORAL"]), uuid4().hex

    def run_task(_intent, rounds):
        return client.execute_workflow(Rounds.run, rounds, id=uuid4().hex, task_queue=queue, request_eager_start=True)

    runner = UnsandboxedWorkflowRunner()
    async with Worker(client, task_queue=queue, workflows=[Rounds], activities=[empty], workflow_runner=runner):
        await print_speeds(run_task)


asyncio.run(main())
