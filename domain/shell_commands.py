"""Finding the commands in a command line, with tree-sitter's bash grammar.

The grammar and bash disagree on some lines. So `parse_simple_commands` checks the source text of every token and of
every gap between tokens, and `find_commands` also searches the text wherever the tree may have missed a command.
"""

import codecs
import functools
import itertools
import re
from collections.abc import Iterator
from dataclasses import dataclass

lazy import tree_sitter_bash
lazy from tree_sitter import Language, Node, Parser

from taskloom.domain.shell_words import LITERAL_WORD, UNKNOWN, is_literal, parse_command_word

type Words = tuple[str, ...]  # each as `parse_command_word` returns it

_MAX_NESTED_SHELLS = 4
_MAX_PROGRAMS = 100  # in one command, each of which is searched for a command line
_SIMPLE_CONTAINERS = {"program", "list", "pipeline", "subshell", "redirected_statement"}
_SIMPLE_OPERATORS = {";", "&", "&&", "||", "|", "|&", "(", ")"}
_SIMPLE_REDIRECTION = re.compile(r"[12]?>&[12]|(?:[12]?>>?|&>>?|<) ?/dev/null")
_BLANKS = re.compile(r"(?:[ \t](?:\\\n)*)*+")
_BLANK_LINES = re.compile(r"(?:[ \t\n](?:\\\n)*)*+")
_AMBIGUOUS_CHARACTERS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f\ud800-\udfff]")
# These assign variables or evaluate their arguments, and an array subscript there can hold a substitution.
_EVALUATING_PROGRAMS = {
    "alias", "builtin", "command", "compgen", "coproc", "declare", "enable", "eval", "exec", "export", "fc", "getopts",
    "hash", "jobs", "let", "local", "mapfile", "read", "readarray", "readonly", "set", "shopt", "time", "trap",
    "typeset", "unset",
}  # fmt: skip
_VARIABLE_OPTIONS = {"printf": "v", "test": "v", "[": "v", "wait": "p"}  # the option that takes a variable's name
_KEYWORDS = {
    "!", "{", "}", "[[", "]]", "case", "do", "done", "elif", "else", "esac", "fi", "for", "function", "if", "in",
    "select", "then", "until", "while",
}  # fmt: skip
# These run the command that their arguments name.
_WRAPPERS = {
    "builtin", "busybox", "command", "coproc", "doas", "env", "exec", "ionice", "nice", "nohup", "npx", "parallel",
    "setsid", "stdbuf", "strace", "sudo", "taskset", "time", "timeout", "uvx", "watch", "xargs", *_KEYWORDS,
}  # fmt: skip
# So do these, after this subcommand.
_RUNNERS = {
    ("bundle", "exec"), ("conda", "run"), ("npm", "exec"), ("pipenv", "run"), ("pnpm", "exec"), ("poetry", "run"),
    ("uv", "run"),
}  # fmt: skip
_FIND_ACTIONS = {"-exec", "-execdir", "-ok", "-okdir"}
_SHELLS = {"ash", "bash", "dash", "ksh", "sh", "su", "zsh"}
_COMMAND_NODES = {"command", "declaration_command", "unset_command"}
_HERE_DOCUMENT_NODES = {"heredoc_redirect", "herestring_redirect"}
_EXPANSION_NODES = {
    "simple_expansion", "expansion", "command_substitution", "process_substitution", "arithmetic_expansion",
}  # fmt: skip
# A `#` after an escaped blank, a named descriptor, and a `>&` whose target bash expands twice.
_MISPARSED_TEXT = re.compile(r"\\[ \t]#|\w\}[<>]|>&[ \t]*+[^\d-]")
_WORD_CONTAINERS = {"command_name", "concatenation", "string", "translated_string"}


@dataclass(frozen=True)
class Command:
    words: Words
    program_indexes: frozenset[int]  # of the words that may name a program: the first, and any that it would run


class _NotSimpleError(Exception):
    pass


def parse_simple_commands(line: str) -> list[Words] | None:
    """The commands of `line`, or None unless it is certain that bash would run those and do nothing else.

    So `line` has no redirection to a file, substitution, variable, assignment or control structure.
    """
    if _AMBIGUOUS_CHARACTERS.search(line):
        return None
    source = line.encode()
    try:
        commands = _group_tokens(source, _list_tokens(_parse(source)))
    except _NotSimpleError:
        return None
    return commands if commands and all(map(_is_simple_command, commands)) else None


def find_commands(line: str, depth: int = 0) -> Iterator[Command]:
    """Every command that `line` may run, at any nesting level, including the arguments of `eval` and `sh -c`."""
    if depth > _MAX_NESTED_SHELLS:
        yield Command((UNKNOWN,), frozenset({0}))
        return
    for words in dict.fromkeys(_find_word_lists(line)):
        command = Command(words, frozenset(_find_program_indexes(words)))
        yield command
        for nested_line in dict.fromkeys(_list_nested_lines(command)):
            yield from find_commands(nested_line, depth + 1)


