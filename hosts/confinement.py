"""Running a `workspaceWrite` command with the machine's own tools, confined to its workspace by bubblewrap."""

import asyncio
import contextlib
import os
import shutil
import sys
import tempfile
from collections.abc import AsyncIterator, Awaitable, Callable, Hashable, Iterator, Mapping, MutableMapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from weakref import WeakValueDictionary

from cachetools import TTLCache

from taskloom.domain.errors import InvalidInput, Unavailable
from taskloom.hosts import git_paths, shell
from taskloom.hosts.confinement_mounts import TEMPORARY_DIRECTORY, MountPlan
from taskloom.hosts.group_lock import GroupLock
from taskloom.hosts.landlock import build_landlock_arguments
from taskloom.hosts.seccomp import build_socket_filter

type BubblewrapFinder = Callable[[], Awaitable[Path]]

_ISOLATION_FLAGS = (
    "--unshare-all", "--unshare-user", "--disable-userns", "--die-with-parent", "--new-session", "--cap-drop", "ALL",
)  # fmt: skip
# The home directory is read-only, so caches go to the temporary directory.
_ENVIRONMENT = {
    "TMPDIR": str(TEMPORARY_DIRECTORY),
    "XDG_CACHE_HOME": str(TEMPORARY_DIRECTORY / ".cache"),
    "npm_config_cache": str(TEMPORARY_DIRECTORY / ".cache/npm"),
}
_PROBE_TIMEOUT_SECONDS = 30


async def find_system_bubblewrap() -> Path:
    """The `bwrap` on `PATH`. Raises Unavailable if there is none."""
    if program := shutil.which("bwrap"):
        return Path(program)
    raise Unavailable("bubblewrap is not installed")


@dataclass(frozen=True)
class _Launcher:
    program: Path  # bubblewrap
    uses_landlock: bool

    async def run_command(
        self,
        mount_flags: Sequence[str],
        arguments: Sequence[str],
        cwd: Path,
        env: Mapping[str, str],
        timeout_seconds: float,
    ) -> shell.CommandResult:
        with tempfile.TemporaryFile(buffering=0) as filter_file:
            filter_file.write(build_socket_filter(allows_unix_sockets=self.uses_landlock))
            filter_file.seek(0)
            flags = [*_ISOLATION_FLAGS, *mount_flags, "--seccomp", str(filter_file.fileno()), "--chdir", str(cwd)]
            flags += build_landlock_arguments() if self.uses_landlock else ["--"]
            return await shell.run_process(
                [str(self.program), *flags, *arguments],
                cwd=cwd,
                env=env,
                timeout_seconds=timeout_seconds,
                pass_fds=[filter_file.fileno()],
            )


