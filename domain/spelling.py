"""Recognising a misspelling of a known name."""

import re
from collections.abc import Iterable

_MIN_LENGTH_FOR_ONE_EDIT = 4  # any short word is one edit from another


def find_near_miss(name: str, known_names: Iterable[str], two_edits_from_length: int | None = None) -> str | None:
    """Return the known name that differs from `name` only in case, punctuation and at most one edit.

    An edit is an insertion, deletion, substitution or transposition. Known names of at least
    `two_edits_from_length` characters allow two.
    """
    normalized = _normalize_name(name)
    candidates = {_normalize_name(known): known for known in sorted(known_names)}
    for max_edits, min_length in enumerate((0, _MIN_LENGTH_FOR_ONE_EDIT, two_edits_from_length)):
        for candidate, known in candidates.items():
            if min_length is not None and len(candidate) >= min_length and _is_within(normalized, candidate, max_edits):
                return known
    return None


def _normalize_name(name: str) -> str:
    return re.sub(r"[\W_]", "", name.lower())


def _is_within(first: str, second: str, max_edits: int) -> bool:
    if first == second:
        return True
    if max_edits == 0 or abs(len(first) - len(second)) > max_edits:
        return False
    while first[:1] == second[:1]:
        first, second = first[1:], second[1:]
    remainders = [(first[1:], second), (first, second[1:]), (first[1:], second[1:])]
    if first[:2] == second[:2][::-1]:
        remainders.append((first[2:], second[2:]))
    return any(_is_within(*remainder, max_edits - 1) for remainder in remainders)
