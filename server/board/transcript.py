"""A task's history as the steps that its page shows."""

import re
from dataclasses import dataclass, field
from datetime import datetime
from typing import Literal

from taskloom.domain.journal import Message, ToolCall

type CallStatus = Literal["failed", "unknown", "refused", "succeeded", "skipped"]

_STATUS_PRECEDENCE: tuple[CallStatus, ...] = ("failed", "unknown", "refused", "succeeded", "skipped")
_UNKNOWN_PATTERN = re.compile(r"Error: (Outcome unknown|.*may or may not have taken effect)")
_REFUSED_PATTERN = re.compile(r"Error: .*?(was not approved|is refused)")
_FAILED_COMMAND_PATTERN = re.compile(
    r"^\[(exit code [1-9]\d*|killed by signal \d+|stopped, with all .*)\]\Z", re.MULTILINE
)


@dataclass(frozen=True)
class CallResult:
    message: Message
    status: CallStatus

    def declares_result(self, task_result: str | None) -> bool:
        """Whether this is the accepted `finish_task` call that gave `task_result`."""
        ending = self.message.ending
        return self.message.name == "finish_task" and ending is not None and ending.result == task_result


@dataclass
class Step:
    """A round with its calls' results, model calls that have failed so far, or a message between rounds."""

    message: Message
    results: dict[str | None, CallResult] = field(default_factory=dict)

    @property
    def calls(self) -> list[tuple[ToolCall, CallResult | None]]:
        return [(call, self.results.get(call.id)) for call in self.message.tool_calls]

    @property
    def is_done(self) -> bool:
        return all(result for _, result in self.calls)

    @property
    def status(self) -> CallStatus:
        """The most severe status among its results."""
        statuses = (result.status for result in self.results.values())
        return min(statuses, key=_STATUS_PRECEDENCE.index, default="succeeded")


def build_steps(history: list[Message], error_flag_start: datetime) -> list[Step]:
    steps: list[Step] = []
    last_round = None
    for message in history:
        if message.role == "assistant":
            steps.append(last_round := Step(message))
        elif message.role == "tool" and last_round:
            last_round.results[message.tool_call_id] = CallResult(message, classify_result(message, error_flag_start))
        elif message.role in ("failure", "check") or (message.role == "user" and message.name != "intent"):
            steps.append(Step(message))
    return steps


def classify_result(result: Message, error_flag_start: datetime) -> CallStatus:
    """A result from before `error_flag_start` has no `is_error`, so its text decides."""
    text, is_error = result.content or "", result.is_error
    if not is_error and (result.time is None or result.time < error_flag_start):
        if result.name == "run_command" and text.endswith("[exit code 0]"):
            return "succeeded"
        is_error = text.startswith("Error: ") or (
            result.name == "run_command" and bool(_FAILED_COMMAND_PATTERN.search(text))
        )
    if result.ending and result.ending.error_code:
        return "failed"
    if not is_error:
        return "skipped" if result.duration is None and text.startswith("Not run: ") else "succeeded"
    if result.duration is None and _REFUSED_PATTERN.match(text):
        return "refused"
    return "unknown" if _UNKNOWN_PATTERN.match(text) else "failed"
