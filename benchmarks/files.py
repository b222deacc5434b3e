"""How a batch of files scales, and what a large file adds to Temporal's history.

    uv run python benchmarks/files.py [--files 60] [--large-mb 25]

It runs `task batch --input-glob` on `--files` PDFs, photos and CSV files, then on ten times as many, each time with a
new worker. A worker's memory is its peak, with its converter processes.
"""

import argparse
import asyncio
import base64
import contextlib
import io
import random
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
from common import run_model_process
from PIL import Image

from taskloom.domain.limits import MB
from taskloom.testing import Stack, say, script

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from support.sample_files import build_pdf

MAX_TIME_RATIO, MAX_MEMORY_RATIO, MAX_ADDED_HISTORY_BYTES = 11, 1.5, 1000
DONE = say("done")


def write_files(directory, file_count):
    noise = Image.frombytes("RGB", (300, 200), random.Random(1).randbytes(300 * 200 * 3))
    noise.resize((2400, 1600)).save(photo := io.BytesIO(), "JPEG")
    for index in range(file_count):
        suffix, content = [
            ("pdf", build_pdf(*(f"Invoice {index}, page {page}" for page in range(5)))),
            ("jpg", photo.getvalue()),
            ("csv", "".join(f"{index},{row},Café\n" for row in range(2000)).encode()),
        ][index % 3]
        (directory / f"{index:05}.{suffix}").write_bytes(content)


def get_tree_memory_bytes(process):
    total = 0
    for member in (process, *process.children()):
        with contextlib.suppress(psutil.Error):
            total += member.memory_info().rss
    return total


def measure_batch(stack, file_count):
    """The batch's seconds, and the worker's peak memory."""
    worker = stack.worker()
    stack.api.finish(DONE)
    with tempfile.TemporaryDirectory() as directory, ThreadPoolExecutor(1) as executor:
        write_files(Path(directory), file_count)
        started_at, peak_bytes = time.monotonic(), 0
        batch = executor.submit(stack.cli, "task", "batch", "--input-glob", f"{directory}/*", script(DONE))
        while not batch.done():
            peak_bytes = max(peak_bytes, get_tree_memory_bytes(psutil.Process(worker.pid)))
            time.sleep(0.05)
        seconds = time.monotonic() - started_at
    assert batch.result().stderr.endswith(f"{file_count:,} completed.\n"), batch.result().stderr
    stack.stop(worker)
    print(f"{file_count:>6,} files: {seconds:6.1f} s, {peak_bytes / MB:5.0f} MB", flush=True)
    return seconds, peak_bytes


async def measure_added_history(stack, byte_count):
    content = base64.encodebytes(random.Random(1).randbytes(byte_count))[:byte_count]
    sizes = []
    async with await stack.connect() as client:
        for files in ([], [(await client.files.upload("large.txt", content)).id]):
            task = await client.tasks.create(script(DONE), title="Read", files=files)
            handle = client.backend.temporal.get_workflow_handle(task.workflow_id)
            await handle.result()
            sizes.append(sum(event.ByteSize() for event in (await handle.fetch_history()).events))
    return sizes[1] - sizes[0]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--files", type=int, default=60)
    parser.add_argument("--large-mb", type=int, default=25)
    options = parser.parse_args()
    with run_model_process() as model_url, Stack(model_url) as stack:
        stack.up("--no-worker")
        small, large = (measure_batch(stack, file_count) for file_count in (options.files, 10 * options.files))
        stack.worker()
        added_bytes = asyncio.run(measure_added_history(stack, options.large_mb * MB))
    time_ratio, memory_ratio = large[0] / small[0], large[1] / small[1]
    print(f"Ten times the files: {time_ratio:.1f} times the time (target: {MAX_TIME_RATIO})")
    print(f"Ten times the files: {memory_ratio:.2f} times the memory (target: {MAX_MEMORY_RATIO})")
    print(f"A {options.large_mb} MB file adds {added_bytes:,} bytes of history (target: {MAX_ADDED_HISTORY_BYTES})")
    sys.exit(time_ratio > MAX_TIME_RATIO or memory_ratio > MAX_MEMORY_RATIO or added_bytes > MAX_ADDED_HISTORY_BYTES)
