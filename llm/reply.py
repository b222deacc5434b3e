"""A model's turn as it arrives, and the checks that make it safe to store and to act on."""

import json
import re
import secrets
from collections.abc import Callable, Container
from dataclasses import dataclass, field

from pydantic import JsonValue

from taskloom.domain import limits
from taskloom.domain.base import sanitize_text, truncate_text
from taskloom.domain.errors import InvalidInput
from taskloom.domain.journal import ToolCall
from taskloom.llm.call_assembly import RawCall
from taskloom.llm.errors import MalformedCallError, ModelError
from taskloom.llm.reasoning import ReasoningFilter, split_reasoning
from taskloom.llm.token_counts import TokenCounts

MAX_REPLY_CHARS = 4 * limits.MB  # text, arguments and reasoning together
MAX_CALLS_PER_TURN = 200
MAX_SOURCES = 20

_NO_TOKENS = TokenCounts()
_SOURCE_URL = re.compile(r"https?://[^\s<>]{1,2000}")
_TRUNCATED_ARGUMENTS = (
    "The arguments were cut off at the token limit, so the call did not run. Try again with shorter ones."
)


@dataclass(slots=True)
class Reply:
    """The accumulator that `ModelApi.read_stream` fills. Raises `ModelError` when it exceeds its size limits."""

    on_text: Callable[[str], None]
    text: list[str] = field(default_factory=list)
    calls: list[RawCall] = field(default_factory=list)
    echo: dict[str, object] = field(default_factory=dict)  # provider fields that later requests must send back
    refusal: str = ""
    is_truncated: bool = False
    is_paused: bool = False  # the provider continues the turn when `echo` is sent back
    has_run_server_tool: bool = False
    tokens: TokenCounts = _NO_TOKENS
    reported_cost_usd: float | None = None
    char_count: int = 0
    _cited_urls: dict[str, None] = field(default_factory=dict)
    _found_urls: dict[str, None] = field(default_factory=dict)
    _draft_filter: ReasoningFilter = field(default_factory=ReasoningFilter)

    def append_text(self, text: str) -> None:
        self.count_chars(len(text))
        self.text.append(text)
        if visible_text := self._draft_filter.filter_fragment(text):
            self.on_text(sanitize_text(visible_text))

    def count_chars(self, char_count: int) -> None:
        self.char_count += char_count
        if self.char_count > MAX_REPLY_CHARS or len(self.calls) > MAX_CALLS_PER_TURN:
            raise ModelError(
                f"The model's turn passed the limit of {MAX_REPLY_CHARS:,} characters or "
                f"{MAX_CALLS_PER_TURN} tool calls. Ask for less at a time, or use another model."
            )

    def add_source(self, url: object, *, is_cited: bool) -> None:
        """Record a page that the provider's search found, or that the text cites. An invalid `url` is ignored."""
        if isinstance(url, str) and _SOURCE_URL.fullmatch(url) and url.isprintable():
            (self._cited_urls if is_cited else self._found_urls)[url] = None

    def list_sources(self) -> list[str]:
        """The cited pages, or else the pages that the searches found."""
        return list(self._cited_urls or self._found_urls)[:MAX_SOURCES]

    def replace_with_rejected_call(self, error: MalformedCallError) -> None:
        """Make the turn one call that does not run, whose result tells the model what `error` says."""
        name = re.search(r'"name":\s*"([\w-]+)"|<function=([\w-]+)', error.generated_text)
        problem = f"The provider rejected the call, so it did not run. {error.message} Try again."
        if error.generated_text:
            problem += f" You sent: {truncate_text(sanitize_text(error.generated_text), 300)}"
        self.text, self.echo = [], {}
        self.calls = [RawCall(name=(name[1] or name[2]) if name else "", problem=problem)]

    def split_text(self) -> tuple[str, str]:
        """The text's leading reasoning, and the answer that follows it."""
        return split_reasoning(_sanitize_text("".join(self.text)))

    def parse_tool_calls(self, used_ids: Container[str]) -> list[ToolCall]:
        calls: dict[str, ToolCall] = {}
        for raw in self.calls:
            call_id = sanitize_text(raw.id)
            if not call_id.strip() or call_id in calls or call_id in used_ids:
                call_id = secrets.token_hex(5)[:9]  # nine letters and digits, the only form that Mistral takes
            # Endpoints reject a transcript whose tool names have other characters.
            name = re.sub(r"[^\w-]", "_", raw.name.strip()[:128], flags=re.ASCII) or "unnamed"
            # Some servers close the JSON of a truncated call, so parsing proves nothing about the last one.
            is_truncated = self.is_truncated and raw is self.calls[-1]
            arguments, problem = (
                ({}, _TRUNCATED_ARGUMENTS) if is_truncated else _parse_arguments(_sanitize_text(raw.join_arguments()))
            )
            calls[call_id] = ToolCall(id=call_id, name=name, arguments=arguments, problem=raw.problem or problem)
        return list(calls.values())


def _sanitize_text(text: str) -> str:
    """Make `text` storable, first joining surrogate pairs that arrived in two fragments."""
    return sanitize_text(text if text.isascii() else text.encode("utf-16", "surrogatepass").decode("utf-16", "replace"))


def _parse_arguments(text: str) -> tuple[dict[str, JsonValue], str | None]:
    try:
        arguments = limits.sanitize_json(
            json.loads(text.strip() or "{}", parse_float=_parse_finite_float, parse_constant=_parse_finite_float)
        )
        if isinstance(arguments, dict):
            return arguments, None
        reason = "another kind of value"
    except (ValueError, RecursionError, InvalidInput) as error:
        reason = truncate_text(str(error), 120)
    return {}, (
        f"The arguments are not a valid JSON object ({reason}), so the call did not run. "
        f"Try again with valid JSON. You sent: {truncate_text(text, 300)}"
    )


def _parse_finite_float(number: str) -> float:
    if not abs(value := float(number)) < float("inf"):
        raise ValueError(f"{number} is not a finite number")
    return value
