"""Decoding a user's bytes as text, and encoding text the same way again."""

import codecs
import re
from dataclasses import dataclass

lazy import chardet

BYTE_ORDER_MARK = "\ufeff"
_UNDECODABLE_BYTE = re.compile("[\udc80-\udcff]")


@dataclass(frozen=True)
class TextEncoding:
    name: str = "utf-8"  # a Python codec that neither reads nor writes a BOM
    has_bom: bool = False

    @property
    def is_wide(self) -> bool:
        return self.name.startswith(("utf-16", "utf-32"))

    @property
    def errors(self) -> str:
        """The codec error handler. It keeps undecodable bytes, which is not possible for UTF-16 and UTF-32."""
        return "replace" if self.is_wide else "surrogateescape"

    def encode(self, text: str) -> bytes:
        """Raises UnicodeEncodeError for a character that the encoding cannot represent."""
        return (BYTE_ORDER_MARK + text if self.has_bom else text).encode(self.name, self.errors)


@dataclass(frozen=True)
class DecodedText:
    lossless_text: str  # without the BOM; an undecodable byte is a lone surrogate, as with `surrogateescape`
    encoding: TextEncoding

    @property
    def text(self) -> str:
        """The text with U+FFFD for each undecodable byte. Line ends are unchanged."""
        return replace_undecodable(self.lossless_text)


def decode_text(data: bytes) -> DecodedText:
    """Decode `data` in its detected encoding. Never raises: binary data is decoded as UTF-8."""
    detected = chardet.detect(
        data,
        max_bytes=len(data) + 1,
        encoding_era=chardet.EncodingEra.MODERN_WEB | chardet.EncodingEra.LEGACY_ISO,
        exclude_encodings=["shift_jis_2004"],  # it has no one-byte backslash, unlike cp932
        prefer_superset=True,
        compat_names=False,
    )
    name = (detected["encoding"] or "utf-8").removesuffix("-sig")
    if name in ("utf-16", "utf-32"):  # chardet omits the byte order when there is a BOM
        name += "-le" if data.startswith(codecs.BOM_LE) else "-be"
    elif data.isascii() and not TextEncoding(name).is_wide:  # chardet names a superset, or a declared charset
        name = "utf-8"
    text = data.decode(name, TextEncoding(name).errors)
    return DecodedText(text.removeprefix(BYTE_ORDER_MARK), TextEncoding(name, text.startswith(BYTE_ORDER_MARK)))


def replace_undecodable(lossless_text: str) -> str:
    return lossless_text if lossless_text.isascii() else _UNDECODABLE_BYTE.sub("\ufffd", lossless_text)
