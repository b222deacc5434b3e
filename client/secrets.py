"""Each account's secrets. They can be written and used, and never read back."""

import builtins
import re

from taskloom.client.service import Service, route
from taskloom.connections.secret_key import check_key_before_write
from taskloom.connections.secrets import expand_secrets
from taskloom.domain import limits
from taskloom.domain.base import Model, truncate_text
from taskloom.domain.errors import InvalidInput, NotFound
from taskloom.domain.masking import check_secret_length, mask_secrets
from taskloom.store import secrets as store

_NAME_PATTERN = r"[A-Za-z0-9_][A-Za-z0-9_.-]{0,99}"


class Secret(Model):
    name: str


class Secrets(Service):
    @route("PUT", "/secrets/{name}")
    async def put(self, name: str, value: str) -> Secret:
        """Store `value` as the secret `name`, to be referenced as `${secret:NAME}`. It cannot be read back."""
        if not re.fullmatch(_NAME_PATTERN, name := name.strip()):
            raise InvalidInput("A secret's name is up to 100 letters, digits and _ . -. Choose another.")
        limits.check_text("secret", value, limits.MAX_JSON_BYTES)
        check_secret_length(value)
        await check_key_before_write(self.db, self.backend.cipher)
        await store.put_secret(self.db, self.account.id, name, self.backend.cipher.encrypt(value))
        return Secret(name=name)

    @route("GET", "/secrets", wrap="secrets")
    async def list(self) -> builtins.list[Secret]:
        """List the names of your secrets."""
        return [Secret(name=name) for name in await store.list_secrets(self.db, self.account.id)]

    @route("DELETE", "/secrets/{name}")
    async def delete(self, name: str) -> None:
        """Delete the secret `name`."""
        if not await store.delete_secret(self.db, self.account.id, name.strip()):
            raise NotFound(f"You have no secret {truncate_text(name, 100)!r}. `taskloom secret list` shows yours.")

    async def expand(self, text: str) -> str:
        """Replace each `${secret:NAME}` in `text` with its value."""
        return await expand_secrets(self.backend, self.account, text)

    async def mask(self, text: str) -> str:
        """Replace the value of each of your secrets in `text` with a mask."""
        return mask_secrets(
            text, self.backend.cipher.decrypt_secrets((await store.list_secrets(self.db, self.account.id)).values())
        )
