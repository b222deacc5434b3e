"""Dispatching a stored delivery: it starts a task, follows up its thread, or instructs that thread's open task.

The task or the instruction is committed together with the delivery's row, so it is neither lost nor repeated.
"""

import logging
from dataclasses import dataclass, field

from taskloom.client.hosts import Hosts
from taskloom.client.tasks.follow_up import insert_follow_up
from taskloom.client.tasks.intake import PreparedTask, prepare_task
from taskloom.connections.backend import Backend
from taskloom.connections.context import RequestContext
from taskloom.domain.account import Account
from taskloom.domain.errors import Conflict, InvalidInput, NotFound, TaskloomError, Unauthorized
from taskloom.domain.faults import fault_point
from taskloom.domain.host import Placement
from taskloom.domain.task import TaskRecord
from taskloom.domain.trigger import StoredTrigger
from taskloom.domain.webhook_payload import format_payload
from taskloom.scheduling.alerts import Alerts
from taskloom.store import accounts, journal, taint, tasks, threads, trigger_deliveries, triggers, waits
from taskloom.store.database import DatabaseUnavailableError, Sql
from taskloom.store.trigger_deliveries import PendingDelivery

log = logging.getLogger(__name__)
_MAX_BACKOFF_SECONDS = 60
_BUSY_DELAY_SECONDS = 2
_FAILURES_BEFORE_ALERT = 3  # a host that is reconnecting causes fewer


async def dispatch_deliveries(backend: Backend, trigger_id: str) -> None:
    """Dispatch or postpone each due delivery of `trigger_id`, oldest first. Any number of processes may call it."""
    while delivery := await trigger_deliveries.get_next_due(backend.db, trigger_id):
        trigger = await triggers.get_trigger(backend.db, trigger_id)
        if trigger is None or trigger.state == "paused":
            return
        await _Dispatch(backend, trigger, delivery).run()


async def dispatch_all_deliveries(backend: Backend) -> None:
    """Dispatch the deliveries that were postponed, or whose server stopped after storing them."""
    for trigger_id in await trigger_deliveries.list_due_trigger_ids(backend.db):
        await dispatch_deliveries(backend, trigger_id)


