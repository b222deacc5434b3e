"""The documentation matches the commands and settings."""

import re
import shlex
from pathlib import Path
from typing import get_args

import pytest
import typer.main

from taskloom.cli.main import build_app
from taskloom.cli.task_options import MODES, TARGETS
from taskloom.domain.host import ExecutionTarget, PermissionMode
from taskloom.settings import Settings

ROOT = Path(__file__).parents[2]
COMMANDS_PAGE = (ROOT / "docs/commands.md").read_text()
SETTINGS_PAGE = (ROOT / "docs/settings.md").read_text()
SHELL_LINES = [
    (page.name, line)
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    for block in re.findall(r"```(?:sh|bash|console)\n(.*?)```", page.read_text(), re.DOTALL)
    for line in re.findall(r"(?:^|[ (])taskloom ([a-z].*)", re.sub(r"\\\n| # .*|^#.*", "", block, flags=re.M), re.M)
]


def walk_commands(group=None, prefix=""):
    for name, command in (group or typer.main.get_command(build_app())).commands.items():
        if not hasattr(command, "commands") or command.params:
            yield prefix + name, command
        if hasattr(command, "commands"):
            yield from walk_commands(command, f"{name} ")


COMMANDS = dict(walk_commands())


def find_options(text):
    return set(re.findall(r"`(--[a-z-]+)`", text))


def test_every_command_and_option_is_listed():
    shared = COMMANDS_PAGE.partition("### Task options")[2].partition("\n## ")[0]
    links = {"[task options]": find_options(shared), "[limits]": find_options(re.search(r"\| Limits .*", shared)[0])}
    rows = dict(re.findall(r"^\| `([a-z -]*[a-z])[A-Z\[\] ]*` \|[^|]*\|(.*)", COMMANDS_PAGE, re.MULTILINE))
    assert rows.keys() == COMMANDS.keys()
    for name, listed in rows.items():
        if not name.startswith(("schedule", "trigger")):  # their options are on their own pages
            actual = {
                parameter.opts[0]
                for parameter in COMMANDS[name].params
                if parameter.opts[0][0] == "-" and not parameter.hidden
            }
            linked = {option for link, options in links.items() if link in listed for option in options}
            assert find_options(listed) | linked == actual, name


@pytest.mark.parametrize(("page", "line"), SHELL_LINES)
def test_every_example_parses(page, line):
    words = split_command(line)
    name = " ".join(words[:2]) if " ".join(words[:2]) in COMMANDS else words[0]
    COMMANDS[name].make_context(name, words[len(name.split()) :])


def split_command(line):
    """Split `line` into words, up to the first shell operator."""
    lexer = shlex.shlex(line, posix=True, punctuation_chars=True)
    lexer.whitespace_split = True
    words = []
    while (word := lexer.get_token()) is not None and not re.fullmatch("[|&;<>)]+", word):
        words.append(word)
    return words


def test_every_setting_is_listed_with_its_default():
    rows = dict(re.findall(r"^\| `(\w+)` \| (.*?) \|.*\|", SETTINGS_PAGE, re.MULTILINE))
    assert rows.keys() == Settings.model_fields.keys()
    defaults = Settings()
    for name in rows.keys() - {"home"}:
        if rows[name] == "unset":
            assert getattr(defaults, name) in (None, [], {}), name
        else:
            assert getattr(Settings.parse({name: rows[name].strip("`")}), name) == getattr(defaults, name), name


def test_the_example_config_loads_as_windows_saves_it(tmp_path):
    example = re.search(r"```toml\n(.*?)```", SETTINGS_PAGE, re.DOTALL)[1]
    (tmp_path / "config.toml").write_text(example, encoding="utf-8-sig", newline="\r\n")
    settings = Settings.load(home=tmp_path)
    assert (settings.max_concurrent_tasks, settings.model_prices["qwen3:8b"].output) == (8, 0.4)


def test_the_options_offer_every_mode_and_target():
    assert (get_args(PermissionMode), get_args(ExecutionTarget)) == (MODES, TARGETS)
