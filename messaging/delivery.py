"""One attempt to deliver a message to one destination."""

from taskloom.connections.backend import Backend
from taskloom.domain.errors import NotFound, TaskloomError
from taskloom.domain.faults import fault_point
from taskloom.domain.stream import Destination
from taskloom.messaging.channel import ChannelContext
from taskloom.messaging.registry import CHANNELS
from taskloom.store import accounts
from taskloom.store import streams as store


async def attempt_delivery(backend: Backend, message_id: str, destination: Destination) -> TaskloomError | None:
    """Send a pending message and record the attempt. Returns the error if the attempt failed.

    It reads the stream's current settings, so correcting them fixes a delivery that is being retried.
    """
    db, channel = backend.db, CHANNELS[destination]
    pending = await store.find_pending_message(db, message_id)
    if pending is None or destination not in pending.destinations:
        await store.delete_pending_delivery(db, message_id, destination)
        return None
    sent_part_count = await store.begin_attempt(db, message_id, destination)
    if sent_part_count is None:
        return None
    settings = channel.settings_model.model_validate(pending.destinations[destination])
    try:
        owner = await accounts.get_account(db, pending.owner_id)
        if owner is None:
            raise NotFound("The stream's owner was deleted.")
        await channel.send(ChannelContext(backend, owner), settings, pending.message, sent_part_count)
    except TaskloomError as error:
        await store.end_attempt(db, message_id, destination, "pending", error.message)
        return error
    fault_point("message_sent")
    await store.end_attempt(db, message_id, destination, "delivered", None)
    return None
