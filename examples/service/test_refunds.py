"""The service's test: real Temporal and Postgres, and a scripted model. Run it with `pytest examples/service`."""

import asyncio

from refunds import Resolution, Shop, refund, resolve

from taskloom.testing import ScriptedModel, Stack, call, say
from taskloom.worker import Worker


def test_a_broken_order_is_refunded(monkeypatch):
    shop = Shop({17: 24.5})

    async def complain(stack):
        async with Worker(tools=[refund], deps=shop, settings=stack.settings), await stack.connect() as client:
            return await resolve(client, "Order 17 arrived broken")

    with ScriptedModel() as model, Stack(model).up("--no-worker") as stack:
        monkeypatch.setenv("OPENAI_BASE_URL", model.base_url)
        model.on("Order 17", call("refund", order=17), say('{"refunded": 24.5, "reply": "{last}"}'))
        assert asyncio.run(complain(stack)) == Resolution(refunded=24.5, reply="Refunded 24.50.")
    assert list(shop.refunds.values()) == [24.5]
