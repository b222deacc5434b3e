"""A user's own tools, which the test stacks load through the `tools` setting."""

import asyncio
import hashlib
from collections import Counter
from pathlib import Path

from taskloom.agent import tool


@tool(repeatable=True, everyone=True)
async def lookup(key: str, size: int) -> str:
    """Return the page stored under a key."""
    return hashlib.shake_128(key.encode()).hexdigest(size // 2)


@tool(timeout=300)
async def append_line(path: str, line: str, then_sleep: float = 0) -> str:
    """Add a line to a file: an effect that must not happen twice."""
    with Path(path).open("a") as file:
        file.write(line + "\n")
    await asyncio.sleep(then_sleep)
    return "appended"


@tool(approval=True)
def guarded_append(path: str, line: str) -> str:
    """Add a line to a file, once someone approves."""
    with Path(path).open("a") as file:
        file.write(line + "\n")
    return "appended"


@tool
def awkward_text() -> str:
    """Return text that Postgres cannot store as it is."""
    return "before\x00between\ud83d after \U0001f600"


@tool
def explode() -> str:
    """Raise an exception."""
    raise ValueError("kaboom")


@tool(repeatable=True)
async def wait_for_file(path: str) -> str:
    """Return once a file exists."""
    while not Path(path).exists():
        await asyncio.sleep(0.05)
    return "there"


@tool
def require_total(result: str) -> None:
    """Raise unless a result gives a total."""
    if "total" not in result:
        raise ValueError("There is no total.")


@tool(approval=True)
def guarded_check(result: str) -> None:
    """Accept any result, once someone approves."""


_running_counts = Counter()


@tool(read_only=True, timeout=60)
async def join_group(group: str, size: int, index: int) -> str:
    """Return once `size` calls of a group have started, with the number that were running when this one did."""
    _running_counts[group, "started"] += 1
    _running_counts[group] += 1
    running_count = _running_counts[group]
    while _running_counts[group, "started"] < size:
        await asyncio.sleep(0.01)
    await asyncio.sleep(0.01 * (size - index % size))  # later calls end first
    _running_counts[group] -= 1
    return f"{index} {running_count}"


@tool(read_only=True)
def read_lines(path: str) -> str:
    """Return a file's lines."""
    return Path(path).read_text()


@tool(read_only=True, approval=True)
def guarded_read(path: str) -> str:
    """Return a file's lines, once someone approves."""
    return Path(path).read_text()


@tool(read_only=True)
async def echo_later(text: str, seconds: float) -> str:
    """Return a text after a delay."""
    await asyncio.sleep(seconds)
    return text
