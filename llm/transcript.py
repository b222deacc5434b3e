"""The transcript encoded as request bytes, and its compaction to fit a context window.

Compaction goes well below the limit at once and is never undone. Between two compactions each prompt
therefore begins with the previous one, and the provider's prompt cache hits.
"""

from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from taskloom.domain.content import Content, ContentPart, TextPart
from taskloom.domain.file_text import MIN_TRUNCATED_CHARS, list_truncated_files, truncate_file_parts
from taskloom.domain.journal import AssistantEntry, ConversationEntry, ToolCall, ToolResultEntry, UserEntry
from taskloom.llm.media import has_media

STUB_CHARS = 200  # the length to which an old tool result is truncated
_TARGET_RATIO = 0.6  # the fraction of the available bytes that is in use after compaction
_FINISH_RESULT = "Received."
_NO_RESULT = "No result was recorded for this call, so it may or may not have run."


class CompactionState(NamedTuple):
    """How far the transcript is compacted, as step indexes. Stored as a list, so the order is fixed."""

    dropped_count: int = 0  # unpinned steps before this index are omitted
    stubbed_count: int = 0  # results before this index are truncated to STUB_CHARS
    max_result_chars: int | None = None  # results of the step at `stubbed_count` are truncated to this length


@dataclass(slots=True)
class _Step:
    """A user message, or a model turn with its results. It is kept or dropped whole."""

    entry: UserEntry | AssistantEntry
    results: dict[str, ToolResultEntry] = field(default_factory=dict)
    encoded: bytes | None = None  # None: not encoded yet
    char_count: int = 0

    @property
    def is_pinned(self) -> bool:
        return isinstance(self.entry, UserEntry) and self.entry.kind in ("intent", "follow_up", "files", "instruction")

    @property
    def tool_calls(self) -> Sequence[ToolCall]:
        return self.entry.tool_calls if isinstance(self.entry, AssistantEntry) else ()

    @property
    def byte_count(self) -> int:
        return len(self.encoded or b"")


