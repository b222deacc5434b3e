"""Rate limiting of model calls across all workers: `model_rpm`, and the endpoint's last Retry-After."""

import asyncio

from taskloom.connections.backend import Backend
from taskloom.store import journal, spend


async def acquire_rate_limit(backend: Backend, model: str, throttle_seconds: float, task_id: str | None = None) -> None:
    """Wait until `model` may be called. The task `task_id`, if given, shows the cause as its `waiting_reason`."""
    db, rpm = backend.db, backend.settings.model_rpm
    has_waiting_reason = False

    async def sleep_with_reason(seconds: float, cause: str) -> None:
        nonlocal has_waiting_reason
        if task_id and seconds > 0.5:
            has_waiting_reason = True
            await journal.set_waiting_reason(db, task_id, f"Waiting {seconds:.0f} s for {model}: {cause}.")
        await asyncio.sleep(seconds)

    while True:
        if rpm:
            await sleep_with_reason(
                await spend.reserve_request_time(db, model, 60 / rpm), f"model_rpm allows {rpm:g} calls a minute"
            )
        elif throttle_seconds > 0:
            await sleep_with_reason(throttle_seconds, "the endpoint asked every caller to wait")
        else:
            break
        if (throttle_seconds := await spend.get_throttle_seconds(db, model)) <= 0:
            break
    if task_id and has_waiting_reason:
        await journal.set_waiting_reason(db, task_id, None)
