"""A task's event stream. Events derive from the status log and the journal, so a watcher can resume at any id."""

import asyncio
import json
import re
from collections.abc import AsyncIterator, Iterator
from contextlib import suppress
from dataclasses import dataclass

from taskloom.domain.errors import InvalidInput
from taskloom.domain.events import WATCH_RENEWAL_SECONDS, WATCH_TTL_SECONDS, TaskEvent
from taskloom.domain.journal import (
    AssistantEntry,
    CheckEntry,
    JournalEntry,
    ModelFailureEntry,
    ToolResultEntry,
    UserEntry,
    to_message,
)
from taskloom.domain.state import StatusEntry
from taskloom.domain.task import TaskRecord
from taskloom.store import channels, journal, tasks, transcripts
lazy from taskloom.store.database import Database
lazy from taskloom.store.listener import Notification

NOW = "now"  # in place of an event's id: skip what has already happened


@dataclass
class EventCursor:
    version: int = -1
    firing: int = 0
    seq: int = 0

    @classmethod
    def parse(cls, event_id: str | None) -> EventCursor:
        if event_id == NOW:
            return cls()
        if event_id and not re.fullmatch(r"(-1|\d{1,9}):\d{1,9}:\d{1,9}", event_id := event_id.strip(), re.ASCII):
            raise InvalidInput("That is not an event's id. Pass the id of the last event that you got, or none.")
        return cls(*map(int, event_id.split(":"))) if event_id else cls()

    def __str__(self) -> str:
        return f"{self.version}:{self.firing}:{self.seq}"


async def stream_task_events(db: Database, task_id: str, after: str | None) -> AsyncIterator[TaskEvent]:
    cursor, loop = EventCursor.parse(after), asyncio.get_running_loop()
    async with db.subscribe(channels.STEPS, channels.CHANGED, channels.TEXT_DELTAS, key=task_id) as notifications:
        if after == NOW and (task := await tasks.get_task(db, task_id)):
            cursor = EventCursor(task.version, task.firing, await journal.get_last_seq(db, task_id, task.firing))
        renew_at = 0.0
        while True:
            if loop.time() >= renew_at:  # before reading, so that each entry is either read or notified
                renew_at = loop.time() + WATCH_RENEWAL_SECONDS
                await journal.mark_watched(db, task_id, WATCH_TTL_SECONDS)
            if (task := await tasks.get_task(db, task_id)) is None:
                return
            if task.firing != cursor.firing:
                cursor.firing, cursor.seq = task.firing, 0
            if task.previous_task_id and not cursor.seq:  # what precedes a follow-up's message is other tasks' work
                cursor.seq = await transcripts.get_seq_before_follow_up(db, task.id)
            for event in _merge_new_events(
                cursor, task, await journal.list_entries(db, task_id, cursor.firing, cursor.seq)
            ):
                yield event
            if task.is_terminal():
                return
            while delta := await _wait_for_text_delta(notifications, renew_at):
                seq, offset, text = json.loads(delta)
                if seq > cursor.seq:  # otherwise its whole message has already been sent
                    yield TaskEvent(type="text", offset=offset, text=text)


async def _wait_for_text_delta(notifications: asyncio.Queue[Notification], deadline: float) -> str | None:
    """The next text delta as JSON, or None for any other notification and at `deadline`."""
    with suppress(TimeoutError):
        async with asyncio.timeout_at(deadline):
            notification = await notifications.get()
            return notification.detail if notification.channel == channels.TEXT_DELTAS else None
    return None


def _merge_new_events(cursor: EventCursor, task: TaskRecord, entries: list[JournalEntry]) -> Iterator[TaskEvent]:
    """The transitions and entries after `cursor`, merged by time. `cursor` advances past each one."""
    first_version = task.version + 1 - len(task.status_log)
    transitions = [
        (version, transition)
        for version, transition in enumerate(task.status_log, first_version)
        if version > cursor.version
    ]

    def is_before(entry: JournalEntry, version: int, transition: StatusEntry) -> bool:
        is_last = version == task.version and task.is_terminal()
        return is_last or entry.time is None or entry.time < transition.timestamp

    while transitions or entries:
        if entries and (not transitions or is_before(entries[0], *transitions[0])):
            entry = entries.pop(0)
            cursor.seq = entry.seq
            if isinstance(entry, UserEntry | AssistantEntry | ToolResultEntry | ModelFailureEntry | CheckEntry):
                yield TaskEvent(type="message", id=str(cursor), message=to_message(entry))
        else:
            cursor.version, transition = transitions.pop(0)
            question = task.question if cursor.version == task.version else None
            yield TaskEvent(type="status", id=str(cursor), status=transition, question=question)
