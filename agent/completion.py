"""Completion: whether a turn ends its task.

Every candidate result passes through `Completion._evaluate`: it must be whole, declared, and valid for
`output_schema`. A stage that rejects it returns `Feedback` for the model, or a failure once its attempts are used.
The task's checks follow, in `agent/checks.py`, once the declaration is in the journal.
"""

import json
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice

from pydantic import JsonValue

from taskloom.agent.session import Session
from taskloom.agent.sources import append_sources
from taskloom.client.tasks.output_validation import parse_output
from taskloom.domain.base import truncate_text
from taskloom.domain.error_codes import TaskErrorCode
from taskloom.domain.errors import InvalidInput
from taskloom.domain.journal import (
    AssistantEntry,
    FeedbackKind,
    JournalEntry,
    TaskOutcome,
    ToolCall,
    ToolResultEntry,
    UserEntry,
)
from taskloom.tools.core import ask_user, finish_task
from taskloom.tools.schedules import finish_quietly

DECLARATION_TOOLS = frozenset({finish_task.name, finish_quietly.name})
_MAX_FEEDBACK_COUNTS: dict[FeedbackKind, int] = {"nudge": 1, "reminder": 1, "repair": 2}
_QUOTED_TEXT_CHARS = 4000
_REMINDER = (
    "The task is still open. Call a tool now. If work remains, call the tool that does it. "
    "If the job is done, call finish_task. If it cannot be done, call fail_task. If you need the user, call ask_user."
)


@dataclass(frozen=True)
class Feedback[Kind: FeedbackKind | None]:
    """Why a result was rejected, worded for the model. A `kind` is counted against its limit."""

    text: str
    kind: Kind


type Evaluation = TaskOutcome | Feedback[FeedbackKind]


class Completion:
    def __init__(self, session: Session) -> None:
        self._session = session

    def detach_finish_call(self, turn: AssistantEntry) -> None:
        """Store text with a bare `finish_task()` as a declared text turn, which takes one journal write."""
        if self._session.requires_finish and len(turn.tool_calls) == 1 and _get_text(turn):
            call = turn.tool_calls[0]
            with suppress(InvalidInput):  # it stays a call, whose result reports the error
                if call.name == finish_task.name and not _parse_result(call):
                    turn.finish_call, turn.tool_calls = call, []

    async def evaluate_text_turn(self, turn: AssistantEntry) -> Evaluation:
        """Evaluate a turn that has no `tool_calls`."""
        is_declared = turn.finish_call is not None or not self._session.requires_finish
        return await self._evaluate(_get_text(turn), is_truncated=turn.is_truncated, is_declared=is_declared, turn=turn)

    async def evaluate_finish_call(self, call: ToolCall, round_count: int) -> Evaluation | Feedback[None]:
        """Evaluate a `finish_task` call of the newest turn. `round_count` excludes the turns that a retry inherits."""
        assert self._session.turn
        if self._session.turn.is_truncated:
            return await self._evaluate("", is_truncated=True, is_declared=True)
        try:
            text = _parse_result(call)
        except InvalidInput as error:
            return Feedback(error.message, None)
        if text:
            return await self._evaluate(text, is_truncated=False, is_declared=True)
        turns = (entry for entry in reversed(self._session.entries) if isinstance(entry, AssistantEntry))
        for turn in islice(turns, round_count):
            if text := _get_declared_result(turn) or _get_text(turn):
                return await self._evaluate(
                    text, is_truncated=turn.is_truncated and not turn.tool_calls, is_declared=True
                )
        return await self._evaluate("", is_truncated=False, is_declared=True)

    def find_objection(self) -> str | None:
        """Why the newest turn cannot declare success, given the results of its other calls."""
        for entry in self._session.entries_since_turn:
            if isinstance(entry, ToolResultEntry) and entry.is_error:
                return (
                    f"The task is still open, because {entry.tool_name} did not succeed. Fix that, or call fail_task."
                )
            if isinstance(entry, ToolResultEntry) and entry.tool_name == ask_user.name:
                return "The task is still open, because you asked a question in this turn. Use the answer, then finish."
        return None

    async def _evaluate(
        self, text: str, *, is_truncated: bool, is_declared: bool, turn: AssistantEntry | None = None
    ) -> Evaluation:
        """`turn` is the one with `text`, if it may not be in the journal yet."""
        if is_truncated or not text:
            reason = "was cut off at the token limit" if is_truncated else "was empty"
            return self._reject(
                Feedback(f"Your answer {reason}. Give it whole, and keep it short.", "nudge"),
                error_code="blank_answer",
                error=f"The model's answer {reason}, twice. Ask for less, or use another model.",
            )
        output: JsonValue = None
        if (schema := self._session.task.output_schema) is not None:  # a valid result is a declaration
            try:
                output = await _parse_typed_result(
                    text, schema, is_declared=is_declared and self._session.requires_finish
                )
            except InvalidInput as mismatch:
                advice = f"Your answer does not match the schema. {mismatch.message} Answer again, with the JSON alone."
                return self._reject(
                    Feedback(advice, "repair"),
                    error_code="invalid_output",
                    error=f"The model's answer never matched output_schema. {mismatch.message} "
                    "Loosen it, or use another model.",
                )
        elif not is_declared:
            return self._reject(
                Feedback(_REMINDER, "reminder"),
                error_code="finish_not_called",
                error="The model did not call finish_task, even after a reminder, so the job may not be done. "
                f"Its last text: {truncate_text(text, _QUOTED_TEXT_CHARS)}",
            )
        return TaskOutcome(result=append_sources(text, self._session, turn), output=output)

    def _reject(self, feedback: Feedback[FeedbackKind], *, error_code: TaskErrorCode, error: str) -> Evaluation:
        if _count_feedback(self._session.entries, feedback.kind) < _MAX_FEEDBACK_COUNTS[feedback.kind]:
            return feedback
        return TaskOutcome(result=error, error_code=error_code)


