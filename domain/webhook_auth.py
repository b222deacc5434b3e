"""Authenticating a webhook delivery, and identifying a repeated one. Header names are in lower case."""

import base64
import hashlib
import hmac
import re
import secrets
from collections.abc import Mapping
from typing import assert_never

lazy from standardwebhooks import Webhook, WebhookVerificationError

from taskloom.domain.errors import InvalidInput, Unauthorized
from taskloom.domain.trigger import AuthScheme

_DELIVERY_ID_HEADERS = ("x-github-delivery", "webhook-id", "idempotency-key")
_GITHUB_SIGNATURE_HEADER = "x-hub-signature-256"
_STANDARD_SECRET = re.compile(r"(whsec_)?(?P<key>[A-Za-z0-9+/]{16,})={0,2}")


def generate_secret() -> str:
    """A secret in the Standard Webhooks format, which the other schemes use as text."""
    while not (key := base64.b64encode(secrets.token_bytes(33)).decode()).isalnum():  # safe in a shell or a form
        pass
    return f"whsec_{key}"


def check_secret(scheme: AuthScheme, secret: str) -> None:
    """Raise InvalidInput unless `scheme` can use `secret`."""
    if not re.fullmatch("[!-~]{16,200}", secret):
        raise InvalidInput("secret must be 16 to 200 ASCII characters with no space. Omit it to get a generated one.")
    match = _STANDARD_SECRET.fullmatch(secret)
    if scheme == "standard" and (match is None or len(match["key"]) % 4 == 1):
        raise InvalidInput("With auth_scheme standard, secret is whsec_ and then Base64. Give that, or rotate it.")


def authenticate_delivery(scheme: AuthScheme, secret: str, headers: Mapping[str, str], body: bytes) -> None:
    """Raise Unauthorized unless `headers` prove that the sender of `body` has `secret`."""
    match scheme:
        case "github":
            expected = "sha256=" + hmac.new(secret.encode(), body, hashlib.sha256).hexdigest()
            if not hmac.compare_digest(_get_github_signature(headers).encode(), expected.encode()):
                raise Unauthorized("X-Hub-Signature-256 is missing or wrong. Give the webhook the trigger's secret.")
        case "standard":
            try:
                Webhook(secret).verify(body, dict(headers), json_parse=False)
            except WebhookVerificationError as error:
                raise Unauthorized(f"{error}. Sign it as Standard Webhooks does, with the trigger's secret.") from None
        case "token":
            kind, _, token = headers.get("authorization", "").partition(" ")
            if kind.lower() != "bearer" or not hmac.compare_digest(token.strip().encode(), secret.encode()):
                raise Unauthorized("The trigger's secret is missing or wrong. Send `Authorization: Bearer SECRET`.")
        case _:
            assert_never(scheme)


def list_delivery_ids(headers: Mapping[str, str]) -> list[str]:
    return [value for name in _DELIVERY_ID_HEADERS if (value := headers.get(name, "").strip())]


def list_duplicate_digests(scheme: AuthScheme, headers: Mapping[str, str]) -> list[bytes]:
    """A delivery that shares one of these with an earlier one is a duplicate. GitHub signs no id and no time."""
    keys = {f"id {delivery_id}" for delivery_id in list_delivery_ids(headers)}
    if scheme == "github":
        keys.add(f"signature {_get_github_signature(headers)}")
    return [hashlib.sha256(key.encode()).digest() for key in keys]


def _get_github_signature(headers: Mapping[str, str]) -> str:
    return headers.get(_GITHUB_SIGNATURE_HEADER, "").strip().lower()
