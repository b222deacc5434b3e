"""What a `workspaceWrite` command can reach. Every file, socket and listener here is the test's own."""

import asyncio
import ctypes
import functools
import os
import select
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from taskloom.domain import host_call as calls
from taskloom.domain.errors import Forbidden, InvalidInput, Unavailable
from taskloom.embedded.sandboxes import find_bubblewrap
from taskloom.hosts.executor import HostExecutor

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="workspaceWrite needs Linux")

PRIVATE_TEXT = "private-text"
PYTHON = Path(sys.executable).resolve()


def write_file(path, text=PRIVATE_TEXT):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


def write_program(path, script):
    write_file(path, f"#!/bin/sh\n{script}\n").chmod(0o755)
    return path


def run_git(directory, *arguments):
    env = {"PATH": os.environ["PATH"], "GIT_CONFIG_GLOBAL": os.devnull}
    return subprocess.run(
        ["git", *arguments], cwd=directory, env=env, check=True, capture_output=True, text=True
    ).stdout


@pytest.fixture(scope="module")
async def bubblewrap():
    return await find_bubblewrap()


@pytest.fixture
def home(tmp_path, monkeypatch, bubblewrap):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setenv("PATH", f"{bubblewrap.parent}:{PYTHON.parent}:{os.defpath}")
    return tmp_path / "home"


@pytest.fixture
def workspace(home):
    directory = write_file(home / "code/app/notes.txt", "notes\n").parent
    for arguments in (
        ["init"], ["config", "user.name", "Test"], ["config", "user.email", "test@example.com"], ["add", "."],
        ["commit", "-m", "Start"],
    ):  # fmt: skip
        run_git(directory, *arguments)
    return directory


@pytest.fixture
def run_confined(home, workspace):
    get_executor = functools.cache(lambda *protected: HostExecutor(home, protected))

    async def run(command, directory=workspace, protected=(), timeout_seconds=60):
        operation = calls.RunCommand(command=command, timeout_seconds=timeout_seconds)
        request = calls.Request(operation=operation, workspace=str(directory), confined=True)
        return await get_executor(*protected).execute(request)

    return run


async def list_succeeding(run_confined, commands, **options):
    return [command for command in commands if (await run_confined(command, **options)).status == "done"]


async def test_a_command_writes_only_to_the_workspace_and_its_own_temporary_directory(run_confined, home, workspace):
    neighbor, scratch = write_file(home / "code/other/file", "readable"), Path("/tmp", f"scratch-{os.getpid()}")
    (workspace / "link").symlink_to(neighbor)
    permitted = ["touch a .b", f"touch {scratch} && mktemp", f"grep readable {neighbor}", "echo x > /dev/null"]
    permitted.append("mkdir one two && touch one/a && ln one/a two/a")
    refused = ["touch ~/new", "touch ~/.new", "touch ../new", "echo x > link", f"ln {neighbor} hard", f"cat {scratch}"]
    assert await list_succeeding(run_confined, [*permitted, *refused]) == permitted
    assert (workspace / ".b").exists() and not scratch.exists() and neighbor.read_text() == "readable"


async def test_a_command_reads_no_dot_file_and_nothing_of_taskloom(run_confined, home, workspace):
    stowed, data = write_file(home / "dotfiles/netrc"), write_file(home / "taskloom-data/key")
    nested_data = write_file(workspace / "var/taskloom/key")
    (home / ".netrc").symlink_to(stowed)
    (home / "visible-link").symlink_to(write_file(home / ".keys/one").parent)
    protected = [data.parent, nested_data.parent]
    paths = [write_file(home / ".private"), home / ".keys/one", home / "visible-link/one", stowed, data, nested_data]
    result = await run_confined(f"mv var moved; cat notes.txt {' '.join(map(str, paths))}", protected=protected)
    assert "notes" in result.text and PRIVATE_TEXT not in result.text and nested_data.exists()


