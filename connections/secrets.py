"""Expanding references to an account's secrets, and listing the values to mask."""

import re
from collections.abc import Iterable

from taskloom.domain.account import Account
from taskloom.domain.errors import InvalidInput
from taskloom.domain.masking import SECRET_REFERENCE
from taskloom.store import secrets as store
lazy from taskloom.connections.backend import Backend


def list_masked_values(backend: Backend, ciphertexts: Iterable[str]) -> list[str]:
    """The secrets in `ciphertexts`, and the model keys. Raises InvalidInput if a secret cannot be decrypted."""
    real_keys = [key for key in backend.settings.list_model_keys() if len(key) >= 16]  # a shorter one is a placeholder
    return [*backend.cipher.decrypt_secrets(ciphertexts), *real_keys]


async def expand_secrets(backend: Backend, account: Account, text: str) -> str:
    """Replace each `${secret:NAME}` in `text` with the value of that secret of `account`."""
    ciphertexts = await store.list_secrets(backend.db, account.id) if SECRET_REFERENCE.search(text) else {}

    def decrypt_reference(reference: re.Match[str]) -> str:
        if (name := reference[1].strip()) not in ciphertexts:
            raise InvalidInput(f"There is no secret {name!r}. Store it with `taskloom secret set`.")
        return backend.cipher.decrypt_secret(ciphertexts[name])

    return SECRET_REFERENCE.sub(decrypt_reference, text)
