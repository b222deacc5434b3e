"""An event that an account sends to its own tasks, which receive it with `wait_for_event`."""

from taskloom.domain import limits
from taskloom.domain.base import Model
from taskloom.domain.errors import InvalidInput


class SentEvent(Model):
    id: str
    name: str


def normalize_event_name(name: str) -> str:
    """`name` with its whitespace collapsed. Names match in any letter case. Raises InvalidInput or TooLarge."""
    name = " ".join(limits.check_text("event name", name, limits.MAX_NAME_BYTES).split())
    if not name.isprintable():
        raise InvalidInput("The event name has a control character. Remove it.")
    return name
