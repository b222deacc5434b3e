"""Encryption of what must not be readable in Postgres, or forgeable in a link."""

import base64
import fcntl
import hashlib
import os
import secrets
from collections.abc import Iterable
from contextlib import suppress

from cryptography.fernet import Fernet, InvalidToken

from taskloom import logs
from taskloom.domain.errors import InvalidInput
from taskloom.settings import Settings

DISCARD_ADVICE = (
    "Restore the original key, which every server and worker must share, "
    "or delete the unreadable values with `taskloom secret discard-unreadable`."
)


class SecretCipher:
    """The key is `secret_key`, or else the home's `secret.key`, which only encryption creates."""

    def __init__(self, settings: Settings) -> None:
        self._configured_key = (settings.secret_key or "").encode()
        self._key_path = settings.home / "secret.key"
        self._fernet: Fernet | None = None

    def encrypt(self, text: str) -> str:
        """Return `text` encrypted, signed and URL-safe."""
        while (fernet := self._load_fernet()) is None:
            self._create_key_file()
        return fernet.encrypt(text.encode()).decode()

    def decrypt(self, ciphertext: str, max_age_seconds: int | None = None) -> str:
        if fernet := self._load_fernet():
            with suppress(InvalidToken):
                return fernet.decrypt(ciphertext.encode(), max_age_seconds).decode()
        raise self.create_decryption_error()

    def can_decrypt(self, ciphertext: str) -> bool:
        try:
            self.decrypt(ciphertext)
        except InvalidInput:
            return False
        return True

    def decrypt_secret(self, ciphertext: str) -> str:
        """Decrypt a secret, and keep it out of this process's logs from now on."""
        secret = self.decrypt(ciphertext)
        logs.revealed_secrets.add(secret)
        return secret

    def decrypt_secrets(self, ciphertexts: Iterable[str]) -> list[str]:
        """For masking. Raises if one is unreadable, since its value would otherwise pass unmasked."""
        return [self.decrypt_secret(ciphertext) for ciphertext in ciphertexts]

    def describe_key_error(self) -> str:
        if self._configured_key:
            return f"The secret_key setting, which overrides {self._key_path}, is not the original key"
        if self._load_fernet():
            return f"{self._key_path} is not the original key"
        return f"{self._key_path} is {'empty' if self._key_path.exists() else 'missing'} and secret_key is not set"

    def create_decryption_error(self) -> InvalidInput:
        return InvalidInput(f"{self.describe_key_error()}, so stored secrets cannot be decrypted. {DISCARD_ADVICE}")

    def _load_fernet(self) -> Fernet | None:
        if self._fernet is None and (key := self._configured_key or self._read_key_file()):
            self._fernet = Fernet(base64.urlsafe_b64encode(hashlib.sha256(key).digest()))
        return self._fernet

    def _read_key_file(self) -> bytes:
        try:
            with self._key_path.open("rb") as file:
                fcntl.flock(file, fcntl.LOCK_SH)
                return file.read().strip()
        except FileNotFoundError:
            return b""

    def _create_key_file(self) -> None:
        self._key_path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with open(os.open(self._key_path, os.O_RDWR | os.O_CREAT, 0o600), "r+b") as file:
            fcntl.flock(file, fcntl.LOCK_EX)  # of two processes that race, the second finds the first one's key
            if not file.read().strip():
                os.fchmod(file.fileno(), 0o600)
                file.write(secrets.token_urlsafe(32).encode())
                file.flush()
                os.fsync(file.fileno())
