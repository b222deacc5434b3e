"""Changing a file's text while keeping what `read_file` does not show: encoding, BOM, line ends, undecodable bytes."""

import functools
import io
import re
from collections.abc import Iterator
from difflib import SequenceMatcher

from taskloom.domain.errors import InvalidInput, TooLarge
from taskloom.domain.limits import KB, MAX_ARTIFACT_BYTES, MB
from taskloom.domain.text_encoding import BYTE_ORDER_MARK, TextEncoding, decode_text, replace_undecodable

MAX_COMPARED_LINES = 20_000
_LINE_END = re.compile(r"\r\n?|\n")
_BARE_LINE_FEED = re.compile(r"(?<!\r)\n")
_ENCODING_NOTICE = re.compile(r"\[This file's encoding is [\w-]+, not UTF-8\. write_file and edit_file keep it\.\]\n?")
# What tool results and compacted transcripts have in place of omitted text.
_OMISSION_MARKER = re.compile(
    r"\[The middle of these [\d,]+ characters is left out\."
    r"|\[[\d,]+ (?:bytes left out|characters left out to save space)\]"
    r"|\[Stopped in line \d+, at \d+ MB\."
    r"| is a binary file of [\d,]+ bytes, so it is not shown\."
)


class TextFile:
    """The content of the file that the model calls `path`. A new file has no data."""

    def __init__(self, path: str, data: bytes) -> None:
        decoded = decode_text(data)
        self._path, self._data = path, data
        self._text, self.encoding = decoded.lossless_text, decoded.encoding

    @property
    def is_binary(self) -> bool:
        return "\x00" in self._text[: 8 * KB]

    @property
    def encoding_notice(self) -> str:
        if self.encoding.name == "utf-8":
            return ""
        return f"[This file's encoding is {self.encoding.name}, not UTF-8. write_file and edit_file keep it.]\n"

    def rewrite(self, content: str, convert_to_utf8: bool = False) -> bytes:
        """The file's bytes with `content` as its whole text."""
        self._reject_omission_marker("content", content)
        content = self._remove_encoding_notice(content)
        if self.is_binary:
            return content.encode()
        if self.encoding.has_bom:
            content = content.removeprefix(BYTE_ORDER_MARK)
        line_ends = _count_line_ends(self._text)
        text = _restore_lines(self._text, content, max(line_ends, key=line_ends.__getitem__))
        if convert_to_utf8:
            return replace_undecodable(text).encode()
        return self._encode(text)

    def replace(self, old_text: str, new_text: str, replace_all: bool) -> tuple[bytes, int, int]:
        """The file's bytes after an edit, the number of matches, and the line number of the first."""
        self._reject_omission_marker("new_text", new_text)
        old_text, new_text = (
            _normalize_for_display(self._remove_encoding_notice(old_text)),
            self._remove_encoding_notice(new_text),
        )
        if not old_text:
            raise InvalidInput("old_text is empty. Give the text to replace, or use write_file.")
        displayed = _normalize_for_display(self._text)
        match_count = displayed.count(old_text)
        if not match_count:
            raise InvalidInput(
                f"old_text is not in {self._path}. Read the file again and copy it exactly, spaces included."
            )
        if match_count > 1 and not replace_all:
            raise InvalidInput(
                f"old_text occurs {match_count} times in {self._path}. Add lines around it, or set replace_all."
            )
        size_error = TooLarge(f"The edit would take {self._path} over the limit of {MAX_ARTIFACT_BYTES // MB} MB.")
        if len(displayed) + match_count * (len(new_text) - len(old_text)) > MAX_ARTIFACT_BYTES:
            raise size_error
        if displayed == self._text:
            data = self._encode(displayed.replace(old_text, new_text))
        else:
            edited = io.StringIO(newline="")
            edited.writelines(self._replace_matches(displayed, old_text, new_text))
            data = self._encode(edited.getvalue())
        if len(data) > MAX_ARTIFACT_BYTES:
            raise size_error
        return data, match_count, displayed.count("\n", 0, displayed.index(old_text)) + 1

    def _replace_matches(self, displayed: str, old_text: str, new_text: str) -> Iterator[str]:
        """The pieces of the edited text. A new line gets the line end of the line in which its match ends."""
        text, restore_lines = self._text, functools.cache(_restore_lines)
        displayed_offset = offset = line_end_offset = 0
        line_end = "\r\n" if "\r\n" in text else "\n"
        while (displayed_start := displayed.find(old_text, displayed_offset)) >= 0:
            start = _advance_offset(text, offset, displayed_start - displayed_offset)
            end = _advance_offset(text, start, len(old_text))
            if line_end_offset < end:
                match = _LINE_END.search(text, end - 2 if text.endswith("\r\n", 0, end) else end - 1)
                line_end, line_end_offset = (match[0], match.end()) if match else (line_end, len(text))
            yield text[offset:start]
            yield restore_lines(text[start:end], new_text, line_end)
            displayed_offset, offset = displayed_start + len(old_text), end
        yield text[offset:]

    def _encode(self, text: str) -> bytes:
        if text.count("\ufffd") > self._text.count("\ufffd") and replace_undecodable(self._text) != self._text:
            raise InvalidInput(
                f"{self._path} was not changed: U+FFFD stands for bytes that are not valid {self.encoding.name}, and "
                "writing it would destroy them. Use edit_file on text that does not include it."
            )
        try:
            data = self.encoding.encode(text)
        except UnicodeEncodeError as error:
            character = error.object[error.start]
            raise InvalidInput(
                f"{self._path} was not changed: its encoding, {self.encoding.name}, cannot represent {character!r} "
                f"(U+{ord(character):04X}). Use another character, or call write_file with convert_to_utf8."
            ) from None
        return data if self.encoding == TextEncoding() else self._restore_line_bytes(data)

    def _restore_line_bytes(self, data: bytes) -> bytes:
        """Some codecs, such as cp932, have two byte sequences for one character. Unchanged lines keep theirs."""
        encoded_again = self.encoding.encode(self._text)
        if encoded_again == self._data:
            return data
        originals = dict(zip(encoded_again.splitlines(True), self._data.splitlines(True), strict=False))
        return b"".join(originals.get(line, line) for line in data.splitlines(True))

    def _remove_encoding_notice(self, text: str) -> str:
        return text if _ENCODING_NOTICE.search(self._text) else _ENCODING_NOTICE.sub("", text)

    def _reject_omission_marker(self, parameter: str, text: str) -> None:
        for marker in set(_OMISSION_MARKER.findall(text)):
            if marker not in self._text:
                raise InvalidInput(
                    f"{self._path} was not changed: {parameter} contains {marker.strip()!r}, which a tool result has "
                    "in place of omitted text. Use edit_file to change only the part that you have read."
                )


