"""The ways in which a round can end."""

from dataclasses import dataclass

from taskloom.domain.error_codes import TaskErrorCode
from taskloom.domain.journal import Usage
from taskloom.domain.wait import WaitingCall, get_blocking_call


@dataclass(frozen=True)
class RoundContinued:
    """The task needs another round."""

    summary: str  # what this round did, for the Web UI


@dataclass(frozen=True)
class RoundStopped:
    """The task's row stopped the round, for example with a pause or a cancel request."""


@dataclass(frozen=True)
class RoundCompleted:
    result: str


@dataclass(frozen=True)
class RoundFailed:
    error_code: TaskErrorCode
    error: str


@dataclass(frozen=True)
class RoundWaiting:
    calls: list[WaitingCall]  # in the turn's order, and never empty

    @property
    def blocking_call(self) -> WaitingCall:
        return get_blocking_call(self.calls)


type RoundResult = RoundContinued | RoundStopped | RoundCompleted | RoundFailed | RoundWaiting


@dataclass(frozen=True)
class RoundReport:
    """A round's result, with the run's totals after it."""

    result: RoundResult
    round_count: int = 0
    usage: Usage | None = None  # None if the round was interrupted, and so has no totals
