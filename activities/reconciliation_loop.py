"""Reconciliation passes that a worker runs by itself. Temporal Cloud bills each timer and activity, but no read."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Sequence

from temporalio.client import WorkflowExecutionStatus
from temporalio.service import RPCError

from taskloom.connections.backend import RPC_TIMEOUT, Backend
from taskloom.domain import temporal_names
from taskloom.domain.errors import Unavailable
from taskloom.scheduling.temporal_sync import suppress_not_found
from taskloom.store import reconciliation_claims
from taskloom.workflows.reconciliation import PASS_INTERVAL, STEP_TIMEOUT

type Step = Callable[[], Awaitable[None]]

log = logging.getLogger(__name__)
_MAX_SLEEP_SECONDS = 10.0


async def run_reconciliation_loop(backend: Backend, steps: Sequence[Step]) -> None:
    """Run `steps` every `PASS_INTERVAL`, in one of the queue's workers, and keep the `Upkeep` workflow running."""
    running: dict[Step, asyncio.Task[None]] = {}
    delay_seconds = _MAX_SLEEP_SECONDS

    async def check_workflow() -> None:
        await _restart_workflow_if_closed(backend)

    async with asyncio.TaskGroup() as group:
        while True:
            await asyncio.sleep(min(delay_seconds, _MAX_SLEEP_SECONDS))
            delay_seconds = _MAX_SLEEP_SECONDS
            try:
                claim = await reconciliation_claims.claim_pass(backend.db, backend.settings.task_queue, PASS_INTERVAL)
            except Exception as error:
                _log_failure("claim_pass", error)
                continue
            if claim is None:  # the workflow runs a queue's first pass
                due_steps: list[Step] = [check_workflow]
            else:
                due_steps, delay_seconds = (
                    [check_workflow, *steps] if claim.is_granted else [],
                    claim.seconds_until_next,
                )
            for step in due_steps:
                if step not in running or running[step].done():  # a slow step delays only its own next pass
                    running[step] = group.create_task(_run_step(step))


async def _run_step(step: Step) -> None:
    try:
        async with asyncio.timeout(STEP_TIMEOUT.total_seconds()):
            await step()
    except Exception as error:
        _log_failure(step.__name__, error)


def _log_failure(step_name: str, error: Exception) -> None:
    if isinstance(error, Unavailable | RPCError):
        log.info("Reconciliation could not complete %s, and the next pass tries again: %s", step_name, error)
    else:
        log.error("Reconciliation failed in %s, and the next pass tries again", step_name, exc_info=error)


async def _restart_workflow_if_closed(backend: Backend) -> None:
    handle = backend.temporal.get_workflow_handle(temporal_names.RECONCILIATION_ID_PREFIX + backend.settings.task_queue)
    with suppress_not_found():
        if (await handle.describe(rpc_timeout=RPC_TIMEOUT)).status is WorkflowExecutionStatus.RUNNING:
            return
    await backend.start_reconciliation()
