"""Loading a user's file of tools."""

import pytest

from taskloom.client import TaskloomError
from taskloom.tools.registry import ToolRegistry


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("import os\nimport nonesuch", "ModuleNotFoundError, line 2"),
        ("def broken(:", "line 1"),
        ("def plain(): ...", "has no tools"),
        ("from taskloom.agent import tool\n@tool\ndef ask_user(): ...", "Two tools are named ask_user"),
    ],
)
def test_a_broken_tool_file_gets_one_line(tmp_path, source, cause):
    (tmp_path / "tools.py").write_text(source)
    with pytest.raises(TaskloomError, match=cause):
        ToolRegistry([tmp_path / "tools.py"])
