"""One task's conversation with a model: sends the transcript, compacts it to the context window, and counts usage."""

import functools
import time
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from taskloom.domain.errors import InvalidInput
from taskloom.domain.journal import AssistantEntry, ConversationEntry, ProviderState, ToolResultEntry, Usage, UserEntry
from taskloom.domain.limits import sanitize_json
from taskloom.llm import media, prices, workarounds
from taskloom.llm.api import RequestOptions
from taskloom.llm.connection import ProviderConnection
from taskloom.llm.dialect import Dialect, get_dialect, require_web_search
from taskloom.llm.errors import ContextOverflowError, MalformedCallError, ModelError, RefusalError
from taskloom.llm.reply import Reply
from taskloom.llm.request_encoder import RequestEncoder
from taskloom.llm.token_counts import TokenCounts
from taskloom.llm.transcript import CompactionState, Transcript
from taskloom.settings import Provider, Settings

_PROMPT_RATIO = 0.85  # the rest of the context window is for the answer
_TYPICAL_BYTES_PER_TOKEN = 4
_MAX_CHARS_PER_TOKEN = 8  # no tokenizer does better on ordinary text
_MIN_WINDOW_TOKENS = 1024  # a reported count below this is a placeholder, not a sign of truncation
_MAX_CONTINUATIONS = 10  # of a turn that the provider pauses between its own tool calls


class _PromptSize(NamedTuple):
    """A prompt's size as measured here, and the tokens that the endpoint reported for it."""

    byte_count: int
    char_count: int
    token_count: int


