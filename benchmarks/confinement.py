"""What `workspaceWrite` adds to a command, in a git repository below a home directory with many entries.

The mounts are planned once and then reused, as they are for a task's commands.

uv run python benchmarks/confinement.py [--commands 200] [--home-entries 20]
"""

import argparse
import asyncio
import os
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

from taskloom.domain import host_call as calls
from taskloom.embedded.sandboxes import find_bubblewrap
from taskloom.hosts.executor import HostExecutor


def create_home(home, entry_count):
    """Fill `home` with `entry_count` directories, three times as many dot files and a toolchain. Return a workspace."""
    for index in range(entry_count):
        (home / f"directory{index}").mkdir()
    for index in range(3 * entry_count):
        (home / f".file{index}").touch()
    for name in ("bin", "lib", "include"):
        (home / ".toolchain" / name).mkdir(parents=True)
    os.environ["PATH"] = f"{home}/.toolchain/bin:{os.environ['PATH']}"
    subprocess.run(["git", "init", "--quiet", home / "code/app"], check=True)
    return home / "code/app"


async def measure_command_ms(executor, workspace, confined):
    operation = calls.RunCommand(command="true", timeout_seconds=60)
    started = time.perf_counter()
    result = await executor.execute(calls.Request(operation=operation, workspace=str(workspace), confined=confined))
    assert result.status == "done", result.text
    return (time.perf_counter() - started) * 1000


async def main(options):
    with tempfile.TemporaryDirectory() as directory:
        home = Path(directory).resolve()
        workspace = create_home(home, options.home_entries)
        executor = HostExecutor(home, [home / ".taskloom"], find_bubblewrap=find_bubblewrap)
        # The two kinds take turns, so that a drift in speed touches both. The first pair only warms up.
        pairs = [
            [await measure_command_ms(executor, workspace, confined) for confined in (False, True)]
            for _ in range(options.commands + 1)
        ][1:]
    added_ms = [confined - plain for plain, confined in pairs]
    print(f"A plain command       {statistics.median(plain for plain, _ in pairs):6.1f} ms")
    print(f"workspaceWrite adds   {statistics.median(added_ms):6.1f} ms   target: under 30 ms")
    print(f"  95th percentile     {statistics.quantiles(added_ms, n=20)[-1]:6.1f} ms")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--commands", type=int, default=200)
    parser.add_argument("--home-entries", type=int, default=20)
    asyncio.run(main(parser.parse_args()))
