"""Removing the quotes from one shell word, and marking the parts that the shell would expand."""

import re

WILDCARD = "\0"  # replaces an unquoted `*`, `?` or `[...]`
UNKNOWN = "\1"  # replaces a brace expansion, a variable or a substitution

# A word with no variable or substitution. In double quotes, a `$` before one of `"|)/` or a space is literal.
LITERAL_WORD = re.compile(
    r"""(?:[^\s|&;()<>$`'"\\]|\\[^\n]|'[^']*+'|"(?:[^"\\$`]|\\.|\$(?=["|)/ ]))*+")++""", re.DOTALL
)
_SEGMENT = re.compile(
    r"""'(?P<single>[^']*+)'|"(?P<double>(?:[^"\\]|\\.)*+)"|\\(?P<escaped>.)|(?P<unquoted>[^'"\\]++|.)""", re.DOTALL
)
_DOUBLE_QUOTED_ESCAPE = re.compile(r"""\\(?:\n|([$`"\\]))""")
_QUOTED = "_"  # stands for each quoted character in a mask


def parse_rule_word(source: str) -> str:
    """The text of the word `source` of a rule, in which only an unquoted `*` is a wildcard."""
    return _mark_wildcards(*_remove_quotes(source), "*")


def parse_command_word(source: str) -> str:
    """The text of the word `source` of a command, with `WILDCARD` and `UNKNOWN` in place of what the shell expands."""
    text, mask = _remove_quotes(source)
    for opening, closing, marker in (("{", "}", UNKNOWN), ("[", "]", WILDCARD)):
        start, end = mask.find(opening), mask.rfind(closing) + 1
        inner_mask = mask[start:end] if start >= 0 else ""
        if inner_mask and (opening == "[" or "," in inner_mask or ".." in inner_mask):
            # The range between two bracket expressions may hide path components.
            replacement = UNKNOWN if "/" in text[start:end] or UNKNOWN in text[start:end] else marker
            text, mask = text[:start] + replacement + text[end:], mask[:start] + _QUOTED + mask[end:]
    return _mark_wildcards(text, mask, "*?")


def is_literal(word: str) -> bool:
    """Whether the shell passes the parsed `word` on as it is."""
    return WILDCARD not in word and UNKNOWN not in word


def _remove_quotes(source: str) -> tuple[str, str]:
    """The text, and a mask of equal length in which only the unquoted characters are kept."""
    texts, masks = [], []
    for segment in _SEGMENT.finditer(source):
        kind = segment.lastgroup or 0
        text = _DOUBLE_QUOTED_ESCAPE.sub(r"\1", segment[kind]) if kind == "double" else segment[kind]
        texts.append(text)
        masks.append(text if kind == "unquoted" else _QUOTED * len(text))
    text, mask = "".join(texts), "".join(masks)
    if text.startswith("~") and not source.startswith("~"):  # a quoted tilde names a file, not the home directory
        return f"./{text}", f"./{mask}"
    return text, mask


def _mark_wildcards(text: str, mask: str, wildcard_characters: str) -> str:
    return "".join(
        WILDCARD if masked in wildcard_characters else character for character, masked in zip(text, mask, strict=True)
    )
