"""Commands and option parsers that need no server."""

from datetime import UTC, datetime, timedelta

import pytest
from support.cli import Cli

from taskloom.cli.parsing import parse_time


@pytest.mark.parametrize("text", ["2h", " 2 Hours ago", "120min", "7200s", "2hrs"])
def test_parse_time_accepts_duration_spellings(text):
    assert abs(datetime.now(UTC) - timedelta(hours=2) - parse_time(text)) < timedelta(minutes=5)


def test_shell_completion():
    cli = Cli({}, _TASKLOOM_COMPLETE="complete_bash", COMP_WORDS="taskloom task re", COMP_CWORD=2)
    assert cli().split() == ["reply", "resume", "retry"]


def test_a_rule_is_previewed_with_no_server(tmp_path):
    cli = Cli({}, TASKLOOM_HOME=tmp_path)
    options = ("--timezone", "europe/paris", "--dtstart", "2090-01-01T00:00", "--count", 1)
    assert cli("schedule", "preview", "freq=monthly;byday=-1fr;byhour=16", *options).splitlines() == [
        "Every month on the last Friday at 16:00 (Europe/Paris)",
        "Fri 2090-01-27T16:00:00+01:00",
    ]
    assert "60 minutes apart" in cli.run_failing("schedule", "preview", "FREQ=MINUTELY", *options)


def test_help_lists_common_commands_before_maintenance_commands():
    listed = [line.split()[0] for line in Cli({})("--help").partition("Commands:\n")[2].splitlines()]
    assert listed.index("run") < listed.index("task") < listed.index("doctor") < listed.index("restore")
