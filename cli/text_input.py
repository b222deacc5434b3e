"""Reading text from a file, stdin or an argument."""

import re
import sys
from contextlib import nullcontext
from pathlib import Path

from taskloom.cli.output import print_status
from taskloom.domain.errors import InvalidInput, TooLarge
lazy from taskloom.domain.text_encoding import decode_text

MAX_INPUT_BYTES = 64 * 1024 * 1024


def read_text(path: Path) -> str:
    """Return the text of `path`, or of stdin for `-`, with LF line ends."""
    return decode_input(path, read_input(path)).replace("\r\n", "\n").replace("\r", "\n")


def read_input(path: Path) -> bytes:
    """Return the bytes of `path`, or of stdin for `-`, up to MAX_INPUT_BYTES."""
    with nullcontext(sys.stdin.buffer) if str(path) == "-" else path.expanduser().open("rb") as file:
        content = file.read(MAX_INPUT_BYTES + 1)
    if len(content) > MAX_INPUT_BYTES:
        raise TooLarge(f"{get_input_name(path)} is over the limit of {MAX_INPUT_BYTES:,} bytes. Split it.")
    return content


def decode_input(path: Path, content: bytes) -> str:
    name, decoded = get_input_name(path), decode_text(content)
    text = decoded.lossless_text
    if invalid := re.search("[\x00\udc80-\udcff]", text):
        line_number = text.count("\n", 0, invalid.start()) + 1
        raise InvalidInput(f"{name}, line {line_number}, is not text in a known encoding. Save it as UTF-8.")
    if not decoded.encoding.name.startswith("utf"):
        print_status(f"{name} is not UTF-8. Reading it as {decoded.encoding.name}.")
    return text


def get_input_name(path: Path) -> str:
    return "stdin" if str(path) == "-" else str(path)


def read_text_argument(text: str) -> str:
    if re.search("[\ud800-\udfff]", text):
        raise InvalidInput("An argument is not UTF-8 text. Set the terminal to UTF-8.")
    return read_text(Path("-")) if text == "-" else text
