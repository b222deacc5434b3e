"""Tools that wait, block, crash or raise, for the workers of test_tool_execution.py."""

import asyncio
import os
import time
import uuid
from collections import Counter
from pathlib import Path

from pydantic import Field

from taskloom.agent import tool
from taskloom.tools.tool import builtin_tool

_offer_counts = Counter()


def record_start(directory, name):
    with Path(directory, name).open("a") as file:
        file.write("x")


async def wait_for_release(directory):
    while not Path(directory, "release").exists():
        await asyncio.sleep(0.05)
    return "released"


@tool(timeout=600)
async def run_once(directory: str) -> str:
    """Count this run, then wait for the file `release`."""
    record_start(directory, "run_once")
    return await wait_for_release(directory)


@tool(repeatable=True)
async def run_repeatably(directory: str) -> str:
    """Count this run, then wait for the file `release`."""
    record_start(directory, "run_repeatably")
    return await wait_for_release(directory)


@tool(repeatable=True)
async def block_loop(directory: str) -> str:
    """Block the event loop until the file `release` exists."""
    record_start(directory, "block_loop")
    while not Path(directory, "release").exists():
        time.sleep(0.05)
    return "unblocked"


@tool(repeatable=True)
def exit_process(directory: str) -> str:
    """End the worker's process."""
    record_start(directory, "exit_process")
    os._exit(1)


@tool(approval=True)
def issue_ticket(ticket: str = Field(default_factory=lambda: uuid.uuid4().hex)) -> str:
    """Return a default that differs at each evaluation."""
    return ticket


def raise_on_listed_attempts(task):
    _offer_counts[task.id] += 1
    if _offer_counts[task.id] in task.metadata.get("failing_attempts", ()):
        raise ZeroDivisionError
    return False


@builtin_tool(is_available=raise_on_listed_attempts)
def never_offered() -> None:
    """Its `is_available` function makes chosen attempts of a round raise an unexpected exception."""


@tool(read_only=True)
async def read_or_exit(directory: str, name: str) -> str:
    """Count this run under `name`. The call named `fatal` ends the worker's process."""
    record_start(directory, name)
    if name == "fatal":
        os._exit(1)
    await asyncio.sleep(0.2)
    return name
