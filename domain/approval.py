"""The tool call that an approval shows, its text, and which answers grant it."""

import json
import re
from typing import Literal

from pydantic import JsonValue

from taskloom.domain.base import Model

type ApprovalOutcome = Literal["approved", "denied"]

DIFF_TRUNCATION_NOTICE = "[The rest of the diff is left out.]"
_DIFFED_ARGUMENTS = ("content", "old_text", "new_text")


class ApprovalCall(Model):
    """`arguments` has every default resolved, and an approved call runs with exactly those values."""

    tool: str
    arguments: dict[str, JsonValue]
    host: str | None = None
    workspace: str | None = None
    diff: str | None = None  # a unified diff, for a write or an edit that the host could preview

    @property
    def displayed_arguments(self) -> dict[str, JsonValue]:
        """`arguments` without those that a complete `diff` shows."""
        if not self.diff or self.diff.endswith(f"\n{DIFF_TRUNCATION_NOTICE}\n"):
            return self.arguments
        return {name: value for name, value in self.arguments.items() if name not in _DIFFED_ARGUMENTS}


def format_approval_text(call: ApprovalCall) -> str:
    """`call` as plain text. The lines of a value are prefixed, so that none can pass for another argument."""
    lines = [f"Allow {call.tool}?"]
    for name, value in call.displayed_arguments.items():
        is_plain = isinstance(value, str) and value and (value == value.strip() or "\n" in value)
        text = str(value) if is_plain else json.dumps(value, ensure_ascii=False)
        label = name if name.isidentifier() else json.dumps(name)
        if "\n" in text:
            lines += [f"  {label}:", *(f"    | {line}" for line in text.removesuffix("\n").split("\n"))]
        else:
            lines.append(f"  {label}: {text}")
    if call.workspace:
        lines.append(f"In {call.workspace}")
    if call.diff:
        lines += ["", call.diff.replace("\r\n", "\n").removesuffix("\n")]
    return escape_invisible("\n".join(lines))


def escape_invisible(text: str) -> str:
    """Escape invisible and bidirectional characters in `text`, so that an approval shows exactly what would run."""
    return "".join(char if char.isprintable() or char in "\n\t" else f"\\u{ord(char):04x}" for char in text)


def is_approval_granted(text: str | None) -> bool:
    """True for `yes`, `y` or `always` in any letter case, with optional closing `.` or `!`. Any other `text` denies."""
    return _normalize_answer(text) in ("yes", "y", "always")


def is_always_answer(text: str | None) -> bool:
    """Whether `text` also asks to add the approval's rule to the thread."""
    return _normalize_answer(text) == "always"


def split_note(text: str) -> tuple[str, str | None]:
    """The answer and the note of the chat line `text`, which has a note if it reads `ANSWER note: TEXT`."""
    match = re.fullmatch(r"(\w+)[.,!]?\s+note:(.*)", text.strip(), re.IGNORECASE | re.DOTALL)
    return (match[1], match[2].strip()) if match else (text, None)


def _normalize_answer(text: str | None) -> str:
    return (text or "").strip().rstrip(".!").rstrip().lower()
