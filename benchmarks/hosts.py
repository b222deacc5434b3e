"""What a file read on a host and a new sandbox each add to a round, over a tool that does nothing.

uv run python benchmarks/hosts.py [--rounds 50] [--tasks 20]
"""

import argparse
import statistics
import tempfile
from datetime import datetime
from pathlib import Path

from taskloom.agent import tool
from taskloom.testing import ScriptedModel, Stack, call, say

TEXT = "A line of an ordinary source file, about sixty characters.\n" * 70
PATH = "source{i}.txt"  # a new file each round, since one repeated call is a loop


@tool(repeatable=True)
async def nothing(path: str) -> str:
    """Return what the file holds, without reading it."""
    return TEXT


def measure_running_ms(api, step, rounds, expected, **fields):
    task = api.finish(step | {"repeat": rounds}, say("done"), title="Benchmark", max_rounds=rounds + 1, **fields)
    results = [message["content"] for message in api.history(task["id"]) if message["role"] == "tool"]
    assert results == [expected] * rounds, results[:1]
    started, finished = (datetime.fromisoformat(task[name]) for name in ("started_at", "finished_at"))
    return (finished - started).total_seconds() * 1000


def print_added_time(api, name, target_ms, tasks, step, rounds, expected, **fields):
    """The two kinds take turns, so that a drift in speed touches both. The first pair only warms up."""
    pairs = [
        (
            measure_running_ms(api, call("nothing", path=PATH), rounds, TEXT),
            measure_running_ms(api, step, rounds, expected, **fields),
        )
        for _ in range(tasks + 1)
    ][1:]
    added = statistics.median(with_call - without for without, with_call in pairs) / rounds
    print(f"{name:<42}{added:7.1f} ms   under {target_ms} ms")


def main(options):
    with (
        ScriptedModel() as model,
        tempfile.TemporaryDirectory() as home,
        Stack(model, tools=Path(__file__).resolve()) as stack,
    ):
        api = stack.up().api
        for index in range(options.rounds):
            Path(home, PATH.format(i=index)).write_text(TEXT)
        host_id, _ = stack.host(api, Path(home))
        print(f"{'Added to a round by':<42}{'median':>10}   target")
        read = call("read_file", path=PATH)
        print_added_time(
            api,
            "a 4 KB read on a host in its own process",
            15,
            options.tasks,
            read,
            options.rounds,
            TEXT,
            host_id=host_id,
        )
        command, sandbox = call("run_command", command="true"), {"execution_target": "managed_sandbox"}
        print_added_time(
            api, "a new sandbox and its first command", 100, options.tasks, command, 1, "[exit code 0]", **sandbox
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=50)
    parser.add_argument("--tasks", type=int, default=20)
    main(parser.parse_args())
