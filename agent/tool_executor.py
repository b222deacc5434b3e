"""Running one tool call, at most once unless it is repeatable."""

import asyncio
import dataclasses
import hashlib
import logging
import time
import traceback
from typing import NamedTuple

from taskloom.agent.approvals import authorize_call
from taskloom.agent.call_retries import run_with_crash_limit
from taskloom.agent.input_files import add_document
from taskloom.agent.session import Session
from taskloom.client import Client
from taskloom.connections.secrets import list_masked_values
from taskloom.documents.document import Document
from taskloom.domain import limits
from taskloom.domain.awake import awake_timeout
from taskloom.domain.base import sanitize_text, truncate_text
from taskloom.domain.content import BlobPart, Content, TextPart, get_content_text
from taskloom.domain.errors import InvalidInput, NotFound, OutcomeUnknown, TaskloomError, Unavailable
from taskloom.domain.faults import fault_point
from taskloom.domain.journal import AnswerEntry, CallStartedEntry, TaskOutcome, ToolCall, ToolResultEntry
from taskloom.domain.masking import mask_secrets
from taskloom.domain.task_warnings import build_call_warning
from taskloom.domain.tool_defaults import Arguments
from taskloom.domain.wait import WaitCondition
from taskloom.store import journal
from taskloom.store.database import DatabaseUnavailableError
from taskloom.tools.results import format_result
from taskloom.tools.tool import BuiltinToolContext, Finish, Tool, ToolFailure
from taskloom.tools.user_code import UserCodeError

log = logging.getLogger(__name__)

ToolResult = str | Document | Finish | ToolFailure

_LOGGED_TRACEBACK_CHARS = 50_000
UNKNOWN_OUTCOME_MESSAGE = (
    "Outcome unknown: this call was cut off and was not run again. It may or may not have taken effect. "
    "Check before you repeat it."
)


class _AuthorizedCall(NamedTuple):
    call: ToolCall
    tool: Tool
    context: BuiltinToolContext
    arguments: Arguments


class FinishedCall(NamedTuple):
    call: ToolCall
    result: ToolResult
    duration: float | None = None  # seconds; None if it was rejected


type PreparedCall = _AuthorizedCall | FinishedCall