class Transcript:
    def __init__(
        self, encode: Callable[[Sequence[ConversationEntry]], bytes], *, requires_turn_after_results: bool
    ) -> None:
        """`requires_turn_after_results`: the provider rejects a user message directly after a tool result."""
        self._encode, self._requires_turn_after_results = encode, requires_turn_after_results
        self._steps: list[_Step] = []
        self._last_turn_index: int | None = None
        self._request_indexes = [0]  # the steps of the intent and of each follow-up
        self._first_stale_index = 0  # every step before this index is encoded and counted
        self._byte_count = self._char_count = 0
        self.compaction = CompactionState()
        self.max_file_chars: int | None = None  # each input file's text is truncated to this length
        self.call_ids: set[str] = set()

    def add_entry(self, entry: ConversationEntry) -> None:
        if isinstance(entry, UserEntry) and entry.kind == "files" and self._steps and self._steps[-1].is_pinned:
            # Gemma's and Mistral's chat templates reject two user messages in a row.
            step = self._steps[-1]
            parts = [*_list_parts(step.entry.content or ""), TextPart(text="\n\n"), *_list_parts(entry.content)]
            step.entry = step.entry.model_copy(update={"content": parts})
            self._invalidate_step(len(self._steps) - 1)
        elif isinstance(entry, UserEntry):
            if entry.kind == "follow_up":
                self._request_indexes.append(len(self._steps))
            self._steps.append(_Step(entry))
        elif isinstance(entry, ToolResultEntry):
            if self._last_turn_index is not None:
                self._steps[self._last_turn_index].results[entry.tool_call_id] = entry
                self._invalidate_step(self._last_turn_index)
        elif call := entry.finish_call:  # the model sees the call that it made, which needs a result
            self.add_entry(entry.model_copy(update={"tool_calls": [call], "finish_call": None}))
            self.add_entry(ToolResultEntry(tool_call_id=call.id, content=_FINISH_RESULT))
        else:
            self._last_turn_index = len(self._steps)
            self.call_ids.update(call.id for call in entry.tool_calls)
            self._steps.append(_Step(entry))

    def set_encoder(self, encode: Callable[[Sequence[ConversationEntry]], bytes]) -> None:
        self._encode = encode
        for index in range(len(self._steps)):
            self._invalidate_step(index)

    @property
    def byte_count(self) -> int:
        self._encode_stale_steps()
        return self._byte_count

    @property
    def char_count(self) -> int:
        """The length of the text that a tokenizer will see: no markup, provider fields or runs of spaces."""
        self._encode_stale_steps()
        return self._char_count

    @property
    def pinned_byte_count(self) -> int:
        self._encode_stale_steps()
        return sum(step.byte_count for index, step in enumerate(self._steps) if self._is_kept(index, len(self._steps)))

    def get_encoded_steps(self) -> list[bytes]:
        self._encode_stale_steps()
        return [step.encoded for step in self._steps if step.encoded]

    def set_compaction(self, new: CompactionState) -> None:
        old, self.compaction = self.compaction, new
        if new != old:
            start = 0 if new.dropped_count != old.dropped_count else min(new.stubbed_count, old.stubbed_count)
            for index in range(start, min(max(new.stubbed_count, old.stubbed_count) + 1, len(self._steps))):
                self._invalidate_step(index)

    def compact(self, max_bytes: int) -> bool:
        """Shrink below `max_bytes`, removing the least useful text first. Returns False if nothing was removed."""
        if (last_turn_index := self._last_turn_index) is None:
            return False
        initial_bytes, pinned_bytes = self.byte_count, self.pinned_byte_count
        available_bytes = max(0, max_bytes - pinned_bytes)
        target_bytes = pinned_bytes + int(available_bytes * _TARGET_RATIO)
        while self.byte_count > target_bytes and self.compaction.stubbed_count < last_turn_index:
            self.set_compaction(CompactionState(self.compaction.dropped_count, self.compaction.stubbed_count + 1))
        # Old calls tell the model what it has already done, so they may keep a quarter of `available_bytes`.
        last_turn = self._steps[last_turn_index]
        self._drop_steps(max(target_bytes, pinned_bytes + available_bytes // 4 + last_turn.byte_count), last_turn_index)
        longest_result_chars = max((len(result.text) for result in last_turn.results.values()), default=0)
        max_result_chars = self.compaction.max_result_chars or longest_result_chars
        if self.byte_count > max_bytes:
            while self.byte_count > target_bytes and max_result_chars > STUB_CHARS:
                max_result_chars = max(STUB_CHARS, max_result_chars * 3 // 4)
                self.set_compaction(self.compaction._replace(max_result_chars=max_result_chars))
        if self.byte_count > max_bytes:
            self._drop_steps(target_bytes, last_turn_index)
        return self.byte_count < initial_bytes

    def set_max_file_chars(self, max_chars: int | None) -> None:
        if max_chars != self.max_file_chars:
            self.max_file_chars = max_chars
            for index, step in enumerate(self._steps):
                if step.is_pinned:
                    self._invalidate_step(index)

    def truncate_files(self, window_tokens: int | None) -> bool:
        """Halve the longest input file's text, or more to suit `window_tokens`. False if nothing was removed."""
        contents = (step.entry.content for step in self._steps if isinstance(step.entry, UserEntry))
        lengths = [length for content in contents for _, length in list_truncated_files(content, MIN_TRUNCATED_CHARS)]
        if not lengths or self.max_file_chars == MIN_TRUNCATED_CHARS:
            return False
        max_chars = min(max(lengths), self.max_file_chars or max(lengths)) // 2
        if window_tokens:  # a character for each token leaves most of the window for `read_output`
            max_chars = min(max_chars, window_tokens // len(lengths))
        self.set_max_file_chars(max(max_chars, MIN_TRUNCATED_CHARS))
        return True

    def list_file_warnings(self, entries: Sequence[UserEntry | ToolResultEntry]) -> list[str]:
        """A warning for each input file in `entries` that `max_file_chars` truncates."""
        if (max_chars := self.max_file_chars) is None:
            return []
        return [
            f"Only the first {max_chars:,} characters of {file.name} fit the model's context window."
            for entry in entries
            for file, _ in list_truncated_files(entry.content, max_chars)
        ]

    def _drop_steps(self, target_bytes: int, end_index: int) -> None:
        excess_bytes, index = self.byte_count - target_bytes, self.compaction.dropped_count
        while excess_bytes > 0 and index < end_index:
            if not self._is_kept(index, len(self._steps)):
                excess_bytes -= self._steps[index].byte_count
            index += 1
        self.set_compaction(self.compaction._replace(dropped_count=index))

    def _is_kept(self, index: int, dropped_count: int) -> bool:
        """Whether a step outlasts dropping. Of a long thread, the intent and the last task's pinned steps do."""
        last_request_index = self._request_indexes[bisect_left(self._request_indexes, dropped_count) - 1]
        return self._steps[index].is_pinned and (index == 0 or index >= last_request_index)

    def _invalidate_step(self, index: int) -> None:
        step = self._steps[index]
        if step.encoded is not None:
            self._byte_count -= step.byte_count
            self._char_count -= step.char_count
            step.encoded = None
        self._first_stale_index = min(self._first_stale_index, index)

    def _encode_stale_steps(self) -> None:
        for index in range(self._first_stale_index, len(self._steps)):
            if (step := self._steps[index]).encoded is None:
                entries = [self._apply_max_file_chars(entry) for entry in self._get_compacted_entries(index)]
                step.encoded = self._encode(entries)
                step.char_count = sum(map(_count_visible_chars, entries))
                self._byte_count += step.byte_count
                self._char_count += step.char_count
        self._first_stale_index = len(self._steps)

    def _apply_max_file_chars(self, entry: ConversationEntry) -> ConversationEntry:
        if self.max_file_chars is None or not isinstance(entry, UserEntry):
            return entry
        return entry.model_copy(update={"content": truncate_file_parts(entry.content, self.max_file_chars)})

    def _get_compacted_entries(self, index: int) -> Sequence[ConversationEntry]:
        step, (dropped_count, stubbed_count, max_result_chars) = self._steps[index], self.compaction
        if index < dropped_count:
            kept = [step.entry] if self._is_kept(index, dropped_count) else []
            return [*kept, *self._describe_dropped_turns()] if index == dropped_count - 1 else kept
        follows_results = index > dropped_count and self._steps[index - 1].tool_calls
        if self._requires_turn_after_results and follows_results and isinstance(step.entry, UserEntry):
            return [AssistantEntry(content="OK."), step.entry]
        max_chars = STUB_CHARS if index < stubbed_count else max_result_chars if index == stubbed_count else None
        results = (
            step.results.get(call.id) or ToolResultEntry(tool_call_id=call.id, content=_NO_RESULT)
            for call in step.tool_calls
        )
        if index < stubbed_count:
            results = (_drop_images(result) for result in results)
        return [step.entry, *(_truncate_result(result, max_chars) for result in results)]

    def _describe_dropped_turns(self) -> list[UserEntry]:
        turns = [step for step in self._steps[: self.compaction.dropped_count] if step.entry.role == "assistant"]
        counts = Counter(call.name for turn in turns for call in turn.tool_calls).most_common(8)
        calls = ", ".join(f"{name} x{count}" for name, count in counts) or "none"
        note = f"[{len(turns)} of your turns are left out here to save space. Calls already made in them: {calls}.]"
        return [UserEntry(content=note)] if turns else []


def _list_parts(content: Content) -> list[ContentPart]:
    return [TextPart(text=content)] if isinstance(content, str) else content


def _drop_images(result: ToolResultEntry) -> ToolResultEntry:
    if not has_media(result.content):
        return result
    return result.model_copy(update={"content": f"{result.text}\n[Its images are left out to save space.]"})


def _truncate_result(result: ToolResultEntry, max_chars: int | None) -> ToolResultEntry:
    text = result.text
    if max_chars is None or len(text) <= max_chars + 60:  # the marker would be longer than the removed text
        return result
    marker = f"\n[{len(text) - max_chars:,} characters left out to save space]\n"
    return result.model_copy(update={"content": text[: max_chars // 2] + marker + text[-(max_chars // 2) :]})


def _count_visible_chars(entry: ConversationEntry) -> int:
    text, calls = entry.text, entry.tool_calls if isinstance(entry, AssistantEntry) else ()
    return len(text) - 2 * text.count("  ") + sum(len(str(call.arguments)) for call in calls)
