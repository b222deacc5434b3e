"""Calls to the Telegram Bot API. A long message is split, and each part is sent once."""

import hashlib
import logging
import warnings
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from datetime import timedelta

from telegram import Bot, InlineKeyboardButton, InlineKeyboardMarkup, LinkPreviewOptions
from telegram.constants import InlineKeyboardMarkupLimit, MessageLimit
from telegram.error import BadRequest, ChatMigrated, Forbidden, InvalidToken, RetryAfter, TelegramError
from telegram.request import HTTPXRequest
from telegram.warnings import PTBDeprecationWarning

from taskloom.connections.backend import Backend
from taskloom.domain.base import truncate_text
from taskloom.domain.state import Question
from taskloom.messaging.channel import DeliveryError
from taskloom.store import telegram as store

# Below this level, both log each request's URL, which contains the bot's token.
for _name in ("httpx", "telegram"):
    logging.getLogger(_name).setLevel(logging.WARNING)
# Raised for every 429, about a change of type that `translate_errors` already handles.
warnings.filterwarnings("ignore", ".*retry_after", PTBDeprecationWarning)


class TelegramRequestError(DeliveryError):
    def __init__(self, message: str, *, retry_after_seconds: float | None = None, is_permanent: bool = False) -> None:
        super().__init__(message, retry_after_seconds=retry_after_seconds)
        self.is_permanent = is_permanent  # a retry fails until a setting changes


@contextmanager
def translate_errors(bot_token: str) -> Iterator[None]:
    """Raise the library's errors as `TelegramRequestError`, with `bot_token` masked."""
    try:
        yield
    except RetryAfter as error:
        delay = error.retry_after
        seconds = delay.total_seconds() if isinstance(delay, timedelta) else delay
        raise TelegramRequestError(f"Telegram asks for a wait of {seconds:g} s.", retry_after_seconds=seconds) from None
    except InvalidToken:
        raise TelegramRequestError(
            "Telegram refuses the bot_token. Get a new one from @BotFather.", is_permanent=True
        ) from None
    except ChatMigrated as error:
        raise TelegramRequestError(
            f"The Telegram chat has moved. Set chat_id to {error.new_chat_id}.", is_permanent=True
        ) from None
    except TelegramError as error:
        is_permanent = isinstance(error, BadRequest | Forbidden)
        hint = " Check chat_id, and that the chat has started the bot." if is_permanent else ""
        cause = truncate_text(error.message.replace(bot_token, "***"), 200).rstrip(".")
        raise TelegramRequestError(f"Telegram failed: {cause}.{hint}", is_permanent=is_permanent) from None


def hash_bot_token(bot_token: str) -> str:
    """A bot's key in the database. Its public id is not enough, since anyone can put that in a forged token."""
    return hashlib.sha256(bot_token.encode()).hexdigest()


@asynccontextmanager
async def open_bot(backend: Backend, bot_token: str) -> AsyncIterator[Bot]:
    async with HTTPXRequest(read_timeout=15) as request:
        url = backend.settings.telegram_api_url
        yield Bot(bot_token, f"{url}/bot", f"{url}/file/bot", request=request, get_updates_request=request)


async def send_message(
    backend: Backend,
    *,
    bot_token: str,
    chat_id: int,
    message_id: str,
    text: str,
    task_id: str | None = None,
    question: Question | None = None,
) -> None:
    """Send the parts that have not yet been sent under `message_id`."""
    chat = store.Chat(hash_bot_token(bot_token), chat_id)
    parts = split_message(f"{text}\n\n{_format_reply_hint(question)}" if question else text)
    sent_part_count = await store.count_sent_parts(backend.db, chat, message_id)
    async with open_bot(backend, bot_token) as bot:
        for part_index, part in enumerate(parts[sent_part_count:], sent_part_count):
            buttons = (
                _build_keyboard(task_id, question) if task_id and question and part_index == len(parts) - 1 else None
            )
            with translate_errors(bot_token):
                # Plain text, and no preview: fetching a link that a model wrote could exfiltrate data.
                sent_message = await bot.send_message(
                    chat_id, part, reply_markup=buttons, link_preview_options=LinkPreviewOptions(is_disabled=True)
                )
            question_id = question.id if question else None
            await store.record_part(
                backend.db, chat, message_id, part_index, sent_message.message_id, task_id, question_id
            )


def split_message(text: str, limit: int = MessageLimit.MAX_TEXT_LENGTH) -> list[str]:
    """Parts of at most `limit` UTF-16 units, ending at a line or a word where one is near."""
    parts = []
    start = 0
    while start < len(text):
        part = text[start : start + limit].encode("utf-16-le")[: 2 * limit].decode("utf-16-le", "ignore")
        if start + len(part) < len(text):
            half = len(part) // 2
            part = part[: part.rfind("\n", half) + 1 or part.rfind(" ", half) + 1 or len(part)]
        parts.append(part)
        start += len(part)
    return [part for part in parts if part.strip()]  # Telegram rejects a blank message


def list_button_options(question: Question) -> list[tuple[str, str]]:
    """The label and the answer of each button."""
    if question.kind == "approval":
        return [("Approve", "yes"), ("Refuse", "no"), *([("Always", "always")] if question.rule else [])]
    return [(choice, choice) for choice in question.choices or () if choice.strip()]


def _format_reply_hint(question: Question) -> str:
    """A bot in privacy mode gets no other lines from a group than commands and replies to its messages."""
    if question.kind == "approval":
        scope = f" Always also allows {question.rule} in this thread." if question.rule else ""
        return f'Tap a button, or reply to this message with "yes" or "no".{scope}'
    return (
        "Tap a button, or reply to this message."
        if list_button_options(question)
        else "Reply to this message to answer."
    )


def _build_keyboard(task_id: str, question: Question) -> InlineKeyboardMarkup | None:
    # `callback_data` is limited to 64 bytes, so it has the choice's index and not its text.
    rows = [
        [InlineKeyboardButton(truncate_text(label, 60), callback_data=f"{task_id}:{question.id}:{index}")]
        for index, (label, _) in enumerate(
            list_button_options(question)[: InlineKeyboardMarkupLimit.TOTAL_BUTTON_NUMBER]
        )
    ]
    return InlineKeyboardMarkup(rows) if rows else None
