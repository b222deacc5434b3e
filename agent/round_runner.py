"""What a worker's rounds share: the tools, the model endpoint, and each task's cached `Session`."""

import asyncio

from cachetools import LRUCache

from taskloom.agent.round import Round
from taskloom.agent.session import RoundStoppedError, Session
from taskloom.agent.text_deltas import TextDeltaPublisher
from taskloom.agent.tool_executor import ToolExecutor
from taskloom.agent.workspace import prepare_workspace
from taskloom.client import Client
from taskloom.connections.backend import Backend
from taskloom.domain.limits import MB
from taskloom.domain.round import RoundContinued, RoundReport
from taskloom.domain.task import TaskRecord
from taskloom.llm.endpoint import Endpoint
from taskloom.store import agents, channels, journal, transcripts
from taskloom.tools.registry import ToolRegistry
from taskloom.tools.tool import BuiltinToolContext
from taskloom.tools.user_code import UserCodeRunner

_MAX_CACHED_CHARS = 32 * MB


class RoundRunner:
    def __init__(
        self, backend: Backend, endpoint: Endpoint, registry: ToolRegistry, deps: object, user_code: UserCodeRunner
    ) -> None:
        self._backend, self._db, self._endpoint = backend, backend.db, endpoint
        self._registry, self._deps, self._user_code = registry, deps, user_code
        self._retry_lock = asyncio.Lock()
        self._text_deltas = TextDeltaPublisher(backend.db)
        # By task id and run index. A single session that exceeds the limit is still cached, alone.
        self._sessions: LRUCache[tuple[str, int], Session] = LRUCache(
            _MAX_CACHED_CHARS, lambda session: min(session.size, _MAX_CACHED_CHARS)
        )
        self.stopping = asyncio.Event()  # once set, no call starts unless it is repeatable

    async def listen_for_watchers(self) -> None:
        async with self._db.subscribe(channels.WATCHING) as notifications:
            while True:
                if task_id := (await notifications.get()).key:
                    self._text_deltas.renew_watch(task_id)

    def pop_session(self, task_id: str, run_index: int) -> Session | None:
        """A session in use is not cached, so that the attempt after a failure reloads it from Postgres."""
        return self._sessions.pop((task_id, run_index), None)

    async def create_session(self, task: TaskRecord) -> Session:
        client = await Client.for_account(self._backend, task.owner, "tool", task=task)
        context = BuiltinToolContext(
            task_id=task.id,
            owner=task.owner,
            metadata=task.metadata,
            deps=self._deps,
            idempotency_key="",  # set for each call
            task=task,
            agent=await agents.get_agent(self._db, task.agent_id),
            client=client,
            journal=[],
            user_code=self._user_code,
            retry_lock=self._retry_lock,
        )
        opening = await transcripts.find_opening(self._db, task)
        return Session(context, task.model or await self._endpoint.get_default_model(), opening)

    async def refresh_session(self, session: Session) -> journal.RoundSnapshot:
        """Add the entries that `session` lacks. Raises `RoundStoppedError` if its task was deleted."""
        snapshot = await journal.get_round_snapshot(self._db, session.task.id, session.task.firing, session.last_seq)
        # After a deletion, the same idempotency key creates another task with the same id.
        if snapshot is None or snapshot.created_at != session.task.created_at:
            raise RoundStoppedError
        session.apply_snapshot(snapshot)
        return snapshot

    async def run_round(self, session: Session, snapshot: journal.RoundSnapshot) -> RoundReport:
        """Run one round from `snapshot`, and cache `session` if another round follows at once."""
        if not snapshot.may_run:
            raise RoundStoppedError
        executor = ToolExecutor(session, snapshot.sealed_secrets, self.stopping)
        await prepare_workspace(session, executor.mask_secrets)
        session.set_tools(await self._registry.select_tools(session.context), self._endpoint)
        report = await Round(session, snapshot, self._text_deltas, executor, self._endpoint).run()
        if isinstance(report.result, RoundContinued):
            self._sessions[session.task.id, session.task.firing] = session
        return report
