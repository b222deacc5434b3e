"""The variables that a task's commands take from whoever created it."""

from collections.abc import Mapping
from typing import Annotated, Literal

from pydantic import Field

from taskloom.domain.limits import KB

CommandVariable = Literal["PATH", "VIRTUAL_ENV"]
CommandEnvironment = dict[CommandVariable, Annotated[str, Field(pattern=r"^[^\x00]+$", max_length=64 * KB)]]
_VARIABLES: tuple[CommandVariable, ...] = ("PATH", "VIRTUAL_ENV")


def select_command_variables(environment: Mapping[str, str]) -> CommandEnvironment:
    """Those variables of `environment` that a task's commands inherit."""
    return {name: environment[name] for name in _VARIABLES if environment.get(name)}
