"""`Delivery`: sends one message to each of its stream's destinations, independently of the task that wrote it."""

import asyncio
from datetime import timedelta

from temporalio import workflow
from temporalio.common import RetryPolicy

from taskloom.domain import temporal_names
from taskloom.workflows import stubs
from taskloom.workflows.inputs import DeliveryInput, DestinationInput

MAX_RETRY_INTERVAL = timedelta(minutes=5)
# About two days. The limit counts attempts, so that time without a worker consumes none of it.
DELIVERY_RETRY_POLICY = RetryPolicy(maximum_interval=MAX_RETRY_INTERVAL, maximum_attempts=600)
_UNLIMITED_RETRY_POLICY = RetryPolicy(maximum_interval=timedelta(seconds=30))
_HEARTBEAT_TIMEOUT = timedelta(seconds=10)


@workflow.defn(name=temporal_names.DELIVERY_WORKFLOW)
class DeliveryWorkflow:
    @workflow.run
    async def run(self, delivery: DeliveryInput) -> None:
        destinations = await workflow.execute_activity(
            stubs.prepare_delivery,
            delivery,
            start_to_close_timeout=timedelta(minutes=2),
            heartbeat_timeout=_HEARTBEAT_TIMEOUT,
            retry_policy=_UNLIMITED_RETRY_POLICY,
        )
        inputs = [DestinationInput(message_id=delivery.message_id, destination=name) for name in destinations]
        # Each destination has its own retries, and its activity stores the error.
        await asyncio.gather(*map(self._deliver, inputs), return_exceptions=True)
        await workflow.execute_activity(
            stubs.finalize_delivery,
            delivery,
            start_to_close_timeout=timedelta(seconds=30),
            retry_policy=_UNLIMITED_RETRY_POLICY,
        )

    async def _deliver(self, delivery: DestinationInput) -> None:
        await workflow.execute_activity(
            stubs.deliver,
            delivery,
            summary=delivery.destination,
            start_to_close_timeout=timedelta(minutes=30),
            heartbeat_timeout=_HEARTBEAT_TIMEOUT,
            retry_policy=DELIVERY_RETRY_POLICY,
        )
