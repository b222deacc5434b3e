"""Plain text to any service that Apprise supports."""

import functools
import re
from collections.abc import Mapping
from typing import ClassVar

from taskloom.domain.stream import Destination, OutgoingMessage, format_one_way_text, mask_url
from taskloom.messaging import apprise_process
from taskloom.messaging.channel import ChannelContext, ChannelSettings
from taskloom.network import check_public_url
from taskloom.store import streams as store

_LITERAL_HOST = re.compile(r"\w+://([^/?#@]*@)?(\[|localhost\b|\d+\.)", re.IGNORECASE)


class AppriseChannel:
    name: ClassVar[Destination] = "apprise"
    field_name: ClassVar[str] = "apprise_url"
    settings_model = ChannelSettings

    async def validate(self, context: ChannelContext, value: str) -> ChannelSettings:
        address = value.strip()
        url = await context.expand_secrets(address)
        await apprise_process.check_url(url, is_restricted=context.blocks_private_addresses)
        # Many services put a token in the host position, and that must not reach DNS. Sending checks every socket.
        if context.blocks_private_addresses and _LITERAL_HOST.match(url):
            await check_public_url(url)
        return ChannelSettings(
            encrypted_address=context.backend.cipher.encrypt(address), masked_address=mask_url(address, show_host=False)
        )

    def mask(self, settings: ChannelSettings, account_names: Mapping[str, str]) -> str:
        return settings.masked_address

    async def send(
        self, context: ChannelContext, settings: ChannelSettings, message: OutgoingMessage, sent_part_count: int
    ) -> None:
        await apprise_process.send_text(
            await context.resolve_address(settings),
            format_one_way_text(message, context.build_answer_url(message)),
            is_restricted=context.blocks_private_addresses,
            sent_part_count=sent_part_count,
            on_part_sent=functools.partial(store.record_sent_parts, context.backend.db, message.id, self.name),
        )
