"""The model calls and the time of scheduled runs whose source is unchanged, against one whose source has changed.

uv run python benchmarks/change_detection.py [--runs 100] [--lines 20000]
"""

import argparse
import statistics
import tempfile
import time
from pathlib import Path

from taskloom.testing import ScriptedModel, Stack, ok, say, script

PROMPT = script(say("done"))


def time_run(api, path):
    """Run the scheduled task at `path` now. Returns the run's outcome and its milliseconds."""
    started_at = time.perf_counter()
    ok(api.post(f"{path}/run"))
    while not (run := ok(api.get(f"{path}/runs", params={"limit": 1}))["runs"][0])["finished_at"]:
        time.sleep(0.005)
    return run["error_code"] or run["status"], 1000 * (time.perf_counter() - started_at)


def main(run_count, line_count):
    with ScriptedModel() as model, Stack(model) as stack, tempfile.TemporaryDirectory() as directory:
        source = Path(directory, "source")
        source.write_text("".join(f"item {number} costs 10\n" for number in range(line_count)))
        fields = {"name": "bench", "prompt": PROMPT, "rrule": "FREQ=YEARLY", "agent_id": "default"}
        api = stack.up().api
        created = ok(api.post("/scheduled-tasks", json=fields | {"change_detection": {"command": f"cat {source}"}}))
        path = f"/scheduled-tasks/{created['id']}"
        time_run(api, path)
        first_call_count = len(model.requests(PROMPT, titles=True))
        outcomes, durations = zip(*(time_run(api, path) for _ in range(run_count)), strict=True)
        call_count = len(model.requests(PROMPT, titles=True)) - first_call_count
        print(
            f"{outcomes.count('unchanged')} of {run_count} runs on {source.stat().st_size:,} bytes were unchanged: "
            f"{call_count} model calls, median {statistics.median(durations):.0f} ms"
        )
        source.write_text(source.read_text().replace("item 0 costs 10", "item 0 costs 9"))
        outcome, duration = time_run(api, path)
        print(f"After one line changed, the run {outcome} in {duration:.0f} ms")


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--runs", type=int, default=100)
    parser.add_argument("--lines", type=int, default=20_000)
    arguments = parser.parse_args()
    main(arguments.runs, arguments.lines)
