"""`Upkeep`: complete each two-step write that a crash interrupted, and apply retention.

It runs a pass when it is signalled, as by a worker that starts, and every `_WORKFLOW_PASS_INTERVAL`. The frequent
passes run outside Temporal, in `activities/reconciliation_loop.py`.
"""

import asyncio
from contextlib import suppress
from datetime import timedelta
from typing import Any

from temporalio import workflow
from temporalio.common import RetryPolicy

from taskloom.domain import temporal_names
from taskloom.workflows import stubs

PASS_INTERVAL = timedelta(seconds=20)
STEP_TIMEOUT = timedelta(minutes=30)
_WORKFLOW_PASS_INTERVAL = timedelta(hours=1)
_PASSES_PER_RUN = 50
_ACTIVITIES = (stubs.reconcile_tasks, stubs.reconcile_schedules, stubs.delete_expired_data)


@workflow.defn(name=temporal_names.RECONCILIATION_WORKFLOW)
class ReconciliationWorkflow:
    def __init__(self) -> None:
        self._is_pass_requested = False

    @workflow.run
    async def run(self) -> None:
        handles: dict[object, asyncio.Future[None]] = {}
        for _ in range(_PASSES_PER_RUN):
            self._is_pass_requested = False
            for stub in _ACTIVITIES:
                if stub not in handles or handles[stub].done():  # a slow activity delays only its own next pass
                    handles[stub] = workflow.start_activity(
                        stub,
                        start_to_close_timeout=STEP_TIMEOUT,
                        heartbeat_timeout=timedelta(seconds=10),
                        retry_policy=RetryPolicy(maximum_interval=timedelta(seconds=10)),
                    )
            with suppress(TimeoutError):
                await workflow.wait_condition(lambda: self._is_pass_requested, timeout=_WORKFLOW_PASS_INTERVAL)
        workflow.continue_as_new()

    @workflow.signal(name=temporal_names.WAKE_SIGNAL)
    def wake(self, *_: Any) -> None:
        self._is_pass_requested = True
