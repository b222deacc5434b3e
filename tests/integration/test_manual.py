"""The manual's Python runs, its links lead somewhere, and its list of routes is the real one."""

import re
import sys
import textwrap
from pathlib import Path

import pytest
from support.common import call, generate_name, ok, run_python, say, script
from support.hosts import approve_all, get_tool_results
from support.task_queues import concurrent_scenario

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
PYTHON = {
    f"{page.stem}-{number}": code
    for page in PAGES
    for number, code in enumerate(re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL))
}
# What each program prints: its last words, or for some a part.
ENDS_WITH = {
    "README-0": "completed Planned for May",
    "batches-0": "ok",
    "everyday-0": "4",
    "everyday-1": "['GITHUB_TOKEN']",
    "python-0": "pending running completed ok",
    "python-1": "bolts",
    "tasks-0": "ok",
}
HOLDS = {
    "planners-0": '"scheduled"',
    "questions-0": "completed Quiet in May",
    "schedules-0": "Every week on Monday at 09:00 (Europe/Paris)",
    "streams-0": "result Stand up none",
    "tools-1": "name='numbers.txt', size=292",
}
PROGRAMS = ENDS_WITH | HOLDS
OVER_HTTP = ("planners-0", "questions-0", "streams-0")
TEST_FILES = ("testing-0", "testing-1", "testing-2")
AROUND_A_FRAGMENT = """
import asyncio
from taskloom.client import Client
async def main():
    async with await Client.connect() as client:
{}
asyncio.run(main())
"""
NO_SECOND_UPKEEP = (
    "import asyncio, taskloom.connections.backend as b; b.Backend.start_reconciliation = lambda _: asyncio.sleep(0)\n"
)


def test_every_example_has_a_test():
    tested_elsewhere = {"temporal-0", "workflows-0"}  # test_temporal_manual.py
    assert set(PYTHON) - tested_elsewhere == {*PROGRAMS, *TEST_FILES, "testing-3", "tools-0"}


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_program_runs(name, stack, model, user):
    model.on("Plan the release", call("ask_user", question="When?"), say("Planned for {last}"))
    model.on("Rate the outage", say('{"severity": 4}'))
    model.on("How many bolts", call("stock", item="bolts"), say("{last} bolts"))
    model.on("Ask me which region", call("ask_user", question="Which?"), say("Quiet in {last}"))
    remind = call("subagent_create", intent="Up", level="instant", delay_seconds=600)
    model.on("Remind me in ten", remind, say("{last}"))
    model.on("Sort numbers.txt", call("attach_file", path="numbers.txt"), say("Attached."))
    code, env = PYTHON[name], stack.env
    if "managed_sandbox" in code and sys.platform != "linux":
        pytest.skip("Sandboxes need Linux.")
    if "asyncio.run" not in code:
        code = AROUND_A_FRAGMENT.format(textwrap.indent(code, " " * 8))
    if "Worker(" in code:
        code, env = NO_SECOND_UPKEEP + code, env | {"TASKLOOM_TASK_QUEUE": generate_name()}
    else:
        env = env | {"TASKLOOM_TOKEN": user.token} | ({"TASKLOOM_URL": user.url} if name in OVER_HTTP else {})
    printed = run_python("-c", code, env=env, input="May\n")
    if name in ENDS_WITH:
        words = ENDS_WITH[name].split()
        assert printed.split()[-len(words) :] == words
    else:
        assert HOLDS[name] in printed


def test_the_shops_tools_work(queue):
    (queue.directory / "shop.py").write_text(PYTHON["tools-0"])
    queue.start_worker(tools=queue.directory / "shop.py")
    task_id = queue.create_task(script(call("stock", item="nut"), call("order", item="nut", count=9), say("done")))
    approve_all(queue.api, task_id)
    in_stock, ordered = get_tool_results(queue.api, task_id)
    assert in_stock == "4" and ordered.startswith("Ordered 9 of nut")


@concurrent_scenario
def test_the_page_on_testing_passes_its_own_tests(queue):
    for name in TEST_FILES:
        (queue.directory / re.match(r"# (\S+)", PYTHON[name])[1]).write_text(PYTHON[name])
    run_python("-c", PYTHON["testing-3"], cwd=queue.directory)
    assert "1 passed" in run_python("-m", "pytest", cwd=queue.directory)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def test_every_route_is_listed(api):
    def shape(path):
        return re.sub(r"{\w+}", "{}", path)

    rows = re.findall(r"^\| `(/\S+)` \| ([A-Z, ]+) \|", (ROOT / "docs/rest.md").read_text(), re.MULTILINE)
    listed = {(method, shape(f"/v1{path}")) for path, methods in rows for method in methods.split(", ")}
    paths = ok(api.get(f"{api.url}/openapi.json"))["paths"]
    assert listed == {(verb.upper(), shape(path)) for path in paths for verb in paths[path] if path.startswith("/v1")}
