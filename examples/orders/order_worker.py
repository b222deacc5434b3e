"""Runs `RefundOrder` on your own Temporal worker.

With `taskloom up` running:  python examples/orders/order_worker.py 17 "It arrived broken"
Answer the agent's question on the board, or with `taskloom task reply`.
"""

import asyncio
import sys

from order_workflow import RefundOrder, pay_refund
from temporalio.client import Client as Temporal
from temporalio.common import WorkflowIDConflictPolicy
from temporalio.envconfig import ClientConfig
from temporalio.worker import Worker

from taskloom.client import Client
from taskloom.worker import TaskloomPlugin

TASK_QUEUE = "orders"


def create_worker(temporal: Temporal, taskloom: Client) -> Worker:
    return Worker(
        temporal,
        task_queue=TASK_QUEUE,
        workflows=[RefundOrder],
        activities=[pay_refund],
        plugins=[TaskloomPlugin(taskloom)],
    )


async def main(order_id: int, complaint: str) -> None:
    temporal = await Temporal.connect(**{"target_host": "localhost:7233"} | ClientConfig.load_client_connect_config())
    async with await Client.connect() as taskloom, create_worker(temporal, taskloom):
        handle = await temporal.start_workflow(
            RefundOrder.run,
            args=[order_id, complaint],
            id=f"refund-{order_id}",
            task_queue=TASK_QUEUE,
            id_conflict_policy=WorkflowIDConflictPolicy.USE_EXISTING,  # a restart waits for the same review
        )
        print(await handle.result())


if __name__ == "__main__":
    asyncio.run(main(int(sys.argv[1]), sys.argv[2]))