def get_program_name(word: str) -> str:
    """`word` without its directory."""
    return word.rpartition("/")[2]


@functools.cache
def _load_language() -> Language:
    return Language(tree_sitter_bash.language())


def _parse(source: bytes) -> Node:
    return Parser(_load_language()).parse(source).root_node


def _get_text(node: Node) -> str:
    return (node.text or b"").decode(errors="replace")


def _list_tokens(root: Node) -> Iterator[Node]:
    """The words, redirections, operators and comments below `root`, in source order."""
    if root.has_error:
        raise _NotSimpleError
    stack = [root]
    while stack:
        node = stack.pop()
        if node.type in _SIMPLE_CONTAINERS:
            stack.extend(reversed(node.children))
        elif node.type == "command":
            yield from node.children
        elif node.type in _SIMPLE_OPERATORS or node.type in ("comment", "file_redirect"):
            yield node
        else:
            raise _NotSimpleError


def _group_tokens(source: bytes, tokens: Iterator[Node]) -> list[Words]:
    commands: list[list[str]] = []
    offset, previous_text, is_in_command = 0, "", False
    for token in tokens:
        gap, text = source[offset : token.start_byte].decode(errors="replace"), _get_text(token)
        is_valid = bool(_BLANK_LINES.fullmatch(gap))
        is_in_command = is_in_command and bool(_BLANKS.fullmatch(gap))
        if token.type in _SIMPLE_OPERATORS:
            # Adjacent operators may be one token for bash, as `((` is.
            is_valid &= bool(gap) or previous_text not in _SIMPLE_OPERATORS or previous_text == ")"
            is_in_command = False
        elif token.type == "comment":
            is_valid &= (bool(gap) or offset == 0) and text.startswith("#") and "\n" not in text
        elif token.type == "file_redirect":
            # Without a gap, the word before it may be a descriptor, or `{name}`, which assigns a variable.
            is_valid &= bool(_SIMPLE_REDIRECTION.fullmatch(text)) and (bool(gap) or previous_text[-1:].isalpha())
        else:
            is_valid &= bool(LITERAL_WORD.fullmatch(text)) and not text.startswith("#")
            if token.type == "command_name":
                is_valid &= not is_in_command and (bool(gap) or offset == 0 or previous_text in _SIMPLE_OPERATORS)
                commands.append([])
                is_in_command = True
            else:
                is_valid &= is_in_command and bool(gap)
            if is_valid:
                commands[-1].append(parse_command_word(text))
        if not is_valid:
            raise _NotSimpleError
        offset, previous_text = token.end_byte, text
    if not _BLANK_LINES.fullmatch(source[offset:].decode(errors="replace")):
        raise _NotSimpleError
    return [tuple(words) for words in commands]


def _is_simple_command(words: Words) -> bool:
    program, *arguments = words
    if not is_literal(program) or not program or {"=", "["} & set(program):
        return False
    if program in _EVALUATING_PROGRAMS or program in _KEYWORDS:
        return False
    if option := _VARIABLE_OPTIONS.get(program):
        return all(is_literal(word) and not (word.startswith("-") and option in word) for word in arguments)
    return True


def _find_word_lists(line: str) -> Iterator[Words]:
    # The grammar takes a line continuation for a blank, and bash removes it, except in a comment.
    for variant in dict.fromkeys((line, line.replace("\\\n", ""))):
        root = _parse(variant.encode(errors="replace"))
        needs_text_search = root.has_error or bool(_MISPARSED_TEXT.search(variant))
        stack = [root]
        while stack:
            node = stack.pop()
            needs_text_search = needs_text_search or _may_hide_command(node)
            if node.type in _COMMAND_NODES and (words := _get_words(node)):
                yield words
            here_documents = [child for child in node.children if child.type in _HERE_DOCUMENT_NODES]
            if here_documents and _ends_with_shell(node):
                for redirect in here_documents:
                    yield from _search_text(_get_text(redirect).removeprefix("<<<"))
            if not _is_quoted_here_document(node):
                stack.extend(node.children)
            else:
                stack.extend(child for child in node.children if child.type != "heredoc_body")
        if needs_text_search:
            yield from _search_text(variant)


def _is_quoted_here_document(node: Node) -> bool:
    return node.type == "heredoc_redirect" and any(
        child.type == "heredoc_start" and re.search(r"""['"\\]""", _get_text(child)) for child in node.children
    )


def _ends_with_shell(statement: Node) -> bool:
    """Whether the last command of `statement`, which gets its redirections, starts a shell."""
    node: Node | None = statement
    while node and node.type not in _COMMAND_NODES:
        node = node.child_by_field_name("body") or next(reversed(node.named_children), None)
    words = _get_words(node) if node else ()
    return any(get_program_name(words[index]) in _SHELLS for index in _find_program_indexes(words))


