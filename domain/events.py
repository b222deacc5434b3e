"""The events that a task's watchers receive."""

from typing import Literal

from taskloom.domain.base import Model
from taskloom.domain.journal import Message
from taskloom.domain.state import Question, StatusEntry

WATCH_RENEWAL_SECONDS = 5  # the interval at which a watcher renews its watch
WATCH_TTL_SECONDS = 3 * WATCH_RENEWAL_SECONDS


class TaskEvent(Model):
    """A change of state, a finished message, or a delta of the text that the model is writing.

    A `text` event goes at `offset` in the turn in progress and replaces the rest. A retry restarts at 0.
    The `message` that follows holds the whole text. Only `status` and `message` events have an id.
    """

    type: Literal["status", "message", "text"]
    id: str | None = None
    status: StatusEntry | None = None
    question: Question | None = None
    message: Message | None = None
    text: str | None = None
    offset: int | None = None