async def test_toolchains_on_the_path_work_without_their_credentials(run_confined, home, workspace, monkeypatch):
    write_program(home / ".tool/bin/compile", 'cat "$HOME/.tool/lib/data"')
    write_file(home / ".tool/lib/data", "compiled\n")
    write_program(home / ".local/share/runtimes/1.0.3/bin/interpret", 'cat "$HOME/.local/share/runtimes/1/lib/data"')
    write_file(home / ".local/share/runtimes/1.0.3/lib/data", "interpreted\n")
    (home / ".local/share/runtimes/1").symlink_to("1.0.3")
    for directory in (home / ".local/bin", workspace / ".venv/bin"):
        directory.mkdir(parents=True)
        (directory / "interpret").symlink_to(home / ".local/share/runtimes/1/bin/interpret")
    assert "interpreted" in (await run_confined(".venv/bin/interpret")).text
    monkeypatch.setenv("PATH", f"{home}/.tool/bin:{home}/.local/bin:{home}:{os.environ['PATH']}")
    paths = [write_file(home / name) for name in (".tool/credentials.toml", ".local/share/keys", ".private")]
    result = await run_confined(f"compile; interpret; cat {' '.join(map(str, paths))}")
    assert "compiled\ninterpreted\n" in result.text and PRIVATE_TEXT not in result.text


async def test_links_that_a_command_creates_expose_nothing_to_the_next(run_confined, home, workspace, monkeypatch):
    write_program(home / ".keys/script", f"# {PRIVATE_TEXT}")
    monkeypatch.setenv("PATH", f"{workspace}/tools:{os.environ['PATH']}")
    await run_confined("mkdir -p .venv/bin && ln -s ~/.keys/script .venv/bin/x && ln -s ~/.keys tools")
    assert PRIVATE_TEXT not in (await run_confined("cat .venv/bin/x tools/script")).text
    plain_directory = write_file(home / "code/plain/.git", f"gitdir: {home}/.keys/worktrees/x").parent
    assert PRIVATE_TEXT not in (await run_confined("cat ~/.keys/script", plain_directory)).text


async def test_a_command_can_commit_but_not_change_hooks_or_config(run_confined, workspace):
    write_program(workspace / "tools/hooks/post-merge", "true")
    run_git(workspace, "config", "core.hooksPath", "tools/hooks")
    config = (workspace / ".git/config").read_text()
    permitted = ["git switch -c work && touch a && git add a && git commit -m Work"]
    refused = [
        "git config alias.x status", "rm .git/config", "touch .git/hooks/pre-push", "mv .git/hooks .git/old",
        "mv .git old", "touch tools/hooks/pre-push", "mv tools old",
    ]  # fmt: skip
    assert await list_succeeding(run_confined, [*permitted, *refused]) == permitted
    assert "commondir was removed" in (await run_confined("echo ../other > .git/commondir")).text
    assert run_git(workspace, "log", "--format=%s") == "Work\nStart\n"
    assert (workspace / ".git/config").read_text() == config


async def test_a_linked_worktree_below_a_dot_directory_reads_its_repository(run_confined, home, workspace):
    worktree = home / ".local/share/worktrees/one"
    run_git(workspace, "worktree", "add", str(worktree))
    permitted = ["echo more >> notes.txt && git diff | grep +more"]
    assert (
        await list_succeeding(run_confined, [*permitted, "rm .git", "echo x > .git"], directory=worktree) == permitted
    )


