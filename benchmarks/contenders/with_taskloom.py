"""taskloom's Python client, in another process than its worker."""

import asyncio

from workloads import print_speeds

from taskloom.client import Client


async def main():
    async with await Client.connect() as client:

        async def run_task(intent, _rounds):
            task = await client.tasks.create(intent, title="Benchmark")  # the others make no call for a title
            return (await client.tasks.wait(task.id)).result

        await print_speeds(run_task)


asyncio.run(main())
