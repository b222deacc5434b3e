"""The time of a `search_files` call in a large repository, against ripgrep's own.

    python benchmarks/search.py [FILE_COUNT]

A call is timed in the worker, so it includes the trip through Postgres and the host's connection.
"""

import asyncio
import random
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from common import run_model_process

from taskloom.embedded.programs import find_ripgrep
from taskloom.testing import Stack, call, say

REPETITIONS = 9
SEARCHES = {
    "a rare literal": ("needle_[0-9]+", None),
    "no match, with a glob": ("absent_word", "*.py"),
}


def create_repository(directory, file_count):
    """Files of 60 lines, 50 to a directory. One in 1,000 has a match."""
    generator = random.Random(0)
    lines = [f"    value_{generator.randrange(10**6)} = compute(argument, {number})\n" for number in range(5000)]
    subprocess.run(["git", "init", "--quiet", directory], check=True)
    (directory / ".gitignore").write_text("build/\n*.log\n")
    for index in range(file_count):
        path = directory / f"package_{index // 1000}/module_{index // 50}/file_{index}.{('py', 'md')[index % 2]}"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("".join(generator.choices(lines, k=60)) + (f"needle_{index}\n" if index % 1000 == 0 else ""))


def time_ripgrep(ripgrep, directory, pattern, glob):
    started_at = time.perf_counter()
    options = [f"--glob={glob}"] if glob else []
    subprocess.run([ripgrep, "--no-config", "-n", *options, pattern, "."], cwd=directory, capture_output=True)
    return time.perf_counter() - started_at


def time_tool(api, directory, pattern, glob):
    task = api.finish(
        call("search_files", pattern=pattern, glob=glob), say("done"), workspace=str(directory), title="x"
    )
    [result] = [message for message in api.history(task["id"]) if message["name"] == "search_files"]
    assert not result["is_error"], result["content"]
    return result["duration"]


def main(file_count):
    ripgrep = asyncio.run(find_ripgrep())
    with tempfile.TemporaryDirectory() as name, run_model_process() as model, Stack(model) as stack:
        create_repository(directory := Path(name), file_count)
        api = stack.up().api
        print(f"{file_count:,} files, median of {REPETITIONS}")
        for label, search in SEARCHES.items():
            pairs = [
                (time_ripgrep(ripgrep, directory, *search), time_tool(api, directory, *search))
                for _ in range(REPETITIONS)
            ]
            own, tool = map(statistics.median, zip(*pairs, strict=True))
            print(f"  {label}: ripgrep {own * 1000:.0f} ms, search_files {tool * 1000:.0f} ms, ratio {tool / own:.2f}")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 50_000)