class Confinement:
    def __init__(self, home: Path, protected_directories: Sequence[Path], find_bubblewrap: BubblewrapFinder) -> None:
        self._home, self._protected_directories = home.resolve(), protected_directories
        self._find_bubblewrap = find_bubblewrap
        self._launcher: _Launcher | None = None  # set once it has been seen to work
        self._locks: WeakValueDictionary[Path, GroupLock] = WeakValueDictionary()  # by resolved workspace
        self._mount_flags: MutableMapping[Hashable, list[str]] = TTLCache(maxsize=100, ttl=60)

    async def check_workspace(self, workspace: Path) -> None:
        """Raises InvalidInput, with the cause, if `workspace` cannot be confined."""
        root = workspace.resolve()
        if self._home.is_relative_to(root):
            raise InvalidInput(
                f"permission_mode workspaceWrite cannot use the workspace {workspace}, which holds the user's home "
                "directory. Set workspace to a project's directory."
            )
        if any(map(root.is_relative_to, self._protected_directories)):
            raise InvalidInput(f"The workspace {workspace} is in taskloom's own home. Name another.")
        if (root / ".git").is_symlink():
            raise InvalidInput(
                f"permission_mode workspaceWrite cannot protect {workspace}/.git, because it is a symlink. "
                "Replace it with the directory, or with a file that holds `gitdir: PATH`."
            )
        try:
            if sys.platform != "linux":
                raise Unavailable(f"it needs Linux, and this is {sys.platform}")
            program = self._launcher.program if self._launcher else await self._find_bubblewrap()
            if not program.is_absolute() or shell.passes_through(program, root):
                raise Unavailable(f"a command could replace {program}. Remove its directory from the host's PATH")
            self._launcher = self._launcher or await self._probe_launcher(program)
        except Unavailable as error:
            raise InvalidInput(
                f"This host cannot enforce permission_mode workspaceWrite: {error.message.rstrip('.')}. "
                "Use another host or permission_mode."
            ) from None

    async def run_process(
        self, arguments: Sequence[str], *, cwd: Path, env: Mapping[str, str], timeout_seconds: float
    ) -> shell.CommandResult:
        """Like `shell.run_process`, confined to the workspace `cwd`."""
        await self.check_workspace(cwd)
        assert self._launcher
        root = cwd.resolve()
        async with self._lock_for_command(root) as control_paths:
            flags = await self._get_mount_flags(cwd, control_paths, env.get("PATH", ""))
            with _remove_git_redirections(root) as removed_paths:
                env = {**env, **_ENVIRONMENT}
                result = await self._launcher.run_command(flags, arguments, root, env, timeout_seconds)
        notes = "".join(f"\n[{path} was removed: it would change git's config.]" for path in removed_paths)
        return replace(result, output=result.output + notes)

    def lock_for_file_operation(self, workspace: Path) -> contextlib.AbstractAsyncContextManager[None]:
        """Exclude confined commands from `workspace`, since one could swap a resolved path for a symlink."""
        return self._locks.setdefault(workspace.resolve(), GroupLock()).acquire("file operations")

    @contextlib.asynccontextmanager
    async def _lock_for_command(self, root: Path) -> AsyncIterator[tuple[Path, ...]]:
        """Yield the paths in `root` to mount read-only.

        Commands run together only if those are equal: a command cannot swap a mount point of its own for a symlink,
        which bubblewrap would follow for the next command.
        """
        lock = self._locks.setdefault(root, GroupLock())
        while True:
            control_paths = _list_existing_control_paths(root)
            async with lock.acquire(control_paths):
                if control_paths == _list_existing_control_paths(root):
                    yield control_paths
                    return

    async def _get_mount_flags(self, workspace: Path, control_paths: tuple[Path, ...], search_path: str) -> list[str]:
        """The flags are reused until a directory that they were read from changes."""
        root = workspace.resolve()
        directories = (str(self._home), str(root / ".venv/bin"), *search_path.split(os.pathsep))
        key = (workspace, root, control_paths, search_path, *map(_get_modification_time, directories))
        if (flags := self._mount_flags.get(key)) is None:
            plan = MountPlan(root, self._home, self._protected_directories, control_paths)
            flags = await asyncio.to_thread(lambda: list(plan.build_flags(workspace, search_path)))
            self._mount_flags[key] = flags
        return flags

    async def _probe_launcher(self, program: Path) -> _Launcher:
        flags = ["--ro-bind", "/", "/", "--dev", "/dev", "--proc", "/proc"]
        for launcher in (_Launcher(program, uses_landlock=True), _Launcher(program, uses_landlock=False)):
            result = await launcher.run_command(flags, ["/bin/sh", "-c", ":"], Path("/"), {}, _PROBE_TIMEOUT_SECONDS)
            if result.succeeded:
                return launcher
        raise Unavailable(f"it needs bubblewrap 0.8 and user namespaces ({' '.join(str(result).split())})")


def _get_modification_time(directory: str) -> int | None:
    with contextlib.suppress(OSError):
        return os.stat(directory).st_mtime_ns
    return None


def _list_existing_control_paths(root: Path) -> tuple[Path, ...]:
    git_directory = root / ".git"
    if not git_directory.is_symlink() and (git_directory / "HEAD").is_file():  # only what exists can be mounted
        with contextlib.suppress(OSError):
            (git_directory / "hooks").mkdir(exist_ok=True)
            (git_directory / "config").touch(exist_ok=False)
    return tuple(filter(os.path.exists, git_paths.list_control_paths(root)))


@contextlib.contextmanager
def _remove_git_redirections(root: Path) -> Iterator[list[Path]]:
    """Remove the files that would redirect git's config, if the block creates them. No mount can prevent that."""
    git_directory, removed_paths = root / ".git", list[Path]()
    candidates = (
        [git_directory / name for name in git_paths.REDIRECTING_NAMES]
        if git_directory.is_dir(follow_symlinks=False)
        else []
    )
    absent_paths = [path for path in candidates if not os.path.lexists(path)]
    try:
        yield removed_paths
    finally:
        for path in absent_paths:
            with contextlib.suppress(OSError):
                path.unlink()
                removed_paths.append(path)
