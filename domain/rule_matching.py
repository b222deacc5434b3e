"""Whether rules match a call, and the narrowest rule that would."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import assert_never

from taskloom.domain.agent_permissions import covers_domain
from taskloom.domain.command_rules import allows_command, build_command_pattern, denies_command, parse_command_pattern
from taskloom.domain.path_rules import ResolvedPath, allows_path, build_path_pattern, denies_path
from taskloom.domain.rules import Rule, parse_rule, takes_pattern
from taskloom.domain.shell_commands import Words, find_commands, parse_simple_commands
from taskloom.domain.shell_words import WILDCARD


@dataclass(frozen=True)
class CommandTarget:
    line: str


@dataclass(frozen=True)
class PathTarget:
    resolved: ResolvedPath
    unresolved: ResolvedPath | None = None  # with its symlinks kept, if that is in the workspace; only `deny` uses it
    is_write: bool = False


@dataclass(frozen=True)
class DomainTarget:
    domain: str


type CallTarget = CommandTarget | PathTarget | DomainTarget


def find_deny_rule(rules: Sequence[Rule], target: CallTarget | None) -> Rule | None:
    """The first of `rules`, which all cover the call's tool, that matches `target`."""
    commands = list(find_commands(target.line)) if rules and isinstance(target, CommandTarget) else []
    for rule in rules:
        if rule.pattern is None:
            return rule
        match target:
            case CommandTarget():
                pattern = parse_command_pattern(rule.pattern)
                is_match = set(pattern) == {WILDCARD}  # also matches a line without commands, such as `> file`
                is_match = is_match or any(denies_command(pattern, command) for command in commands)
            case PathTarget(resolved, unresolved):
                is_match = any(denies_path(rule.pattern, path) for path in (resolved, unresolved) if path)
            case DomainTarget(domain):
                is_match = covers_domain(rule.pattern, domain)
            case None:
                is_match = True  # a call that could not be described must not pass a pattern unchecked
            case _:
                assert_never(target)
        if is_match:
            return rule
    return None


def is_allowed(rules: Sequence[Rule], target: CallTarget | None, *, is_hidden_path: bool) -> bool:
    """Whether `rules`, which all cover the call's tool, match `target`. Only a pattern matches a hidden path."""
    if isinstance(target, CommandTarget):
        return bool(rules) and _list_unallowed_commands(rules, target) == []
    patterns = [rule.pattern for rule in rules if rule.pattern is not None]
    if len(patterns) < len(rules) and not is_hidden_path:
        return True
    if isinstance(target, PathTarget):
        return any(allows_path(each, target.resolved, includes_directory=not target.is_write) for each in patterns)
    return target is not None and any(covers_domain(pattern, target.domain) for pattern in patterns)


def suggest_rule(tool_name: str, target: CallTarget | None, rules: Sequence[Rule]) -> str | None:
    """A valid rule for this one `target` of `tool_name`, or for the one command of it that `rules` do not allow."""
    pattern: str | None
    match target:
        case CommandTarget():
            commands = _list_unallowed_commands(rules, target) or []
            if len(commands) != 1 or (pattern := build_command_pattern(commands[0])) is None:
                return None
        case PathTarget():
            tool_name, pattern = "write_file" if target.is_write else tool_name, build_path_pattern(target.resolved)
        case DomainTarget():
            pattern = target.domain
        case None if takes_pattern(tool_name):
            return None
        case None:
            pattern = None
        case _:
            assert_never(target)
    try:
        return str(parse_rule(str(Rule(tool_name, pattern))))
    except ValueError:
        return None


def _list_unallowed_commands(rules: Sequence[Rule], target: CommandTarget) -> list[Words] | None:
    """None if the line has anything that no rule can allow."""
    commands = parse_simple_commands(target.line)
    if commands is None:
        return None
    patterns = [parse_command_pattern(rule.pattern or "*") for rule in rules]
    return [words for words in dict.fromkeys(commands) if not any(allows_command(each, words) for each in patterns)]
