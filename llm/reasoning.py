"""Reasoning that a model writes into its text, as a leading `<think>` or `<thinking>` block."""

import re

_OPENING_TAGS = ("<think>", "<thinking>")
_OPENING_TAG = re.compile("|".join(_OPENING_TAGS), re.IGNORECASE)
_CLOSED_BLOCKS = re.compile(r"(?:\s*+<(think|thinking)>.*?</\1>)*+\s*", re.IGNORECASE | re.DOTALL)
# A chat template may put the opening tag in the prompt. The closing tag then has its own line, above a blank one.
_UNPAIRED_CLOSING_TAG = re.compile(r"^</think>\r?\n\r?\n\s*", re.MULTILINE)
_LONGEST_TAG_CHARS = len("</thinking>")


def split_reasoning(text: str) -> tuple[str, str]:
    """Split `text` into its leading reasoning, tags included, and its answer. An unclosed block has no answer."""
    answer = _strip_closed_blocks(text)
    if _OPENING_TAG.match(answer):
        return text, ""
    if len(answer) < len(text.lstrip()):
        return text[: len(text) - len(answer)], answer
    if closing := _UNPAIRED_CLOSING_TAG.search(text):
        reasoning = text[: closing.end()]
        is_quoted = _OPENING_TAG.search(reasoning) or reasoning.count("```") % 2 or reasoning.count("~~~") % 2
        if not is_quoted:
            return reasoning, text[closing.end() :]
    return "", text


class ReasoningFilter:
    """Removes leading reasoning blocks from streamed text, whose tags may be split between fragments."""

    def __init__(self) -> None:
        self._buffer: str | None = ""  # None once the answer has begun

    def filter_fragment(self, fragment: str) -> str:
        """The part of the answer that `fragment` reveals."""
        if self._buffer is None:
            return fragment
        text = _strip_closed_blocks(self._buffer + fragment)
        if opening := _OPENING_TAG.match(text):
            self._buffer = opening[0] + text[opening.end() :][-_LONGEST_TAG_CHARS:]
        elif any(tag.startswith(text.lower()) for tag in _OPENING_TAGS):
            self._buffer = text
        else:
            self._buffer = None
            return text
        return ""


def _strip_closed_blocks(text: str) -> str:
    return _CLOSED_BLOCKS.sub("", text, count=1)
