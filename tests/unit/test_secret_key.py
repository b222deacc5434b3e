"""Decrypting secrets when `secret.key` is missing or changed."""

import pytest

from taskloom.connections.cipher import SecretCipher
from taskloom.domain.errors import InvalidInput
from taskloom.settings import Settings


@pytest.mark.parametrize(
    ("content", "cause"), [(None, "is missing"), (b"", "is empty"), (b"\xff\xfe", "is not the original key")]
)
def test_masking_fails_without_the_original_key(tmp_path, content, cause):
    settings, key_file = Settings(home=tmp_path), tmp_path / "secret.key"
    ciphertext = SecretCipher(settings).encrypt("value")
    key_file.unlink() if content is None else key_file.write_bytes(content)
    with pytest.raises(InvalidInput, match=f"secret.key {cause}"):
        SecretCipher(settings).decrypt_secrets([ciphertext])
    assert (key_file.read_bytes() if key_file.exists() else None) == content
