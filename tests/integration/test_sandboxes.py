"""Managed sandboxes, on real bubblewrap."""

import asyncio
import contextlib
import subprocess
import sys
from http.server import SimpleHTTPRequestHandler

import pytest
from support.common import DONE, call, ok, script, until
from support.hosts import (
    generate_sleep_command,
    get_tool_results,
    open_relay,
    run_tool_calls,
    serve_http,
    wait_for_process_count,
    without_sandbox_hosts,
)

from taskloom import network
from taskloom.domain import host_call as calls
from taskloom.domain.errors import Forbidden, InvalidInput, Unavailable
from taskloom.domain.host import SandboxOptions
from taskloom.domain.task import generate_id
from taskloom.embedded.sandboxes import open_sandboxes
from taskloom.hosts import bubblewrap
from taskloom.hosts.connection import connect_host
from taskloom.hosts.executor import HostExecutor
from taskloom.hosts.sandbox import Sandboxes

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="Sandboxes need Linux.")

SANDBOX = {"execution_target": "managed_sandbox"}


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """A served repository whose test fails. The tag `empty` is from before it had files."""
    directory = tmp_path_factory.mktemp("repository")
    (directory / "add.sh").write_text("echo $(($1 - $2))\n")
    (directory / "test.sh").write_text('[ "$(sh add.sh 2 3)" = 5 ] && echo PASSED || { echo FAILED; exit 1; }\n')
    commit = "git -c user.name=test -c user.email=test@localhost -c commit.gpgsign=false commit -q --allow-empty -m m"
    setup = f"git init -q && {commit} && git tag empty && git add . && {commit} && git update-server-info"
    subprocess.run(setup, shell=True, cwd=directory, check=True)

    class RepositoryHandler(SimpleHTTPRequestHandler):
        def __init__(self, *arguments):
            super().__init__(*arguments, directory=directory / ".git")

    with serve_http(RepositoryHandler) as server:
        yield server


@pytest.fixture(scope="module")
async def executor(tmp_path_factory):
    home = tmp_path_factory.mktemp("host")
    return HostExecutor(home, sandboxes=await open_sandboxes(home))


@pytest.fixture
def sandbox(executor):
    """Makes a sandbox, as a function that takes a command or a file operation."""

    def create_sandbox(**options):
        sandbox_run = calls.SandboxRun(id=f"{generate_id()}-0", options=SandboxOptions(**options))

        async def execute(operation):
            if isinstance(operation, str):
                operation = calls.RunCommand(command=operation, timeout_seconds=60)
            return (await executor.execute(calls.Request(operation=operation, sandbox=sandbox_run))).text

        return execute

    return create_sandbox


def test_a_task_clones_a_repository_and_fixes_its_failing_test(api, repository):
    test = call("run_command", command="sh test.sh")
    fix = call("edit_file", path="/workspace/add.sh", old_text="$1 - $2", new_text="$1 + $2")
    steps = test, fix, test, call("run_command", command="git status --short")
    assert run_tool_calls(api, *steps, sandbox={"git_url": repository.url}, **SANDBOX) == [
        "FAILED\n[exit code 1]",
        "Edited /workspace/add.sh at line 1.",
        "PASSED\n[exit code 0]",
        " M add.sh\n[exit code 0]",
    ]


def test_secrets_reach_a_sandbox_and_nothing_else(user, sql):
    ok(user.put("/secrets/KEY", json={"value": "s3cret-value"}))
    options = {"env": {"KEY": "${secret:KEY}"}, "setup": "echo ${#KEY} >> lengths"}
    steps = call("run_command", command="echo $KEY"), call("read_file", path="lengths")
    assert run_tool_calls(user, *steps, sandbox=options, **SANDBOX) == ["[secret]\n[exit code 0]", "12\n"]
    assert sql("select from taskloom.tasks where spec::text like '%s3cret-value%'") == []


def test_only_admins_get_the_network_and_local_repositories(user, repository, tmp_path):
    for options, status in (
        ({"network": True}, 403),
        ({"git_url": str(tmp_path)}, 403),
        ({"git_url": tmp_path.as_uri()}, 403),
        ({"git_url": repository.url}, 400),
        ({"git_url": "--upload-pack=true"}, 422),
        ({"env": {"KEY": "${secret:MISSING}"}}, 400),
    ):
        assert user.post("/tasks", json={"intent": "x", "sandbox": options, **SANDBOX}).status_code == status, options


def test_a_retry_has_the_files_of_the_task_that_it_continues(user):
    steps = call("write_file", path="draft", content="half"), call("read_file", path="draft"), DONE
    failed = user.reach(user.create(script(*steps), max_rounds=1, **SANDBOX), "failed")
    retry = ok(user.post(f"/tasks/{failed['id']}/retry", json={"max_rounds": 9}))
    user.reach(retry["id"], "completed")
    assert get_tool_results(user, retry["id"])[-1] == "half"


@contextlib.asynccontextmanager
async def run_sandbox_host(admin, url, home):
    """Starts as the one in `up` does. Yields its id, and a queue that gets an item at each connection."""
    host, connections = await admin.hosts.register_local(sandbox=True), asyncio.Queue()
    options = {"sandboxes": await open_sandboxes(home), "on_connected": lambda: connections.put_nowait(None)}
    running = asyncio.create_task(connect_host(url, host.token, **options))
    try:
        await asyncio.wait_for(connections.get(), 60)
        yield host.id, connections
    finally:
        running.cancel()
        await asyncio.wait([running])


