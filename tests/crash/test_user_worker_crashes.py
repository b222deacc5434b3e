"""A user's worker is killed at each step of `execute_task`, and taskloom's while it stores a `reply` update."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

from support.common import DONE, call, generate_name, ok, run_blocking, say, script, until
from support.task_queues import crashes_at
from support.temporal_workflows import get_failure
from support.user_workflows import WORKFLOWS
from temporalio.client import Client as Temporal
from temporalio.worker import Replayer, Worker

from taskloom.worker import TaskloomPlugin

ASK = call("ask_user", question="How much?")


def run_user_worker(temporal_address, task_queue):
    async def serve():
        temporal = await Temporal.connect(temporal_address)
        await Worker(temporal, task_queue=task_queue, workflows=WORKFLOWS, plugins=[TaskloomPlugin()]).run()

    asyncio.run(serve())


class UserWorkflow:
    """A workflow whose request includes the time, which differs if its first workflow task is repeated."""

    def __init__(self, queue, intent):
        self.queue, self.name = queue, generate_name("orders")
        fields = {"group": self.name, "task_queue": queue.stack.settings.task_queue}
        temporal = run_blocking(Temporal.connect(queue.stack.runtime.temporal_address))
        start = temporal.start_workflow("RunTask", args=[intent, fields], id=self.name, task_queue=self.name)
        self.handle = run_blocking(start)

    def start_worker(self, crash_at=None, passes=0):
        address = self.queue.stack.runtime.temporal_address
        return self.queue.start_process(run_user_worker, address, self.name, crash_at=crash_at, passes=passes)

    def list_tasks(self, **filters):
        return ok(self.queue.api.get("/tasks", params={"group": self.name} | filters))["tasks"]

    def wait_for_task(self, status):
        return until(lambda: self.list_tasks(status=status), 120)[0]

    def replay(self):
        history = run_blocking(self.handle.fetch_history())
        run_blocking(Replayer(workflows=WORKFLOWS).replay_workflow(history))


def check_one_task(queue, point, passes=0, is_after_answer=False):
    user_workflow = UserWorkflow(queue, intent := script(ASK, say("{last}")))
    worker = user_workflow.start_worker(point, passes)
    if is_after_answer:
        task_id = user_workflow.wait_for_task("waiting_input")["id"]
        until(lambda: queue.run_query("select from taskloom.subscriptions where task_id = $1", task_id))
        ok(queue.api.reply(task_id, "17"))
    queue.wait_for_crash(worker)
    user_workflow.start_worker()
    if not is_after_answer:
        ok(queue.api.reply(user_workflow.wait_for_task("waiting_input")["id"], "17"))
    result = run_blocking(asyncio.wait_for(user_workflow.handle.result(), 120))
    assert [task["id"] for task in user_workflow.list_tasks()] == [result["task_id"]]
    assert result["result"] == "17" and queue.list_model_steps(intent) == [0, 1]
    user_workflow.replay()


test_before_the_task_is_created = crashes_at("task_call_started")(check_one_task)
test_before_the_tasks_workflow_starts = crashes_at("task_stored")(check_one_task)
test_before_subscribing = crashes_at("task_call_created")(check_one_task)
test_after_subscribing = crashes_at("task_call_read")(check_one_task)
test_before_the_signal = crashes_at("task_call_claimed", is_after_answer=True)(check_one_task)
test_before_the_signal_is_acknowledged = crashes_at("task_call_signaled", is_after_answer=True)(check_one_task)
test_after_reading_the_outcome = crashes_at("task_call_read", passes=1, is_after_answer=True)(check_one_task)


@crashes_at("task_call_cancelling")
def test_while_cancelling(queue, point):
    user_workflow = UserWorkflow(queue, script(ASK, DONE))
    worker = user_workflow.start_worker(point)
    user_workflow.wait_for_task("waiting_input")
    run_blocking(user_workflow.handle.cancel())
    queue.wait_for_crash(worker)
    user_workflow.start_worker()
    run_blocking(asyncio.wait_for(get_failure(user_workflow.handle), 120))
    assert user_workflow.list_tasks() == [user_workflow.wait_for_task("cancelled")]
    user_workflow.replay()


@crashes_at("task_call_created")
def test_a_cancellation_reaches_a_task_that_history_does_not_show(queue, point):
    user_workflow = UserWorkflow(queue, script(ASK, DONE))
    queue.wait_for_crash(user_workflow.start_worker(point))
    run_blocking(user_workflow.handle.cancel())
    user_workflow.start_worker()
    run_blocking(asyncio.wait_for(get_failure(user_workflow.handle), 120))
    assert user_workflow.list_tasks() == [user_workflow.wait_for_task("cancelled")]


@crashes_at("task_stored")
def test_a_direct_start_creates_one_task(queue, point):
    request, name = {"intent": script(DONE), "group": queue.name}, generate_name("order")
    temporal = run_blocking(Temporal.connect(queue.stack.runtime.temporal_address))
    worker = queue.start_worker(crash_at=point, temporal_start_account="local")
    handle = run_blocking(temporal.start_workflow("AgentTask", request, id=name, task_queue=queue.name))
    queue.wait_for_crash(worker)
    queue.start_worker(temporal_start_account="local")
    task_id = run_blocking(asyncio.wait_for(handle.result(), 120))["task_id"]
    assert [task["id"] for task in ok(queue.api.get("/tasks", params={"group": queue.name}))["tasks"]] == [task_id]


@crashes_at("temporal_reply_stored")
def test_an_update_whose_answer_was_stored_reports_success(queue, point):
    worker = queue.start_worker(crash_at=point)
    task = queue.api.reach(queue.create_task(script(ASK, say("{last}"))), "waiting_input")
    temporal = run_blocking(Temporal.connect(queue.stack.runtime.temporal_address))
    with ThreadPoolExecutor(1) as pool:
        update = temporal.get_workflow_handle(task["workflow_id"]).execute_update("reply", "17")
        response = pool.submit(asyncio.run, asyncio.wait_for(update, 120))
        queue.wait_for_crash(worker)
        queue.start_worker()
        assert response.result() == {"question_id": task["question"]["id"]}
    assert queue.api.reach(task["id"], "completed")["result"] == "17"
