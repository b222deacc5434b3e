"""Whether a deployment can run tasks, for `/readyz` and `doctor`. The errors hold no addresses."""

import asyncio

from taskloom.domain.errors import Unavailable
from taskloom.store import reconciliation
lazy from taskloom.connections.backend import Backend

TIMEOUT_SECONDS = 5
MAX_RECONCILIATION_AGE_SECONDS = 120


async def check_readiness(backend: Backend) -> None:
    """Raise Unavailable if Postgres or Temporal does not answer, or if live workers are not reconciling."""
    failure = "Postgres is not answering. Check it, and database_url."
    try:
        async with asyncio.timeout(TIMEOUT_SECONDS):
            age_seconds = await reconciliation.get_seconds_since_last_pass(backend.db, backend.settings.task_queue)
            failure = "Postgres answers, but Temporal does not. Check it, and TEMPORAL_ADDRESS."
            worker_count = await backend.count_live_workers()
    except TimeoutError, Unavailable:
        raise Unavailable(failure) from None
    if worker_count and age_seconds is not None and age_seconds > MAX_RECONCILIATION_AGE_SECONDS:
        raise Unavailable(
            f"Upkeep last completed a pass {age_seconds:.0f} seconds ago, so interrupted work is not being repaired. "
            f"Check the workers' logs and the workflow upkeep-{backend.settings.task_queue}, or restart a worker."
        )
