"""How long commands take to answer, and `up` to start on a home that exists."""

import argparse
import statistics
import time
from collections.abc import Callable

from taskloom.testing import ScriptedModel, Stack


def measure_seconds(action: Callable[[], object]) -> float:
    started = time.perf_counter()
    action()
    return time.perf_counter() - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=7)
    parser.add_argument("--tasks", type=int, default=200, help="how many tasks there are to list")
    options = parser.parse_args()
    runs = range(options.runs)
    with ScriptedModel(record=False) as model, Stack(model).up() as stack:
        for task_id in [stack.api.create(f"Task {number}") for number in range(options.tasks)]:
            stack.api.reach(task_id, "completed")

        def time_command(*arguments: str) -> list[float]:
            return [measure_seconds(lambda: stack.cli(*arguments).check_returncode()) for _ in runs]

        def time_restart() -> float:
            stack.stop(stack.server)
            return measure_seconds(stack.up)

        rows = [
            ("taskloom --help", time_command("--help"), 0.3),
            ("taskloom task list", time_command("task", "list"), 0.4),
            ("taskloom up, until ready", [time_restart() for _ in runs], 3),
        ]
    print(f"{'seconds':26}{'median':>8}{'slowest':>9}{'target':>8}")
    for name, times, target in rows:
        print(f"{name:26}{statistics.median(times):8.2f}{max(times):9.2f}{target:8}")


if __name__ == "__main__":
    main()
