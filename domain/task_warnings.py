"""A task's `warnings`: what a reader of its result should know. Each is one line of text."""

from collections.abc import Iterable
from typing import Literal

from taskloom.domain.base import sanitize_text, truncate_text

type FailureCause = Literal["denied", "unknown_outcome"]

_MAX_WARNING_CHARS = 300
_CALL_WARNINGS: dict[FailureCause, str] = {
    "denied": "A call to {tool} was denied.",
    "unknown_outcome": "A call to {tool} has an unknown outcome: it may or may not have taken effect.",
}


def build_call_warning(tool_name: str, cause: FailureCause) -> str:
    """The warning for a call to `tool_name` that failed because of `cause`.

    It quotes no argument or result, which may hold a host's data that the result's readers must not see.
    """
    return _CALL_WARNINGS[cause].format(tool=tool_name)


def normalize_warnings(warnings: Iterable[str]) -> list[str]:
    """`warnings` without duplicates, each as one printable line of bounded length."""
    lines = (" ".join(sanitize_text(truncate_text(text, _MAX_WARNING_CHARS)).split()) for text in warnings)
    return list(dict.fromkeys("".join(filter(str.isprintable, line)) for line in lines if line))
