"""Running functions in child processes with resource limits."""

import asyncio
import os
import re
import subprocess
import sys
import time

import psutil
import pytest

from taskloom.domain.errors import InvalidInput, Unavailable
from taskloom.domain.limits import MB, check_text
from taskloom.subprocess_pool import ResourceLimitExceeded, ResourceLimits, SubprocessPool


@pytest.fixture
def pool():
    pool = SubprocessPool(ResourceLimits(cpu_seconds=0.2, memory_bytes=256 * MB), max_processes=1)
    yield pool
    pool.close()


async def test_a_process_is_reused_after_results_and_exceptions(pool):
    child_pid = await pool.run(os.getpid)
    assert await pool.run(bytes.upper, b"a" * 5 * MB) == b"A" * 5 * MB
    with pytest.raises(InvalidInput, match="The title is empty"):
        await pool.run(check_text, "title", text=" ")
    with pytest.raises(RuntimeError, match="ValueError: invalid literal"):
        await pool.run(int, "x")
    assert await pool.run(os.getpid) == child_pid != os.getpid()


@pytest.mark.parametrize(
    "call", [(re.match, "(a+)+b", "a" * 60), (bytearray, 512 * MB), (os.abort,)], ids=["cpu", "memory", "crash"]
)
async def test_a_call_that_exceeds_a_limit_ends_its_process_and_the_next_call_works(pool, call):
    child_pid = await pool.run(os.getpid)
    with pytest.raises(ResourceLimitExceeded):
        await pool.run(*call)
    assert not psutil.pid_exists(child_pid) and await pool.run(abs, -1) == 1


async def test_a_blocked_call_exceeds_the_wall_limit():
    with pytest.raises(ResourceLimitExceeded, match="wall_seconds"):
        await SubprocessPool(ResourceLimits(5, 256 * MB, wall_seconds=0.2)).run(time.sleep, 600)


async def test_cancelling_the_caller_kills_the_process(pool):
    child_pid = await pool.run(os.getpid)
    call = asyncio.create_task(pool.run(time.sleep, 600))
    await asyncio.sleep(0)
    call.cancel()
    await asyncio.wait([call])
    assert call.cancelled() and not psutil.pid_exists(child_pid) and await pool.run(abs, -1) == 1


async def test_a_process_that_exited_while_idle_is_replaced(pool):
    child = psutil.Process(await pool.run(os.getpid))
    child.kill()
    os.waitid(os.P_PID, child.pid, os.WEXITED | os.WNOWAIT)
    assert await pool.run(abs, -1) == 1


async def test_a_failure_to_start_is_not_blamed_on_the_input(pool, monkeypatch, tmp_path):
    monkeypatch.setattr(sys, "executable", str(tmp_path / "missing"))
    with pytest.raises(Unavailable, match="Cannot start a child process"):
        await pool.run(abs, -1)


def test_an_unguarded_main_module_runs_once_and_may_use_several_event_loops(tmp_path):
    (program := tmp_path / "program.py").write_text(
        "import asyncio, os, uvloop\n"
        "from taskloom.subprocess_pool import ResourceLimits, SubprocessPool\n"
        "with open(__file__ + '.log', 'a') as log: log.write('imported')\n"
        "pool = SubprocessPool(ResourceLimits(5, 2**28))\n"
        "print(asyncio.run(pool.run(os.getpid)) == uvloop.run(pool.run(os.getpid)))\n"
    )
    finished = subprocess.run([sys.executable, "-W", "error", program], capture_output=True, text=True)
    assert (finished.stdout, finished.stderr) == ("True\n", "")
    assert (tmp_path / "program.py.log").read_text() == "imported"
