"""A service with its own worker, its own tools and a typed result.

With `taskloom up --no-worker` running:  python examples/service/refunds.py "Order 17 arrived broken"
"""

import asyncio
import sys
from dataclasses import dataclass, field

from pydantic import BaseModel

from taskloom.agent import ToolContext, tool
from taskloom.client import Client
from taskloom.worker import Worker


@dataclass
class Shop:
    prices: dict[int, float]
    refunds: dict[str, float] = field(default_factory=dict)


class Resolution(BaseModel):
    refunded: float
    reply: str


@tool(repeatable=True)
def refund(context: ToolContext, order: int) -> str:
    """Refund an order in full."""
    shop: Shop = context.deps
    if order not in shop.prices:
        raise LookupError(f"There is no order {order}.")
    shop.refunds[context.idempotency_key] = shop.prices[order]  # the same key after a crash, so it pays once
    return f"Refunded {shop.prices[order]:.2f}."


async def resolve(client: Client, complaint: str) -> Resolution:
    task = await client.tasks.create(f"Resolve this complaint: {complaint}", output_type=Resolution)
    task = await client.tasks.wait(task.id)
    if task.status != "completed":
        raise RuntimeError(f"Task {task.id} is {task.status}: {task.error or task.question}")
    return task.parse_output(Resolution)


async def main(complaint: str) -> None:
    async with Worker(tools=[refund], deps=Shop({17: 24.5})), await Client.connect() as client:
        print(await resolve(client, complaint))


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1]))
