"""Replacing secrets in text."""

import base64
import json
import random
import textwrap
from urllib.parse import quote, quote_plus

import pytest

from taskloom.domain.errors import InvalidInput
from taskloom.domain.masking import MASK, check_secret_length, mask_secrets

KEY_LINES = textwrap.wrap(base64.b64encode(random.Random(1).randbytes(1201)).decode(), 64)
PEM_LINES = ["-----BEGIN PRIVATE KEY-----", *KEY_LINES, "-----END PRIVATE KEY-----"]
PEM = "\n".join(PEM_LINES) + "\n"
ACCOUNT = json.dumps({"type": "service_account", "password": "open sesame", "private_key": PEM}, indent=2)
TOKEN = "t0k/en?>~ \"é'&\\-made-up-0123456789"


@pytest.mark.parametrize("stored_line_end", ["\n", "\r\n"])
@pytest.mark.parametrize("separator", ["\n", "\r\n", "\r", " \r\n    ", "\n\t", "\\n", "\\r\\n", "\\\\n", " "])
def test_a_multi_line_secret_is_masked_in_any_layout(stored_line_end, separator):
    masked = mask_secrets(f"key: {separator.join(PEM_LINES)}\nport: 1", [stored_line_end.join(PEM_LINES)])
    assert masked.replace("n", "").replace("\\", "").replace(MASK, "") == "key: \nport: 1"


def test_a_partial_read_of_a_multi_line_secret_is_masked():
    assert mask_secrets(f"7:{KEY_LINES[3]}\n8:{KEY_LINES[4]}\n", [PEM]) == f"7:{MASK}\n8:{MASK}\n"
    assert len(KEY_LINES[-1]) == 4 and mask_secrets("\r\n".join(KEY_LINES[-2:]), [PEM]) == MASK
    assert mask_secrets(KEY_LINES[2][:48], [PEM]).replace(MASK, "") == ""
    assert mask_secrets('3:  "password": "open sesame",', [ACCOUNT]) == f"3:  {MASK}"
    assert mask_secrets(KEY_LINES[5], [ACCOUNT]) == MASK


def test_the_structure_of_a_multi_line_secret_is_not_masked_elsewhere():
    text = '{\n  "type": "service_account",\n}\n' + f"{PEM_LINES[0]}\nother\n{PEM_LINES[-1]}\n[default]"
    assert mask_secrets(text, [PEM, ACCOUNT, "[default]\nkey = 0123456789"]) == text


@pytest.mark.parametrize("prefix", [b"", b"u:", b"user:", b"user::", b"x" * 40])
@pytest.mark.parametrize("suffix", [b"", b"\n", b":more"])
@pytest.mark.parametrize("encode", [base64.b64encode, base64.urlsafe_b64encode, base64.encodebytes])
def test_base64_is_masked_at_every_alignment(prefix, suffix, encode):
    before, after = (
        mask_secrets(encode(prefix + TOKEN.encode() + suffix).decode(), [TOKEN]).replace("\n", "").split(MASK)
    )
    assert len(before) <= len(prefix) * 4 // 3 + 1 and len(after.rstrip("=")) <= len(suffix) * 4 // 3 + 2


@pytest.mark.parametrize(
    "spelling",
    [
        json.dumps(TOKEN)[1:-1],
        json.dumps(TOKEN, ensure_ascii=False)[1:-1],
        json.dumps(json.dumps(TOKEN))[3:-3],
        repr(TOKEN)[1:-1],
        repr(TOKEN.encode())[2:-1],
        quote(TOKEN),
        quote(TOKEN, safe=""),
        quote(TOKEN, safe="").lower(),
        quote_plus(TOKEN),
    ],
)
def test_escaped_spellings_are_masked(spelling):
    assert mask_secrets(f"a {spelling} b", [TOKEN]) == f"a {MASK} b"


@pytest.mark.parametrize(
    ("text", "secrets", "expected"),
    [
        ("a [sec b ret] c", ["[sec", "ret]"], "a [secret] b [secret] c"),
        ("a [secret] b secret", ["secret"], "a [secret] b [secret]"),
        ("<abcdefgh>", ["abcdef", "defgh"], "<[secret]>"),
        ("<abcdefgh>", ["abcdefgh", "cdef"], "<[secret]>"),
        ("<ababab>", ["abab"], "<[secret]>"),
        ("abcdabcd", ["abcd"], "[secret][secret]"),
        ("post gres", ["postgres"], "post gres"),
        ("pin 123, port 51234", ["123"], "pin [secret], port 51234"),
        ("unchanged", ["", " \n"], "unchanged"),
    ],
)
def test_secrets_are_replaced_in_one_pass(text, secrets, expected):
    assert mask_secrets(text, secrets) == expected


def test_each_of_many_secrets_is_masked_at_every_offset():
    secrets = [random.Random(seed).randbytes(8).hex() for seed in range(100)]
    text = "".join("." * (index % 9 + 1) + secret for index, secret in enumerate(secrets))
    assert mask_secrets(text, secrets) == "".join("." * (index % 9 + 1) + MASK for index in range(100))


def test_a_periodic_secret_is_masked_in_a_long_run():
    assert mask_secrets("a" * 1_000_000, ["a" * 50_000]) == MASK


def test_a_secret_that_is_too_short_to_mask_is_rejected():
    check_secret_length("1234")
    with pytest.raises(InvalidInput, match="at least 4 characters"):
        check_secret_length(" 123\n")
