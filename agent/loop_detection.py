"""Detection of a model that repeats a turn's calls, or a short cycle of turns, and gets the same results."""

import hashlib
import json
import re
from collections import deque
from dataclasses import dataclass

from taskloom.domain.base import truncate_text
from taskloom.domain.journal import (
    AnswerEntry,
    AssistantEntry,
    JournalEntry,
    TaskOutcome,
    ToolCall,
    ToolResultEntry,
    UserEntry,
)

MAX_CYCLE_TURNS = 6
WARNING_REPETITIONS = 3
_MIN_TURNS_AFTER_WARNING = 2
_WAIT_SECONDS = 3  # any call that takes this long may have been waiting
_WAIT_TOOL_NAME = re.compile(r"(^|[_-])(sleep|wait)($|[_-])", re.IGNORECASE)
_DELAY_PARAMETER_NAME = re.compile("sleep|wait|delay|seconds", re.IGNORECASE)
_SLEEP_STATEMENT = re.compile(r"""\bsleep[ (]+["']?(\$|\.?\d)""")


@dataclass(frozen=True)
class _TurnSignature:
    """A turn's distinct calls with their results, in any order."""

    digests: frozenset[bytes]
    tool_names: frozenset[str]


class LoopDetector:
    """Fed each journal entry once, in order. It keeps `MAX_CYCLE_TURNS` turns, so its cost per entry is constant."""

    def __init__(self) -> None:
        self._open_calls: dict[str, ToolCall] = {}
        self._results: list[tuple[ToolCall, ToolResultEntry]] = []
        self._turns: deque[_TurnSignature] = deque(maxlen=MAX_CYCLE_TURNS)  # newest first
        self._match_counts: dict[int, int] = {}  # by cycle length: consecutive turns equal to the one that far back
        self._turns_since_warning: int | None = None

    def add_entry(self, entry: JournalEntry) -> None:
        match entry:
            case AssistantEntry():
                self._open_calls, self._results = {call.id: call for call in entry.tool_calls}, []
            case ToolResultEntry() if call := self._open_calls.pop(entry.tool_call_id, None):
                self._results.append((call, entry))
                if not self._open_calls:
                    self._add_turn()
            case AnswerEntry() | UserEntry(kind="instruction" | "follow_up"):
                self._open_calls = {}  # a turn that waited for a person is not counted
                self._reset()
            case UserEntry(kind="loop_warning"):
                self._turns_since_warning = 0

    def create_warning(self) -> UserEntry | None:
        """The warning for the model, if a loop has begun and none was sent for it."""
        if not (cycle_length := self._find_cycle_length()) or self._turns_since_warning is not None:
            return None
        warning = (
            f"You keep repeating the same calls ({self._format_tool_names(cycle_length)}) and get the same results. "
            "Stop repeating them, or the task will fail. Do something else, finish, or call fail_task. "
            "To wait for a change, sleep between checks."
        )
        return UserEntry(kind="loop_warning", content=warning)

    def create_failure(self) -> TaskOutcome | None:
        """The task's failure, if the loop has continued for another whole cycle after the warning."""
        cycle_length = self._find_cycle_length()
        if not cycle_length or (self._turns_since_warning or 0) < max(cycle_length, _MIN_TURNS_AFTER_WARNING):
            return None
        error = (
            f"The model kept repeating the same calls ({self._format_tool_names(cycle_length)}) with the same "
            "results, even after a warning. Reword the task, or use another model."
        )
        return TaskOutcome(result=error, error_code="tool_call_loop")

    def _reset(self) -> None:
        self._turns.clear()
        self._match_counts, self._turns_since_warning = {}, None

    def _add_turn(self) -> None:
        if any(_has_waited(call, result) for call, result in self._results):
            return self._reset()
        turn = _TurnSignature(
            digests=frozenset(_hash_call(call, result) for call, result in self._results),
            tool_names=frozenset(call.name for call, _ in self._results),
        )
        self._match_counts = {
            length: self._match_counts.get(length, 0) + 1
            for length, earlier_turn in enumerate(self._turns, 1)
            if earlier_turn == turn
        }
        self._turns.appendleft(turn)
        if self._turns_since_warning is not None:
            self._turns_since_warning = self._turns_since_warning + 1 if self._find_cycle_length() else None

    def _find_cycle_length(self) -> int | None:
        """The number of turns in the shortest cycle that has occurred `WARNING_REPETITIONS` times in a row."""
        lengths = (
            length for length, count in self._match_counts.items() if count >= length * (WARNING_REPETITIONS - 1)
        )
        return min(lengths, default=None)

    def _format_tool_names(self, cycle_length: int) -> str:
        names = {name for turn in list(self._turns)[:cycle_length] for name in turn.tool_names}
        return truncate_text(", ".join(sorted(names)), 200)


def _hash_call(call: ToolCall, result: ToolResultEntry) -> bytes:
    fields = [call.name, call.arguments, result.output_digest or result.text]
    return hashlib.sha256(json.dumps(fields, sort_keys=True).encode()).digest()


def _has_waited(call: ToolCall, result: ToolResultEntry) -> bool:
    """Whether the call ran and let time pass, which makes its repetition polling."""
    if (duration := result.duration) is None:
        return False
    if duration >= _WAIT_SECONDS or _WAIT_TOOL_NAME.search(call.name):
        return True
    return bool(_SLEEP_STATEMENT.search(str(call.arguments.get("command", "")))) or any(
        _DELAY_PARAMETER_NAME.search(name) and isinstance(value, int | float) and 0 < value <= duration
        for name, value in call.arguments.items()
    )
