"""Collecting a command's output, and decoding it so that secrets in it can be masked."""

import asyncio
import codecs
import contextlib
import os
import re

from taskloom.domain.limits import KB, MB
from taskloom.domain.text_encoding import decode_text

HEAD_BYTES = 8 * MB
TAIL_BYTES = MB
_WIDE_BOMS = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE, codecs.BOM_UTF32_BE)
# Latin-1 characters in UTF-16 or UTF-32, after an optional BOM.
_WIDE_TEXT_RUN = re.compile(rb"(?:\xff\xfe\0{0,2}|(?:\xfe\xff|\A)\0{1,3})?((?:[^\0]\0{1,3}){3,}+)")


class CommandOutput:
    """A pipe that keeps the start and the end of what is written, and never waits for a writer to close it."""

    def __init__(self) -> None:
        self.read_fd, self.write_fd = os.pipe()
        self._head, self._tail, self._total_bytes = bytearray(), bytearray(), 0
        os.set_blocking(self.read_fd, False)
        asyncio.get_running_loop().add_reader(self.read_fd, self._read_chunk)

    def _read_chunk(self) -> None:
        with contextlib.suppress(BlockingIOError):
            chunk = os.read(self.read_fd, 1024 * KB)  # more than a pipe holds
            self._total_bytes += len(chunk)
            (self._head if len(self._head) < HEAD_BYTES else self._tail).extend(chunk)
            del self._tail[:-TAIL_BYTES]

    async def read_text(self) -> str:
        self._read_chunk()
        dropped_bytes = self._total_bytes - len(self._head) - len(self._tail)
        omission_marker = f"\n[{dropped_bytes:,} bytes left out]\n".encode() if dropped_bytes else b""
        data = bytes(self._head + omission_marker + self._tail)
        return data.decode() if data.isascii() and b"\0" not in data else await asyncio.to_thread(decode_output, data)

    def close(self) -> None:
        asyncio.get_running_loop().remove_reader(self.read_fd)
        os.close(self.read_fd)
        os.close(self.write_fd)


def decode_output(data: bytes) -> str:
    """Several programs write to one pipe, each in its own encoding, so lines that are UTF-8 stay UTF-8."""
    if data.startswith(_WIDE_BOMS) and (decoded := decode_text(data)).encoding.is_wide:
        return decoded.text
    lines = _WIDE_TEXT_RUN.sub(_narrow_text_run, data).split(b"\n")
    legacy_lines = {line: None for line in lines if line.decode(errors="ignore").encode() != line}
    legacy_encoding = decode_text(b"\n".join(legacy_lines)).encoding.name if legacy_lines else "utf-8"
    return "\n".join(line.decode(legacy_encoding if line in legacy_lines else "utf-8", "replace") for line in lines)


def _narrow_text_run(run: re.Match[bytes]) -> bytes:
    return run[1].replace(b"\0", b"").decode("latin-1").encode()
