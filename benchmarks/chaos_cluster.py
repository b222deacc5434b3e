"""A taskloom in which every part is a process of its own, so that each can be killed or frozen alone."""

import asyncio
import contextlib
import os
import re
import subprocess
from pathlib import Path

import httpx2
import psutil

from taskloom.client import Client
from taskloom.embedded.process import build_server_environment
from taskloom.embedded.servers import run_servers
from taskloom.embedded.temporal import find_free_ports
from taskloom.testing import Api, Stack, ok, until
from taskloom.testing.stack import COMMAND

TOOLS = Path(__file__).parents[1] / "tests" / "support" / "user_tools.py"
SLOTS = 32


class ManagedProcess:
    """One program. A signal goes to it and all its descendants, as a power cut or a paused VM would."""

    def __init__(self, command, env, log, cwd=None):
        self.command, self.env, self.log, self.cwd = command, env, log, cwd
        self.process, self.frozen = None, []
        self.start()

    def start(self):
        """Do as a supervisor does: start it unless it runs."""
        if self.process is None or self.process.poll() is not None:
            with self.log.open("ab") as log:
                self.process = subprocess.Popen(
                    self.command, env=self.env, cwd=self.cwd, stdin=subprocess.DEVNULL, stdout=log, stderr=log
                )

    def freeze(self):
        with contextlib.suppress(psutil.NoSuchProcess):
            self.frozen = [root := psutil.Process(self.process.pid)]
            root.suspend()  # first, so that it starts no more children
            self.frozen += root.children(recursive=True)
        self._signal_tree("suspend")

    def resume(self):
        self._signal_tree("resume")

    def kill(self):
        if self.process.poll() is None:
            self.freeze()
            self._signal_tree("kill")
            self.process.wait()

    def _signal_tree(self, action):
        for member in self.frozen:
            with contextlib.suppress(psutil.NoSuchProcess):
                getattr(member, action)()


class Cluster:
    def __init__(self, model, directory, cleanup):
        self.directory, self.cleanup, self.processes = directory, cleanup, {}
        stack = cleanup.enter_context(Stack(model, tools=TOOLS, max_concurrent_tasks=SLOTS, sandbox="off"))
        running = asyncio.run(self._initialize_data(stack.home))
        (stack.home / "sockets").mkdir(mode=0o700, exist_ok=True)
        for child in running.children:
            data = child.log.with_suffix("")
            self.add(child.name, child.process.args, build_server_environment() | {"HOME": str(data)}, cwd=data)
        self.settings = stack.settings.model_copy(update={"database_url": running.database_url})
        self.addresses = {"TASKLOOM_DATABASE_URL": running.database_url, "TEMPORAL_ADDRESS": running.temporal_address}
        stack.env |= self.addresses

        until(lambda: stack.cli("migrate").returncode == 0)
        created = stack.cli("account", "create", "chaos", "--role", "admin", "--direct")
        token = max(re.findall(r"[\w-]+", created.stdout), key=len)
        self.add("worker 1", [*COMMAND, "worker"], stack.env)
        self.add("worker 2", [*COMMAND, "worker"], stack.env)
        self.add("server", [*COMMAND, "serve", "--port", str(port := find_free_ports(0)[0])], stack.env)
        self.api = cleanup.enter_context(Api(f"http://127.0.0.1:{port}", token))
        self.api.timeout = 10

        host = ok(self.request_with_retries("POST", "/hosts", json={"name": "chaos"})[0])
        env = {"PATH": os.environ["PATH"], "HOME": str(directory), "TASKLOOM_HOST_TOKEN": host["token"]}
        self.add("host", [*COMMAND, "host", "--url", self.api.url], env)
        until(lambda: any(each["online"] for each in self.get("/hosts")["hosts"]))
        self.host_id = host["id"]

    def add(self, name, command, env, cwd=None):
        self.processes[name] = ManagedProcess(command, env, self.directory / f"{name}.log", cwd)
        self.cleanup.callback(self.processes[name].kill)

    def request_with_retries(self, method, path, **options):
        """Repeat a request through outages. Returns its answer, and whether an earlier try may have got through."""
        attempts = []

        def try_request():
            attempts.append(None)
            with contextlib.suppress(httpx2.TransportError):
                response = self.api.request(method, path, **options)
                return response.status_code != 503 and [response]

        return until(try_request, 300)[0], len(attempts) > 1

    def get(self, path, **params):
        return ok(self.request_with_retries("GET", path, params=params)[0])

    def connect(self):
        os.environ.update(self.addresses)
        return Client.connect(settings=self.settings)

    @staticmethod
    async def _initialize_data(home):
        """One ordinary start makes the data. Its commands then bring each server back at the same address."""
        async with run_servers(home) as running:
            return running
