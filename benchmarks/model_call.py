"""The worker's CPU time for one model call, beside the openai package's typed call, and many calls at once.

uv run python benchmarks/model_call.py [--calls 200] [--at-once 1000]
"""

import argparse
import asyncio
import os
import subprocess
import sys
import time

import openai
import uvloop

from taskloom.domain.journal import AssistantEntry, ToolCall, ToolResultEntry, UserEntry
from taskloom.llm.api import RequestOptions
from taskloom.llm.endpoint import Endpoint
from taskloom.settings import Settings
from taskloom.testing import say, script

FIELDS = {f"field_{n}": {"type": "string", "description": "What this field is for. " * 3} for n in range(5)}
TOOLS = [
    {"name": f"tool_{n}", "description": "What it does. " * 8, "parameters": {"type": "object", "properties": FIELDS}}
    for n in range(20)
]


async def measure_cpu_ms(call, times):
    await call()
    start = time.process_time()
    for _ in range(times):
        await call()
    return (time.process_time() - start) * 1000 / times


async def compare_clients(endpoint, typed, rounds, result_bytes, times):
    intent, page = script(say("done")), "x" * result_bytes
    conversation = endpoint.create_conversation(RequestOptions("scripted", tools=TOOLS))
    conversation.add_entry(UserEntry(content=intent))
    messages = [{"role": "user", "content": intent}]
    for number in range(rounds):
        tool_call = {"id": f"c{number}", "type": "function", "function": {"name": "tool_0", "arguments": "{}"}}
        conversation.add_entry(AssistantEntry(tool_calls=[ToolCall(id=tool_call["id"], name="tool_0")]))
        conversation.add_entry(ToolResultEntry(tool_call_id=tool_call["id"], content=page))
        messages += [
            {"role": "assistant", "tool_calls": [tool_call]},
            {"role": "tool", "tool_call_id": tool_call["id"], "content": page},
        ]
    tools = [{"type": "function", "function": tool} for tool in TOOLS]

    async def typed_call():
        async for _ in await typed.chat.completions.create(
            model="scripted", messages=messages, tools=tools, stream=True
        ):
            pass

    ours = await measure_cpu_ms(lambda: conversation.request_turn(len), times)
    theirs = await measure_cpu_ms(typed_call, times)
    print(
        f"20 tools, {conversation.byte_count:>9,} bytes: {ours:5.2f} ms of CPU a call; "
        f"the typed call takes {theirs:5.2f} ms"
    )


async def measure_concurrent_calls(endpoint, calls):
    conversation = endpoint.create_conversation(RequestOptions("scripted", tools=TOOLS[:1]))
    conversation.add_entry(UserEntry(content=script(say("done") | {"delay": 2})))
    start = time.perf_counter()
    await asyncio.gather(*(conversation.request_turn(len) for _ in range(calls)))
    print(f"{calls:,} calls at once, each answered after 2 s: {time.perf_counter() - start:.1f} s in all")


async def main(options):
    endpoint = Endpoint(Settings())
    async with openai.AsyncOpenAI() as typed:
        await compare_clients(endpoint, typed, 0, 0, options.calls)
        await compare_clients(endpoint, typed, 30, 100_000, options.calls // 5 + 1)
    await measure_concurrent_calls(endpoint, options.at_once)
    await endpoint.aclose()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--calls", type=int, default=200)
    parser.add_argument("--at-once", type=int, default=1000)
    options = parser.parse_args()
    with subprocess.Popen([sys.executable, "-m", "taskloom.testing"], stdout=subprocess.PIPE, text=True) as model:
        os.environ.update(OPENAI_BASE_URL=model.stdout.readline().strip(), OPENAI_API_KEY="unused")
        try:
            uvloop.run(main(options))
        finally:
            model.terminate()
