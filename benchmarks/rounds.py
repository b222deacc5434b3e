"""Rounds a second, beside other durable agent runtimes on the same servers and the same scripted model.

uv run python benchmarks/rounds.py [--runs 3] [--alone]
"""

import argparse
import json
import statistics
import subprocess
import sys
from pathlib import Path

from common import run_model_process
from contenders.workloads import WORKLOADS

from taskloom.testing import Stack

CONTENDERS_DIRECTORY = Path(__file__).parent / "contenders"
TOOLS = CONTENDERS_DIRECTORY / "taskloom_tools.py"
THIS_ENVIRONMENT, OWN_ENVIRONMENT = [sys.executable], ["uv", "run", "--quiet", "--script"]
CONTENDERS = {
    "taskloom": [*THIS_ENVIRONMENT, CONTENDERS_DIRECTORY / "with_taskloom.py", *WORKLOADS],
    # On `heavy` its payloads pass Temporal's 2 MB limit, and it never finishes.
    "OpenAI Agents SDK on Temporal": [
        *OWN_ENVIRONMENT,
        CONTENDERS_DIRECTORY / "with_openai_agents.py",
        *(name for name in WORKLOADS if name != "heavy"),
    ],
    "LangGraph on Postgres": [*OWN_ENVIRONMENT, CONTENDERS_DIRECTORY / "with_langgraph.py", *WORKLOADS],
    "Empty Temporal activities": [
        *THIS_ENVIRONMENT,
        CONTENDERS_DIRECTORY / "with_empty_activities.py",
        *(name for name in WORKLOADS if name != "wide"),
    ],
}
# So that the model gets the same transcript from every contender.
NO_LIMITS = {"max_concurrent_tasks": 100, "max_tool_output_chars": 10**6, "context_tokens": 10**7}


def measure_medians(names, runs):
    results = {name: [] for name in names}
    with run_model_process() as model, Stack(model, tools=TOOLS, **NO_LIMITS).up() as stack:
        servers = {"PEER_TEMPORAL": stack.runtime.temporal_address, "PEER_POSTGRES": stack.runtime.database_url}
        env = stack.env | servers | {"OPENAI_AGENTS_DISABLE_TRACING": "1"}
        for name in names * runs:
            print(f"Timing {name}", file=sys.stderr)
            results[name].append(json.loads(subprocess.check_output(CONTENDERS[name], env=env)))
    return {
        name: {key: statistics.median(run[key] for run in samples) for key in samples[0]}
        for name, samples in results.items()
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--alone", action="store_true", help="time only taskloom")
    options = parser.parse_args()
    speeds = measure_medians(["taskloom"] if options.alone else list(CONTENDERS), options.runs)
    print(f"{'Rounds a second (taskloom ÷ it)':32}" + "".join(f"{name:>14}" for name in WORKLOADS))
    for contender, row in speeds.items():
        cells = (
            f"{row[key]:.0f} ({speeds['taskloom'][key] / row[key]:.2f})" if key in row else "-" for key in WORKLOADS
        )
        print(f"{contender:32}" + "".join(f"{cell:>14}" for cell in cells))
