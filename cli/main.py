"""The entry point: the table of commands, and the conversion of errors to exit codes."""

import atexit
import gc
import io
import os
import sys
from collections.abc import Callable
from typing import Annotated
lazy from importlib.metadata import version

import typer
from typer.core import TyperGroup

from taskloom.cli.output import print_result, print_status
from taskloom.domain.errors import TaskloomError
lazy from taskloom.cli import (
    access,
    account,
    agent,
    background,
    demo,
    doctor,
    event,
    host,
    maintenance,
    run,
    schedule,
    secret,
    services,
    setup,
    stream,
    task,
    task_reading,
    trigger,
)

# In --help order. A function is a command, and a Typer is a group. Each lambda defers its module's lazy import.
COMMANDS: dict[str, Callable[[], typer.Typer | Callable[..., None]]] = {
    "demo": lambda: demo.demo,
    "setup": lambda: setup.setup,
    "run": lambda: run.run,
    "up": lambda: services.up,
    "down": lambda: background.down,
    "status": lambda: background.show_status,
    "service": lambda: background.service_app,
    "open": lambda: access.open_board,
    "task": lambda: task.app,
    "inbox": lambda: task_reading.inbox,
    "schedule": lambda: schedule.app,
    "trigger": lambda: trigger.app,
    "event": lambda: event.app,
    "agent": lambda: agent.app,
    "stream": lambda: stream.app,
    "secret": lambda: secret.app,
    "host": lambda: host.app,
    "account": lambda: account.app,
    "doctor": lambda: doctor.doctor,
    "usage": lambda: maintenance.usage,
    "mcp": lambda: access.mcp,
    "worker": lambda: services.worker,
    "serve": lambda: services.serve,
    "migrate": lambda: maintenance.migrate,
    "backup": lambda: maintenance.backup,
    "restore": lambda: maintenance.restore,
}
INTERRUPTED_EXIT_CODE = 130


class _OrderedGroup(TyperGroup):
    """Lists commands in COMMANDS order. Typer's default puts all groups last."""

    def list_commands(self, _context: object) -> list[str]:
        return [name for name in COMMANDS if name in self.commands]


def build_app(only: str | None = None) -> typer.Typer:
    """Build the application. If `only` names a command, no other command's module is imported."""
    app = typer.Typer(
        name="taskloom",
        cls=_OrderedGroup,
        no_args_is_help=True,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    )
    app.callback()(_parse_root_options)
    for name in [only] if only in COMMANDS else COMMANDS:
        command = COMMANDS[name]()
        if isinstance(command, typer.Typer):
            app.add_typer(command, name=name)
        else:
            app.command(name)(command)
    return app


def main() -> None:
    if sys.platform == "win32":
        sys.exit("Error: taskloom does not run on Windows itself. Install it inside WSL 2.")
    # Garbage collection during imports and at exit would take a large share of a short command's run time.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # an ASCII locale must not lose a result
    try:
        build_app(only=sys.argv[1] if sys.argv[1:] else None)(prog_name="taskloom")
    except TaskloomError as error:
        _exit_with_error(error.message)
    except KeyboardInterrupt:
        sys.exit(INTERRUPTED_EXIT_CODE)
    except OSError as error:
        path_prefix = f"{os.fsdecode(error.filename)}: " if error.filename else ""
        _exit_with_error(
            f"{path_prefix}{error.strerror or error}. Check the path, its permissions and the free disk space."
        )


def _exit_with_error(message: str) -> None:
    print_status(f"Error: {' '.join(message.splitlines())}")
    sys.exit(1)


def _print_version(is_requested: bool) -> None:
    if is_requested:
        print_result(f"taskloom {version('taskloom')}")
        raise typer.Exit


def _parse_root_options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version and exit.")
    ] = False,
) -> None:
    """Agent tasks that survive anything, wait for a person, and run on a schedule.

    New here? `taskloom demo` needs no key.
    """
