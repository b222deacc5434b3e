"""Receiving a webhook delivery: it is authenticated, parsed and stored before its sender gets a response."""

from collections.abc import Mapping
from dataclasses import dataclass

from taskloom.connections.backend import Backend
from taskloom.domain import webhook_auth
from taskloom.domain.base import sanitize_text, truncate_text
from taskloom.domain.errors import InvalidInput, NotFound, Unauthorized, Unavailable
from taskloom.domain.faults import fault_point
from taskloom.domain.limits import MAX_NAME_BYTES, MB
from taskloom.domain.task import generate_id
from taskloom.domain.trigger import DeliveryReceipt, StoredTrigger
from taskloom.domain.webhook_payload import Expressions, parse_delivery
from taskloom.store import trigger_deliveries, triggers
from taskloom.subprocess_pool import ResourceLimitExceeded, ResourceLimits, SubprocessPool

_LIMITS = ResourceLimits(cpu_seconds=10, memory_bytes=512 * MB)
_POOL = SubprocessPool(_LIMITS, max_processes=2)


@dataclass(frozen=True)
class ReceivedDelivery:
    receipt: DeliveryReceipt
    trigger_id: str
    is_pending: bool  # the caller should run `dispatch_deliveries`
    wake_ids: list[str]  # the tasks that wait for its event, which the caller should wake


async def receive_delivery(
    backend: Backend, trigger_id: str, headers: Mapping[str, str], body: bytes
) -> ReceivedDelivery:
    """Store a delivery to `trigger_id`. The names in `headers` are in lower case.

    Reconciliation completes the steps that the result leaves to the caller. Raises NotFound, Unauthorized, or
    InvalidInput for a `body` past a limit.
    """
    trigger = await triggers.get_trigger(backend.db, sanitize_text(trigger_id).strip().lower())
    if trigger is None or trigger.state == "deleted":
        raise _build_not_found_error()
    definition, secret = trigger.definition, _decrypt_secret(backend, trigger)
    webhook_auth.authenticate_delivery(definition.auth_scheme, secret, headers, body)
    expressions = Expressions(definition.filter, definition.thread_key_expression, definition.event_name_expression)
    try:
        parsed = await _POOL.run(parse_delivery, expressions, dict(headers), body, secret)
    except ResourceLimitExceeded:
        raise InvalidInput(
            f"The trigger's expressions take more than {_LIMITS.cpu_seconds:g} seconds of CPU time or "
            f"{_LIMITS.memory_bytes // MB} MB on this body. Simplify them."
        ) from None
    external_ids = webhook_auth.list_delivery_ids(parsed.headers)
    external_id = truncate_text(external_ids[0], MAX_NAME_BYTES) if external_ids else None
    delivery_id, digests = generate_id(), webhook_auth.list_duplicate_digests(definition.auth_scheme, headers)
    status, wake_ids = await trigger_deliveries.store_delivery(
        backend.db, delivery_id, trigger.id, parsed, external_id, digests
    )
    if status is None:
        raise _build_not_found_error()
    fault_point("webhook_stored")
    is_pending = status == "accepted" and parsed.event_name is None
    return ReceivedDelivery(DeliveryReceipt(id=delivery_id, status=status), trigger.id, is_pending, wake_ids or [])


def _decrypt_secret(backend: Backend, trigger: StoredTrigger) -> str:
    if trigger.sealed_secret is None:
        raise Unauthorized("The trigger's secret was discarded. Its owner must rotate it.")
    try:
        return backend.cipher.decrypt_secret(trigger.sealed_secret)
    except InvalidInput:  # its message names a path, and this sender is not authenticated
        raise Unavailable("The server cannot decrypt the trigger's secret. `taskloom doctor` names the fix.") from None


def _build_not_found_error() -> NotFound:
    return NotFound("There is no trigger at this URL. Check that all of it was copied, and that it was not deleted.")
