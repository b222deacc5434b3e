"""Keeping secrets out of text."""

import base64
import functools
import html
import json
import re
from collections.abc import Iterable, Iterator
from itertools import pairwise
from urllib.parse import quote, quote_plus

from taskloom.domain.errors import InvalidInput
from taskloom.domain.literal_search import LiteralSearch, Span, merge_spans

SECRET_REFERENCE = re.compile(r"\$\{secret:([^}]{0,200})\}", re.IGNORECASE)
MASK = "[secret]"
MIN_SECRET_LENGTH = 4  # masking a shorter string would garble ordinary text, and so reveal it

_MIN_LINE_LENGTH = 8
_FRAGMENT_LENGTH = 16  # a string this long does not occur by chance, even when white space is ignored
_LINE_BREAK = re.compile(r"[\r\n]+|\\n")
# A line that many files have: PEM armor, a section header, or a key with no value or a boilerplate one.
_STRUCTURAL_LINE = re.compile(
    r"""-----(BEGIN|END) [A-Z0-9 ]+-----|\[[\w .-]+\]|</?[\w:-]+>|(-\ )?"?[\w-]+"?:\ ?[\[{|>]?"""
    r"""|"?(type|kind|version|apiVersion)"?\ ?[:=].*|"?[\w-]+"?\ ?[:=]\ ?(true|false|null),?"""
)
_BASE64_RUN = re.compile(rf"[A-Za-z0-9+/]{{{_FRAGMENT_LENGTH},}}")
_URL_SAFE_ALPHABET = str.maketrans("+/", "-_")


def check_secret_length(value: str) -> None:
    if len(value.strip()) < MIN_SECRET_LENGTH:
        raise InvalidInput(
            f"A secret needs at least {MIN_SECRET_LENGTH} characters, or it cannot be masked without garbling other "
            "text. Use a longer value, or write this one in place of ${secret:NAME}."
        )


def mask_secrets(text: str, secrets: Iterable[str]) -> str:
    """Replace each secret in `text` with MASK, in every usual spelling. Overlapping secrets become one MASK."""
    secret_set = frozenset(secrets)
    if not secret_set:
        return text
    pieces: list[str] = []
    position = 0
    for start, end in _build_matcher(secret_set).find_spans(text):
        if text.find(MASK, max(0, end - len(MASK)), start + len(MASK)) < 0:  # not part of an earlier MASK
            pieces += text[position:start], MASK
            position = end
    return "".join([*pieces, text[position:]])


class _SecretMatcher:
    """Searches the text as it is, and again without its layout, which finds wrapped and indented secrets."""

    def __init__(self, secrets: set[str]) -> None:
        exact, wrappable = set[str](), set[str]()
        short_secrets = {secret for secret in secrets if len(secret) < MIN_SECRET_LENGTH}
        for secret in secrets - short_secrets:
            line_end_variants = {secret, *(re.sub(r"\r?\n", line_end, secret) for line_end in ("\n", "\r\n"))}
            for variant in line_end_variants:
                exact |= _get_spellings(variant)
                wrappable.update(_encode_base64(variant))
            lines = [stripped for line in _LINE_BREAK.split(secret) if (stripped := line.strip())]
            if len(lines) > 1:
                exact.update(spelling for line in filter(_is_distinctive, lines) for spelling in _get_spellings(line))
                wrappable.update(_get_multiline_fragments(lines))
        wrappable |= {spelling for spelling in exact if len(_remove_layout(spelling)) >= _FRAGMENT_LENGTH}
        self._exact = LiteralSearch(exact)
        compact_literals = map(_remove_layout, wrappable)
        self._compact = LiteralSearch(literal for literal in compact_literals if len(literal) >= MIN_SECRET_LENGTH)
        # Version 1 stored short secrets. They are masked as whole words.
        self._short_patterns = [re.compile(rf"(?<!\w){re.escape(secret)}(?!\w)") for secret in short_secrets]

    def find_spans(self, text: str) -> list[Span]:
        blanked = _blank_layout(text)
        compact_spans = self._compact.find_spans(blanked.replace(" ", ""))
        short_spans = (match.span() for pattern in self._short_patterns for match in pattern.finditer(text))
        return merge_spans([*self._exact.find_spans(text), *_restore_offsets(blanked, compact_spans), *short_spans])