class Conversation:
    """Adding the same entries again rebuilds it exactly, since each turn stores its state in `provider_state`."""

    _learned_max_bytes: int | None  # from a context overflow
    _last_prompt: _PromptSize | None
    _new_file_entries: list[UserEntry | ToolResultEntry]  # since this model's last turn

    def __init__(
        self,
        settings: Settings,
        get_connection: Callable[[Provider], ProviderConnection],
        options: RequestOptions,
        load_blobs: media.LoadBlobs | None,
    ) -> None:
        self._settings, self._get_connection, self._options = settings, get_connection, options
        self._load_blobs = load_blobs
        self._entries: list[ConversationEntry] = []
        self._rebuild()

    @property
    def model(self) -> str:
        return self._options.model

    @property
    def byte_count(self) -> int:
        """The size of the next request, with each image or PDF counted as text of as many tokens."""
        return len(self._encoder.prefix) + self._transcript.byte_count

    def set_model(self, model: str) -> None:
        """Send the following requests to `model`."""
        if model != self.model:
            self._options = replace(self._options, model=model)
            self._rebuild()

    def add_entry(self, entry: ConversationEntry) -> None:
        self._entries.append(entry)
        self._transcript.add_entry(entry)
        if entry.role != "tool":
            self._has_new_user_message = isinstance(entry, UserEntry)
        if isinstance(entry, AssistantEntry):
            self._new_file_entries = self._new_file_entries if entry.model != self.model else []
        elif media.has_media(entry.content) or (isinstance(entry, UserEntry) and entry.kind == "files"):
            self._new_file_entries.append(entry)
        if state := self._encoder.get_provider_state(entry):
            self._transcript.set_compaction(CompactionState(*state["cuts"]) if "cuts" in state else CompactionState())
            self._transcript.set_max_file_chars(state.get("max_file_chars"))
            self._learned_max_bytes = state.get("limit")
            self._last_prompt = _PromptSize(*state["measure"]) if "measure" in state else None
            self._set_dialect_changes(state.get("dialect", {}))

    async def request_turn(self, on_text: Callable[[str], None]) -> AssistantEntry:
        """Call the model, streaming its text to `on_text`. The caller passes the turn to `add_entry` once stored."""
        started_at = time.monotonic()
        if self._options.web_search:
            try:
                require_web_search(self._settings, self.model)
            except InvalidInput as error:
                raise ModelError(error.message) from None
        billed_replies: list[Reply] = []
        may_change_api = True
        while True:
            if (max_bytes := self._get_max_bytes()) and self.byte_count > max_bytes:
                self._transcript.compact(max_bytes - len(self._encoder.prefix))
            try:
                reply = await self._request_reply(on_text, billed_replies)
            except ContextOverflowError as overflow:
                self._shrink_after_overflow(overflow.message, overflow.window_tokens)
                continue
            except ModelError as error:
                if may_change_api and self._change_api(error):
                    may_change_api = False
                elif not self._change_dialect(error):
                    raise
                continue
            token_count = reply.tokens.input
            if not self._was_prompt_truncated(token_count):
                return self._build_turn(billed_replies, time.monotonic() - started_at)
            self._shrink_after_overflow(f"The endpoint silently cut the prompt to {token_count:,} tokens.", token_count)

    def _rebuild(self) -> None:
        """Derive all state from the model and the entries."""
        self._resolved = self._settings.resolve_model(self.model)
        self._connection = self._get_connection(self._resolved.provider)
        api = self._connection.get_api(self._resolved.name)
        self._base_dialect = get_dialect(self._resolved, api.name)
        self._dialect_changes: workarounds.DialectChanges = {}
        self._encoder = RequestEncoder(self._options, self._resolved.name, api, self._base_dialect)
        self._transcript = Transcript(
            self._encoder.encode_entries, requires_turn_after_results=self._base_dialect.is_mistral
        )
        self._window_tokens = self._settings.context_tokens or prices.get_context_window(self._resolved)
        self._learned_max_bytes = None
        self._last_prompt = None
        self._has_new_user_message = False  # since the last turn
        self._new_file_entries = []
        entries, self._entries = self._entries, []
        for entry in entries:
            self.add_entry(entry)

    async def _request_reply(self, on_text: Callable[[str], None], billed_replies: list[Reply]) -> Reply:
        """Send the transcript, and again while the provider pauses its turn. Each reply joins `billed_replies`."""
        encoder = self._encoder
        paused_echo: dict[str, object] = {}
        for _ in range(_MAX_CONTINUATIONS):
            reply = Reply(on_text, echo=paused_echo)
            paused_steps = [encoder.encode_paused_turn(paused_echo)] if paused_echo else []
            body = encoder.build_body(self._transcript.get_encoded_steps() + paused_steps)
            if self._load_blobs:
                body = await media.inline_media(body, self._load_blobs)
            try:
                await self._connection.send_request(self._resolved.name, encoder.api, body, reply)
            except MalformedCallError as error:
                if not self._options.tools:
                    raise
                reply.replace_with_rejected_call(error)
            billed_replies.append(reply)
            if not reply.is_paused:
                return reply
            paused_echo = _sanitize_echo(reply.echo)
        raise ModelError(f"The provider paused one turn {_MAX_CONTINUATIONS} times. Ask for fewer searches.")

    def _change_api(self, error: ModelError) -> bool:
        provider, api_name = self._resolved.provider, self._encoder.api.name
        other_api = error.rejection and workarounds.find_other_api(provider, api_name, error.rejection)
        if not other_api or (other_api == "chat" and self._options.web_search):
            return False
        self._connection.learned_apis[self._resolved.name] = other_api
        self._rebuild()
        return True

    def _change_dialect(self, error: ModelError) -> bool:
        request = self._encoder.describe_request(self._entries)
        if changes := error.rejection and workarounds.find_dialect_changes(request, error.rejection):
            self._set_dialect_changes(self._dialect_changes | changes)
        return bool(changes)

    def _set_dialect_changes(self, changes: workarounds.DialectChanges) -> None:
        if changes != self._dialect_changes:
            self._dialect_changes = changes
            dialect = Dialect.model_validate(self._base_dialect.model_dump() | changes, extra="ignore")
            self._encoder = RequestEncoder(self._options, self._resolved.name, self._encoder.api, dialect)
            self._transcript.set_encoder(self._encoder.encode_entries)

    def _get_max_bytes(self) -> int | None:
        limits = (self._learned_max_bytes, self._window_tokens and self._estimate_prompt_bytes(self._window_tokens))
        return min(filter(None, limits), default=None)

    def _estimate_prompt_bytes(self, window_tokens: int) -> int:
        last = self._last_prompt
        bytes_per_token = last.byte_count / last.token_count if last else _TYPICAL_BYTES_PER_TOKEN
        return int(window_tokens * _PROMPT_RATIO * min(bytes_per_token, _MAX_CHARS_PER_TOKEN))

    def _shrink_after_overflow(self, reason: str, window_tokens: int | None) -> None:
        prefix_bytes = len(self._encoder.prefix)
        fixed_bytes = prefix_bytes + self._transcript.pinned_byte_count
        max_bytes = fixed_bytes + (self.byte_count - fixed_bytes) * 3 // 4
        if window_tokens and fixed_bytes < (window_bytes := self._estimate_prompt_bytes(window_tokens)) < max_bytes:
            max_bytes = window_bytes
        if self._transcript.compact(max_bytes - prefix_bytes):
            self._learned_max_bytes = max_bytes
        elif self._encoder.describe_request(self._entries).has_pdfs:  # its text is far smaller than its page images
            self._set_dialect_changes(self._dialect_changes | {"accepts_pdfs": False})
        elif not self._transcript.truncate_files(window_tokens):
            raise ModelError(
                f"{reason} The prompt cannot be shortened further. Shorten the intent or its files, give the agent "
                "fewer tools, or use a larger context window (for Ollama, set OLLAMA_CONTEXT_LENGTH)."
            )

    def _count_prompt_chars(self) -> int:
        """Tool schemas are left out: a chat template may render them in a small fraction of their JSON's size."""
        return len(self._options.instructions) + self._transcript.char_count

    def _was_prompt_truncated(self, token_count: int) -> bool:
        """Ollama truncates a long prompt with no error, which only the reported `token_count` reveals."""
        if self._resolved.provider.kind not in (None, "ollama") or token_count < _MIN_WINDOW_TOKENS:
            return False
        char_count, last = self._count_prompt_chars(), self._last_prompt
        if char_count > token_count * _MAX_CHARS_PER_TOKEN:
            return True
        # After a user message, chat templates omit earlier reasoning, so the count may legitimately fall.
        if last is None or self._has_new_user_message:
            return False
        has_stalled = char_count > last.char_count + 2000 and token_count <= last.token_count
        return has_stalled and self.byte_count > token_count * _TYPICAL_BYTES_PER_TOKEN

    def _build_turn(self, billed_replies: list[Reply], duration: float) -> AssistantEntry:
        reply = billed_replies[-1]
        if reply.refusal:
            raise RefusalError(reply.refusal)
        state: ProviderState = {"api": self._encoder.api.name}
        if reply.echo:
            state["echo"] = _sanitize_echo(reply.echo)
        if reply.tokens.input and not reply.has_run_server_tool:  # whose results and repeated passes count as input
            state["measure"] = (self.byte_count, self._count_prompt_chars(), reply.tokens.input)
        if self._transcript.compaction != CompactionState():
            state["cuts"], state["limit"] = self._transcript.compaction, self._learned_max_bytes
        if self._transcript.max_file_chars:
            state["max_file_chars"] = self._transcript.max_file_chars
        if self._dialect_changes:
            state["dialect"] = self._dialect_changes
        entries = self._new_file_entries
        warnings = self._encoder.list_warnings(entries) + self._transcript.list_file_warnings(entries)
        return AssistantEntry(
            content=reply.split_text()[1] or None,
            tool_calls=reply.parse_tool_calls(self._transcript.call_ids),
            model=self.model,
            usage=functools.reduce(Usage.__add__, map(self._compute_usage, billed_replies)),
            is_truncated=reply.is_truncated,
            duration=duration,
            sources=(reply.list_sources() or None) if self._options.web_search else None,
            warnings=warnings or None,
            provider_state=state,
        )

    def _compute_usage(self, reply: Reply) -> Usage:
        """Counts that the endpoint omits are estimated, so that token and cost limits still apply."""
        tokens: TokenCounts = reply.tokens._replace(
            input=reply.tokens.input or _estimate_tokens(self.byte_count),
            output=reply.tokens.output or _estimate_tokens(reply.char_count),
        )
        return Usage(
            input_tokens=tokens.input,
            output_tokens=tokens.output,
            total_tokens=tokens.input + tokens.output,
            cached_tokens=min(tokens.cached, tokens.input),
            cost_usd=prices.compute_cost(self._settings, self.model, tokens, reply.reported_cost_usd),
        )


def _sanitize_echo(echo: dict[str, object]) -> dict[str, object]:
    try:
        sanitized: dict[str, object] = sanitize_json(echo)
    except InvalidInput:
        raise ModelError("The endpoint's own fields are nested too deeply. Use another endpoint.") from None
    return sanitized


def _estimate_tokens(byte_count: int) -> int:
    return byte_count // _TYPICAL_BYTES_PER_TOKEN + 1
