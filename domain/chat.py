"""Parsing a chat line."""

import re
from dataclasses import dataclass

from taskloom.domain.base import Model, truncate_text
from taskloom.domain.errors import InvalidInput

USAGE = {
    "create": "INTENT",
    "list": "",
    "status": "ID",
    "history": "ID",
    "reply": "ID TEXT",
    "inject": "ID TEXT",
    "pause": "ID",
    "resume": "ID",
    "cancel": "ID",
    "help": "",
}
HELP = "\n".join(
    [
        *(f"/task {verb} {arguments}".strip() for verb, arguments in USAGE.items()),
        "/new",
        "An ID may be its first few characters. An approval takes `/task reply ID yes QUESTION_ID`, `no` or `always`,",
        "and `note: TEXT` after that adds a note.",
        "A reply to a task's message answers, instructs or follows up that task.",
        "Any other line answers your open question here. If the stream has an agent, it otherwise continues "
        "your latest thread, until you send /new.",
    ]
)

_COMMAND = re.compile(r"/task(@\w+)?", re.IGNORECASE)  # in a group, Telegram adds the bot's name
_NEW_COMMAND = re.compile(r"/new(@\w+)?", re.IGNORECASE)
_ID_BEFORE_NOTE = re.compile(r"(\w+)\s+(\S+)\s+(note:.*)", re.IGNORECASE | re.DOTALL)
_ID_DELIMITERS = "`'\"“”<>[]()#.,:!"


class ChatAnswer(Model):
    reply: str | None = None
    task_id: str | None = None


@dataclass(frozen=True)
class Command:
    verb: str
    task_id: str = ""
    text: str = ""


def parse_line(line: str) -> Command | None:
    """The `/task` or `/new` command in a line, or None for any other line."""
    first, rest = _split_first_word(line)
    if _NEW_COMMAND.fullmatch(first):
        return Command("new", text=rest)
    if not _COMMAND.fullmatch(first):
        return None
    verb, rest = _split_first_word(rest)
    verb = verb.lower() or "help"
    if verb not in USAGE:
        raise InvalidInput(f"There is no command {truncate_text(verb, 30)!r}. Use one of: {', '.join(USAGE)}.")
    expected_arguments = USAGE[verb]
    task_id, text = _split_first_word(rest) if expected_arguments.startswith("ID") else ("", rest)
    task_id = normalize_id(task_id)
    if (bool(task_id), bool(text)) != (
        expected_arguments.startswith("ID"),
        expected_arguments.endswith(("TEXT", "INTENT")),
    ):
        raise InvalidInput(f"Write it as `{f'/task {verb} {expected_arguments}'.strip()}`.")
    return Command(verb, task_id, text)


def split_question_id(answer: str) -> tuple[str, str]:
    """An answer without its last word, or the one before `note:`, and that word as an id, which the caller checks."""
    if match := _ID_BEFORE_NOTE.fullmatch(answer.strip()):
        return f"{match[1]} {match[3]}", normalize_id(match[2])
    words = answer.strip().strip("`").rsplit(maxsplit=1)
    return (words[0].rstrip(",:"), normalize_id(words[1])) if len(words) == 2 else (answer, "")


def normalize_id(text: str) -> str:
    return text.strip(_ID_DELIMITERS).lower()


def _split_first_word(text: str) -> tuple[str, str]:
    first, rest, *_ = [*text.strip().split(maxsplit=1), "", ""]
    return first, rest
