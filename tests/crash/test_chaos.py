"""A small chaos run: each part is killed or frozen once. benchmarks/chaos.py is the full one."""

import subprocess
import sys
from pathlib import Path

from support.task_queues import concurrent_scenario

CHAOS = Path(__file__).parents[2] / "benchmarks" / "chaos.py"


@concurrent_scenario
def test_nothing_is_lost_or_repeated_while_every_part_fails(_):
    size = ["--tasks=20", "--schedules=2", "--faults=6", "--gap=1", "--longest-freeze=3"]
    run = subprocess.run(["nice", sys.executable, CHAOS, *size], capture_output=True, text=True, timeout=900)
    assert run.returncode == 0, run.stdout + run.stderr
