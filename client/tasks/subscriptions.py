"""Learning that tasks have ended with one long poll for any number of them, and missing none across restarts."""

import asyncio
import time
from contextlib import suppress
from typing import Annotated

from pydantic import Field

from taskloom.client.service import route
from taskloom.client.tasks.access import TaskAccess
from taskloom.client.tasks.waiting import Seconds
from taskloom.domain import limits
from taskloom.domain.subscription import Subscription
from taskloom.domain.task import TaskRecord
lazy from taskloom.store import subscriptions as store

_MAX_REFERENCE_BYTES = 1000  # Temporal's limit for a workflow id
_Ids = Annotated[list[Annotated[int, Field(ge=0, lt=2**63)]], Field(max_length=limits.MAX_PAGE_SIZE)]


class TaskSubscriptions(TaskAccess):
    @route("POST", "/tasks/{task_id}/subscribe")
    async def subscribe(self, task_id: str, subscriber: str, reference: str = "") -> TaskRecord:
        """Return your task `task_id`. If it is open, `claim_subscriptions` reports its end to `subscriber`.

        `reference` is returned with that report. Repeating the call adds nothing.
        """
        limits.check_text("subscriber", subscriber, limits.MAX_NAME_BYTES)
        limits.check_size("reference", reference, _MAX_REFERENCE_BYTES)
        task = await self._get_own_task(task_id)
        if task.is_terminal() or await store.insert_subscription(self.db, task.id, subscriber, reference):
            return task
        return await self._get_own_task(task.id)

    @route("POST", "/subscriptions/claim", wrap="subscriptions")
    async def claim_subscriptions(
        self, subscriber: str, acknowledged_ids: _Ids | None = None, seconds: Seconds = 0
    ) -> list[Subscription]:
        """List the subscriptions of `subscriber` whose tasks have ended, waiting up to `seconds` for the first.

        Each is returned again every few seconds, until a call gives its `id` in `acknowledged_ids`.
        """
        limits.check_text("subscriber", subscriber, limits.MAX_NAME_BYTES)
        owner, deadline = self.account.id, time.monotonic() + seconds
        if acknowledged_ids:
            await store.delete_subscriptions(self.db, owner, subscriber, acknowledged_ids)
        async with self.db.subscribe(store.DUE_CHANNEL, key=owner) as notifications:
            while not (due := await store.claim_due(self.db, owner, subscriber)) and time.monotonic() < deadline:
                with suppress(TimeoutError):  # the expiry of another caller's claim sends no notification
                    async with asyncio.timeout(min(store.CLAIM_SECONDS, deadline - time.monotonic())):
                        await notifications.get()
        return due
