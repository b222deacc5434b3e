"""Telling what a file is from its content and its name."""

import re
from pathlib import PurePosixPath

from taskloom.domain.limits import KB
from taskloom.domain.text_encoding import decode_text

PDF_SUFFIXES = frozenset({".pdf"})
IMAGE_SUFFIXES = frozenset({".png", ".jpg", ".jpeg", ".gif", ".webp", ".avif", ".tif", ".tiff", ".bmp"})
SPREADSHEET_SUFFIXES = frozenset({".xlsx", ".xlsm", ".xlsb", ".ods"})  # not .xls, which is often HTML or CSV
BINARY_SUFFIXES = PDF_SUFFIXES | IMAGE_SUFFIXES | SPREADSHEET_SUFFIXES
_ZIP_SIGNATURE = b"PK\x03\x04"
_COMPOUND_FILE_SIGNATURE = bytes.fromhex("d0cf11e0a1b11ae1")  # old Office formats, and any encrypted one
_ZIP_MARKERS = (b"xl/workbook.", b"application/vnd.oasis.opendocument.spreadsheet")
_NON_TEXT_CHARACTER = re.compile("[\x00-\x08\x0e-\x19\ufffd]")


def get_suffix(name: str) -> str:
    return PurePosixPath(name).suffix.lower()


def is_pdf(name: str, content: bytes) -> bool:
    return content.startswith(b"%PDF-") or (get_suffix(name) in PDF_SUFFIXES and b"%PDF-" in content[:KB])


def is_spreadsheet(name: str, content: bytes) -> bool:
    has_suffix = get_suffix(name) in (*SPREADSHEET_SUFFIXES, ".xls")
    if content.startswith(_ZIP_SIGNATURE):
        return has_suffix or any(marker in content for marker in _ZIP_MARKERS)
    return content.startswith(_COMPOUND_FILE_SIGNATURE) and (has_suffix or "Workbook".encode("utf-16-le") in content)


def is_binary(content: bytes) -> bool:
    """Whether the start of `content`, once decoded, has many control characters or undecodable bytes."""
    sample = decode_text(content[: 8 * KB]).text
    return len(_NON_TEXT_CHARACTER.findall(sample)) > len(sample) // 20 + 1
