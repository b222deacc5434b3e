"""A complete taskloom installation in a temporary home, run as subprocesses."""

import contextlib
import os
import shutil
import subprocess
import sys
import tempfile
import uuid
from collections.abc import Mapping
from pathlib import Path
from typing import Self, Unpack

import orjson
import psutil

from taskloom.domain.account import Role
from taskloom.settings import Runtime, Settings, SettingValues, StackSettingValues
from taskloom.testing.api import Api, Json, ok, until
from taskloom.testing.model import ScriptedModel
lazy from taskloom.client import Client

COMMAND = (sys.executable, "-c", "from taskloom.cli.main import main; main()")
MODEL_KEY = "sk-scripted-key-that-must-stay-secret"

type Process = subprocess.Popen[bytes]


class Stack:
    """A stack that calls `model`, a ScriptedModel or a base URL, and has the given `settings`.

    `up()` starts it. `close()`, or the end of `with`, stops its processes and deletes its home.
    Its processes write to this process's stderr, so pytest shows their logs when a test fails.
    """

    runtime: Runtime
    server: Process
    api: Api  # as `local`, the built-in admin

    def __init__(self, model: ScriptedModel | str, **settings: Unpack[StackSettingValues]) -> None:
        self.home = Path(tempfile.mkdtemp(prefix="taskloom-"))
        self._setting_values = {"home": self.home, "model": "scripted", "log_level": "warning", **settings}
        self._processes: list[Process] = []
        self._apis: list[Api] = []
        self.env = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith(("TASKLOOM_", "TEMPORAL_", "OPENAI_"))
        }
        self.env |= to_environment(self._setting_values)
        self.env |= {
            "OPENAI_BASE_URL": model if isinstance(model, str) else model.base_url,
            "OPENAI_API_KEY": MODEL_KEY,
        }

    @property
    def settings(self) -> Settings:
        """Settings for a Worker or Client in this process. They use the stack's model, and ignore `OPENAI_*`."""
        settings = Settings.parse({name: _to_variable_value(value) for name, value in self._setting_values.items()})
        return settings.with_model_endpoint(self.env.get("OPENAI_BASE_URL", ""), self.env.get("OPENAI_API_KEY", ""))

    def up(self, *flags: str, port: int = 0) -> Self:
        """Run `taskloom up` with `flags` on `port` (0 for any), and wait until it is ready.

        After `stop(stack.server)`, it restarts on the same data.
        """
        self.server = self.spawn("up", "--port", str(port), *flags)

        def read_runtime() -> Runtime | None:
            if self.server.poll() is not None:
                raise AssertionError(f"`taskloom up` exited with {self.server.returncode}. Its stderr says why.")
            runtime = Runtime.read(self.home)
            return runtime if runtime and runtime.pid == self.server.pid else None

        try:
            self.runtime = until(read_runtime, 600)  # the very first start downloads the servers
        except BaseException:
            self.close()
            raise
        self.api = self._open_api(self.runtime.token)
        return self

    def spawn(self, *arguments: str, env: Mapping[str, str] | None = None) -> Process:
        """Start `taskloom *arguments`, until `stop()` or `close()`. `env` replaces the stack's variables."""
        process = subprocess.Popen([*COMMAND, *arguments], env=env or self.env, stdin=subprocess.DEVNULL, stdout=2)
        self._processes.append(process)
        return process

    def worker(self, **settings: Unpack[SettingValues]) -> Process:
        """Start another worker. `settings` override the stack's."""
        return self.spawn("worker", env=self.env | to_environment(settings))

    def cli(
        self, *arguments: str, stdin: str = "", env: Mapping[str, str] | None = None
    ) -> subprocess.CompletedProcess[str]:
        """Run `taskloom *arguments` with `stdin`, and capture its output. `env` adds to the stack's variables."""
        merged_env = {**self.env, **(env or {})}
        return subprocess.run(
            [*COMMAND, *arguments], env=merged_env, input=stdin, capture_output=True, text=True, timeout=240
        )

    def account(self, role: Role = "user", name: str | None = None) -> Api:
        """Create an account with `role` and `name` (random if None). Its client has `.account` and `.token`."""
        created = ok(self.api.post("/accounts", json={"name": name or f"u{uuid.uuid4().hex[:10]}", "role": role}))
        return self._open_api(created["token"], created)

    def host(self, api: Api, home: Path) -> tuple[str, Process]:
        """Start a host of `api`'s account with `home` as its HOME. Return its id and process once it is online."""
        created = ok(api.post("/hosts", json={"name": f"h{uuid.uuid4().hex[:10]}"}))
        env = {"PATH": os.environ["PATH"], "HOME": str(home), "TASKLOOM_HOST_TOKEN": created["token"]}
        process = self.spawn("host", "--url", self.runtime.api_url, env=env)
        until(lambda: any(host["id"] == created["id"] and host["online"] for host in ok(api.get("/hosts"))["hosts"]))
        return created["id"], process

    async def connect(self, account: str | None = None, **settings: Unpack[SettingValues]) -> Client:
        """Connect a Python client as `account` (`local` if None). `settings` override the stack's."""
        return await Client.connect(account=account, settings=self.settings.model_copy(update=settings))

    def stop(self, process: Process, *, kill: bool = False) -> None:
        """Stop `process` with SIGTERM, or with SIGKILL if `kill` is set, then kill its remaining descendants."""
        if process.poll() is not None:
            return
        descendants = psutil.Process(process.pid).children(recursive=True)
        if not kill:
            process.terminate()
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(40)
        process.kill()
        process.wait()
        for descendant in descendants:
            with contextlib.suppress(psutil.NoSuchProcess):
                descendant.kill()

    def close(self) -> None:
        """Close the REST clients, stop every process and delete the home."""
        while self._apis:
            self._apis.pop().close()
        while self._processes:
            self.stop(self._processes.pop())
        shutil.rmtree(self.home, ignore_errors=True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _open_api(self, token: str, account: Json | None = None) -> Api:
        self._apis.append(Api(self.runtime.api_url, token, account))
        return self._apis[-1]


def to_environment(settings: Mapping[str, object]) -> dict[str, str]:
    """Convert `settings` to `TASKLOOM_*` environment variables."""
    return {f"TASKLOOM_{name.upper()}": _to_variable_value(value) for name, value in settings.items()}


def _to_variable_value(value: object) -> str:
    if isinstance(value, list):
        return ",".join(map(str, value))
    return orjson.dumps(value).decode() if isinstance(value, dict) else str(value)
