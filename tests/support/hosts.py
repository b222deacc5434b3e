"""Helpers for the tests of hosts, sandboxes and tools."""

import asyncio
import contextlib
import secrets
import threading
from http.server import ThreadingHTTPServer
from types import SimpleNamespace

import psutil

from support.common import DONE, ok, run_query, until


def generate_sleep_command():
    """A long command that no other process is running."""
    return f"sleep 600.{secrets.randbelow(10**9)}"


def count_processes(command):
    return sum(process.info["cmdline"] == command.split() for process in psutil.process_iter(["cmdline"]))


async def wait_for_process_count(command, expected):
    await asyncio.to_thread(until, lambda: count_processes(command) == expected)


def get_tool_results(api, task_id):
    """The result text of each tool call of `task_id`."""
    return [message["content"] for message in api.history(task_id) if message["role"] == "tool"]


def run_tool_calls(api, *steps, **fields):
    """Make these calls in a task that asks nothing, and return their results."""
    return get_tool_results(api, api.finish(*steps, DONE, **fields)["id"])


def approve_all(api, task_id):
    """Grant each approval until the task completes, and return their texts."""
    texts_by_id = {}

    def approve_or_finish():
        task = api.task(task_id)
        assert task["status"] not in ("failed", "cancelled"), task["error"]
        if (question := task["question"]) and question["id"] not in texts_by_id:
            assert question["kind"] == "approval"
            texts_by_id[question["id"]] = question["text"]
            assert api.reply(task_id, "yes", question_id=question["id"]).is_success
        return task["status"] == "completed"

    until(approve_or_finish)
    return list(texts_by_id.values())


@contextlib.contextmanager
def serve_http(handler):
    """An HTTP server on loopback, with its `url` and the paths that it was asked for in `hits`."""

    class RecordingHandler(handler):
        def log_request(self, *_):
            pass

        def parse_request(self):
            parsed = super().parse_request()
            self.server.hits.append(self.path)
            return parsed

    with ThreadingHTTPServer(("127.0.0.1", 0), RecordingHandler) as server:
        server.url, server.hits = f"http://127.0.0.1:{server.server_port}", []
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


@contextlib.asynccontextmanager
async def open_relay(address):
    """Another `address` for one of the stack's servers, whose connections `drop()` breaks.

    New connections wait while the event `accepting` is clear. The server's data is lost while `discarding` is set.
    """
    writers, accepting, discarding = [], asyncio.Event(), asyncio.Event()
    accepting.set()

    async def copy_stream(reader, writer, from_server=False):
        with contextlib.suppress(OSError), contextlib.closing(writer):
            while data := await reader.read(65536):
                if not (from_server and discarding.is_set()):
                    writer.write(data)

    async def relay_connection(reader, writer):
        await accepting.wait()
        upstream_reader, upstream_writer = await asyncio.open_connection(
            *address.removeprefix("http://").rsplit(":", 1)
        )
        writers.extend((writer, upstream_writer))
        await asyncio.gather(
            copy_stream(reader, upstream_writer), copy_stream(upstream_reader, writer, from_server=True)
        )

    def drop():
        while writers:
            writers.pop().close()

    async with await asyncio.start_server(relay_connection, "127.0.0.1", 0) as server:
        try:
            relay_address = f"127.0.0.1:{server.sockets[0].getsockname()[1]}"
            yield SimpleNamespace(address=relay_address, drop=drop, accepting=accepting, discarding=discarding)
        finally:
            accepting.set()
            drop()


@contextlib.contextmanager
def without_sandbox_hosts(stack):
    """Disable the stack's sandbox hosts, and yield a new admin account that can register others."""
    admin = stack.account("admin")
    host_ids = [
        row["id"] for row in run_query(stack, "update taskloom.hosts set sandbox = false where sandbox returning id")
    ]
    try:
        yield admin
    finally:
        run_query(stack, "update taskloom.hosts set sandbox = true where id = any($1)", host_ids)
        ok(stack.api.delete(f"/accounts/{admin.account['id']}"))
