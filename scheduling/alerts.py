"""Messages to the owner of a scheduled task or a trigger. Each is committed with the change that it reports."""

from contextlib import suppress
from dataclasses import dataclass, field
from typing import Literal

from taskloom.domain.errors import NotFound
from taskloom.domain.faults import fault_point
from taskloom.domain.options import StreamOptions
from taskloom.domain.schedule import StoredSchedule
from taskloom.domain.task import DEFAULT_STREAM, generate_id
from taskloom.store import accounts, streams
lazy from taskloom.connections.backend import Backend
lazy from taskloom.connections.streams import resolve_stream
lazy from taskloom.store.database import Sql

type AlertKind = Literal["notice", "failure"]


@dataclass
class Alerts:
    """Call `post` inside a transaction, and `start_deliveries` after its commit."""

    stream: tuple[str, str]
    _undelivered_ids: list[str] = field(default_factory=list)

    @staticmethod
    async def for_schedule(backend: Backend, schedule: StoredSchedule) -> Alerts:
        return await Alerts.for_owner(backend, schedule.owner, schedule.definition)

    @staticmethod
    async def for_owner(backend: Backend, owner_id: str, options: StreamOptions) -> Alerts:
        name = options.reply_stream_id or options.stream_id
        if name and (owner := await accounts.get_account(backend.db, owner_id)):
            with suppress(NotFound):  # the owner has left that stream, so alerts go to the default one
                return Alerts(await resolve_stream(backend, owner, name))
        return Alerts((owner_id, DEFAULT_STREAM))

    async def post(
        self, sql: Sql, schedule: StoredSchedule, kind: AlertKind, summary: str, task_id: str | None = None
    ) -> None:
        await self.post_text(sql, kind, f'The scheduled task "{schedule.definition.name}" {summary}', task_id)

    async def post_text(self, sql: Sql, kind: AlertKind, text: str, task_id: str | None = None) -> None:
        if await streams.post_message(sql, self.stream, message_id := generate_id(), kind, text, task_id):
            self._undelivered_ids.append(message_id)

    async def start_deliveries(self, backend: Backend) -> None:
        for message_id in self._undelivered_ids:
            fault_point("alert_stored")
            await backend.start_delivery(message_id)
