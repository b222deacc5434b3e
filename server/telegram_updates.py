"""Handling a Telegram message or button press. Each update is handled once, however often it arrives."""

import logging
import re
from collections.abc import Sequence
from contextlib import suppress
from functools import partial

from telegram import Bot, Message, Update
from telegram.error import TelegramError

from taskloom.client import Client
from taskloom.client.chat_files import handle_with_files
from taskloom.client.tasks.late_answers import find_late_question
from taskloom.connections.backend import Backend
from taskloom.domain.base import sanitize_text
from taskloom.domain.chat import HELP, ChatAnswer
from taskloom.domain.errors import Conflict, TaskloomError
from taskloom.domain.reply import find_open_question
from taskloom.messaging.telegram import list_telegram_streams
from taskloom.messaging.telegram_bot import TelegramRequestError, hash_bot_token, list_button_options, send_message
from taskloom.server.telegram_files import has_file, store_file
from taskloom.store import telegram as store

log = logging.getLogger(__name__)

UNKNOWN_OUTCOME_REPLY = "taskloom was interrupted while acting on that. See /task list before you send it again."
NO_QUESTION_REPLY = "No question is open here. Send /task help for the commands."
GROUP_NOTE = "In a group, Telegram may pass the bot only commands and replies to its messages."


async def handle_update(backend: Backend, bot: Bot, update: Update, rest_of_album: Sequence[Update] = ()) -> None:
    chat, user, callback_query, message = (
        update.effective_chat,
        update.effective_user,
        update.callback_query,
        update.message,
    )
    messages = [each.message for each in (update, *rest_of_album) if each.message]
    has_files = any(map(has_file, messages))
    if not chat or not user or not (callback_query or has_files or (message and message.text)):
        return
    streams = [
        stream
        for stream in await list_telegram_streams(backend)
        if (stream.bot_token, stream.chat_id) == (bot.token, chat.id) and user.id in stream.users
    ]
    if not streams:
        # Users read this log line to find the user id and chat id for a stream's settings.
        log.info("Ignored Telegram user %s in chat %s: no stream lists them.", user.id, chat.id)
        return

    chat_key = store.Chat(hash_bot_token(bot.token), chat.id)
    answer = ChatAnswer(reply=UNKNOWN_OUTCOME_REPLY)
    if await store.claim_update(backend.db, chat_key.bot_key, update.update_id):
        try:
            client = await Client.for_account(backend, streams[0].users[user.id], "chat")
            if has_files:
                answer = await _handle_files(client, bot, streams[0].address, chat_key, messages)
            elif message:
                answer = await _handle_message(client, streams[0].address, chat_key, message)
            elif callback_query:
                answer = await _handle_button(client, streams[0].address, callback_query.data or "")
        except TaskloomError as error:
            answer = ChatAnswer(reply=error.message)
    reply = await store.save_reply(backend.db, chat_key.bot_key, update.update_id, sanitize_text(answer.reply or ""))

    if callback_query:
        with suppress(TelegramError):  # only stops the button's spinner, and is rejected for an old callback query
            await bot.answer_callback_query(callback_query.id)
    try:
        await send_message(
            backend,
            bot_token=bot.token,
            chat_id=chat.id,
            message_id=f"update-{update.update_id}",
            text=reply,
            task_id=answer.task_id,
        )
    except TelegramRequestError as error:
        if not error.is_permanent:
            raise
        log.warning("No reply could be sent to Telegram chat %s: %s", chat.id, error)


async def _handle_files(client: Client, bot: Bot, stream: str, chat: store.Chat, album: list[Message]) -> ChatAnswer:
    """The caption is handled as a line. In a group, files count only with a command or in a reply to a task."""
    message = next((each for each in album if each.caption), album[0])
    if chat.id < 0 and not (message.caption or "").lower().startswith(("/task", "/new")):
        quoted = message.reply_to_message
        if not (quoted and await store.find_message_source(client.backend.db, chat, quoted.message_id)):
            return ChatAnswer()
    file_ids = [await store_file(client, bot, each) for each in album if has_file(each)]
    handle_caption = partial(_handle_message, client, stream, chat, message) if message.caption else None
    return await handle_with_files(client.context, stream, file_ids, handle_caption)


async def _handle_message(client: Client, stream: str, chat: store.Chat, message: Message) -> ChatAnswer:
    text = (message.text or message.caption or "").strip()
    command = re.match(r"/(\w+)(@\w+)?(\s|$)", text)
    if command and command[1].lower() not in ("task", "new"):
        # Such as Telegram's own /start, or a mistyped command: never take it for an answer.
        text = "/task help"
    quoted = None if command else message.reply_to_message
    if quoted and (source := await store.find_message_source(client.backend.db, chat, quoted.message_id)):
        return await client.chat.reply_to_message(stream, *source, text)
    answer, is_group = await client.chat.send(stream, text), chat.id < 0
    if is_group and answer.reply == HELP:
        return ChatAnswer(reply=f"{HELP}\n{GROUP_NOTE}")
    return answer if answer.reply or is_group else ChatAnswer(reply=NO_QUESTION_REPLY)


async def _handle_button(client: Client, stream: str, data: str) -> ChatAnswer:
    if match := re.fullmatch(r"(\w+):(\w+):(\d+)", data, re.ASCII):
        task, question_id, index = await client.tasks.get(match[1]), match[2], int(match[3])
        question = find_open_question(task, question_id) or await find_late_question(client.context, task, question_id)
        options = list_button_options(question) if question else []
        if index < len(options):
            return await client.chat.answer_question(stream, task.id, question_id, options[index][1])
    raise Conflict("That question is no longer open.")
