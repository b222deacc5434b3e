"""Runs commands in the test's process, which avoids the interpreter's start-up time."""

import io
import json
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass
from unittest import mock

from taskloom.cli.main import main


@dataclass
class CommandResult:
    code: int
    out: str
    err: str


class Cli:
    def __init__(self, env, *, terminal=False, **variables):
        self.terminal = terminal
        self.env = {**env, **{name: str(value) for name, value in variables.items()}}

    def run(self, *arguments, stdin=""):
        out, err = io.StringIO(), io.StringIO()
        out.isatty = lambda: self.terminal
        stdin_stream = io.TextIOWrapper(io.BytesIO(stdin if isinstance(stdin, bytes) else stdin.encode()))
        with (
            mock.patch.dict(os.environ, self.env, clear=True),
            mock.patch.multiple(sys, argv=["taskloom", *map(str, arguments)], stdin=stdin_stream),
            mock.patch("gc.set_threshold"),
            redirect_stdout(out),
            redirect_stderr(err),
            ThreadPoolExecutor(1) as pool,  # so that the command's event loop is not the session's
        ):
            exception = pool.submit(main).exception()
        if not isinstance(exception, SystemExit):
            raise exception
        return CommandResult(exception.code or 0, out.getvalue(), err.getvalue())

    def __call__(self, *arguments, stdin=""):
        """Run a command that must succeed, and return its stdout."""
        result = self.run(*arguments, stdin=stdin)
        assert result.code == 0, result.err
        return result.out.strip()

    def json(self, *arguments):
        return json.loads(self(*arguments, "--json"))

    def run_failing(self, *arguments, stdin=""):
        """Run a command that must fail, and return its single error line."""
        result = self.run(*arguments, stdin=stdin)
        *earlier_lines, last_line = result.err.splitlines() or [""]
        assert (result.code, result.out) == (1, ""), result
        assert last_line.startswith("Error: ") and not any(
            "Error" in line or "Traceback" in line for line in earlier_lines
        )
        return last_line
