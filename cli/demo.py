"""`taskloom demo`: a real task on real servers, with a scripted model."""

import os
import sys
from pathlib import Path
lazy import tempfile

from taskloom.cli.output import print_status
from taskloom.cli.typer_helpers import async_command
lazy from taskloom import logs
lazy from taskloom.cli.answers import read_answer, read_line
lazy from taskloom.cli.follow import TaskFollower, report_outcome
lazy from taskloom.cli.task_options import target_current_directory
lazy from taskloom.client import Client
lazy from taskloom.domain.state import Question
lazy from taskloom.embedded.stack import run_stack
lazy from taskloom.settings import Runtime, Settings
lazy from taskloom.testing import ScriptedModel, call, say

INTENT = "Read incidents.txt, ask me what comes first, and write down the plan."
INCIDENTS = ["Checkout is slow in eu-west", "The nightly export failed"]


@async_command
async def demo() -> None:
    """See a task run, with no key and no set-up.

    The servers are real and the model is scripted. It keeps nothing, and works while `up` is running.
    """

    print_status("The model is scripted, so no key is needed. The servers and the tools are real.")
    logs.configure_logging("warning", "text")
    for name in [name for name in os.environ if name.startswith(("OPENAI_", "TEMPORAL_", "TASKLOOM_"))]:
        del os.environ[name]
    with tempfile.TemporaryDirectory(prefix="taskloom-demo-") as directory, ScriptedModel(plain=say("Triage")) as model:
        os.environ["OPENAI_BASE_URL"] = model.base_url
        model.on(
            INTENT,
            call("read_file", path="incidents.txt"),
            call("ask_user", question="Which incident comes first?", choices=INCIDENTS),
            say("First on the plan: {last}"),
        )
        workspace = Path(directory, "workspace")
        workspace.mkdir()
        (workspace / "incidents.txt").write_text("\n".join(INCIDENTS))
        async with run_stack(Settings(home=Path(directory, "home"), model="scripted", sandbox="off")) as stack:
            await _run_demo_task(stack.runtime, workspace)


async def _run_demo_task(runtime: Runtime, workspace: Path) -> None:

    async def answer_question(question: Question) -> str:
        user_answer = await read_answer(question) if sys.stdin.isatty() else None
        if user_answer is None:
            print_status(f"> {INCIDENTS[0]}")
        return user_answer or INCIDENTS[0]

    async with await Client.connect(url=runtime.api_url, token=runtime.token) as client:
        task = await client.tasks.create(
            **target_current_directory({"intent": INTENT, "ask_timeout_min": 24 * 60}, str(workspace))
        )
        workflow_url = f"{runtime.temporal_ui_url}/namespaces/default/workflows/{task.workflow_id}"
        print_status(f"\nTask: {INTENT}\nThe Temporal Web UI shows it at\n{workflow_url}\n")
        report_outcome(await TaskFollower(client, task.id, answer_question).follow_until_terminal())
    print_status('\nNext: run  taskloom setup  and then  taskloom run "Summarise this directory"')
    if sys.stdin.isatty():
        await read_line("The Web UI stays open until you press Enter. ")