@functools.lru_cache(maxsize=128)
def _build_matcher(secrets: frozenset[str]) -> _SecretMatcher:
    return _SecretMatcher({stripped for secret in secrets if (stripped := secret.strip())})


def _get_spellings(secret: str) -> set[str]:
    """Return `secret` as it is, and as JSON, Python's repr, HTML and URLs spell it."""
    data = secret.encode(errors="replace")
    as_json = json.dumps(secret)[1:-1]
    in_urls = {quote(data, safe=safe) for safe in ("", "/", "!*'()", "!$&'()*+,/:;=?@")} | {quote_plus(data)}
    return {
        secret,
        as_json,
        as_json.replace("/", "\\/"),  # PHP
        re.sub("[<>&]", lambda match: f"\\u{ord(match[0]):04x}", as_json),  # Go
        json.dumps(as_json)[1:-1],
        json.dumps(secret, ensure_ascii=False)[1:-1],
        repr(secret)[1:-1],
        repr(secret + '"')[1:-2],  # inside a string that has both kinds of quote
        repr(data)[2:-1],
        html.escape(secret),
        html.escape(secret, quote=False),
        *in_urls,
        *(re.sub("%..", lambda match: match[0].lower(), spelling) for spelling in in_urls),
    }


def _encode_base64(secret: str) -> Iterator[str]:
    """Yield the base64 characters that `secret` alone determines, at each of its three alignments in a longer input."""
    data = secret.encode(errors="replace")
    for offset, first_index in enumerate((0, 2, 3)):
        encoded = base64.b64encode(bytes(offset) + data).decode().rstrip("=")
        # The last character also depends on the next byte, unless the input ends there.
        for spelling in (encoded[first_index:], encoded[first_index : (offset + len(data)) * 4 // 3]):
            yield from (spelling, spelling.translate(_URL_SAFE_ALPHABET), quote(spelling, safe=""))


def _get_multiline_fragments(lines: list[str]) -> Iterator[str]:
    """Yield a multi-line secret, and what a partial read can show of it besides its distinctive lines."""
    yield "".join(lines)
    for pair in pairwise(lines):  # a short line, such as a key's last, is recognised by its neighbour
        if len("".join(pair)) >= _FRAGMENT_LENGTH and sum(map(_is_distinctive, pair)) == 1:
            yield "".join(pair)
    for run in _BASE64_RUN.findall("\n".join(lines)):  # a value without its key, or a line that was cut
        for start in range(0, len(run), _FRAGMENT_LENGTH):
            fragment = run[: start + _FRAGMENT_LENGTH][-_FRAGMENT_LENGTH:]
            if len(set(fragment)) >= 8 and len(re.findall("[A-Z0-9]", fragment)) >= 4:  # unlike words and paths
                yield fragment


def _is_distinctive(line: str) -> bool:
    """Whether a line of a multi-line secret is masked wherever it occurs."""
    alphanumerics = "".join(filter(str.isalnum, line))
    is_long_enough = len(line) >= _MIN_LINE_LENGTH or (len(alphanumerics) >= 6 and not alphanumerics.isalpha())
    return is_long_enough and len(alphanumerics) >= MIN_SECRET_LENGTH and not _STRUCTURAL_LINE.fullmatch(line)


def _blank_layout(text: str) -> str:
    """Replace white space, its escape sequences and backslashes with spaces, keeping every offset."""
    for layout in ("\\n", "\\r", "\\t", "\\", "\n", "\r", "\t"):
        text = text.replace(layout, " " * len(layout))
    return text


def _remove_layout(text: str) -> str:
    return _blank_layout(text).replace(" ", "")


def _restore_offsets(blanked: str, compact_spans: list[Span]) -> Iterator[Span]:
    """Convert sorted, disjoint spans in `blanked` without its spaces to spans in `blanked`."""
    position = compact_position = 0

    def advance_to(compact_offset: int) -> int:
        nonlocal position, compact_position
        remaining, compact_position = compact_offset - compact_position, compact_offset
        while remaining:
            position, remaining = position + remaining, blanked.count(" ", position, position + remaining)
        return position

    for start, end in compact_spans:
        yield advance_to(start + 1) - 1, advance_to(end)
