"""The rounds that this worker runs. A round belongs to the worker, not to the activity attempt that started it.

Temporal times an attempt out when the machine sleeps or heartbeats are delayed, although nothing has died. The round
then continues: the next attempt adopts it, or on another worker probes for it and waits. Only the task's row stops it.
"""

import asyncio
from collections.abc import Callable, Coroutine
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal

from cachetools import TTLCache

from taskloom.agent.session import RoundStoppedError, Session
from taskloom.domain.round import RoundReport, RoundStopped
from taskloom.store import channels, rounds
from taskloom.store.database import Database, DatabaseUnavailableError
from taskloom.workflows.inputs import TaskRef

type ProbeReply = Literal["running", "finished"]

_PROBE_SECONDS = 0.5
_FIRST_REPLY_PROBES = 8  # unanswered probes after which a worker that missed its heartbeats counts as dead
_NEXT_REPLY_PROBES = 20  # the same for one that has replied, which equals the heartbeat timeout
_ROW_CHECK_SECONDS = 1


@dataclass
class RunningRound:
    ref: TaskRef
    activity_key: str  # the activity that most recently started or adopted it; the same for all its attempts
    session: Session | None = None  # None while it only loads the journal or waits for another worker

    def get_probe_token(self, last_seq: int) -> str:
        return f"{self.activity_key}/{last_seq}"


@dataclass
class _Execution:
    round: RunningRound
    task: asyncio.Task[RoundReport]
    monitor: asyncio.Task[None] | None = None


class RunningRounds:
    def __init__(self, db: Database) -> None:
        self._db = db
        self._executions: dict[str, _Execution] = {}
        self._finished_tokens: TTLCache[str, None] = TTLCache(maxsize=10_000, ttl=300)

    async def run_round(
        self, round: RunningRound, execute: Callable[[], Coroutine[None, None, RoundReport]]
    ) -> RoundReport:
        """Await this task's running round, or else `execute()`. Cancelling this call leaves the round running."""
        key = _get_round_key(round.ref)
        if (execution := self._executions.get(key)) and not execution.task.done():
            execution.round.activity_key = round.activity_key
            self._start_monitor(execution)
        else:
            execution = self._executions[key] = _Execution(round, asyncio.create_task(execute()))
            execution.task.add_done_callback(lambda _: self._remove_execution(key, execution))
        try:
            await asyncio.wait([execution.task])
        except asyncio.CancelledError:
            self._start_monitor(execution)
            raise
        return RoundReport(RoundStopped()) if execution.task.cancelled() else execution.task.result()

    async def cancel_round(self, ref: TaskRef) -> None:
        if execution := self._executions.get(_get_round_key(ref)):
            execution.task.cancel()
            await asyncio.wait([execution.task])

    async def close(self) -> None:
        await asyncio.gather(*(self.cancel_round(execution.round.ref) for execution in self._executions.values()))

    async def listen_for_stops(self) -> None:
        async with self._db.subscribe(channels.STOPPED) as notifications:
            while True:
                if (notification := await notifications.get()).is_gap:
                    for execution in self._executions.values():
                        self._start_monitor(execution)
                elif stopped := self._executions.get(f"{notification.key} {notification.detail}"):
                    stopped.task.cancel()

    async def answer_probes(self) -> None:
        async with self._db.subscribe(channels.ROUND_PROBE) as probes:
            while True:
                probe = await probes.get()
                key, _, token = f"{probe.key} {probe.detail}".rpartition(" ")
                execution = self._executions.get(key)
                if (is_running := execution and execution.round.session) or token in self._finished_tokens:
                    with suppress(DatabaseUnavailableError):
                        reply = "running" if is_running else "finished"
                        await self._db.notify(channels.ROUND_PROBE_REPLY, f"{key} {token} {reply}")

    async def wait_for_other_workers(self, round: RunningRound) -> tuple[int, bool]:
        """Wait until no live worker runs `round`. Returns the journal's last `seq`, and whether the round finished.

        It counts unanswered probes rather than seconds, so time in which this worker was suspended does not count.
        """
        remaining_probes, previous_seq = _FIRST_REPLY_PROBES, None
        while (last_seq := await rounds.get_running_seq(self._db, round.ref.task_id, round.ref.firing)) is not None:
            reply = await self._probe_workers(round, last_seq)
            if reply == "running" or previous_seq not in (None, last_seq):
                remaining_probes = _NEXT_REPLY_PROBES
            remaining_probes, previous_seq = remaining_probes - 1, last_seq
            if reply == "finished" or remaining_probes == 0:
                return last_seq, reply == "finished"
            if reply:
                await asyncio.sleep(_PROBE_SECONDS)
        raise RoundStoppedError

    async def _probe_workers(self, round: RunningRound, last_seq: int) -> ProbeReply | None:
        """`finished`: a worker ran this activity's round to its end at `last_seq`. None: no reply in time."""
        if (token := round.get_probe_token(last_seq)) in self._finished_tokens:
            return "finished"
        key, run_index = _get_round_key(round.ref), round.ref.firing
        async with self._db.subscribe(channels.ROUND_PROBE_REPLY, key=round.ref.task_id) as replies:
            await self._db.notify(channels.ROUND_PROBE, f"{key} {token}")
            with suppress(TimeoutError):
                async with asyncio.timeout(_PROBE_SECONDS):
                    while (reply := (await replies.get()).detail) != f"{run_index} {token} finished":
                        if reply.startswith(f"{run_index} ") and reply.endswith(" running"):  # a late reply counts too
                            return "running"
                    return "finished"
        return None

    def _remove_execution(self, key: str, execution: _Execution) -> None:
        if self._executions.get(key) is execution:
            del self._executions[key]
        if execution.monitor:
            execution.monitor.cancel()
        round, task = execution.round, execution.task
        if not task.cancelled() and not task.exception() and round.session and task.result().result != RoundStopped():
            self._finished_tokens[round.get_probe_token(round.session.last_seq)] = None

    def _start_monitor(self, execution: _Execution) -> None:
        if not execution.monitor and not execution.task.done():
            execution.monitor = asyncio.create_task(self._cancel_when_obsolete(execution))

    async def _cancel_when_obsolete(self, execution: _Execution) -> None:
        """Cancel the round once its run has stopped, or another worker has written to its journal."""
        round, previous_seq = execution.round, 0
        while True:
            with suppress(DatabaseUnavailableError):
                stored_seq = await rounds.get_running_seq(self._db, round.ref.task_id, round.ref.firing)
                # `stored_seq` may include an entry of this round whose write has not returned; `previous_seq` does not.
                if stored_seq is None or (round.session and previous_seq > round.session.last_seq):
                    execution.task.cancel()
                    return
                previous_seq = stored_seq
            await asyncio.sleep(_ROW_CHECK_SECONDS)


def _get_round_key(ref: TaskRef) -> str:
    """Also the payload of `channels.STOPPED`."""
    return f"{ref.task_id} {ref.firing}"
