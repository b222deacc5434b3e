"""The activities that call the model. This module handles Temporal's attempts, and `agent/` does the work."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Self

from temporalio import activity
from temporalio.exceptions import ApplicationError

from taskloom import logs
from taskloom.activities.heartbeat import send_heartbeats
from taskloom.activities.running_rounds import RunningRound, RunningRounds
from taskloom.agent.model_call import RetryLaterError
from taskloom.agent.round_runner import RoundRunner
from taskloom.agent.session import RoundStoppedError, Session
from taskloom.agent.title import generate_title
from taskloom.connections.backend import Backend
from taskloom.domain import temporal_names
from taskloom.domain.errors import TaskloomError, Unavailable
from taskloom.domain.journal import CallStartedEntry, ModelFailureEntry
from taskloom.domain.round import RoundFailed, RoundReport, RoundStopped, RoundWaiting
from taskloom.domain.task import TaskRecord, get_workflow_id
from taskloom.llm.endpoint import Endpoint
from taskloom.store import journal, tasks, transitions, waits
from taskloom.workflows.inputs import RoundOutcome, TaskRef

log = logging.getLogger(__name__)
_MAX_FAULT_COUNT = 5  # unexpected exceptions in one round. Model retries, outages and crashes do not count.


class _ActivityRejectedError(ApplicationError):
    def __init__(self, message: str) -> None:
        super().__init__(message, non_retryable=True)


@dataclass
class _Attempt:
    """What an activity attempt knows of the earlier ones, from the heartbeat details that they left."""

    number: int
    fault_count: int = 0  # attempts that ended in an unexpected exception
    released_by: int = 0  # the latest attempt that failed and left no round running

    @classmethod
    def from_info(cls, info: activity.Info) -> Self:
        match info.heartbeat_details:
            case [int(fault_count), int(released_by)]:
                return cls(info.attempt, fault_count, released_by)
        return cls(info.attempt)

    @property
    def follows_timeout(self) -> bool:
        return self.released_by != self.number - 1


class RoundActivities:
    def __init__(self, backend: Backend, endpoint: Endpoint, runner: RoundRunner) -> None:
        self._backend, self._db, self._endpoint, self._runner = backend, backend.db, endpoint, runner
        self._running = RunningRounds(backend.db)
        self.all = [self.run_round, self.write_title]

    @asynccontextmanager
    async def serve(self) -> AsyncIterator[None]:
        """Handle notifications about rounds. On exit, cancel the rounds that still run."""
        listeners = (
            self._running.listen_for_stops(),
            self._running.answer_probes(),
            self._runner.listen_for_watchers(),
        )
        listener_tasks = [asyncio.create_task(listener) for listener in listeners]
        try:
            yield
        finally:
            await self._running.close()
            for task in listener_tasks:
                task.cancel()

    @activity.defn(name=temporal_names.RUN_ROUND_ACTIVITY)
    async def run_round(self, ref: TaskRef) -> RoundOutcome:
        await self._check_workflow(ref)
        report = await self._run_attempt(ref) if await self._is_followed(ref) else RoundReport(RoundStopped())
        match report.result:  # the next transition reads these from Postgres, since it cannot trust Temporal
            case RoundFailed() as failure:
                await transitions.store_round_failure(self._db, ref.task_id, ref.firing, failure)
            case RoundWaiting(calls):
                await waits.replace_waiting_calls(self._db, ref.task_id, ref.firing, calls)
        return RoundOutcome.from_report(report)

    @activity.defn(name=temporal_names.WRITE_TITLE_ACTIVITY)
    async def write_title(self, ref: TaskRef) -> str:
        """Returns the task's title, which is unchanged if the model call fails."""
        await self._check_workflow(ref)
        task = await self._get_task(ref)
        if task is None or task.titled or not await self._is_followed(ref):
            return task.title if task else ""
        with send_heartbeats():
            return await generate_title(self._backend, self._endpoint, task)

    async def _run_attempt(self, ref: TaskRef) -> RoundReport:
        logs.current_task.set(ref.task_id)
        info = activity.info()
        attempt, round = _Attempt.from_info(info), RunningRound(ref, f"{info.workflow_run_id}/{info.activity_id}")
        failure: Exception
        try:
            with send_heartbeats(attempt.fault_count, attempt.released_by):
                return await self._running.run_round(round, lambda: self._execute_round(round, attempt))
        except RoundStoppedError:
            return RoundReport(RoundStopped())
        except RetryLaterError as retry:
            log.info("The model call failed and will be tried again in %.0f s", retry.delay_seconds)
            failure = ApplicationError(retry.reason, next_retry_delay=timedelta(seconds=retry.delay_seconds))
        except asyncio.CancelledError:
            if not ((details := activity.cancellation_details()) and details.worker_shutdown):
                raise
            await self._running.cancel_round(ref)
            failure = ApplicationError("The worker stopped; another will go on.")
        except (Unavailable, _ActivityRejectedError) as error:
            failure = error
        except TaskloomError as error:
            return RoundReport(RoundFailed("invalid_input", error.message))
        except Exception as error:
            log.exception("A round raised an unexpected exception")
            attempt.fault_count += 1
            message = f"{type(error).__name__}. See the worker's log."
            failure = ApplicationError(message, non_retryable=attempt.fault_count >= _MAX_FAULT_COUNT)
        if round.session or not attempt.follows_timeout:
            attempt.released_by = attempt.number
        activity.heartbeat(attempt.fault_count, attempt.released_by)  # the SDK sends it before the failure
        raise failure

    async def _execute_round(self, round: RunningRound, attempt: _Attempt) -> RoundReport:
        """Wait for any other worker that still runs `round`, record an interruption, and run what is left of it."""
        session, has_finished = await self._get_session(round.ref), False
        snapshot = await self._runner.refresh_session(session)
        must_probe = attempt.follows_timeout or _has_started_call(session)
        while must_probe:
            probed_seq, has_finished = await self._running.wait_for_other_workers(round)
            snapshot = await self._runner.refresh_session(session)
            must_probe = session.last_seq != probed_seq
        round.session = session
        if attempt.follows_timeout and not has_finished:
            session.context.crashed_at_seq = session.last_seq
        model_failure_count = sum(isinstance(entry, ModelFailureEntry) for entry in session.entries_since_turn)
        if (attempt.number > model_failure_count + 1 or _has_started_call(session)) and not has_finished:
            log.info("Going on after an interruption")
            await journal.mark_recovered(self._db, session.task.id)
        return await self._runner.run_round(session, snapshot)

    async def _get_session(self, ref: TaskRef) -> Session:
        if session := self._runner.pop_session(ref.task_id, ref.firing):
            return session
        task = await self._get_task(ref)
        if task is None or task.firing != ref.firing:
            raise RoundStoppedError
        return await self._runner.create_session(task)

    async def _is_followed(self, ref: TaskRef) -> bool:
        """An on-demand worker runs only the tasks that a command follows. Any other worker makes no query here."""
        get_followed_tasks = self._backend.get_followed_tasks
        return await transitions.is_followed(
            self._db, ref.task_id, get_followed_tasks() if get_followed_tasks else None
        )

    async def _get_task(self, ref: TaskRef) -> TaskRecord | None:
        """Another queue's task must not get this worker's tools and model endpoint. Version 1 stored no queue."""
        task, own_queue = await tasks.get_task(self._db, ref.task_id), self._backend.settings.task_queue
        if task and task.task_queue not in (None, own_queue):
            raise _ActivityRejectedError(f"Task {task.id} has task_queue {task.task_queue!r}, not {own_queue!r}.")
        return task

    async def _check_workflow(self, ref: TaskRef) -> None:
        """Any Temporal client can schedule an activity with any input, but the server sets its workflow id."""
        caller_id = activity.info().workflow_id
        has_default_id = caller_id == get_workflow_id(ref.task_id)
        if not (has_default_id or caller_id == await tasks.find_workflow_id(self._db, ref.task_id)):
            raise _ActivityRejectedError("Only a task's own workflow may run this activity for it.")


def _has_started_call(session: Session) -> bool:
    """Whether a call that must not run twice has no result yet, unless a retry inherited its `started` entry."""
    return any(
        isinstance(entry, CallStartedEntry) and entry.time and entry.time >= session.task.created_at
        for entry in session.entries[-1:]  # calls run in order
    )
