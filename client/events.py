"""Sending events to your own tasks."""

from pydantic import JsonValue
from pydantic_core import to_json

from taskloom.client.service import Service, route
from taskloom.domain import limits
from taskloom.domain.errors import Conflict
from taskloom.domain.external_event import SentEvent, normalize_event_name
from taskloom.domain.faults import fault_point
from taskloom.store import events as store


class Events(Service):
    @route("POST", "/events")
    async def send(self, name: str, data: JsonValue = None, idempotency_key: str | None = None) -> SentEvent:
        """Send an event to each of your open tasks that waits for it, now or later.

        Args:
            name: The name that a task passes to `wait_for_event`, in any letter case.
            data: Any JSON value, which that call returns.
            idempotency_key: Repeating the call with the same key sends one event.
        """
        name, encoded = normalize_event_name(name), to_json(data).decode()
        limits.check_size("event's data", encoded, limits.MAX_REQUEST_BYTES)
        event_id, digest = self.derive_id_and_digest("event", idempotency_key, [name.lower(), data])
        wake_ids = await store.send_event(self.db, event_id, self.account.id, name, encoded, digest)
        if wake_ids is None and await store.get_request_digest(self.db, event_id) != digest:
            raise Conflict("That Idempotency-Key was used for a different event. Use a new key.")
        fault_point("event_stored")
        await self.backend.wake_tasks(wake_ids or [])
        return SentEvent(id=event_id, name=name)
