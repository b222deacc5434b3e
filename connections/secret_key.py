"""Checking that this process's key decrypts what the database stores."""

from taskloom.connections.cipher import DISCARD_ADVICE, SecretCipher
from taskloom.domain.errors import Unavailable
from taskloom.store.database import Sql
from taskloom.store.secrets import EncryptedValue, list_encrypted_values

_MAX_LISTED = 20


async def find_unreadable_values(db: Sql, cipher: SecretCipher) -> list[EncryptedValue]:
    return [value for value in await list_encrypted_values(db) if not _is_readable(value, cipher)]


async def check_secret_key(db: Sql, cipher: SecretCipher) -> None:
    """For operators: the error names the unreadable values of every account."""
    if unreadable := await find_unreadable_values(db, cipher):
        names = format_names(unreadable)
        raise Unavailable(f"{cipher.describe_key_error()}, so these cannot be decrypted: {names}. {DISCARD_ADVICE}")


async def check_key_before_write(db: Sql, cipher: SecretCipher) -> None:
    """Reject a second key, whose values the processes that hold the first could not read."""
    stored = await list_encrypted_values(db)
    if stored and not any(_is_readable(value, cipher) for value in stored):
        raise cipher.create_decryption_error()


def format_names(values: list[EncryptedValue]) -> str:
    names = ", ".join(map(_format_name, values[:_MAX_LISTED]))
    return f"{names} and {len(values) - _MAX_LISTED} more" if len(values) > _MAX_LISTED else names


def _format_name(value: EncryptedValue) -> str:
    kind = f"the {value.destination} destination of stream" if value.destination else "secret"
    kind = "the secret of trigger" if value.trigger_id else kind
    return f"{kind} {value.name} (account {value.owner_name})"


def _is_readable(value: EncryptedValue, cipher: SecretCipher) -> bool:
    return all(map(cipher.can_decrypt, value.ciphertexts))
