"""Parsing `/task` commands."""

import pytest

from taskloom.domain.chat import Command, parse_line
from taskloom.domain.errors import InvalidInput


@pytest.mark.parametrize(
    ("line", "command"),
    [
        ("/task create  two\nlines ", Command("create", text="two\nlines")),
        (" /TASK@my_bot Status `AB12`\r\n", Command("status", "ab12")),
        ("/task reply #ab12: the North", Command("reply", "ab12", "the North")),
        ("/task", Command("help")),
        ("/tasks are fun", None),
        ("see /task list", None),
    ],
)
def test_a_line_is_read_as_people_type_it(line, command):
    assert parse_line(line) == command


@pytest.mark.parametrize(
    "line", ["/task create", "/task reply ab12", "/task cancel", "/task cancel a b", "/task stop a"]
)
def test_a_command_with_the_wrong_words_says_how_to_write_it(line):
    with pytest.raises(InvalidInput, match=r"Write it as|Use one of"):
        parse_line(line)
