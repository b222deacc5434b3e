"""What the benchmarks share: a model in a process of its own, the test tools, and a table full of tasks."""

import contextlib
import subprocess
import sys
from pathlib import Path

import asyncpg

TOOLS = Path(__file__).parents[1] / "tests" / "support" / "user_tools.py"
_COPY = """
    insert into taskloom.tasks
        (id, owner, status, version, firing, created_at, finished_at, spec, title, priority, ask_stream, reply_stream,
         state, rounds, input_tokens, output_tokens, cost_usd, model, outcome)
    select md5(n::text), owner, status, version, firing, created_at, finished_at,
        spec || jsonb_build_object('id', md5(n::text)), 'Summarise incident ' || n || ' for the weekly report',
        priority, ask_stream, reply_stream, state, rounds, input_tokens, output_tokens, cost_usd, model, outcome
    from taskloom.tasks, generate_series($2::integer, $3::integer) n where id = $1"""


@contextlib.contextmanager
def run_model_process():
    """The scripted model's base URL."""
    with subprocess.Popen([sys.executable, "-m", "taskloom.testing"], stdout=subprocess.PIPE, text=True) as model:
        try:
            yield model.stdout.readline().strip()
        finally:
            model.terminate()


async def store_copies(url, task_id, count, first=1):
    """Copies of a task that really ran, each with its own id and title."""
    connection = await asyncpg.connect(url)
    for start in range(first, count + 1, 1000):
        await connection.execute(_COPY, task_id, start, min(start + 999, count))
    await connection.execute("vacuum analyze")
    await connection.close()
