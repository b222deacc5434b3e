"""The activities of a delivery: polish the text, send it to one destination, and record the outcome."""

from collections.abc import Callable
from datetime import timedelta

from temporalio import activity
from temporalio.exceptions import ApplicationError, ApplicationErrorCategory

from taskloom.activities.heartbeat import send_heartbeats
from taskloom.agent.polish import polish_result
from taskloom.connections.backend import Backend
from taskloom.domain import temporal_names
from taskloom.domain.errors import TaskloomError
from taskloom.domain.stream import Destination
from taskloom.llm.endpoint import Endpoint
from taskloom.messaging.channel import DeliveryError
from taskloom.messaging.delivery import attempt_delivery
from taskloom.store import streams, tasks, transitions
from taskloom.workflows import delivery
from taskloom.workflows.inputs import DeliveryInput, DestinationInput

_MAX_RETRY_AFTER_SECONDS = 3600


class DeliveryActivities:
    def __init__(self, backend: Backend, endpoint: Endpoint) -> None:
        self._backend, self._db, self._endpoint = backend, backend.db, endpoint

    @property
    def all(self) -> list[Callable[..., object]]:
        return [self.prepare_delivery, self.deliver_message, self.finalize_delivery]

    @activity.defn(name=temporal_names.PREPARE_DELIVERY_ACTIVITY)
    async def prepare_delivery(self, request: DeliveryInput) -> list[Destination]:
        """Store the text that every attempt will send, and return the pending destinations."""
        pending = await streams.find_pending_message(self._db, request.message_id)
        if pending is None:
            return []
        message = pending.message
        if pending.needs_polish and message.task_id and (task := await tasks.get_task(self._db, message.task_id)):
            followed = self._backend.get_followed_tasks and self._backend.get_followed_tasks()
            if not await transitions.is_followed(self._db, task.id, followed):  # this endpoint may not be the task's
                raise ApplicationError("The message waits for `taskloom up`.", category=ApplicationErrorCategory.BENIGN)
            with send_heartbeats():
                polished = await polish_result(self._backend, self._endpoint, task, message.body)
                await streams.save_polished_text(self._db, message.id, polished)
        return await streams.plan_deliveries(self._db, message.id, list(pending.destinations))

    @activity.defn(name=temporal_names.DELIVER_ACTIVITY)
    async def deliver_message(self, request: DestinationInput) -> None:
        with send_heartbeats():
            error = await attempt_delivery(self._backend, request.message_id, request.destination)
        if error:
            # `error.message` may name a host that came from a secret, so it stays out of Temporal.
            raise ApplicationError(
                f"Not delivered yet ({error.code}). The stream's messages say why.",
                next_retry_delay=get_retry_delay(error, activity.info().attempt),
                category=ApplicationErrorCategory.BENIGN,
            )

    @activity.defn(name=temporal_names.FINALIZE_DELIVERY_ACTIVITY)
    async def finalize_delivery(self, request: DeliveryInput) -> None:
        await streams.finalize_delivery(self._db, request.message_id, delivery.DELIVERY_RETRY_POLICY.maximum_attempts)


def get_retry_delay(error: TaskloomError, attempt: int) -> timedelta | None:
    """The delay that the receiver requested, or None if the retry policy's backoff after `attempt` is longer."""
    retry_after_seconds = error.retry_after_seconds if isinstance(error, DeliveryError) else None
    requested_seconds = min(retry_after_seconds or 0, _MAX_RETRY_AFTER_SECONDS)
    backoff_seconds = min(2 ** (attempt - 1), delivery.MAX_RETRY_INTERVAL.total_seconds())
    return timedelta(seconds=requested_seconds) if requested_seconds > backoff_seconds else None
