"""Where a task's file and shell calls run."""

import re
from datetime import datetime
from typing import Literal

from pydantic import Field, field_validator

from taskloom.domain.base import Model
from taskloom.domain.limits import KB
from taskloom.domain.worktree import Worktree

ExecutionTarget = Literal["connected_host", "managed_sandbox", "none"]
PermissionMode = Literal["default", "acceptEdits", "dontAsk", "workspaceWrite", "bypassPermissions"]

LOCAL_HOST = "local"  # the names of the two hosts that `up` runs
LOCAL_SANDBOX_HOST = "local-sandboxes"
SANDBOX_IS_OFF = "The setting `sandbox` is off. Set it to bubblewrap."


class SandboxOptions(Model):
    git_url: str | None = Field(None, max_length=2 * KB)
    ref: str | None = Field(None, max_length=255)
    setup: str | None = Field(None, max_length=32 * KB)
    env: dict[str, str] = {}
    network: bool = False
    memory_mb: int = Field(2048, ge=32, le=1024 * 1024)

    @field_validator("git_url", "ref")
    @classmethod
    def _validate_git_argument(cls, value: str | None) -> str | None:
        value = (value or "").strip()
        if value.startswith("-") or not value.isprintable():
            raise ValueError("must be one line that does not begin with a dash")
        return value or None

    @field_validator("setup")
    @classmethod
    def _normalize_setup(cls, setup: str | None) -> str | None:
        return (setup or "").replace("\r\n", "\n").strip() or None

    @field_validator("env")
    @classmethod
    def _validate_env(cls, env: dict[str, str]) -> dict[str, str]:
        if sum(len(name) + len(value) for name, value in env.items()) > 30 * KB:
            raise ValueError("is over the limit of 30 KB")
        for name, value in env.items():
            if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name) or "\x00" in value:
                raise ValueError(f"{name[:60]!r} needs a name of letters, digits and _, and a value without NUL")
        return env


class Placement(Model):
    """Where one run executes its file and shell calls.

    `connected_host` with no `host_id` means that the owner has no host online.
    """

    execution_target: ExecutionTarget
    host_id: str | None = None
    workspace: str | None = None
    worktree: Worktree | None = None  # it holds `workspace`
    has_agents_file: bool | None = None  # None unless `workspace` was named


class Host(Model):
    id: str
    name: str
    owner: str
    online: bool
    sandbox: bool = False
    home: str | None = None
    last_active_at: datetime | None = None
    token: str | None = Field(None, repr=False)  # shown once, when the host is registered