def _get_text(turn: AssistantEntry) -> str:
    return turn.text.strip()


def _parse_result(call: ToolCall) -> str:
    """The `result` of a `finish_task` call as text, or "" if it has none. Raises InvalidInput for bad arguments."""
    if call.problem:
        raise InvalidInput(call.problem)
    return finish_task(**finish_task.validate_arguments(call.arguments))


def _get_declared_result(turn: AssistantEntry) -> str:
    """The `result` that `turn` passed to `finish_task`, or ""."""
    with suppress(InvalidInput):
        return next((_parse_result(call) for call in turn.tool_calls if call.name == finish_task.name), "")
    return ""


async def _parse_typed_result(text: str, schema: dict[str, JsonValue], *, is_declared: bool) -> JsonValue:
    """Parse `text` as JSON. A declared result for a string schema may also be the unquoted string."""
    output: JsonValue
    try:
        output = await parse_output(text, schema)
    except InvalidInput:
        if not (is_declared and (schema.get("type") == "string" or "enum" in schema)):
            raise
        output = await parse_output(json.dumps(text), schema)
    return output


def _count_feedback(entries: list[JournalEntry], kind: FeedbackKind) -> int:
    """How often `kind` was sent since the last instruction or follow-up.

    A tool's result also resets the nudges and reminders, and other feedback resets the reminders.
    """
    count = 0
    for entry in reversed(entries):
        if isinstance(entry, UserEntry) and entry.kind != "limit_notice":
            entry_kind: str | None = entry.kind
            resets_count = entry.kind in ("instruction", "follow_up") or kind == "reminder"
        elif isinstance(entry, ToolResultEntry):
            entry_kind = entry.feedback_kind
            resets_count = kind == "reminder" or (kind == "nudge" and entry.tool_name != finish_task.name)
        else:
            continue
        if entry_kind == kind:
            count += 1
        elif resets_count:
            break
    return count