@pytest.mark.parametrize("has_landlock", [True, False])
async def test_a_command_reaches_only_its_own_sockets(run_confined, workspace, monkeypatch, has_landlock):
    if not has_landlock:
        monkeypatch.setattr("taskloom.hosts.landlock._PERL", str(workspace / "missing"))
    elif ctypes.CDLL(None).syscall(444, None, 0, 1) < 9 or not Path("/usr/bin/perl").exists():
        pytest.skip("This machine has no Perl, or a Landlock ABI below 9")
    monkeypatch.chdir(workspace)  # a Unix socket's path is limited to 108 bytes
    with (
        socket.create_server(("127.0.0.1", 0)) as tcp,
        socket.create_server("stream.sock", family=socket.AF_UNIX) as stream,
        socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as datagram,
    ):
        datagram.bind("datagram.sock")
        permitted = [
            "create_connection((own := create_server(('127.0.0.1', 0))).getsockname())",
            "socketpair()",
        ]
        refused = [
            f"create_connection({tcp.getsockname()})",
            "socket(AF_UNIX).connect('stream.sock')",
            "socketpair(AF_UNIX, SOCK_DGRAM)[0].sendto(b'x', 'datagram.sock')",
        ]
        own_socket = "own = create_server('/tmp/own.sock', family=AF_UNIX); socket(AF_UNIX).connect('/tmp/own.sock')"
        (permitted if has_landlock else refused).append(own_socket)
        commands = [f'{PYTHON} -S -c "from socket import *; {code}"' for code in (*permitted, *refused)]
        assert await list_succeeding(run_confined, commands) == commands[: len(permitted)]
        assert select.select([tcp, stream, datagram], [], [], 0)[0] == []


async def test_commands_run_together_and_a_file_tool_waits_for_them(home, workspace):
    executor = HostExecutor(home)

    def start_call(operation):
        request = calls.Request(operation=operation, workspace=str(workspace), confined=True)
        return asyncio.create_task(executor.execute(request))

    def start_command(command):
        return start_call(calls.RunCommand(command=command, timeout_seconds=60))

    first = start_command("touch started; until [ -e resume ]; do sleep 0.01; done; echo ended > notes.txt")
    assert (await start_command("until [ -e started ]; do sleep 0.01; done")).status == "done"
    read = start_call(calls.ReadFile(path="notes.txt"))
    assert not (await asyncio.wait([read], timeout=0.1))[0]
    (workspace / "resume").touch()
    assert ((await read).text, (await first).status) == ("ended\n", "done")


async def test_a_path_that_resolves_differently_after_its_decision_is_not_written(home, workspace):
    (workspace / "link").symlink_to(".git/config")
    operation, decided_path = calls.WriteFile(path="link", content="new"), str(workspace / "notes.txt")
    request = calls.Request(
        operation=operation, workspace=str(workspace), hidden_allowed=True, authorized_path=decided_path
    )
    with pytest.raises(Forbidden, match="led to another file"):
        await HostExecutor(home).execute(request)


async def test_a_timeout_stops_a_confined_command(run_confined, workspace):
    result = await run_confined("sleep 600; touch late", timeout_seconds=0.3)
    assert "ran for over 0.3 seconds" in result.text and not (workspace / "late").exists()


async def test_a_workspace_or_machine_that_cannot_be_confined_names_the_cause(home, workspace):
    async def find_nothing():
        raise Unavailable("bubblewrap could not be downloaded.")

    async def find_failing_program():
        return write_program(home / "bwrap", "echo 'No permissions to create a new namespace'; exit 1")

    linked = write_file(home / "code/linked/file").parent
    (linked / ".git").symlink_to(workspace / ".git")
    for directory, options, expected_message in (
        (home, {}, "holds the user's home"),
        (home.parent, {}, "holds the user's home"),
        (workspace, {"protected": [workspace.parent]}, "taskloom's own home"),
        (linked, {}, "because it is a symlink"),
        (workspace, {"find_bubblewrap": find_nothing}, "cannot enforce .* could not be downloaded"),
        (workspace, {"find_bubblewrap": find_failing_program}, "cannot enforce .* user namespaces .*No permissions"),
    ):
        request = calls.Request(operation=calls.CheckWorkspace(), workspace=str(directory), confined=True)
        with pytest.raises(InvalidInput, match=expected_message):
            await HostExecutor(home, **options).execute(request)
