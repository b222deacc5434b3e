"""`runtime.json`, which a running `up` writes to its home for clients on the same machine."""

import fcntl
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

from taskloom.domain.base import Model

SERVERS_LOCK = "servers.lock"  # held exclusively by the process that runs a home's servers
# The settings that a client needs to apply the running `up`'s defaults and checks to a new task.
SHARED_WITH_CLIENTS = {
    "model", "model_prices", "max_rounds", "max_runtime_min", "default_timeout_min", "task_queue", "sandbox",
    "public_url", "temporal_plugins", "providers", "model_api",
}  # fmt: skip


class Runtime(Model):
    """The addresses and token of a running `up`."""

    api_url: str
    token: str
    temporal_address: str
    temporal_ui_url: str
    database_url: str
    pid: int
    model_endpoint: str
    has_secret_key_setting: bool = False
    settings: dict[str, Any] = {}  # the `up`'s values of SHARED_WITH_CLIENTS

    @classmethod
    def read(cls, home: Path) -> Self | None:
        """Read the file in `home`. Return None unless an `up` holds SERVERS_LOCK, since a crash leaves the file."""
        try:
            with (home / SERVERS_LOCK).open("rb") as lock_file, suppress(BlockingIOError):
                fcntl.flock(lock_file, fcntl.LOCK_SH | fcntl.LOCK_NB)
                return None
            return cls.model_validate_json((home / "runtime.json").read_bytes(), extra="ignore")
        except FileNotFoundError, NotADirectoryError, PermissionError, ValueError:
            return None
