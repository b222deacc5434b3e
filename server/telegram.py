"""Long polling of Telegram. Every server runs this, and a lock in Postgres gives each bot to one of them."""

import asyncio
import logging
from contextlib import suppress

from telegram import Update

from taskloom.connections.backend import Backend
from taskloom.domain.errors import Unavailable
from taskloom.messaging.telegram import list_telegram_streams
from taskloom.messaging.telegram_bot import TelegramRequestError, hash_bot_token, open_bot, translate_errors
from taskloom.server.telegram_files import group_albums
from taskloom.server.telegram_updates import handle_update
from taskloom.store import streams
from taskloom.store import telegram as store
from taskloom.store.listener import Notification

log = logging.getLogger(__name__)

LOCK_RETRY_SECONDS = 3  # how soon another server takes over the bots of one that died
POLL_TIMEOUT_SECONDS = 50
MAX_BACKOFF_SECONDS = 60


async def poll_bots(backend: Backend) -> None:
    """Runs until it is cancelled."""
    async with backend.db.subscribe(streams.CHANNEL) as changes:
        while True:
            try:
                if await list_telegram_streams(backend):
                    await _run_pollers(backend, changes)
            except Exception as error:
                log.warning("Telegram polling stopped and will start again: %s", error)
            await _wait_for_change(changes)


async def _wait_for_change(changes: asyncio.Queue[Notification]) -> None:
    with suppress(TimeoutError):
        async with asyncio.timeout(LOCK_RETRY_SECONDS):
            await changes.get()


async def _run_pollers(backend: Backend, changes: asyncio.Queue[Notification]) -> None:
    """Poll each bot whose lock is free, until no bot is left or the lock connection is lost."""
    pollers: dict[str, asyncio.Task[None]] = {}
    async with store.open_poller_locks(backend.db) as locks, asyncio.TaskGroup() as group:
        while True:
            await locks.check_connection()
            tokens = {stream.bot_token for stream in await list_telegram_streams(backend)}
            for token in pollers.keys() - tokens:
                pollers[token].cancel()
                await asyncio.wait([pollers.pop(token)])
                await locks.release(hash_bot_token(token))
            if not tokens:
                return
            for token in tokens - pollers.keys():
                if await locks.try_acquire(hash_bot_token(token)):
                    pollers[token] = group.create_task(_poll_bot(backend, token))
            await _wait_for_change(changes)


async def _poll_bot(backend: Backend, token: str) -> None:
    bot_id = token.partition(":")[0]
    offset = None
    backoff_seconds = 1.0
    async with open_bot(backend, token) as bot:
        while True:
            try:
                with translate_errors(token):
                    updates = await bot.get_updates(
                        offset, timeout=POLL_TIMEOUT_SECONDS, allowed_updates=[Update.MESSAGE, Update.CALLBACK_QUERY]
                    )
                    groups = await group_albums(updates, bot.get_updates)
                # An offset is sent only to acknowledge updates: after an idle week, ids restart at a random value.
                offset = None
                for update, *rest_of_album in groups:
                    try:
                        await handle_update(backend, bot, update, rest_of_album)
                    except Unavailable:
                        raise  # not acknowledged, so Telegram redelivers it
                    except Exception:
                        log.exception("Telegram bot %s dropped update %s", bot_id, update.update_id)
                    offset = [update, *rest_of_album][-1].update_id + 1
                await store.delete_expired_records(backend.db)
                backoff_seconds = 1.0
            except Exception as error:
                log.warning("Telegram bot %s: %s", bot_id, error)
                retry_after_seconds = error.retry_after_seconds if isinstance(error, TelegramRequestError) else None
                await asyncio.sleep(retry_after_seconds or backoff_seconds)
                backoff_seconds = min(2 * backoff_seconds, MAX_BACKOFF_SECONDS)