@dataclass
class _Dispatch:
    """One attempt. If the trigger or the thread changes during it, it writes nothing and the delivery stays due."""

    backend: Backend
    trigger: StoredTrigger
    delivery: PendingDelivery
    # What to do after the commit.
    started_task: TaskRecord | None = field(default=None, init=False)
    sleeping_task_id: str | None = field(default=None, init=False)

    async def run(self) -> None:
        db = self.backend.db
        owner, newest = await accounts.get_account(db, self.trigger.owner), await self._get_newest_task(db)
        try:
            # Before the lock, since it may call a host.
            prepared = None if newest and not newest.is_terminal() else await self._prepare_task(owner, newest)
            async with db.transaction() as sql:
                if not await self._lock_trigger(sql):
                    return None
                newest = await self._get_newest_task(sql)
                if newest and not newest.is_terminal():
                    await self._instruct_task(sql, newest)
                elif prepared:
                    await self._start_task(sql, prepared, newest)
        except DatabaseUnavailableError:
            raise
        except TaskloomError as error:
            return await self._record_failure(owner, error.message)
        except Exception as error:  # other triggers' deliveries must still be dispatched
            log.exception("Dispatching the delivery %s raised an unexpected exception", self.delivery.id)
            return await self._record_failure(owner, f"{type(error).__name__}. See the server's log.")
        if self.started_task:
            fault_point("webhook_task_stored")
            await self.backend.start_task_workflow(self.started_task)
        elif self.sleeping_task_id:
            fault_point("webhook_instruction_stored")
            await self.backend.wake_task(self.sleeping_task_id)

    @property
    def _output_id(self) -> str:
        return self.delivery.id[:12]

    def _format_payload(self) -> tuple[str, bool]:
        return format_payload(self.delivery.headers, self.delivery.body, self._output_id)

    async def _lock_trigger(self, sql: Sql) -> bool:
        """False if the trigger was edited, or another process has handled the delivery."""
        is_unchanged = await triggers.lock_trigger(sql, self.trigger.id) == self.trigger.revision
        return is_unchanged and await trigger_deliveries.is_due(sql, self.delivery.id)

    async def _get_thread_id(self, db: Sql) -> str | None:
        key = self.delivery.thread_key
        return await triggers.get_thread_id(db, self.trigger.id, key) if key else None

    async def _get_newest_task(self, db: Sql) -> TaskRecord | None:
        thread_id = await self._get_thread_id(db)
        return await threads.get_newest_task(db, thread_id) if thread_id else None

    async def _prepare_task(self, owner: Account | None, previous: TaskRecord | None) -> PreparedTask:
        """Every field comes from the trigger, so a delivery gets no permission that a person's follow-up had."""
        definition = self.trigger.definition
        if owner is None:
            raise Unauthorized("The account of the trigger's owner was removed.")
        if definition.prompt is None:
            raise InvalidInput("The trigger now sends events. Give it a prompt again.")
        context, request = RequestContext(self.backend, owner, "system"), definition.build_task_request()
        request.intent = f"{definition.prompt}\n\n{self._format_payload()[0]}"
        return await prepare_task(
            context,
            request,
            await self._select_execution_target(Hosts(context), previous),
            {"id": self.delivery.id, "trigger_id": self.trigger.id, "reasoning_effort": definition.reasoning_effort},
        )

    async def _select_execution_target(self, hosts: Hosts, previous: TaskRecord | None) -> Placement:
        """A thread stays on its host. An owner who has a host waits for it, and one who has none gets no host."""
        definition, host_id = self.trigger.definition, self.trigger.definition.host_id
        need_host = True
        if definition.execution_target == "connected_host" and not host_id:
            host_ids = {host.id for host in await hosts.list() if not host.sandbox}
            host_id = previous.host_id if previous and previous.host_id in host_ids else None
            need_host = bool(host_ids)
        return await hosts.select_execution_target(
            definition.execution_target, host_id, definition.workspace, definition.sandbox, need_host=need_host
        )

    async def _instruct_task(self, sql: Sql, task: TaskRecord) -> None:
        if await journal.add_instruction(sql, task.id, self._format_payload()[0]):
            await self._attach_delivery(sql, task.id)
            self.sleeping_task_id = task.id if await waits.interrupt_sleep(sql, task.id) else None
        elif (current := await tasks.get_task(sql, task.id)) and not current.is_terminal():
            error = f"Task {task.id} is being cancelled, or has too many unread instructions."
            await trigger_deliveries.postpone_delivery(sql, self.delivery.id, _BUSY_DELAY_SECONDS, error)

    async def _start_task(self, sql: Sql, prepared: PreparedTask, previous: TaskRecord | None) -> None:
        trigger, delivery, task = self.trigger, self.delivery, prepared.record
        if await trigger_deliveries.count_recent_tasks(sql, trigger.id) >= trigger.definition.max_per_hour:
            error = "The trigger reached max_per_hour after it was accepted. Its task starts when that limit allows."
            delay = None if trigger.state == "deleted" else _MAX_BACKOFF_SECONDS
            return await trigger_deliveries.postpone_delivery(sql, delivery.id, delay, error)
        if previous:
            try:
                await insert_follow_up(sql, previous, prepared)
            except (Conflict, NotFound) as conflict:
                if conflict.reason != "no_transcript":  # a person has just continued or deleted the thread
                    return None
                previous = None
        if previous is None and not await tasks.insert_task(sql, task, prepared.streams, None):
            raise Unauthorized("The account of the trigger's owner was removed.")
        if previous is None and delivery.thread_key:
            await triggers.set_thread_id(sql, trigger.id, delivery.thread_key, task.id)
        await self._attach_delivery(sql, task.id)
        self.started_task = task

    async def _attach_delivery(self, sql: Sql, task_id: str) -> None:
        """The task is tainted, so that it fetches a domain that the payload names only with an approval."""
        await taint.mark_received(sql, task_id, "aside")
        if self._format_payload()[1]:
            await journal.put_output(sql, task_id, self._output_id, self.delivery.body)
        await trigger_deliveries.mark_dispatched(sql, self.delivery.id, task_id)

    async def _record_failure(self, owner: Account | None, error: str) -> None:
        """Postpone the due deliveries that would fail alike, and alert once for consecutive failures.

        A thread's failure, such as its host being offline, must not delay the trigger's other threads.
        """
        trigger = self.trigger
        alerts = await Alerts.for_owner(self.backend, trigger.owner, trigger.definition)
        async with self.backend.db.transaction() as sql:
            if not await self._lock_trigger(sql):
                return
            failure_count = await triggers.add_failure(sql, trigger.id)
            is_deleted = trigger.state == "deleted" or owner is None
            delay = None if is_deleted else min(2 ** min(failure_count, 10), _MAX_BACKOFF_SECONDS)
            thread_id = await self._get_thread_id(sql)
            await trigger_deliveries.postpone_thread_deliveries(sql, trigger.id, thread_id, delay, error)
            if failure_count == _FAILURES_BEFORE_ALERT and not is_deleted:
                text = (
                    f'The trigger "{trigger.definition.name}" cannot start a task. {error}\n\nIts deliveries are kept '
                    f"and retried. `taskloom trigger deliveries {trigger.id[:8]}` lists them."
                )
                await alerts.post_text(sql, "failure", text)
        await alerts.start_deliveries(self.backend)
