"""A stream: a conversation, its members, its destinations, and the wording of its messages."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Annotated, Literal
from urllib.parse import urlsplit

from pydantic import Field, JsonValue

from taskloom.domain.base import Model
from taskloom.domain.errors import InvalidInput
from taskloom.domain.limits import MAX_NAME_BYTES, check_text
from taskloom.domain.masking import SECRET_REFERENCE
from taskloom.domain.state import Question

Destination = Literal["webhook", "apprise", "telegram"]
DeliveryState = Literal["none", "pending", "delivered", "failed"]
MessageKind = Literal["question", "result", "failure", "notice"]
type StoredDestinations = dict[str, dict[str, JsonValue]]  # each channel's settings, by its name
TelegramId = Annotated[str, Field(coerce_numbers_to_str=True)]

MAX_MEMBERS = 1000
MAX_URL_CHARS = 8000
MASK = "…"


class TelegramChat(Model):
    bot_token: str = Field(max_length=300, repr=False)
    chat_id: int = Field(gt=-(2**63), lt=2**63)
    users: dict[TelegramId, str] = Field({}, max_length=MAX_MEMBERS)  # Telegram user id to account name


class StreamChanges(Model):
    """Only what is sent changes. Null removes a destination."""

    webhook_url: str | None = Field(None, max_length=MAX_URL_CHARS)
    apprise_url: str | None = Field(None, max_length=MAX_URL_CHARS)
    telegram: TelegramChat | None = None
    members: list[str] | None = Field(None, max_length=MAX_MEMBERS)
    agent_id: str | None = Field(None, max_length=MAX_NAME_BYTES)  # with one, plain lines are a conversation
    rotate_secret: bool = False


class Stream(Model):
    """As the caller sees it: destinations are masked, and shown to the owner alone."""

    id: str  # the name, or OWNER:NAME for a member
    owner: str
    name: str
    members: list[str] = []
    agent_id: str | None = None
    webhook_url: str | None = None
    apprise_url: str | None = None
    telegram: TelegramChat | None = None
    webhook_secret: str | None = None  # only in the response that generated it


class DeliveryProgress(Model):
    destination: Destination
    state: DeliveryState
    attempts: int
    error: str | None = None


class StreamMessage(Model):
    id: str
    task_id: str | None
    kind: MessageKind
    text: str
    question: Question | None = None
    delivery: DeliveryState
    deliveries: list[DeliveryProgress] = []
    created_at: datetime


@dataclass(frozen=True)
class OutgoingMessage:
    """A message as a channel sends it."""

    id: str
    kind: MessageKind
    stream_address: str  # OWNER:NAME
    task_id: str | None
    title: str | None  # the task's
    body: str  # polished, if the agent requires that
    file_names: Sequence[str]
    question: Question | None
    created_at: datetime
    warnings: Sequence[str] = ()

    @property
    def text(self) -> str:
        return format_message_text(self.body, self.file_names, self.warnings)


def parse_address(address: str) -> tuple[str | None, str]:
    """`NAME` or `OWNER:NAME`, in any letter case, as the owner's name and the stream's."""
    check_text("stream's name", address, 2 * MAX_NAME_BYTES)
    owner, colon, name = address.lower().partition(":")
    owner, name = (owner.strip(), name.strip()) if colon else ("", owner.strip())
    check_text("stream's name", name, MAX_NAME_BYTES)
    if (colon and not owner) or not name.isprintable() or {":", "/"} & set(name) or not name.strip("."):
        raise InvalidInput("A stream is NAME or OWNER:NAME. Use a name with no colon, slash or control character.")
    return owner or None, name


def mask_url(url: str, *, show_host: bool) -> str:
    """Enough of a URL to recognise it. Any part after the host may be a password, and in Apprise the host too."""
    if SECRET_REFERENCE.fullmatch(url):
        return url
    scheme, separator, _ = url.partition("://")
    if not separator:
        return MASK
    host = urlsplit(url).hostname if show_host and not SECRET_REFERENCE.search(url) else None
    return f"{scheme}://{host}/{MASK}" if host else f"{scheme}://{MASK}"


def mask_bot_token(token: str) -> str:
    return token if SECRET_REFERENCE.fullmatch(token) else f"{token.partition(':')[0]}:{MASK}"


def format_message_text(body: str, file_names: Sequence[str], warnings: Sequence[str] = ()) -> str:
    text = f"{body}\n\nFiles: {', '.join(file_names)}" if file_names else body
    return "\n".join([text, "", *(f"Warning: {warning}" for warning in warnings)]) if warnings else text


def format_chat_text(message: OutgoingMessage) -> str:
    """The text of `message`, preceded by its task's title if it is a question or a failure."""
    if message.title and message.kind in ("question", "failure"):
        return f"{' '.join(message.title.split())}\n\n{message.text}"
    return message.text


def format_one_way_text(message: OutgoingMessage, answer_url: str | None) -> str:
    """The text of `message` for a destination whose replies nothing reads. A question says where to answer it."""
    text, question = format_chat_text(message), message.question
    if not (question and message.task_id):
        return text
    hint = f"Answer at {answer_url}" if answer_url else "Answer in the board's inbox, or run `taskloom inbox`."
    return f"{text}\n\n{_format_choices(question)}{hint}"


def format_answer_hint(task_id: str, question: Question) -> str:
    """How to answer `question` in a chat. It names a command, since a bot in a group may get no plain lines."""
    command = f"/task reply {task_id[:8]}"
    if question.kind == "approval":
        scope = f" `always` in place of `yes` also allows {question.rule} in this thread." if question.rule else ""
        return f"Answer with `{command} yes {question.id}` or `{command} no {question.id}`.{scope}"
    return f"{_format_choices(question)}Answer with `{command} TEXT`."


def _format_choices(question: Question) -> str:
    return f"Choices: {', '.join(question.choices)}. " if question.choices else ""
