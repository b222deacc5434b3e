"""The URL of each webhook trigger. The response is sent once the delivery is stored, and dispatch follows it."""

import logging

from fastapi import APIRouter, BackgroundTasks, Request, status

from taskloom.client.trigger_dispatch import dispatch_deliveries
from taskloom.client.trigger_intake import receive_delivery
from taskloom.connections.backend import Backend
from taskloom.domain.errors import Unavailable
from taskloom.domain.trigger import DeliveryReceipt

log = logging.getLogger(__name__)
router = APIRouter(include_in_schema=False)
# By the id of each trigger that this process is dispatching: whether a delivery has arrived since the last pass.
_has_new_delivery: dict[str, bool] = {}


@router.post("/hooks/{trigger_id}", status_code=status.HTTP_202_ACCEPTED, response_model=None)
async def post_delivery(request: Request, trigger_id: str, background: BackgroundTasks) -> DeliveryReceipt:
    backend: Backend = request.app.state.backend
    received = await receive_delivery(backend, trigger_id, dict(request.headers), await request.body())
    if received.is_pending:
        background.add_task(_dispatch_serially, backend, received.trigger_id)
    background.add_task(backend.wake_tasks, received.wake_ids)
    return received.receipt


async def _dispatch_serially(backend: Backend, trigger_id: str) -> None:
    """A burst gets one dispatch loop, since more would only wait for the trigger's lock."""
    is_dispatching = trigger_id in _has_new_delivery
    _has_new_delivery[trigger_id] = True
    if is_dispatching:
        return
    try:
        while _has_new_delivery[trigger_id]:
            _has_new_delivery[trigger_id] = False
            await dispatch_deliveries(backend, trigger_id)
    except Unavailable as error:
        log.warning("A delivery was not dispatched (%s); upkeep will try again", error.message)
    finally:
        del _has_new_delivery[trigger_id]
