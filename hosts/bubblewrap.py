"""Running a command in a sandbox directory, with one bubblewrap process for each command."""

import asyncio
import contextlib
import os
import socket
import sys
import tempfile
from collections.abc import AsyncIterator, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import psutil

from taskloom.domain.host import SandboxOptions
from taskloom.domain.host_call import SANDBOX_WORKSPACE
from taskloom.domain.limits import MB
from taskloom.hosts import shell
from taskloom.hosts.proxy import serve_proxy

MAX_PROCESSES = 512
_USER_ID = "1000"
_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
_SYSTEM_DIRECTORIES = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64")
_HOST_ETC_PATHS = (
    "alternatives", "ld.so.cache", "ssl/certs", "ssl/cert.pem", "ssl/openssl.cnf", "pki/tls/certs",
    "pki/ca-trust/extracted", "ca-certificates/extracted", "fonts", "mime.types", "protocols", "services", "os-release",
)  # fmt: skip
_GENERATED_ETC_FILES = {
    "passwd": f"agent:x:{_USER_ID}:{_USER_ID}::/home/agent:/bin/sh\n",
    "group": f"agent:x:{_USER_ID}:\n",
    "hosts": "127.0.0.1 localhost sandbox\n::1 localhost\n",
}
_WRITABLE_MOUNTS = {"workspace": SANDBOX_WORKSPACE, "home": "/home/agent", "tmp": "/tmp"}
_PROXY_PORT = 3128
# Runs in the new network namespace: sends a listening socket to the host process, then execs the sandbox.
_SEND_LISTENER_SCRIPT = f"""
import os, socket, sys
with socket.socket(fileno=int(sys.argv[1])) as host, socket.create_server(("127.0.0.1", {_PROXY_PORT})) as listener:
    socket.send_fds(host, [b"."], [listener.fileno()])
os.execv(sys.argv[2], sys.argv[2:])
"""


def create_sandbox_directory(directory: Path) -> None:
    for name in _WRITABLE_MOUNTS:
        (directory / name).mkdir(parents=True)
    for name, content in _GENERATED_ETC_FILES.items():
        (directory / name).write_text(content)


