"""The calls that a host process has received, each held across connections until a server releases it."""

import asyncio
import logging
import uuid

from taskloom.domain.errors import TaskloomError
from taskloom.domain.host_call import CallResult, Request
lazy from taskloom.hosts.executor import HostExecutor

log = logging.getLogger(__name__)


class HeldCalls:
    def __init__(self, executor: HostExecutor) -> None:
        self.executor = executor
        self.process_id = uuid.uuid4().hex
        self._calls: dict[str, asyncio.Task[CallResult]] = {}
        self._running: set[asyncio.Task[CallResult]] = set()  # including released calls that are still stopping

    def get_ids(self) -> list[str]:
        return list(self._calls)

    def get(self, call_id: str) -> asyncio.Task[CallResult]:
        return self._calls[call_id]

    def start(self, call_id: str, request: Request) -> asyncio.Task[CallResult]:
        call = self._calls[call_id] = asyncio.create_task(self._execute(request))
        self._running.add(call)
        call.add_done_callback(self._running.discard)
        return call

    def release(self, call_id: str) -> None:
        """Stop the call if it is running, and discard its result."""
        if call := self._calls.pop(call_id, None):
            call.cancel()

    async def aclose(self) -> None:
        for call_id in self.get_ids():
            self.release(call_id)
        if self._running:
            await asyncio.wait(self._running)

    async def _execute(self, request: Request) -> CallResult:
        try:
            return await self.executor.execute(request)
        except TaskloomError as error:
            return CallResult(error.message.encode(errors="replace"), "failed")
        except Exception as error:
            log.exception("A call failed")
            return CallResult(f"The host failed: {error!r}".encode(errors="replace"), "failed")
