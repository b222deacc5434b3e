"""Command rules agree with bash itself on seeded random command lines."""

import itertools
import random

import pytest
from support.random_command_lines import BASH, StandInShell, generate_command_line

from taskloom.domain.permissions import PermissionRequest, decide_permission
from taskloom.domain.rule_matching import CommandTarget
from taskloom.domain.rules import Rules

pytestmark = pytest.mark.skipif(BASH is None, reason="bash is not installed")

LINE_COUNT = 300


def generate_permitted_lines(seed, mode, rules):
    generator = random.Random(seed)
    for _ in range(100 * LINE_COUNT):
        line = generate_command_line(generator)
        request = PermissionRequest(tool_name="run_command", capability="shell", target=CommandTarget(line))
        if decide_permission(request, mode, rules).effect == "allow":
            yield line


@pytest.mark.parametrize("seed", [1, 2])
def test_an_allowed_line_runs_only_allowed_programs_and_writes_no_file(tmp_path, seed):
    shell, rules = StandInShell(tmp_path), Rules(allow=("run_command(alpha *)", "run_command(beta run *)"))
    call_count = 0
    for line in itertools.islice(generate_permitted_lines(seed, "dontAsk", rules), LINE_COUNT):
        calls, errors = shell.run_line(line)
        assert [call for call in calls if not call.startswith("alpha ") and call != "beta run"] == [], repr(line)
        assert "not found" not in errors and list(shell.workspace.iterdir()) == [], repr(line)
        call_count += len(calls)
    assert call_count >= LINE_COUNT


@pytest.mark.parametrize("seed", [1, 2])
def test_a_line_that_is_not_denied_runs_no_denied_program(tmp_path, seed):
    shell, rules = StandInShell(tmp_path), Rules(deny=("run_command(other *)", "run_command(beta stop *)"))
    call_count = 0
    for line in itertools.islice(generate_permitted_lines(seed, "bypassPermissions", rules), LINE_COUNT):
        calls, _ = shell.run_line(line)
        assert [call for call in calls if call.startswith("other ") or call == "beta stop"] == [], repr(line)
        call_count += len(calls)
    assert call_count >= LINE_COUNT / 2