class ToolExecutor:
    def __init__(self, session: Session, encrypted_secrets: list[str], stopping: asyncio.Event) -> None:
        self._session, self._encrypted_secrets, self._stopping = session, encrypted_secrets, stopping
        self._secrets: list[str] | None = None

    async def execute_call(self, call: ToolCall, *, is_result_deferred: bool = False) -> WaitCondition | None:
        """Journal the result of `call`. If it must wait, leave it open and return the condition.

        With `is_result_deferred`, a repeatable call stays open in any case, so that results keep the turn's order.
        """
        prepared = await self.prepare_call(call, is_result_deferred=is_result_deferred)
        finished = prepared if isinstance(prepared, WaitCondition) else await self.run_call(prepared)
        if isinstance(finished, WaitCondition):
            return finished
        if not is_result_deferred:
            await self.record_call(finished)
        return None

    async def prepare_call(self, call: ToolCall, *, is_result_deferred: bool = False) -> PreparedCall | WaitCondition:
        """Validate and authorize `call`. A rejected call is already finished."""
        self._load_secrets()  # before any side effect
        has_started, answer = False, None
        for entry in self._session.entries_since_turn:
            if isinstance(entry, CallStartedEntry) and entry.tool_call_id == call.id:
                has_started = True
            elif isinstance(entry, AnswerEntry) and entry.tool_call_id == call.id:
                answer = entry
        context = self._build_context(call, answer)
        context.is_result_deferred = is_result_deferred
        try:
            if has_started:
                raise OutcomeUnknown(UNKNOWN_OUTCOME_MESSAGE)
            tool = self._get_tool(call)
            arguments = await authorize_call(tool, call, context)
        except DatabaseUnavailableError:
            raise
        except TaskloomError as error:
            return FinishedCall(call, _append_note(ToolFailure.from_error(error), context.answer))
        return arguments if isinstance(arguments, WaitCondition) else _AuthorizedCall(call, tool, context, arguments)

    async def run_call(self, prepared: PreparedCall) -> FinishedCall | WaitCondition:
        """Run the tool of `prepared`, without journalling its result."""
        if isinstance(prepared, FinishedCall):
            return prepared
        started_at = time.monotonic()
        result = await self._invoke_tool(prepared)
        if isinstance(result, WaitCondition):
            return result
        answer = prepared.context.answer
        return FinishedCall(prepared.call, _append_note(result, answer), time.monotonic() - started_at)

    async def record_call(self, finished: FinishedCall) -> None:
        fault_point("call_returned")
        await self.record_result(*finished)
        fault_point("call_journalled")

    async def execute_check(self, tool: Tool, call: ToolCall, arguments: Arguments) -> ToolFailure | None:
        """Run the authorized `call` of a check. Returns its failure, masked and shortened, to be journaled."""
        self._load_secrets()
        result = await self._invoke_tool(_AuthorizedCall(call, tool, self._build_context(call, None), arguments))
        fault_point("call_returned")
        if not isinstance(result, ToolFailure):
            return None
        content = await self._shorten_result(call, sanitize_text(self.mask_secrets(result.text)))
        return ToolFailure(get_content_text(content), result.cause)

    async def _invoke_tool(self, authorized: _AuthorizedCall) -> ToolResult | WaitCondition:
        call, tool, context, arguments = authorized
        if tool.repeatable:
            return await run_with_crash_limit(
                self._session, call, lambda: _run_tool(tool, context, arguments), is_read_only=tool.read_only
            )
        if self._stopping.is_set():
            raise Unavailable("This worker is stopping, so another will make the call.")
        await self._session.append(CallStartedEntry(tool_call_id=call.id, tool_name=call.name))
        fault_point("call_started")
        return await _run_tool(tool, context, arguments)

    async def record_result(self, call: ToolCall, result: ToolResult, duration: float | None = None) -> None:
        entry = ToolResultEntry(tool_call_id=call.id, tool_name=call.name, duration=duration)
        entry.is_error = isinstance(result, ToolFailure)
        if isinstance(result, ToolFailure) and result.cause:
            entry.warnings = [build_call_warning(call.name, result.cause)]
        if isinstance(result, Finish):
            entry.content = sanitize_text(self.mask_secrets(result.text))
            entry.outcome = TaskOutcome(result=entry.text, error_code=result.error_code, quiet=result.quiet)
        else:
            unmasked = result.render_text() if isinstance(result, Document) else result
            text = sanitize_text(self.mask_secrets(unmasked if isinstance(unmasked, str) else unmasked.text))
            entry.content = await self._shorten_result(call, text)
            if entry.text != text:
                entry.output_digest = hashlib.sha256(text.encode()).hexdigest()
            if isinstance(result, Document):
                await add_document(self._session, entry, result, self.mask_secrets)
        await self._session.append(entry)

    def _get_call_key(self, call: ToolCall) -> str:
        assert self._session.turn
        return hashlib.sha256(f"{self._session.turn.nonce} {call.id}".encode()).hexdigest()[:32]

    def _build_context(self, call: ToolCall, answer: AnswerEntry | None) -> BuiltinToolContext:
        base_context, key = self._session.context, self._get_call_key(call)
        client = Client(dataclasses.replace(base_context.client.context, task=base_context.task, call_key=key))
        return dataclasses.replace(
            base_context, idempotency_key=key, client=client, answer=answer, mask_secrets=self.mask_secrets
        )

    def _get_tool(self, call: ToolCall) -> Tool:
        if call.problem:
            raise InvalidInput(call.problem)
        if tool := self._session.tools.get(call.name):
            return tool
        raise NotFound(f"There is no tool named {call.name}. Use one of: {', '.join(self._session.tools)}.")

    def _load_secrets(self) -> list[str]:
        """Raises InvalidInput, which fails the task, if a stored secret cannot be decrypted and so not masked."""
        if self._secrets is None:
            self._secrets = list_masked_values(self._session.backend, self._encrypted_secrets)
        return self._secrets

    def mask_secrets(self, text: str) -> str:
        return mask_secrets(text, self._load_secrets())

    async def _shorten_result(self, call: ToolCall, text: str) -> Content:
        """Store a `text` that exceeds `max_tool_output_chars`, and return its start and its end."""
        session, output_id = self._session, self._get_call_key(call)[:12]
        max_length = session.backend.settings.max_tool_output_chars
        if len(text) <= max_length:
            return text
        stored = text[: limits.MAX_TOOL_OUTPUT_CHARS]
        blob = await session.retry_during_outage(
            lambda: journal.put_output(session.backend.db, session.task.id, output_id, stored)
        )
        head_length, tail_length = (max_length - 300) * 2 // 3, (max_length - 300) // 3
        storage_note = "" if len(stored) == len(text) else f" Only the first {len(stored):,} were stored."
        note = (
            f"\n[The middle of these {len(text):,} characters is left out.{storage_note} "
            f'To read on, call read_output with output_id "{output_id}" and offset {head_length}.]\n'
        )
        return [TextPart(text=text[:head_length] + note + text[-tail_length:]), BlobPart(blob=blob)]


async def _run_tool(tool: Tool, context: BuiltinToolContext, arguments: Arguments) -> ToolResult | WaitCondition:
    timer = awake_timeout(tool.timeout, lambda: context.user_code.is_call_blocked(context.idempotency_key))
    try:
        async with timer:
            result = await tool.run(context, arguments)
    except TaskloomError as error:
        if tool.repeatable and isinstance(error, DatabaseUnavailableError):
            raise  # our own outage: the round's next attempt makes the call again
        return ToolFailure.from_error(error)
    except (Exception, asyncio.CancelledError) as error:
        if (current := asyncio.current_task()) and current.cancelling():
            raise asyncio.CancelledError from None
        if timer.expired():
            return ToolFailure(
                f"Error: the call timed out after {tool.timeout:g} seconds. It may or may not have taken effect.",
                "unknown_outcome",
            )
        return _report_exception(tool, context, error.error if isinstance(error, UserCodeError) else error)
    return result if isinstance(result, ToolResult | WaitCondition) else format_result(result)


def _report_exception(tool: Tool, context: BuiltinToolContext, error: BaseException) -> ToolFailure:
    """Log the traceback, masked here because a program that embeds a worker has its own log formatter."""
    report = traceback.TracebackException.from_exception(error)  # it also tolerates a `__str__` that raises
    masked_traceback = sanitize_text(context.mask_secrets("".join(report.format())))
    log.warning("The tool %s raised:\n%s", tool.name, truncate_text(masked_traceback.rstrip(), _LOGGED_TRACEBACK_CHARS))
    return ToolFailure(f"Error: {type(error).__name__}: {report}")


def _append_note(result: ToolResult, answer: AnswerEntry | None) -> ToolResult:
    if not (answer and answer.note) or isinstance(result, Finish):
        return result
    suffix = f"\n\nThe user added a note: {answer.note}"
    return result + suffix if isinstance(result, str) else dataclasses.replace(result, text=result.text + suffix)
