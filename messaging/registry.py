"""Every channel, by the name under which its settings are stored."""

from typing import Any

from taskloom.domain.stream import Destination
from taskloom.messaging.apprise import AppriseChannel
from taskloom.messaging.channel import Channel
from taskloom.messaging.telegram import TelegramChannel
from taskloom.messaging.webhook import WebhookChannel

# The type arguments differ between channels. Each is given only its own field's value and its own settings.
_ALL: tuple[Channel[Any, Any], ...] = (WebhookChannel(), AppriseChannel(), TelegramChannel())
CHANNELS: dict[Destination, Channel[Any, Any]] = {channel.name: channel for channel in _ALL}
