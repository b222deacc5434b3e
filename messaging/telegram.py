"""A Telegram chat. `telegram_bot.py` makes the API calls, and is imported lazily because its library loads slowly."""

import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import ClassVar

from taskloom.domain.errors import Forbidden, InvalidInput
from taskloom.domain.stream import (
    Destination,
    OutgoingMessage,
    TelegramChat,
    format_chat_text,
    format_one_way_text,
    mask_bot_token,
)
from taskloom.messaging.channel import ChannelContext, ChannelSettings
from taskloom.store import accounts
from taskloom.store import streams as store
lazy from taskloom.connections.backend import Backend
lazy from taskloom.messaging.telegram_bot import send_message


class TelegramSettings(ChannelSettings):
    chat_id: int
    users: dict[str, str]  # Telegram user id to account id

    def list_account_ids(self) -> list[str]:
        return list(self.users.values())


class TelegramChannel:
    name: ClassVar[Destination] = "telegram"
    field_name: ClassVar[str] = "telegram"
    settings_model = TelegramSettings

    async def validate(self, context: ChannelContext, value: TelegramChat) -> TelegramSettings:
        address = value.bot_token.strip()
        _check_bot_token(await context.expand_secrets(address))
        user_ids = [user_id.strip() for user_id in value.users]
        if not all(re.fullmatch("[0-9]{1,19}", user_id) for user_id in user_ids):
            raise InvalidInput("The keys of telegram.users are numeric Telegram ids. Use the number, not the @name.")
        # Whoever has the bot's token can act as any listed account.
        owner, references = context.owner, list(value.users.values())
        if not owner.is_admin and any(
            name.strip().lower() not in (owner.id, owner.name.lower()) for name in references
        ):
            raise Forbidden("Only an admin may link a Telegram user to someone else's account. List only your own.")
        return TelegramSettings(
            users=dict(zip(user_ids, await context.resolve_account_ids(references), strict=True)),
            encrypted_address=context.backend.cipher.encrypt(address),
            masked_address=mask_bot_token(address),
            chat_id=value.chat_id,
        )

    def mask(self, settings: TelegramSettings, account_names: Mapping[str, str]) -> TelegramChat:
        users = {
            user_id: account_names[account_id]
            for user_id, account_id in settings.users.items()
            if account_id in account_names
        }
        return TelegramChat(bot_token=settings.masked_address, chat_id=settings.chat_id, users=users)

    async def send(
        self, context: ChannelContext, settings: TelegramSettings, message: OutgoingMessage, sent_part_count: int
    ) -> None:
        """Ignores `sent_part_count`: `send_message` records each part with the id that Telegram gave it."""
        is_two_way = bool(settings.users)
        await send_message(
            context.backend,
            bot_token=_check_bot_token(await context.resolve_address(settings)),
            chat_id=settings.chat_id,
            message_id=message.id,
            text=format_chat_text(message)
            if is_two_way
            else format_one_way_text(message, context.build_answer_url(message)),
            task_id=message.task_id,
            question=message.question if is_two_way else None,
        )


@dataclass(frozen=True)
class TelegramStream:
    address: str  # OWNER:NAME
    bot_token: str = field(repr=False)
    chat_id: int
    users: dict[int, str]  # Telegram user id to account id


async def list_telegram_streams(backend: Backend) -> list[TelegramStream]:
    """Every stream that has a Telegram chat and a usable token."""
    streams = []
    for stream in await store.list_streams_with_destination(backend.db, TelegramChannel.name):
        settings = TelegramSettings.model_validate(stream.destinations[TelegramChannel.name])
        if owner := await accounts.get_account(backend.db, stream.owner_id):
            with suppress(InvalidInput):  # the stream's deliveries report an unusable token
                token = _check_bot_token(await ChannelContext(backend, owner).resolve_address(settings))
                users = {int(user_id): account_id for user_id, account_id in settings.users.items()}
                streams.append(TelegramStream(stream.address, token, settings.chat_id, users))
    return streams


def _check_bot_token(token: str) -> str:
    if not re.fullmatch(r"[0-9]+:[\w-]+", token, re.ASCII):
        raise InvalidInput("telegram.bot_token is not a bot's token. Copy it from @BotFather, like 123456:ABC-def.")
    return token
