"""What each call costs through Python, REST, MCP and the command line, with few tasks stored and with many.

uv run python benchmarks/interfaces.py [--stored 100000] [--samples 25]
"""

import argparse
import asyncio
import itertools
import statistics
import time
from collections import defaultdict

import httpx2
import mcp
from common import TOOLS, store_copies
from mcp.client.streamable_http import streamable_http_client

from taskloom.client import Client
from taskloom.testing import ScriptedModel, Stack, call, say, script

ASK = call("ask_user", question="Which?")


def build_client_calls(client):
    return {
        "create": lambda _: client.tasks.create("Later", delay_seconds=86_400, title="Benchmark"),
        "list": lambda _: client.tasks.list(),
        "read": lambda task: client.tasks.get(task),
        "history": lambda task: client.tasks.history(task),
        "inbox": lambda _: client.tasks.inbox(),
        "answer": lambda task: client.tasks.reply(task, "this"),
    }


def build_mcp_calls(session):
    async def call_tool(tool, **arguments):
        assert not (await session.call_tool(tool, arguments)).is_error

    return {
        "create": lambda _: call_tool("subagent_create", intent="Later", delay_seconds=86_400, title="Benchmark"),
        "list": lambda _: call_tool("subagent_list"),
        "read": lambda task: call_tool("subagent_status", task_id=task),
        "history": lambda task: call_tool("subagent_history", task_id=task),
        "answer": lambda task: call_tool("task_reply", task_id=task, text="this"),
    }


def build_cli_calls(stack):
    async def run(*arguments):
        stack.cli(*arguments).check_returncode()

    return {
        "help": lambda _: run("--help"),
        "list": lambda _: run("task", "list"),
        "read": lambda task: run("task", "show", task),
        "answer": lambda task: run("task", "reply", task, "this"),
    }


async def measure(client, model, interfaces, samples):
    """Median milliseconds by interface and call."""
    seconds = defaultdict(list)
    for (interface, calls), sample in itertools.product(interfaces.items(), range(samples)):
        if interface == "CLI" and sample >= 5:
            continue
        task = await client.tasks.create(script(ASK, say("done")), title="Benchmark")
        await client.tasks.wait(task.id)
        for name, make_call in calls.items():
            await asyncio.sleep(0.03)  # lets the work that the last call started end
            started = time.time()
            await make_call(task.id)
            seconds[interface, name].append(time.time() - started)
        await client.tasks.wait(task.id)
        seconds[interface, "answer, to the model"].append(model.requests(task.intent)[-1]["time"] - started)
    return {key: statistics.median(values) * 1000 for key, values in seconds.items()}


async def main(stack, model, options):
    runtime = stack.runtime
    http = httpx2.AsyncClient(headers={"Authorization": f"Bearer {runtime.token}"}, trust_env=False)
    async with (
        await stack.connect() as client,
        await Client.connect(url=runtime.api_url, token=runtime.token) as remote,
        mcp.Client(streamable_http_client(f"{runtime.api_url}/mcp", http_client=http)) as session,
    ):
        interfaces = {
            "Python": build_client_calls(client),
            "REST": build_client_calls(remote),
            "MCP": build_mcp_calls(session),
        }
        interfaces["CLI"] = build_cli_calls(stack)
        original = stack.api.finish(call("lookup", key="k", size=1000), say("done"))["id"]
        await store_copies(runtime.database_url, original, 100)
        few = await measure(client, model, interfaces, options.samples)
        await store_copies(runtime.database_url, original, options.stored, first=101)
        many = await measure(client, model, interfaces, options.samples)
    print(f"{'Median ms':30}{'100 stored':>12}{f'{options.stored:,} stored':>16}{'ratio':>8}")
    for key, before in few.items():
        print(f"{' '.join(key):30}{before:12.1f}{many[key]:16.1f}{many[key] / before:8.2f}")
    print("Targets: each ratio at most 1.5; an answer at the model in 50 ms; CLI help in 300 ms and list in 400 ms.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--stored", type=int, default=100_000)
    parser.add_argument("--samples", type=int, default=25)
    with ScriptedModel() as model, Stack(model, tools=TOOLS).up() as stack:
        asyncio.run(main(stack, model, parser.parse_args()))
