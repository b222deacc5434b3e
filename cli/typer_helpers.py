"""Additions to Typer: command groups, async commands and option groups."""

import functools
import inspect
from collections.abc import Callable, Coroutine
from typing import Annotated

import typer
lazy import uvloop

AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]


def create_command_group(help: str) -> typer.Typer:
    return typer.Typer(help=help, no_args_is_help=True)


def async_command[**P](command: Callable[P, Coroutine[object, None, None]]) -> Callable[P, None]:
    """Wrap an `async def` command so that Typer can call it. Apply it below `@app.command()`."""

    @functools.wraps(command)
    def run(*args: P.args, **kwargs: P.kwargs) -> None:
        uvloop.run(command(*args, **kwargs))

    return run


def with_option_groups(**groups: Callable[..., object]) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Share options between commands.

    Each keyword names a parameter of the command. On the command line, that parameter is replaced by the parameters
    of the keyword's function, and the command receives the function's result.
    """
    parameters_by_group = {name: inspect.signature(parse_group).parameters for name, parse_group in groups.items()}

    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        def run(**values: object) -> None:
            parsed_groups = {
                name: groups[name](**{key: values.pop(key) for key in parameters})
                for name, parameters in parameters_by_group.items()
            }
            command(**parsed_groups, **values)

        merged = [
            parameter.replace(kind=parameter.KEYWORD_ONLY)
            for name, command_parameter in inspect.signature(command).parameters.items()
            for parameter in (parameters_by_group[name].values() if name in groups else [command_parameter])
        ]
        functools.update_wrapper(run, command)
        run.__dict__["__signature__"] = inspect.Signature(merged)
        run.__annotations__ = {parameter.name: parameter.annotation for parameter in merged}
        return run

    return decorate