def _normalize_for_display(text: str) -> str:
    """The text as `read_file` shows it."""
    return replace_undecodable(text).replace("\r\n", "\n").replace("\r", "\n")


def _advance_offset(text: str, offset: int, displayed_length: int) -> int:
    """The offset in `text` that is `displayed_length` characters after `offset`, where CRLF counts as one."""
    end = offset + displayed_length
    while crlf_count := text.count("\r\n", offset, end + 1):
        offset, end = end, end + crlf_count
    return end


def _count_line_ends(text: str) -> dict[str, int]:
    crlf_count = text.count("\r\n")
    return {"\n": text.count("\n") - crlf_count, "\r\n": crlf_count, "\r": text.count("\r") - crlf_count}


def _restore_lines(original: str, changed: str, default_end: str) -> str:
    """`changed`, with each line's LF and undecodable bytes as the corresponding line of `original` has them."""
    line_ends = {end for end, count in _count_line_ends(original).items() if count}
    if line_ends <= {default_end} and replace_undecodable(original) == original:
        return _BARE_LINE_FEED.sub(default_end, changed)
    (old_bodies, old_ends), (bodies, ends) = _split_lines(original), _split_lines(changed)
    displayed_bodies = [replace_undecodable(body) for body in old_bodies]
    old_indexes = dict(_pair_lines(displayed_bodies, bodies))
    previous_end = ""
    for index, end in enumerate(ends):
        old_index = old_indexes.get(index)
        if end == "\n":
            end = default_end if old_index is None else old_ends[old_index] or default_end
        if previous_end == "\r" and end == "\n" and not bodies[index]:
            end = "\r"  # or the two line ends would be read as one CRLF
        if old_index is not None and bodies[index] == displayed_bodies[old_index]:
            bodies[index] = old_bodies[old_index]
        bodies[index] += end
        previous_end = end
    return "".join(bodies)


def _split_lines(text: str) -> tuple[list[str], list[str]]:
    """Each line without its line end, and each line end."""
    lines = io.StringIO(text, newline="").readlines()
    bodies = [line.rstrip("\r\n") for line in lines]
    return bodies, [line[len(body) :] for line, body in zip(lines, bodies, strict=True)]


def _pair_lines(old_lines: list[str], new_lines: list[str]) -> Iterator[tuple[int, int]]:
    """The new and the old index of each line that was kept or replaced."""
    start, old_end, new_end = 0, len(old_lines), len(new_lines)
    while start < min(old_end, new_end) and old_lines[start] == new_lines[start]:
        yield start, start
        start += 1
    while start < min(old_end, new_end) and old_lines[old_end - 1] == new_lines[new_end - 1]:
        old_end, new_end = old_end - 1, new_end - 1
        yield new_end, old_end
    if min(old_end, new_end) - start > MAX_COMPARED_LINES:
        raise TooLarge(
            f"Nothing was changed: the file has mixed line ends or undecodable bytes, and the change spans over "
            f"{MAX_COMPARED_LINES:,} lines. Use edit_file on smaller parts."
        )
    matcher = SequenceMatcher(None, new_lines[start:new_end], old_lines[start:old_end])
    for _, new_from, new_to, old_from, old_to in matcher.get_opcodes():
        yield from zip(range(start + new_from, start + new_to), range(start + old_from, start + old_to), strict=False)
