"""A JSON POST, signed as Standard Webhooks specifies."""

import base64
import re
import secrets
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime
from typing import ClassVar

import orjson
from pydantic import Field
lazy import aiohttp
lazy from standardwebhooks import Webhook

from taskloom.domain.errors import InvalidInput, TaskloomError, Unavailable
from taskloom.domain.stream import Destination, OutgoingMessage, StoredDestinations, mask_url
from taskloom.messaging.channel import ChannelContext, ChannelSettings, DeliveryError
from taskloom.network import check_public_url, create_http_session, parse_host
lazy from taskloom.connections.cipher import SecretCipher

_TIMEOUT_SECONDS = 20


class WebhookSettings(ChannelSettings):
    encrypted_secret: str = Field("", validation_alias="secret", serialization_alias="secret")
    """Empty only between `validate` and `assign_signing_secret`."""


class WebhookRejectedError(DeliveryError):
    def __init__(self, status: int, retry_after: str) -> None:
        hint = " Redirects are not followed: set webhook_url to the final address." if 300 <= status < 400 else ""
        super().__init__(
            f"The webhook answered {status}.{hint}",
            retry_after_seconds=float(retry_after) if retry_after.isdecimal() else None,
        )


class WebhookChannel:
    name: ClassVar[Destination] = "webhook"
    field_name: ClassVar[str] = "webhook_url"
    settings_model = WebhookSettings

    async def validate(self, context: ChannelContext, value: str) -> WebhookSettings:
        address = value.strip()
        url = await context.expand_secrets(address)
        if not re.fullmatch(r"https?://\S+", url, re.IGNORECASE):
            raise InvalidInput("webhook_url must begin with https:// or http:// and hold no spaces.")
        parse_host(url)
        if context.blocks_private_addresses:
            await check_public_url(url)
        return WebhookSettings(
            encrypted_address=context.backend.cipher.encrypt(address), masked_address=mask_url(address, show_host=True)
        )

    def mask(self, settings: WebhookSettings, account_names: Mapping[str, str]) -> str:
        return settings.masked_address

    async def send(
        self, context: ChannelContext, settings: WebhookSettings, message: OutgoingMessage, sent_part_count: int
    ) -> None:
        body = _encode_body(message, context.build_answer_url(message))
        now = datetime.now(UTC)
        signer = Webhook(context.backend.cipher.decrypt(settings.encrypted_secret))
        headers = {
            "content-type": "application/json",
            "user-agent": "taskloom",
            "webhook-id": message.id,
            "webhook-timestamp": str(int(now.timestamp())),
            "webhook-signature": signer.sign(message.id, now, body),
        }
        url = await context.resolve_address(settings)
        timeout = aiohttp.ClientTimeout(total=_TIMEOUT_SECONDS)
        try:
            async with (
                create_http_session(guarded=context.blocks_private_addresses, timeout=timeout) as session,
                session.post(url, data=body, headers=headers, allow_redirects=False) as response,
            ):
                if not 200 <= response.status < 300:
                    raise WebhookRejectedError(response.status, response.headers.get("retry-after", ""))
        except TimeoutError:
            raise Unavailable(f"The webhook did not answer in {_TIMEOUT_SECONDS} seconds.") from None
        except (aiohttp.ClientError, OSError, ValueError) as error:  # their text may quote the URL
            raise Unavailable(f"The webhook cannot be reached ({type(error).__name__}). Check webhook_url.") from None


def assign_signing_secret(
    cipher: SecretCipher, previous: StoredDestinations, updated: StoredDestinations, *, rotate: bool
) -> str | None:
    """Set the signing secret of the webhook in `updated`, and return it if it is new.

    The secret in `previous` is kept unless the URL changed or `rotate` is true.
    """
    name = WebhookChannel.name
    if name not in updated:
        if rotate:
            raise InvalidInput("This stream has no webhook, so it has no secret to rotate. Set webhook_url.")
        return None
    settings = WebhookSettings.model_validate(updated[name])
    encrypted_secret = None
    if name in previous and not rotate:
        previous_settings = WebhookSettings.model_validate(previous[name])
        with suppress(TaskloomError):  # a secret that was encrypted under a lost key is replaced
            if cipher.decrypt(previous_settings.encrypted_address) == cipher.decrypt(settings.encrypted_address):
                encrypted_secret = previous_settings.encrypted_secret
    new_secret = "whsec_" + base64.b64encode(secrets.token_bytes(32)).decode()
    settings.encrypted_secret = encrypted_secret or cipher.encrypt(new_secret)
    updated[name] = settings.model_dump()
    return None if encrypted_secret else new_secret


def _encode_body(message: OutgoingMessage, answer_url: str | None) -> bytes:
    question = message.question
    return orjson.dumps(
        {
            "type": f"message.{message.kind}",
            "timestamp": message.created_at,
            "id": message.id,
            "kind": message.kind,
            "task_id": message.task_id,
            "title": message.title,
            "stream": message.stream_address,
            "text": message.text,
            "question": question and question.model_dump(mode="json", exclude={"tool_call_id"}),
            "answer_url": answer_url,
        }
    )
