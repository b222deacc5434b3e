"""Publishes the model's streamed text by NOTIFY while a task has a watcher. The deltas are not stored."""

import asyncio
import json
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field

from taskloom.domain.errors import Unavailable
from taskloom.domain.events import WATCH_TTL_SECONDS
from taskloom.store import channels
from taskloom.store.database import Database

_MAX_DELTA_CHARS = 1200  # a NOTIFY holds 8,000 bytes, and JSON may spend six on a character
_SEND_INTERVAL_SECONDS = 0.05


@dataclass
class _StreamedTurn:
    task_id: str
    seq: int
    fragments: list[str] = field(default_factory=list)
    sent_fragment_count: int = 0
    sent_char_count: int = 0
    sender: asyncio.Task[None] | None = None


class TextDeltaPublisher:
    def __init__(self, db: Database) -> None:
        self._db = db
        self._watched_until: dict[str, float] = {}  # oldest first
        self._open_turns: dict[str, _StreamedTurn] = {}

    def renew_watch(self, task_id: str) -> None:
        """Renew the watch on `task_id`. The watcher may be new, so the turn in progress is resent from offset 0."""
        now = time.monotonic()
        self._watched_until.pop(task_id, None)
        self._watched_until[task_id] = now + WATCH_TTL_SECONDS
        while self._watched_until[oldest := next(iter(self._watched_until))] < now:
            del self._watched_until[oldest]
        if turn := self._open_turns.get(task_id):
            turn.sent_fragment_count = turn.sent_char_count = 0
            self._start_sending(turn)

    @asynccontextmanager
    async def open_turn(self, task_id: str, seq: int) -> AsyncIterator[Callable[[str], None]]:
        """Yield the callback for each text fragment of the turn that will become entry `seq`."""
        turn = self._open_turns[task_id] = _StreamedTurn(task_id, seq)

        def add_fragment(fragment: str) -> None:
            turn.fragments.append(fragment)
            if self._watched_until.get(task_id, 0) > time.monotonic():
                self._start_sending(turn)

        try:
            yield add_fragment
        finally:
            self._open_turns.pop(task_id, None)
            if turn.sender:
                turn.sender.cancel()

    def _start_sending(self, turn: _StreamedTurn) -> None:
        if turn.sender is None or turn.sender.done():
            turn.sender = asyncio.create_task(self._send_deltas(turn))

    async def _send_deltas(self, turn: _StreamedTurn) -> None:
        while turn.sent_fragment_count < len(turn.fragments):
            offset, text = turn.sent_char_count, "".join(turn.fragments[turn.sent_fragment_count :])
            turn.sent_fragment_count, turn.sent_char_count = len(turn.fragments), offset + len(text)
            for start in range(0, len(text), _MAX_DELTA_CHARS):
                delta = json.dumps(
                    [turn.seq, offset + start, text[start : start + _MAX_DELTA_CHARS]], ensure_ascii=False
                )
                with suppress(Unavailable):
                    await self._db.notify(channels.TEXT_DELTAS, f"{turn.task_id} {delta}")
            await asyncio.sleep(_SEND_INTERVAL_SECONDS)
