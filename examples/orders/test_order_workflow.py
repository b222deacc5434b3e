"""The workflow's test: real Temporal and Postgres, and a scripted model. Run it with `pytest examples/orders`."""

import asyncio

from order_worker import TASK_QUEUE, create_worker
from order_workflow import RefundOrder
from temporalio.client import Client as Temporal

from taskloom.testing import ScriptedModel, Stack, call, say


async def refund_order(stack: Stack, answer: str) -> str:
    temporal = await Temporal.connect(stack.runtime.temporal_address)
    async with await stack.connect() as client, create_worker(temporal, client):
        handle = await temporal.start_workflow(
            RefundOrder.run, args=[17, "It arrived broken"], id="refund-17", task_queue=TASK_QUEUE
        )
        async for _ in client.tasks.changes():
            if inbox := await client.tasks.inbox():
                await client.tasks.reply(inbox[0].id, answer)
                break
        return await handle.result()


def test_the_refund_is_the_amount_that_a_person_gives():
    with ScriptedModel() as model, Stack(model).up() as stack:
        decide = say('{"approved": true, "amount": {last}, "reason": "Broken"}')
        model.on("order 17", call("ask_user", question="What did order 17 cost?"), decide)
        assert asyncio.run(refund_order(stack, "24.5")) == "Refunded 24.50 for order 17."
