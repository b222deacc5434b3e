"""The tool names and model names that an agent may have."""

import pytest

from taskloom.domain.agent import normalize_model_name
from taskloom.domain.builtin_tools import BUILTIN_TOOL_NAMES, check_tool_names
from taskloom.domain.errors import InvalidInput
from taskloom.tools.core import finish_task
from taskloom.tools.loading import load_tools
from taskloom.tools.registry import BUILTIN_TOOLS


def test_the_built_in_names_match_the_registry():
    assert {*BUILTIN_TOOLS, finish_task.name, load_tools.name} == BUILTIN_TOOL_NAMES


@pytest.mark.parametrize(
    ("entry", "expected"),
    [("read-file", "read_file"), ("ReadFile", "read_file"), ("read file", "read_file"), ("raed_file", "read_file"),
     ("list_file", "list_files"), ("run_comand", "run_command"), ("fetch.URL", "fetch_url")],
)  # fmt: skip
def test_a_near_miss_of_a_built_in_tool_is_rejected(entry, expected):
    with pytest.raises(InvalidInput, match=f"'{entry}'.*Did you mean '{expected}'"):
        check_tool_names(["write_file", entry])


def test_several_tools_in_one_item_are_rejected():
    with pytest.raises(InvalidInput, match="separate item"):
        check_tool_names(["read_file, write_file"])


def test_other_tool_names_and_globs_are_accepted():
    own_names = ["read_files_from_s3", "send_email", "list_file_types", "read_mail", "fetch_user", "mcp_fs_read_file"]
    check_tool_names([*own_names, *BUILTIN_TOOL_NAMES, " Read_File ", "read_file*", "read_files*", "*", "rea?_file"])


@pytest.mark.parametrize("name", ["--danger", " -m", "a b", "", "gpt;reboot", "$(id)", "gpt\x1b[0m", "gpt\u200b"])
def test_an_invalid_model_name_is_rejected(name):
    with pytest.raises(InvalidInput, match="model"):
        normalize_model_name(name)


@pytest.mark.parametrize(
    "name",
    ["gpt-4.1", "hf.co/x/y:Q4", "@cf/meta/llama", "/models/qwen.gguf", "./qwen.gguf", "~/m/q.gguf", "C:\\m\\q.gguf",
     "claude@20250101", "sonnet[1m]", "accounts/a/models/m#deployments/d"],
)  # fmt: skip
def test_a_providers_model_name_is_accepted(name):
    assert normalize_model_name(f" {name}\n") == name