async def test_sandboxes_survive_a_restart_and_idle_ones_are_removed(stack, user, sql, tmp_path):
    write, read = call("write_file", path="kept", content="still here"), call("read_file", path="kept")
    steps_by_status = {
        "waiting_input": (call("ask_user", question="Go?"), read, DONE),
        "failed": (call("fail_task", reason="no"),),
        "completed": (DONE,),
    }
    with without_sandbox_hosts(stack) as account:
        async with await stack.connect(account.account["name"]) as admin, open_relay(user.url) as relay:
            async with run_sandbox_host(admin, user.url, tmp_path) as (host_id, _):
                waiting, failed, _ = ids = [
                    user.create(script(write, *steps), **SANDBOX) for steps in steps_by_status.values()
                ]
                for task_id, status in zip(ids, steps_by_status, strict=True):
                    await asyncio.to_thread(user.reach, task_id, status)
            sql("update taskloom.tasks set finished_at = finished_at - interval '2 hours' where id = any($1)", ids)

            async with run_sandbox_host(admin, f"http://{relay.address}", tmp_path) as (same_id, connections):
                kept = {f"{waiting}-0", f"{failed}-0"}
                await asyncio.to_thread(until, lambda: {each.name for each in tmp_path.glob("sandboxes/*")} == kept)
                relay.drop()
                await asyncio.wait_for(connections.get(), 60)
                ok(user.reply(waiting, "go"))
                await asyncio.to_thread(user.reach, waiting, "completed")
            assert (same_id, get_tool_results(user, waiting)[-1]) == (host_id, "still here")

            await admin.hosts.disable_local_sandboxes("User namespaces are off.")
            refusal = user.post("/tasks", json={"intent": "x", **SANDBOX})
            assert refusal.status_code == 400 and "User namespaces are off." in refusal.text


async def test_a_machine_where_bubblewrap_fails_says_why(tmp_path):
    with pytest.raises(Unavailable, match=r"Bubblewrap cannot run here: .*missing"):
        await Sandboxes.open(tmp_path / "missing", tmp_path / "sandboxes")


async def test_a_sandbox_sees_only_itself(sandbox, executor, tmp_path):
    (tmp_path / "private").write_text("x")
    first, second = sandbox(), sandbox()
    assert await first("echo a > ~/a; echo b > /tmp/b; echo c > .c; ls -A") == ".c\n[exit code 0]"
    assert await first("cat ~/a /tmp/b") == "a\nb\n[exit code 0]"
    assert await second("find . ~ /tmp -type f") == "[exit code 0]"
    assert await second("test -w /usr || test -w /etc || test -w /") == "[exit code 1]"
    await second(f"ln -s {tmp_path}/private link")
    assert await second("test -e link") == "[exit code 1]"
    with pytest.raises(Forbidden, match="outside the workspace"):
        await second(calls.ReadFile(path="link"))
    with pytest.raises(Forbidden, match="sandboxed calls only"):
        await executor.execute(calls.Request(operation=calls.ListFiles(path=".")))


@pytest.mark.parametrize("networked", [False, True])
async def test_a_sandbox_does_not_reach_this_machines_services(sandbox, repository, networked):
    execute, hits = sandbox(network=networked), len(repository.hits)
    assert "exit code 128" in await execute(f"git ls-remote {repository.url}")
    through_proxy = await execute(f"no_proxy= NO_PROXY= git ls-remote {repository.url}")
    assert "exit code 128" in through_proxy and ("error: 403" in through_proxy) == networked
    assert len(repository.hits) == hits


async def test_a_user_clones_only_from_an_allowed_address(sandbox, repository, monkeypatch):
    execute = sandbox(git_url=repository.url.replace("//", "//me:password@"), ref="empty")
    with pytest.raises(InvalidInput, match="could not be cloned"):
        await execute("true")
    monkeypatch.setattr(network, "is_allowed", "127.0.0.1".__eq__)
    assert (
        await execute("ls; git describe --tags; git remote get-url origin") == f"empty\n{repository.url}\n[exit code 0]"
    )


async def test_a_failed_setup_is_reported_and_not_run_again(sandbox):
    execute, failures = sandbox(setup="date +%N\r\nexit 7\r\n"), set()
    for _ in range(2):
        with pytest.raises(InvalidInput, match=r"(?s)setup command failed.*exit code 7") as failure:
            await execute("true")
        failures.add(failure.value.message)
    assert len(failures) == 1


async def test_memory_and_processes_are_limited(sandbox, monkeypatch):
    execute = sandbox(memory_mb=64)
    assert "memory exhausted" in await execute("dd if=/dev/zero of=/dev/null bs=100M count=1")
    allocation_command = "(dd if=/dev/zero bs=30M count=1 | sleep 600) &"
    assert "limit of 64 MB of memory" in await execute(f"{allocation_command * 3} wait")
    monkeypatch.setattr(bubblewrap, "MAX_PROCESSES", 12)
    output = await execute("sh -c 'for n in $(seq 20); do sleep 600 & done; wait'")
    assert "limit of 12 processes" in output or "fork" in output  # the kernel refuses first, except to root


async def test_a_cancel_stops_everything_in_the_sandbox(sandbox):
    sleep = generate_sleep_command()
    running = asyncio.create_task(sandbox()(f"setsid env -i {sleep} & {sleep}"))
    await wait_for_process_count(sleep, 2)
    running.cancel()
    await wait_for_process_count(sleep, 0)
