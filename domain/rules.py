"""The syntax of `allow` and `deny` rules: `TOOL`, which may be a glob, or `TOOL(PATTERN)`."""

import functools
import re
from collections.abc import Iterable
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from taskloom.domain.base import truncate_text
from taskloom.domain.errors import InvalidInput
lazy from taskloom.domain.builtin_tools import BUILTIN_TOOL_NAMES
lazy from taskloom.domain.command_rules import parse_command_pattern
lazy from taskloom.domain.path_rules import validate_path_pattern
lazy from taskloom.domain.spelling import find_near_miss
lazy from taskloom.domain.urls import normalize_domain

type PatternKind = Literal["command", "path", "domain"]

MAX_RULES = 500
MAX_RULE_CHARS = 1000
UNRESTRICTED_TOOLS = ("finish_task", "fail_task")  # a task must be able to end

_RULE = re.compile(r"(?P<tool>[A-Za-z0-9_*?-]{1,100})\s*(?:\((?P<pattern>.*)\))?")
_DOMAIN_PATTERN = re.compile(r"(?:https?://)?(?:\*\.)?(?P<host>\*|\[[0-9a-f:.]+\]|[\w.-]+)(?::\d+)?(?:/\**)?", re.I)
_COVERED_TOOLS = {"write_file": ("edit_file",), "read_file": ("search_files", "list_files", "attach_file")}
_PATTERN_KINDS: dict[str, PatternKind] = {
    "run_command": "command",
    "fetch_url": "domain",
    **{name: "path" for tool, covered in _COVERED_TOOLS.items() for name in (tool, *covered)},
}


@dataclass(frozen=True)
class Rule:
    tool: str  # a name or a glob, in lower case
    pattern: str | None = None

    def __str__(self) -> str:
        return self.tool if self.pattern is None else f"{self.tool}({self.pattern})"

    def covers_tool(self, tool_name: str) -> bool:
        """Whether the rule applies to calls of `tool_name`."""
        name = tool_name.lower()
        is_named = fnmatchcase(name, self.tool) or name in _COVERED_TOOLS.get(self.tool, ())
        return is_named and name not in UNRESTRICTED_TOOLS


@functools.lru_cache(maxsize=4096)
def parse_rule(text: str) -> Rule:
    """Parse the rule `text`. Raises ValueError, whose message quotes `text` and names the fix."""
    try:
        return _parse_stripped_rule(text.strip())
    except ValueError as error:
        raise ValueError(f"the rule {truncate_text(text, 80)!r} {error}") from None


def _parse_stripped_rule(text: str) -> Rule:
    if len(text) > MAX_RULE_CHARS:
        raise ValueError(f"is over the limit of {MAX_RULE_CHARS:,} characters")
    if not (text.replace("\t", " ").isprintable() and (match := _RULE.fullmatch(text))):
        raise ValueError("is malformed. Write TOOL or TOOL(PATTERN) on one line, such as run_command(pytest *)")
    tool = match["tool"].lower()
    if tool in UNRESTRICTED_TOOLS:
        raise ValueError(f"has no effect: every task may call {tool}. Remove it")
    if match["pattern"] is None:
        return Rule(tool)
    if tool not in _PATTERN_KINDS:
        raise ValueError(f"has a pattern, which only these tools take: {', '.join(_PATTERN_KINDS)}")
    if not (pattern := match["pattern"].strip()):
        raise ValueError(f"has an empty pattern. Write {tool} alone for every call")
    match _PATTERN_KINDS[tool]:
        case "command":
            parse_command_pattern(pattern)
        case "path":
            if pattern.count("(") != pattern.count(")") or re.search(r"\)[,;\s]+\w+\(", pattern):
                raise ValueError("has unbalanced parentheses. Give each rule as a separate item")
            validate_path_pattern(pattern)
        case "domain":
            domain = _DOMAIN_PATTERN.fullmatch(pattern)
            if not (domain and (domain["host"] == "*" or normalize_domain(domain["host"]).strip("."))):
                raise ValueError("must hold a domain without a path, such as fetch_url(docs.python.org)")
    return Rule(tool, pattern)


def takes_pattern(tool_name: str) -> bool:
    """Whether a rule for `tool_name` may have a pattern."""
    return tool_name in _PATTERN_KINDS


def _normalize_rules(texts: list[str]) -> list[str]:
    return list(dict.fromkeys(str(parse_rule(text)) for text in texts))


RuleList = Annotated[list[str], Field(max_length=MAX_RULES), AfterValidator(_normalize_rules)]


def check_rule_tools(*rule_lists: Iterable[str]) -> None:
    """Reject a rule in `rule_lists` that misspells a built-in tool. Any other name may be the user's own tool."""
    for rule in (parse_rule(text) for rules in rule_lists for text in rules):
        is_unknown = rule.tool not in BUILTIN_TOOL_NAMES and rule.pattern is None and not set(rule.tool) & set("*?")
        if is_unknown and (builtin_name := find_near_miss(rule.tool, BUILTIN_TOOL_NAMES)):
            raise InvalidInput(
                f"The rule {rule.tool!r} names no built-in tool. Did you mean {builtin_name!r}? "
                f"If it is a tool of your own, write it as the glob {rule.tool + '*'!r}."
            )


@dataclass(frozen=True)
class Rules:
    """The rules that apply to one task: its own and its agent's."""

    allow: tuple[str, ...] = ()
    deny: tuple[str, ...] = ()

    def select_allow(self, tool_name: str) -> list[Rule]:
        """The `allow` rules that apply to `tool_name`."""
        return [rule for rule in map(parse_rule, self.allow) if rule.covers_tool(tool_name)]

    def select_deny(self, tool_name: str) -> list[Rule]:
        """The `deny` rules that apply to `tool_name`."""
        return [rule for rule in map(parse_rule, self.deny) if rule.covers_tool(tool_name)]
