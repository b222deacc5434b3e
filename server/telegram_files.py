"""Documents and photos that are sent to a Telegram bot."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from itertools import groupby

from telegram import Bot, Message, Update
from telegram.constants import FileSizeLimit

from taskloom.client import Client
from taskloom.domain.errors import InvalidInput, TooLarge
from taskloom.messaging.telegram_bot import TelegramRequestError, translate_errors

_ALBUM_WAIT_SECONDS = 1
_MAX_DOWNLOAD_BYTES = FileSizeLimit.FILESIZE_DOWNLOAD


def has_file(message: Message) -> bool:
    return bool(message.document or message.photo)


async def store_file(client: Client, bot: Bot, message: Message) -> str:
    """Download the document or the largest size of the photo in `message`, upload it as `client`, and return its id."""
    attachment = message.document or message.photo[-1]
    name = (message.document.file_name or "document") if message.document else f"photo-{message.message_id}.jpg"
    if (attachment.file_size or 0) > _MAX_DOWNLOAD_BYTES:
        raise TooLarge(f"Telegram gives a bot no file over {_MAX_DOWNLOAD_BYTES // 10**6} MB. Send {name} another way.")
    try:
        with translate_errors(bot.token):
            content = await (await bot.get_file(attachment.file_id)).download_as_bytearray()
    except TelegramRequestError:
        raise InvalidInput(f"Telegram did not give {name}, so nothing was done. Send it again.") from None
    return (await client.files.upload(name, bytes(content))).id


async def group_albums(
    updates: Sequence[Update], poll_again: Callable[[], Awaitable[Sequence[Update]]]
) -> list[list[Update]]:
    """`updates` as groups: those of one album together, and every other alone.

    Each file of an album is an update, and nothing marks the last. `poll_again` must not acknowledge `updates`.
    """
    update_count = 0
    while len(updates) > update_count and _get_album_id(updates[-1]):
        update_count = len(updates)
        await asyncio.sleep(_ALBUM_WAIT_SECONDS)
        updates = await poll_again()
    return [list(group) for _, group in groupby(updates, lambda update: _get_album_id(update) or update.update_id)]


def _get_album_id(update: Update) -> str | None:
    return update.message.media_group_id if update.message else None
