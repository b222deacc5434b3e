"""A worker's in-memory copy of a task's journal, kept between rounds. Postgres is the source of truth."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial

import asyncpg

from taskloom.agent import prompt
from taskloom.agent.loop_detection import LoopDetector
from taskloom.domain.journal import (
    AnswerEntry,
    AssistantEntry,
    JournalEntry,
    ModelFailureEntry,
    ToolResultEntry,
    UserEntry,
    WorkspaceEntry,
)
from taskloom.domain.thread import build_intent_entry
from taskloom.llm.api import RequestOptions
from taskloom.llm.conversation import Conversation
from taskloom.llm.endpoint import Endpoint
from taskloom.store import blobs, journal
from taskloom.store.database import DatabaseUnavailableError
from taskloom.tools.core import finish_task
from taskloom.tools.loading import list_deferred_tools, list_loaded_names, load_tools
from taskloom.tools.permissions import get_rules
from taskloom.tools.tool import BuiltinToolContext, Tool

_OUTAGE_SECONDS = 120  # how long the write of a finished step is retried while Postgres is unavailable
_SESSION_OVERHEAD_CHARS = 50_000  # estimated, for the task record and the tool schemas
_ENTRY_OVERHEAD_CHARS = 1000


class RoundStoppedError(Exception):
    """The task is no longer running, or another attempt at this round has already written the same `seq`."""


class Session:
    """The entries of one run, and the model conversation built from them. `append` is the only writer."""

    conversation: Conversation  # built when the tools are first set

    def __init__(self, context: BuiltinToolContext, model: str, opening: UserEntry | None = None) -> None:
        self.context, self.task, self.model = context, context.task, model
        self.backend, self.entries = context.client.backend, context.journal
        self.opening = opening or build_intent_entry(self.task)  # the transcript's first message, in no entry
        self.tools: dict[str, Tool] = {}
        self.requires_finish = self.backend.settings.require_finish
        self.loop_detector = LoopDetector()
        self.last_seq = 0  # may exceed the last entry's, since a retry does not load every inherited entry
        self.turn: AssistantEntry | None = None  # the newest model turn
        self.workspace_entry: WorkspaceEntry | None = None  # the newest
        self._agents_file: str | None = None
        self.size = len(self.opening.text) + _SESSION_OVERHEAD_CHARS  # estimated characters, for the session cache
        self._offered_names: list[str] = []  # the tools whose schemas `conversation` sends
        self._loaded_names: dict[str, None] = {}  # in the order of loading
        self._index_after_turn = 0
        self._append_lock = asyncio.Lock()

    @property
    def entries_since_turn(self) -> list[JournalEntry]:
        """The entries after `turn`, or all entries if there is no turn yet."""
        return self.entries[self._index_after_turn :]

    def apply_snapshot(self, snapshot: journal.RoundSnapshot) -> None:
        """Apply the task's row and the entries that other processes wrote."""
        if snapshot.accepts_plain_text:
            self.requires_finish = False
        self.last_seq = max(self.last_seq, snapshot.last_seq)
        for entry in snapshot.entries:
            self._add_entry(entry)

    def set_tools(self, tools: dict[str, Tool], endpoint: Endpoint) -> None:
        """Set the round's `tools`. The conversation is rebuilt only if the tools or the loaded ones have changed."""
        deferred = {tool.name: tool for tool in list_deferred_tools(tools.values(), self.context.agent)}
        if self.requires_finish:
            tools = tools | {finish_task.name: finish_task}
        if deferred:
            tools = tools | {load_tools.name: load_tools}
        offered_names = [name for name in tools if name not in deferred]
        offered_names += [name for name in self._loaded_names if name in deferred]  # last, so earlier ones stay cached
        if tools.keys() != self.tools.keys() or offered_names != self._offered_names:
            agent, started_at = self.context.agent, self.opening.time or self.task.created_at
            options = RequestOptions(
                model=self.model,
                instructions=prompt.build_system_prompt(
                    self.task,
                    agent,
                    started_at,
                    requires_finish=self.requires_finish,
                    agents_file=self._agents_file,
                    deferred_tools=list(deferred.values()),
                ),
                tools=[tools[name].schema for name in offered_names],
                reasoning_effort=self.task.reasoning_effort or agent.reasoning_effort,
                output_schema=self.task.output_schema,
                web_search=agent.web_search and not get_rules(self.context).select_deny("web_search"),
            )
            self.conversation = endpoint.create_conversation(
                options, partial(blobs.load_blobs, self.backend.db, self.task.owner)
            )
            for entry in (self.opening, *self.entries):
                if isinstance(entry, UserEntry | AssistantEntry | ToolResultEntry):
                    self.conversation.add_entry(entry)
        self.tools, self._offered_names, self.context.tool_names = tools, offered_names, tools.keys()

    async def append(self, entry: JournalEntry) -> None:
        """Set the `seq`, `round` and `time` of `entry` and store it. Concurrent calls are stored in call order.

        The entry's type decides its effects on the task's row. Raises `RoundStoppedError` if the round must stop.
        """
        db, task = self.backend.db, self.task
        async with self._append_lock:
            entry.seq, entry.time = self.last_seq + 1, datetime.now(UTC)
            entry.round = self.turn.round if self.turn else 0
            if isinstance(entry, UserEntry | AssistantEntry | ModelFailureEntry):
                entry.round += 1
            try:
                may_continue = await self.retry_during_outage(
                    lambda: journal.append_entry(db, task.id, task.firing, entry)
                )
            except asyncpg.UniqueViolationError:
                raise RoundStoppedError from None
            if not may_continue:
                raise RoundStoppedError
            self.last_seq = entry.seq
            self._add_entry(entry)

    async def retry_during_outage[T](self, write: Callable[[], Awaitable[T]]) -> T:
        """Retry `write` each second for `_OUTAGE_SECONDS`, so that a Postgres restart does not lose a known result."""
        for _ in range(_OUTAGE_SECONDS):
            with suppress(DatabaseUnavailableError):
                return await write()
            await asyncio.sleep(1)
        return await write()

    def _add_entry(self, entry: JournalEntry) -> None:
        self.entries.append(entry)
        self.loop_detector.add_entry(entry)
        if isinstance(entry, AnswerEntry) and entry.rule and entry.rule not in self.task.allow:
            self.task.allow.append(entry.rule)  # the row has it, but this session was cached before the answer
            self.task.approved_rules.append(entry.rule)
        if isinstance(entry, ToolResultEntry):
            self._loaded_names |= dict.fromkeys(list_loaded_names(entry))
        self.size += _ENTRY_OVERHEAD_CHARS
        if isinstance(entry, WorkspaceEntry):
            self.workspace_entry, self._agents_file = entry, self._agents_file or entry.agents_file
        if isinstance(entry, AssistantEntry):
            self.turn, self._index_after_turn = entry, len(self.entries)
            self.size += sum(len(str(call.arguments)) for call in entry.tool_calls)
        if isinstance(entry, UserEntry | AssistantEntry | ToolResultEntry):
            self.size += len(entry.text)
            if self.tools:
                self.conversation.add_entry(entry)