@dataclass(frozen=True)
class Bubblewrap:
    program: Path
    protected_directories: Sequence[Path] = ()

    async def run(
        self, directory: Path, command: str, options: SandboxOptions, timeout_seconds: float
    ) -> shell.CommandResult:
        # dash and bash spell the process limit differently.
        limits = (
            f"ulimit -c 0; ulimit -d {options.memory_mb * 1024}; ulimit -u {MAX_PROCESSES} || ulimit -p {MAX_PROCESSES}"
        )
        sandboxed_arguments = [
            "/bin/sh",
            "-c",
            f'{{ {limits}; }} 2>/dev/null; exec "$@"',
            "sh",
            *shell.build_shell_arguments(command),
        ]
        async with contextlib.AsyncExitStack() as stack:
            # Flags go in an unlinked file, because the variables may contain secrets and command lines are public.
            flags_file = stack.enter_context(tempfile.TemporaryFile(buffering=0))  # noqa: SIM115
            flags_file.write(b"".join(os.fsencode(flag) + b"\0" for flag in self._build_flags(directory, options)))
            flags_file.seek(0)
            arguments = [str(self.program), "--args", str(flags_file.fileno()), *sandboxed_arguments]
            pass_fds = [flags_file.fileno()]
            if options.network:
                pass_fds.append(channel := await stack.enter_async_context(_open_proxy_channel()))
                arguments = [
                    str(self.program), "--unshare-user", "--unshare-net", "--die-with-parent", "--dev-bind", "/", "/",
                    sys.executable, "-I", "-S", "-c", _SEND_LISTENER_SCRIPT, str(channel), *arguments,
                ]  # fmt: skip
            check_limits = partial(_find_exceeded_limit, options.memory_mb)
            return await shell.run_process(
                arguments,
                cwd=directory,
                env={},
                timeout_seconds=timeout_seconds,
                pass_fds=pass_fds,
                check_limits=check_limits,
            )

    def _build_flags(self, directory: Path, options: SandboxOptions) -> Iterator[str]:
        yield from ("--unshare-all", "--unshare-user", "--disable-userns", "--die-with-parent", "--new-session")
        yield from ("--uid", _USER_ID, "--gid", _USER_ID, "--cap-drop", "ALL", "--hostname", "sandbox")
        for path in _SYSTEM_DIRECTORIES:
            yield from ("--symlink", os.readlink(path), path) if os.path.islink(path) else ("--ro-bind-try", path, path)
        for protected_path in self.protected_directories:
            if protected_path.exists() and any(map(protected_path.is_relative_to, _SYSTEM_DIRECTORIES)):
                yield from ("--tmpfs", str(protected_path), "--remount-ro", str(protected_path))
        for name in _HOST_ETC_PATHS:
            yield from ("--ro-bind-try", f"/etc/{name}", f"/etc/{name}")
        for name in _GENERATED_ETC_FILES:
            yield from ("--ro-bind", str(directory / name), f"/etc/{name}")
        for name, mount_point in _WRITABLE_MOUNTS.items():
            yield from ("--bind", str(directory / name), mount_point)
        # Read-only, because when the host runs as root the kernel's settings there belong to the sandbox's user.
        yield from ("--proc", "/proc", "--remount-ro", "/proc")
        yield from ("--dev", "/dev", "--size", str(64 * MB), "--tmpfs", "/dev/shm", "--remount-ro", "/dev")
        yield from ("--remount-ro", "/", "--chdir", SANDBOX_WORKSPACE, "--clearenv")
        env = {"PATH": _PATH, "HOME": _WRITABLE_MOUNTS["home"], "USER": "agent", "LANG": "C.UTF-8"}
        if options.network:
            yield "--share-net"  # the outer bubblewrap's namespace, which has only the proxy's port
            proxy = f"http://127.0.0.1:{_PROXY_PORT}"
            proxies = {"http_proxy": proxy, "https_proxy": proxy, "no_proxy": "localhost,127.0.0.1,::1"}
            env |= proxies | {name.upper(): value for name, value in proxies.items()}
        for name, value in (env | options.env).items():
            yield from ("--setenv", name, value)


@contextlib.asynccontextmanager
async def _open_proxy_channel() -> AsyncIterator[int]:
    """Yield a socket descriptor, and run the proxy on the listener that the child process sends through it."""
    host_socket, child_socket = socket.socketpair()

    async def receive_and_serve() -> None:
        _, descriptors, _, _ = await asyncio.to_thread(socket.recv_fds, host_socket, 1, 1)
        for descriptor in descriptors:
            await serve_proxy(socket.socket(fileno=descriptor))

    with host_socket, child_socket:
        proxy_task = asyncio.create_task(receive_and_serve())
        try:
            yield child_socket.fileno()
        finally:
            child_socket.shutdown(socket.SHUT_WR)  # unblocks `recv_fds` if nothing was sent
            proxy_task.cancel()
            await asyncio.gather(proxy_task, return_exceptions=True)


def _find_exceeded_limit(memory_mb: int, processes: list[psutil.Process]) -> str | None:
    """Check limits for the whole tree: the kernel's memory limit is per process, and its process limit exempts root."""
    if len(processes) > MAX_PROCESSES:
        return f"it passed the sandbox's limit of {MAX_PROCESSES} processes"
    rss_bytes = pss_bytes = 0
    for process in processes:
        with contextlib.suppress(psutil.Error):
            rss_bytes += process.memory_info().rss
    if rss_bytes <= memory_mb * MB:
        return None
    for process in processes:  # slower, but counts shared pages once
        with contextlib.suppress(psutil.NoSuchProcess):
            try:
                pss_bytes += process.memory_full_info().pss
            except psutil.AccessDenied:
                pss_bytes += process.memory_info().rss
    return f"it passed the sandbox's limit of {memory_mb} MB of memory" if pss_bytes > memory_mb * MB else None
