"""Commands on a host: their output, their status, and stopping their processes."""

import asyncio
import subprocess
import sys

import pytest
from support.common import until
from support.hosts import count_processes, generate_sleep_command, wait_for_process_count

from taskloom.domain import host_call as calls
from taskloom.hosts.executor import HostExecutor


@pytest.fixture
def execute(tmp_path):
    async def get_output(operation):
        return (await HostExecutor(tmp_path).execute(calls.Request(operation=operation))).text

    return get_output


def build_command(text, timeout_seconds=60):
    return calls.RunCommand(command=text, timeout_seconds=timeout_seconds)


async def test_a_command_gives_both_outputs_and_its_exit_code(execute, tmp_path, monkeypatch):
    monkeypatch.setenv("CLOUD_KEY", "not-for-commands")
    script = 'pwd; echo "[$CLOUD_KEY]" >&2; cat; exit 3'
    assert await execute(build_command(script)) == f"{tmp_path}\n[]\n[exit code 3]"


async def test_oversized_output_keeps_its_start_and_end(execute):
    output = await execute(build_command("echo first; head -c 12000000 /dev/zero | tr '\\0' x; echo last"))
    assert output.startswith("first\n") and output.endswith("xlast\n[exit code 0]") and "bytes left out]" in output


@pytest.mark.parametrize("stop_cause", ["timeout", "cancel"])
async def test_the_whole_process_tree_is_stopped(execute, stop_cause):
    sleep = generate_sleep_command()
    daemon = f"perl -e 'use POSIX; fork and exit; setsid; exec @ARGV' {sleep}"
    running = asyncio.create_task(
        execute(build_command(f"{daemon}; ({sleep} &); {sleep}", 0.5 if stop_cause == "timeout" else 60))
    )
    if stop_cause == "timeout":
        assert "ran for over 0.5 seconds" in await running
    else:
        await wait_for_process_count(sleep, 3)
        running.cancel()
        await asyncio.wait([running])
    await wait_for_process_count(sleep, 0)


async def test_a_background_job_neither_holds_up_nor_outlives_its_command(execute):
    sleep = generate_sleep_command()
    assert await execute(build_command(f"{sleep} & echo started")) == "started\n[exit code 0]"
    await wait_for_process_count(sleep, 0)


def build_nested_commands(sleep):
    """13 sleeps, each under a shell that writes `continued` next: in the command's group, or in one of its own."""
    statement = f"{sleep}; echo > continued"
    return (
        f"perl -e 'use POSIX; fork and exit; setsid; exec @ARGV' sh -c '{statement}'; "
        f"nohup bash -c 'set -m; {statement}' >/dev/null 2>&1 & "
        f"perl -e 'setpgrp; exec @ARGV' nohup sh -c '{statement}' >/dev/null 2>&1 & "
        "sh -c 'while echo output; do sleep 0.01; done; echo > continued' & "
        f"seq 10 | xargs -P10 -I@ sh -c '{statement}'; echo > continued"
    )


async def test_a_cancelled_command_runs_no_further_statement(execute, tmp_path):
    running = asyncio.create_task(execute(build_command(build_nested_commands(sleep := generate_sleep_command()))))
    await wait_for_process_count(sleep, 13)
    running.cancel()
    await asyncio.wait([running])
    await wait_for_process_count(sleep, 0)
    assert not (tmp_path / "continued").exists()


def test_a_command_runs_no_further_statement_when_its_host_dies(tmp_path):
    program = (
        "import asyncio, sys; from taskloom.hosts import shell; "
        "arguments, env = shell.build_shell_arguments(sys.argv[1]), shell.build_command_environment(); "
        "asyncio.run(shell.run_process(arguments, cwd='.', env=env, timeout_seconds=60))"
    )
    with subprocess.Popen(
        [sys.executable, "-c", program, build_nested_commands(sleep := generate_sleep_command())], cwd=tmp_path
    ) as host:
        try:
            until(lambda: count_processes(sleep) == 13)
        finally:
            host.kill()
    until(lambda: not count_processes(sleep))
    assert not (tmp_path / "continued").exists()


@pytest.mark.parametrize(
    ("text", "timeout_seconds", "expected"),
    [("true", 60, "done"), ("false", 60, "command_failed"), ("sleep 60", 0.1, "command_failed")],
)
async def test_a_command_that_fails_or_is_stopped_has_a_failure_status(tmp_path, text, timeout_seconds, expected):
    assert (
        await HostExecutor(tmp_path).execute(calls.Request(operation=build_command(text, timeout_seconds)))
    ).status == expected


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252", "utf-16", "utf-16-be", "utf-32"])
@pytest.mark.parametrize(("prefix_command", "prefix"), [("", ""), ("echo ✓; ", "✓\n")])
async def test_output_in_any_encoding_is_decoded_so_that_it_can_be_masked(
    execute, tmp_path, encoding, prefix_command, prefix
):
    (tmp_path / "f").write_text(line := "Das Passwort für heute: Schlüssel-1234\n", encoding=encoding)
    assert await execute(build_command(f"{prefix_command}cat f")) == f"{prefix}{line}[exit code 0]"
