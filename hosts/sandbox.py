"""A sandbox host's directories: creating one for each run, setting it up once, and removing it."""

import asyncio
import contextlib
import re
import sys
import tempfile
import uuid
from collections.abc import AsyncIterator, Sequence
from pathlib import Path
from typing import Self
from urllib.parse import urlsplit
from weakref import WeakValueDictionary

from taskloom.domain.errors import InvalidInput, Unavailable
from taskloom.domain.host import SandboxOptions
from taskloom.domain.host_call import SANDBOX_ID, SandboxRun
from taskloom.hosts import shell
from taskloom.hosts.bubblewrap import Bubblewrap, create_sandbox_directory

SETUP_TIMEOUT_SECONDS = 15 * 60
# The URL stays out of .git/config when it holds a password, and a ref may be a branch, a tag or a commit.
_CLONE_SCRIPT = """
export GIT_TERMINAL_PROMPT=0 GIT_ALLOW_PROTOCOL="$PROTOCOLS"
git clone --quiet --no-local -- "$URL" . && git remote set-url origin "$REMOTE_URL" &&
if [ -n "$REF" ]; then git -c advice.detachedHead=false checkout --quiet "$REF" --; fi
"""


class Sandboxes:
    def __init__(self, bubblewrap: Bubblewrap, root: Path) -> None:
        self.bubblewrap = bubblewrap
        self.root = root
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    @classmethod
    async def open(cls, program: Path | str, root: Path, protected: Sequence[Path] = ()) -> Self:
        """Raises Unavailable, with the reason, where bubblewrap cannot work."""
        if sys.platform != "linux":
            raise Unavailable("Sandboxes need Linux. Connect a Linux machine with `taskloom host --sandbox`.")
        root = root.resolve()
        root.mkdir(mode=0o700, parents=True, exist_ok=True)
        bubblewrap = Bubblewrap(Path(program), [root.parent, *(directory.resolve() for directory in protected)])
        with tempfile.TemporaryDirectory(prefix=".probe", dir=root) as directory:
            create_sandbox_directory(Path(directory))
            probe = await bubblewrap.run(Path(directory), "true", SandboxOptions(), timeout_seconds=30)
        if not probe.succeeded:
            problem = " ".join(str(probe).split())
            raise Unavailable(f"Bubblewrap cannot run here: {problem}. It needs version 0.8 and user namespaces.")
        return cls(bubblewrap, root)

    def list_ids(self) -> list[str]:
        return [directory.name for directory in self.root.glob("*") if re.fullmatch(SANDBOX_ID, directory.name)]

    @contextlib.asynccontextmanager
    async def acquire(self, run: SandboxRun) -> AsyncIterator[Path]:
        """Set up and lock the directory of `run`, so that no command can replace a path while a file tool uses it."""
        directory = self.root / run.id
        async with self._get_lock(run.id):
            if not (directory / "setup").exists():
                await self._delete_directory(directory)
                is_copied = await self._copy_previous_sandbox(run, directory)
                failure = "" if is_copied else await self._run_setup(run, directory)
                (directory / "setup").write_text(failure, encoding="utf-8")
            if failure := (directory / "setup").read_text(encoding="utf-8"):
                raise InvalidInput(failure)
            yield directory

    async def remove(self, sandbox_ids: Sequence[str]) -> None:
        for sandbox_id in set(sandbox_ids).intersection(self.list_ids()):
            async with self._get_lock(sandbox_id):
                await self._delete_directory(self.root / sandbox_id)

    def _get_lock(self, sandbox_id: str) -> asyncio.Lock:
        return self._locks.setdefault(sandbox_id, asyncio.Lock())

    async def _copy_previous_sandbox(self, run: SandboxRun, directory: Path) -> bool:
        """Copy the files of the task `run.continues`, whose transcript a retry inherits. False if there are none."""
        previous_directories = [
            setup_file.parent
            for setup_file in self.root.glob(f"{run.continues}-*/setup")
            if not setup_file.stat().st_size
        ]
        if not run.continues or not previous_directories:
            return False
        source = max(previous_directories, key=lambda path: path.stat().st_mtime)
        temporary_directory = self.root / f"{uuid.uuid4().hex}-0"
        async with self._get_lock(source.name), self._get_lock(temporary_directory.name):
            result = await self._run_on_host(
                'cp -a -- "$FROM" "$TO"', self.root, FROM=str(source), TO=str(temporary_directory)
            )
            if not result.succeeded:
                raise Unavailable(f"The earlier task's sandbox could not be copied. Retry with fresh.\n{result}")
            temporary_directory.rename(directory)
        return True

    async def _run_setup(self, run: SandboxRun, directory: Path) -> str:
        """Return the error text of a failed `setup`, which never runs again. A failed clone raises, and is retried."""
        create_sandbox_directory(directory)
        if run.options.git_url:
            result = await self._clone_repository(run, run.options.git_url, directory)
            if not result.succeeded:
                raise InvalidInput(f"The sandbox's git_url could not be cloned, so nothing ran.\n{result}")
        if run.options.setup:
            result = await self.bubblewrap.run(directory, run.options.setup, run.options, SETUP_TIMEOUT_SECONDS)
            if not result.succeeded:
                return f"The sandbox's setup command failed, so nothing can run in it.\n{result}"
        return ""

    async def _clone_repository(self, run: SandboxRun, url: str, directory: Path) -> shell.CommandResult:
        env = {"URL": url, "REMOTE_URL": _strip_credentials(url), "REF": run.options.ref or ""}
        if run.trusted:
            return await self._run_on_host(
                _CLONE_SCRIPT, directory / "workspace", PROTOCOLS="http:https:ssh:git:file", **env
            )
        # An untrusted run clones inside the sandbox, through the proxy and without the host's credentials.
        options = SandboxOptions(network=True, env=env | {"PROTOCOLS": "http:https", "no_proxy": "", "NO_PROXY": ""})
        return await self.bubblewrap.run(directory, _CLONE_SCRIPT, options, SETUP_TIMEOUT_SECONDS)

    async def _delete_directory(self, directory: Path) -> None:
        # Unlike shutil.rmtree, these handle directories without permissions, and any depth.
        if directory.exists():
            await self._run_on_host('chmod -R u+rwX -- "$OLD"; rm -rf -- "$OLD"', self.root, OLD=str(directory))

    @staticmethod
    async def _run_on_host(script: str, cwd: Path, **env: str) -> shell.CommandResult:
        arguments = ["/bin/sh", "-c", script]
        return await shell.run_process(
            arguments, cwd=cwd, env=shell.build_command_environment() | env, timeout_seconds=SETUP_TIMEOUT_SECONDS
        )


def _strip_credentials(url: str) -> str:
    parts = urlsplit(url)
    return parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl() if parts.scheme.startswith("http") else url
