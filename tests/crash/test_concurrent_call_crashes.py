"""A read-only call that kills its worker is told apart from the calls that ran with it."""

from pathlib import Path

from support.common import DONE, call, script, until
from support.task_queues import concurrent_scenario

FRAGILE_TOOLS = Path(__file__).parents[1] / "support" / "fragile_tools.py"


@concurrent_scenario
def test_only_the_fatal_call_of_a_group_uses_up_its_five_tries(queue):
    workers = [queue.start_worker(tools=FRAGILE_TOOLS)]
    calls = [call("read_or_exit", directory=str(queue.directory), name=name) for name in ("first", "fatal", "last")]
    task_id = queue.create_task(script({"calls": calls}, DONE))

    def restart_worker_until_completed():
        if not workers[-1].is_alive():
            workers.append(queue.start_worker(tools=FRAGILE_TOOLS))
        return queue.api.task(task_id)["status"] == "completed"

    until(restart_worker_until_completed, 300)
    first, fatal, last = (message["content"] for message in queue.api.history(task_id) if message["role"] == "tool")
    assert (first, last) == ("first", "last") and "died during each of 5 tries" in fatal
    assert (queue.directory / "fatal").read_text() == "x" * 5
