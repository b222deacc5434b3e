"""Searching a text for many literal strings, in time linear in the text."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

type Span = tuple[int, int]

_BLOCK_LENGTH = 8
_MIN_INDEXED_LENGTH = 2 * _BLOCK_LENGTH - 1  # an occurrence this long contains an aligned block of the text
_MIN_INDEXED_COUNT = 32  # for fewer literals, one `str.find` each is faster than the index


class LiteralSearch:
    """`re` would try every alternative at every position. This runs `str.find` only for literals that may occur."""

    def __init__(self, literals: Iterable[str]) -> None:
        self._unindexed = set(filter(None, literals))
        self._literals_by_block: defaultdict[str, list[str]] = defaultdict(list)
        long_literals = {literal for literal in self._unindexed if len(literal) >= _MIN_INDEXED_LENGTH}
        if len(long_literals) >= _MIN_INDEXED_COUNT:
            self._unindexed -= long_literals
            for literal in long_literals:
                tail = literal[-_MIN_INDEXED_LENGTH:]  # literals share a prefix more often than a suffix
                for offset in range(_BLOCK_LENGTH):
                    self._literals_by_block[tail[offset : offset + _BLOCK_LENGTH]].append(literal)

    def find_spans(self, text: str) -> list[Span]:
        """Return the sorted, disjoint spans that the literals cover."""
        candidates = set(self._unindexed)
        if self._literals_by_block:
            blocks = (text[start : start + _BLOCK_LENGTH] for start in range(0, len(text), _BLOCK_LENGTH))
            for block in set(filter(self._literals_by_block.__contains__, blocks)):
                candidates.update(self._literals_by_block[block])
        return merge_spans(span for literal in candidates if literal in text for span in _find_literal(text, literal))


def merge_spans(spans: Iterable[Span]) -> list[Span]:
    """Sort `spans` and join those that overlap. Adjacent spans stay separate."""
    merged: list[Span] = []
    for start, end in sorted(spans):
        if merged and start < merged[-1][1]:
            merged[-1] = merged[-1][0], max(end, merged[-1][1])
        else:
            merged.append((start, end))
    return merged


def _find_literal(text: str, literal: str) -> Iterator[Span]:
    # A step of one character would be quadratic for a periodic literal such as "aaaa".
    length, step = len(literal), (len(literal) + 1) // 2
    match_start = text.find(literal)
    while match_start >= 0:
        start, end = match_start, match_start + length
        while 0 <= (match_start := text.find(literal, match_start + step)) < end:
            end = match_start + length
        yield start, end