def _may_hide_command(node: Node) -> bool:
    """Whether `node` has a form in which the grammar is known to miss a command or some of its words."""
    match node.type:
        case "file_redirect":
            return len(node.children_by_field_name("destination")) > 1
        case "heredoc_redirect":
            return bool(node.children_by_field_name("argument"))
        case "command_substitution":
            return _get_text(node.children[0]).endswith("`") and bool(re.search(r"\\[`$\\]|`\s*`", _get_text(node)))
        case "word" | "regex" | "extglob_pattern":
            return bool(re.search(r"[\n`]|[$<>]\(", _get_text(node)))
        case "heredoc_body" | "heredoc_content":
            text = _get_text(node)
            return "`" in text or ("$(" in text and not node.children)
        case "command":
            source, start = node.text or b"", node.start_byte
            pairs = itertools.pairwise(node.children)
            gaps = (source[left.end_byte - start : right.start_byte - start] for left, right in pairs)
            return any(b"\n" in gap.replace(b"\\\n", b"") for gap in gaps)
    return False


def _search_text(line: str) -> Iterator[Words]:
    """Split `line` at every operator, quoted or not."""
    without_redirections = re.sub(r"(?:\{\w++\}|(?<!\d)\d*+&?)[<>]{1,3}[&|-]?[ \t]*+[^\s;&|()<>`]++", " ", line)
    for part in re.split(r"[;&|\n()`]", without_redirections):
        if words := tuple(re.findall(r"[^\s{},]+", re.sub(r"""\$?['"]|\\""", "", part))):
            yield words


def _get_words(command: Node) -> Words:
    sources: list[str] = []
    previous_end = -1
    for child in command.children:
        if child.type.endswith("_redirect") or (child.type == "variable_assignment" and not sources):
            continue
        if child.start_byte == previous_end:  # one word for bash
            sources[-1] += _get_word_source(child)
        else:
            sources.append(_get_word_source(child))
        previous_end = child.end_byte
    return tuple(map(parse_command_word, sources))


def _get_word_source(node: Node) -> str:
    """The source text of `node`, with `UNKNOWN` in place of each expansion."""
    if node.type in _EXPANSION_NODES:
        return UNKNOWN
    if node.type == "ansi_c_string":
        try:
            text = codecs.decode(_get_text(node)[2:-1].encode("ascii"), "unicode_escape")
        except UnicodeError:
            return UNKNOWN
        return "'" + text.partition("\0")[0].replace("'", "'\\''") + "'"
    if node.type == "$" and node.next_sibling and node.next_sibling.type == "string":
        return ""
    if node.type not in _WORD_CONTAINERS:
        return _get_text(node)
    source, parts, offset = node.text or b"", [], 0
    for child in node.children:
        parts += [source[offset : child.start_byte - node.start_byte].decode(errors="replace"), _get_word_source(child)]
        offset = child.end_byte - node.start_byte
    return "".join(parts)


def _find_program_indexes(words: Words) -> Iterator[int]:
    """After a wrapper, the program follows its options, their values, numbers and assignments."""
    expects_program, has_find, previous, name = True, False, "", ""
    for index, word in enumerate(words):
        if (previous, word) in (("command", "-v"), ("command", "-V")):
            expects_program = False
        elif has_find and previous in _FIND_ACTIONS:
            expects_program = True
        elif (name, word) in _RUNNERS:
            expects_program, previous = True, word
            continue
        if expects_program and not word.startswith("-") and not re.match(r"\w+\+?=", word):
            name = get_program_name(word)
            may_be_option_value = previous.startswith("-") and previous not in _FIND_ACTIONS
            if is_literal(word) or not may_be_option_value:
                yield index
            has_find = has_find or name == "find"
            expects_program = name in _WRAPPERS or may_be_option_value or word[:1].isdigit()
        previous = word


def _list_nested_lines(command: Command) -> Iterator[str]:
    """The command lines that `command` passes to a shell."""
    words = command.words
    if len(command.program_indexes) > _MAX_PROGRAMS:
        yield _restore_expansions(UNKNOWN)
        return
    for index in sorted(command.program_indexes):
        name = get_program_name(words[index])
        if name in ("eval", "trap"):
            yield _restore_expansions(" ".join(words[index + 1 :]))
            return
        if index and " " in words[index] and {"env", "parallel", "watch"} & set(words[:index]):
            yield _restore_expansions(words[index])
        if name in _SHELLS:
            after_option = itertools.dropwhile(lambda word: not re.fullmatch(r"-[a-bd-z]*c[a-z]*", word), words[index:])
            yield _restore_expansions(next((word for word in after_option if not word.startswith("-")), ""))


def _restore_expansions(text: str) -> str:
    return re.sub(r"[\0\1]", "${x}", text)
