"""What mypy accepts and rejects in a user's program."""

import re
import subprocess
import sys
from pathlib import Path

import taskloom.client

# A line that mypy must reject ends with its error code. All other lines must pass.
PROGRAM = '''
from dataclasses import dataclass
from typing import assert_type

from pydantic import BaseModel, JsonValue

from taskloom.agent import ToolContext, tool
from taskloom.client import Client, TaskloomError, TaskRecord
from taskloom.workflows import execute_task


class Verdict(BaseModel):
    approved: bool


@dataclass
class Deps:
    stock: dict[str, int]


@tool(repeatable=True)
async def count_stock(item: str, context: ToolContext[Deps]) -> int:
    """Count an item."""
    assert_type(context.deps, Deps)
    context.deps.stok  # attr-defined
    return context.deps.stock[item]


@tool
def double(number: int) -> int:
    """Double a number."""
    return number * 2


async def call_tools(context: ToolContext[Deps]) -> None:
    assert_type(await count_stock("bolts", context), int)
    assert_type(double(2), int)
    await count_stock(7, context)  # arg-type
    double("2")  # arg-type


async def create_tasks(client: Client) -> None:
    task = await client.tasks.create("x", max_rounds=3, permission_mode="dontAsk", output_type=Verdict)
    assert_type(task, TaskRecord)
    task = await client.tasks.wait(task.id)
    assert_type(task.output, JsonValue)
    assert_type(task.parse_output(Verdict), Verdict)
    await client.tasks.create("x", sandbox={"setup": "make", "memory_mb": 512})
    await client.tasks.create("x", max_round=3)  # call-arg
    await client.tasks.create("x", permission_mode="yolo")  # arg-type
    await client.tasks.create("x", priority="high")  # arg-type
    await client.tasks.retry(task.id, max_round=3)  # call-arg
    await client.tasks.get(7)  # arg-type
    client.task_list  # attr-defined


async def call_from_workflow() -> None:
    assert_type((await execute_task("x", agent_id="refunds", output_type=Verdict)).output, Verdict)
    assert_type((await execute_task("x")).output, JsonValue)
    await execute_task("x", max_round=3)  # call-arg


async def create_schedules(client: Client) -> None:
    create = client.schedules.create
    schedule = await create(name="n", prompt="p", rrule="FREQ=DAILY", agent_id="default", permission_mode="dontAsk")
    await create(name="n", prompt="p", rrule="FREQ=DAILY", agent_id="default", max_round=3)  # call-arg
    await create(name="n", prompt="p", rrule="FREQ=DAILY", agent_id="default", permission_mode="yolo")  # arg-type
    await create(name="n", prompt="p", agent_id="default")  # call-arg
    await client.schedules.update(schedule.id, state="off")  # arg-type


async def create_agents(client: Client) -> None:
    agent = await client.agents.create(name="n", mcp_servers=[{"name": "git", "command": "mcp-server-git"}])
    await client.agents.create(name="n", instruction="Be brief.")  # call-arg
    await client.agents.put(agent.id, tools="read_file")  # arg-type


def inspect_error(error: TaskloomError) -> None:
    print(error.code == "not_found", error.reason == "host_offline")
    print(error.code == "notfound")  # comparison-overlap
    print(error.reason == "offline")  # comparison-overlap
'''


def test_mypy_reports_exactly_the_mistakes_in_a_users_program(tmp_path, pytestconfig):
    (tmp_path / "program.py").write_text(PROGRAM)
    # mypy does not follow the import hook of an editable install.
    (tmp_path / "taskloom").symlink_to(Path(taskloom.client.__file__).parent.parent)
    cache_directory = pytestconfig.rootpath / ".mypy_cache" / "user_program"
    options = ["--strict", "--config-file=", "--follow-imports=silent", f"--cache-dir={cache_directory}"]
    mypy = subprocess.run(
        [sys.executable, "-m", "mypy", *options, "program.py"], cwd=tmp_path, capture_output=True, text=True
    )
    errors = re.findall(r"^program\.py:(\d+): error: .*\[([a-z-]+)\]$", mypy.stdout, re.MULTILINE)
    lines = enumerate(PROGRAM.splitlines(), start=1)
    expected = [(str(number), line.partition("  # ")[2]) for number, line in lines if "  # " in line]
    assert errors == expected, mypy.stdout + mypy.stderr
