"""The options that set `checks` on a task, an agent or a scheduled task."""

from typing import Annotated

import typer

from taskloom.domain.errors import InvalidInput

CommandChecks = Annotated[
    list[str] | None,
    typer.Option("--check", metavar="COMMAND", help="Must exit with 0 before the task completes. Repeatable."),
]
JudgeChecks = Annotated[
    list[str] | None, typer.Option("--judge-check", metavar="TEXT", help="A second model call must confirm this.")
]
ToolChecks = Annotated[
    list[str] | None, typer.Option("--tool-check", metavar="NAME", help="This tool of yours must accept the result.")
]
# In the order in which they run: a judge costs tokens, so it is last.
_KIND_BY_PARAMETER = {"checks": "command", "tool_checks": "tool", "judge_checks": "judge"}


def parse_check_options(options: dict[str, object]) -> dict[str, object]:
    """`options` with the values of the three check options merged into `checks`. `--check none` alone clears them."""
    checks = [
        {kind: text}
        for name, kind in _KIND_BY_PARAMETER.items()
        if isinstance(texts := options.get(name), list)
        for text in texts
    ]
    others = {name: value for name, value in options.items() if name not in _KIND_BY_PARAMETER}
    if {"command": "none"} not in checks:
        return others | {"checks": checks} if checks else others
    if len(checks) > 1:
        raise InvalidInput("--check none removes all checks, so it cannot be given with another.")
    return others | {"checks": []}
