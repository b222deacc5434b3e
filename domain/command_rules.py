"""Matching commands against the pattern of a `run_command` rule: narrowly to allow, and broadly to deny."""

import glob
import re
import shlex
from fnmatch import fnmatchcase

from taskloom.domain.shell_commands import Command, Words, get_program_name
from taskloom.domain.shell_words import LITERAL_WORD, UNKNOWN, WILDCARD, is_literal, parse_rule_word

_PATTERN = re.compile(rf"(?:{LITERAL_WORD.pattern}[ \t]*+)++", re.DOTALL)


def parse_command_pattern(pattern: str) -> Words:
    """The words of `pattern`. Raises ValueError unless it is one command."""
    if not _PATTERN.fullmatch(pattern):
        raise ValueError(
            "must hold one command, with balanced quotes and no unquoted ; & | < > ( ) $ or `. "
            "Write a rule for each command of a line"
        )
    words = tuple(parse_rule_word(word) for word in LITERAL_WORD.findall(pattern))
    if words[0].endswith(f":{WILDCARD}"):
        raise ValueError("has `:*` after its program. Write ` *` for any arguments")
    if re.match(r"\w+=", words[0]):
        raise ValueError("begins with a variable assignment. Begin it with the program")
    return (*words, WILDCARD) if len(words) == 1 and words[0].endswith(WILDCARD) else words


def build_command_pattern(words: Words) -> str | None:
    """The pattern that matches only `words`. None if the shell would expand one of them."""
    if not all(map(is_literal, words)):
        return None
    return " ".join(map(_quote_word, words))


def allows_command(pattern: Words, words: Words) -> bool:
    """Whether `pattern` matches `words`. A `*` alone matches any number of words, and any other stays in its word."""
    positions = _skip_wildcards(pattern, {0})
    for word in words:
        advanced = set()
        for position in positions - {len(pattern)}:
            if pattern[position] == WILDCARD:
                advanced.add(position)
            elif _allows_word(pattern[position], word):
                advanced.add(position + 1)
        if not (positions := _skip_wildcards(pattern, advanced)):
            return False
    return len(pattern) in positions


def denies_command(pattern: Words, command: Command) -> bool:
    """Whether `command` may be one that `pattern` matches.

    The program's directory is ignored, options may come between the pattern's words, an option of the pattern may
    come anywhere, and an expansion may have any value.
    """
    positions: set[int] = set()
    previous = ""
    for index, word in enumerate(command.words):
        advanced = set()
        if index in command.program_indexes:
            name, expected_name = get_program_name(word), get_program_name(pattern[0])
            if not is_literal(name) and not name.strip(UNKNOWN):
                return True
            if pattern[0] == WILDCARD:
                advanced.add(0)
            elif _may_name_program(pattern[0], expected_name, word):
                advanced.add(1)
        for position in positions:
            if position == len(pattern):
                if WILDCARD in pattern[-1]:
                    return True
                continue
            expected = pattern[position]
            if expected == WILDCARD or "-" in (expected[:1], word[:1], previous[:1]):
                advanced.add(position)
            if _may_equal(expected, word):
                advanced.add(position + 1)
        positions, previous = _skip_wildcards(pattern, advanced), word
    return len(pattern) in positions


def _quote_word(word: str) -> str:
    if word == "~" or word.startswith("~/"):
        return word[:2] + (shlex.quote(word[2:]) if word[2:] else "")
    return shlex.quote(word)


def _skip_wildcards(pattern: Words, positions: set[int]) -> set[int]:
    """`positions` in `pattern`, and those that follow when a `*` matches no word."""
    for position in list(positions):
        while position < len(pattern) and pattern[position] == WILDCARD:
            position += 1
            positions.add(position)
    return positions


def _allows_word(pattern_word: str, word: str) -> bool:
    if WILDCARD not in pattern_word:
        return word == pattern_word
    has_added_parent = word.split("/").count("..") > pattern_word.split("/").count("..")
    return UNKNOWN not in word and not has_added_parent and _matches_word(pattern_word, word)


def _may_name_program(pattern_word: str, pattern_name: str, word: str) -> bool:
    prefix, expansion, _ = word.partition(UNKNOWN)
    if expansion and _may_equal(pattern_name, get_program_name(prefix)):  # the expansion may begin with a blank
        return True
    if pattern_name == WILDCARD:  # every program of one directory
        return _may_equal(pattern_word.removeprefix("./"), word.removeprefix("./"))
    return _may_equal(pattern_name.casefold(), get_program_name(word).casefold())


def _may_equal(pattern_word: str, word: str) -> bool:
    return _matches_word(pattern_word, word) or (not is_literal(word) and _matches_word(word, pattern_word))


def _matches_word(pattern_word: str, word: str) -> bool:
    if is_literal(pattern_word):
        return pattern_word == word
    return fnmatchcase(word, "*".join(map(glob.escape, re.split(f"[{WILDCARD}{UNKNOWN}]", pattern_word))))
