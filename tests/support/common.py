"""What tests import: scripts, waiting, SQL and a webhook receiver."""

import asyncio
import socket
import subprocess
import sys
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import asyncpg

from taskloom.testing import Receiver, call, ok, say, script, until
from taskloom.testing.stack import MODEL_KEY

__all__ = ["MODEL_KEY", "Receiver", "call", "ok", "say", "script", "until"]

TOOLS = Path(__file__).with_name("user_tools.py")
PUBLIC_URL = "https://taskloom.example"  # replace it with `api.url` to follow a link
DONE = say("done")
LOOKUP = call("lookup", key="k{i}", size=10)


def generate_name(prefix="n"):
    return prefix + uuid.uuid4().hex[:10]


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def run_blocking(coroutine):
    """Run a coroutine from a blocking test, leaving the session's event loop alone."""
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(asyncio.run, coroutine).result()


def run_query(stack, statement, *values):
    """The rows of one statement in the stack's Postgres."""

    async def fetch():
        connection = await asyncpg.connect(stack.runtime.database_url)
        try:
            return await connection.fetch(statement, *values)
        finally:
            await connection.close()

    return run_blocking(fetch())


def run_python(*arguments, **options):
    """What a Python program prints. It must succeed."""
    done = subprocess.run([sys.executable, *arguments], capture_output=True, text=True, timeout=240, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout
