"""Who makes a request, through which interface, and on which connections."""

import re
from dataclasses import dataclass
from typing import Literal

from taskloom.domain.account import Account
from taskloom.domain.task import TaskRecord
lazy from taskloom.connections.backend import Backend

# `link` is an answer link, `tool` a task's tool call, and `system` taskloom itself, as when it starts a scheduled run.
type Interface = Literal["python", "rest", "mcp", "cli", "board", "chat", "link", "tool", "system", "temporal"]
# @dataclass evaluates annotations but not aliases. Importing `Backend` would load Temporal's SDK in HTTP clients.
type _Backend = Backend

_TRACEPARENT = r"(?!ff)[0-9a-f]{2}-(?!0{32})[0-9a-f]{32}-(?!0{16})[0-9a-f]{16}-[0-9a-f]{2}"


@dataclass(frozen=True)
class RequestContext:
    backend: _Backend
    account: Account  # the actor
    interface: Interface
    task: TaskRecord | None = None  # the task whose tool is calling
    call_key: str | None = None  # the idempotency key of that tool call, equal on every attempt
    traceparent: str | None = None
    workflow_id: str | None = None  # a running `AgentTask` that is creating its own task

    @property
    def task_queue(self) -> str:
        """The calling task's queue, or else the `task_queue` setting."""
        return (self.task.task_queue if self.task else None) or self.backend.settings.task_queue


def parse_traceparent(header: str | None) -> str | None:
    """`header` if it is a valid W3C `traceparent`, otherwise None: the standard says to ignore an invalid one."""
    return header if header and re.fullmatch(_TRACEPARENT, header) else None
