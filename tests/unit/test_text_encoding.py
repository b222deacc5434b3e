"""Detecting an encoding, and encoding text with it again."""

import pytest

from taskloom.domain.text_encoding import TextEncoding, decode_text

FRENCH = "Où est la bibliothèque ? Elle est à côté du théâtre, près de l\u2019hôtel.\r\n"


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (FRENCH, TextEncoding("cp1252")),
        ("Привет, мир. Как дела?", TextEncoding("cp1251")),
        ("こんにちは、世界。今日は晴れです。", TextEncoding("cp932")),
        (FRENCH, TextEncoding("utf-16-le")),
        *((FRENCH, TextEncoding(f"utf-{form}", has_bom=True)) for form in ("8", "16-le", "16-be", "32-le", "32-be")),
    ],
)
def test_an_encoding_is_detected_and_reproduces_the_bytes(text, encoding):
    data = ("\ufeff" + text if encoding.has_bom else text).encode(encoding.name)
    decoded = decode_text(data)
    assert (decoded.text, decoded.encoding, encoding.encode(text)) == (text, encoding, data)


@pytest.mark.parametrize(
    "text",
    ["", "é", "+/v8-abc", "~{<:Ky2;S{#,~}", "%PDF-1.4 é", "a\x01b", '<meta charset="koi8-r">', "# coding: cp932\néé"],
)
def test_valid_utf_8_is_utf_8(text):
    decoded = decode_text(text.encode())
    assert (decoded.text, decoded.encoding) == (text, TextEncoding())


def test_undecodable_bytes_are_replaced_for_display_and_kept_for_encoding():
    decoded = decode_text(data := b"\x01\x02\xff\x03")
    assert (decoded.text, decoded.encoding.encode(decoded.lossless_text)) == ("\x01\x02\ufffd\x03", data)
