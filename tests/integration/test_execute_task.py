"""`execute_task` and `TaskloomPlugin`, on a user's sandboxed Temporal worker."""

import asyncio
from datetime import timedelta
from typing import Any

import pytest
from support.common import DONE, call, generate_name, ok, say, script, until
from support.temporal_workflows import get_failure, reset_workflow
from support.user_workflows import WORKFLOWS
from temporalio import workflow
from temporalio.client import Client as Temporal
from temporalio.client import WorkflowExecutionStatus
from temporalio.worker import Replayer, UnsandboxedWorkflowRunner, Worker

from taskloom.client import Client
from taskloom.worker import TaskloomPlugin

ASK = call("ask_user", question="How much?")


@pytest.fixture(scope="module")
async def temporal(stack):
    return await Temporal.connect(stack.runtime.temporal_address)


class Application:
    """A user's task queue, whose plugin reaches taskloom over HTTP as `user`."""

    def __init__(self, temporal, user, client):
        self.temporal, self.user, self.client, self.queue = temporal, user, client, generate_name("orders")

    def create_worker(self, **options):
        plugins = [TaskloomPlugin(self.client)]
        options["sticky_queue_schedule_to_start_timeout"] = timedelta(seconds=1)  # tests replace the worker
        return Worker(self.temporal, task_queue=self.queue, workflows=WORKFLOWS, plugins=plugins, **options)

    def start(self, workflow_type, *arguments):
        return self.temporal.start_workflow(workflow_type, args=arguments, id=generate_name(), task_queue=self.queue)

    def list_tasks(self, **filters):
        return ok(self.user.get("/tasks", params=filters))["tasks"]

    async def wait_for_tasks(self, status, count=1):
        return await asyncio.to_thread(until, lambda: len(tasks := self.list_tasks(status=status)) == count and tasks)


@pytest.fixture
async def stopped_app(temporal, user):
    async with await Client.connect(url=user.url, token=user.token) as client:
        yield Application(temporal, user, client)


@pytest.fixture
async def app(stopped_app):
    async with stopped_app.create_worker():
        yield stopped_app


async def test_it_waits_through_a_question_with_no_activity_and_replays(stopped_app):
    app = stopped_app
    async with app.create_worker(max_cached_workflows=0):  # so that every workflow task replays
        handle = await app.start("Decide", script(ASK, say('{"amount": {last}}')))
        [task] = await app.wait_for_tasks("waiting_input")
        assert not (await handle.describe()).raw_description.pending_activities
        await handle.signal("taskloom_task_ended", task["id"])  # forged
        ok(app.user.reply(task["id"], "17"))
        assert await handle.result() == "Decision(amount=17)"
    for plugins in ([], [TaskloomPlugin()]):
        await Replayer(workflows=WORKFLOWS, plugins=plugins).replay_workflow(await handle.fetch_history())
    assert len(app.list_tasks()) == 1


async def test_it_returns_the_fields_of_the_tasks_workflow(app):
    result = await (await app.start("RunTask", script(DONE), {"priority": 3})).result()
    [task] = app.list_tasks()
    assert result == await app.temporal.get_workflow_handle(task["workflow_id"]).result()
    assert (task["priority"], task["owner"]) == (3, app.user.account["id"])


async def test_a_failure_is_raised_with_its_code(app):
    fail = call("fail_task", reason="No such order.")
    caught = await (await app.start("Decide", script(fail))).result()
    assert caught == f"{app.list_tasks()[0]['id']} agent_failed No such order."
    assert "invalid_output" in await (await app.start("Decide", script(say('{"amount": 13}')))).result()
    error = await get_failure(await app.start("RunTask", script(ASK), {"ask_timeout_min": 0.002}))
    assert (error.type, error.details[0]["task_id"]) == ("ask_timeout", app.list_tasks()[0]["id"])


async def test_invalid_input_fails_the_workflow_and_leaves_no_task(app):
    for name, value in [("max_rounds", "many"), ("max_round", 3), ("cron_expr", "* * * * *"), ("timezone", "Mars")]:
        error = await get_failure(await app.start("RunTask", script(DONE), {name: value}))
        assert error.type == "invalid_input" and (name in error.message or value in error.message)
    assert app.list_tasks() == []


async def test_workflows_with_one_idempotency_key_share_a_task(app):
    arguments = script(ASK, DONE), {"idempotency_key": "refund-17", "title": "Refund"}
    handles = [await app.start("RunTask", *arguments) for _ in range(2)]
    [task] = await app.wait_for_tasks("waiting_input")
    ok(app.user.reply(task["id"], "17"))
    assert [(await handle.result())["task_id"] for handle in handles] == [task["id"]] * 2


@pytest.mark.parametrize("style", ["gather", "wait"])
async def test_cancelling_the_workflow_cancels_every_task(app, style):
    handle = await app.start("RunConcurrently", [script(ASK, DONE)] * 3, style)
    await app.wait_for_tasks("waiting_input", 3)
    await handle.cancel()
    await get_failure(handle)
    assert (await handle.describe()).status is WorkflowExecutionStatus.CANCELED
    await app.wait_for_tasks("cancelled", 3)
    await Replayer(workflows=WORKFLOWS, plugins=[TaskloomPlugin()]).replay_workflow(await handle.fetch_history())


async def test_a_workflow_that_is_cancelled_before_it_starts_creates_no_task(stopped_app):
    handle = await stopped_app.start("RunTask", script(DONE), {})
    await handle.cancel()
    async with stopped_app.create_worker():
        await get_failure(handle)
    assert stopped_app.list_tasks() == []


async def test_large_results_that_end_while_the_worker_is_down_all_arrive(stopped_app, model):
    app, intent, count = stopped_app, generate_name("Write "), 24  # over the 4 MB of one workflow task
    model.on(intent, ASK, say("x" * 200_000))
    async with app.create_worker():
        handle = await app.start("RunConcurrently", [intent] * count, "gather")
        tasks = await app.wait_for_tasks("waiting_input", count)
    for task in tasks:
        ok(app.user.reply(task["id"], "go"))
        await handle.signal("taskloom_task_ended", app.user.reach(task["id"], "completed")["id"])
    async with app.create_worker():
        assert await handle.result() == [200_000] * count


async def test_a_rejected_token_is_retried_until_the_worker_has_a_valid_one(stopped_app):
    app = stopped_app
    token = ok(app.user.post(f"/accounts/{app.user.account['id']}/token"))["token"]
    async with app.create_worker():
        handle = await app.start("RunTask", script(DONE), {})
        async for event in handle.fetch_history_events(wait_new_event=True):
            if event.HasField("timer_started_event_attributes"):  # the backoff, which holds no slot
                break
    async with await Client.connect(url=app.user.url, token=token) as app.client, app.create_worker():
        assert (await handle.result())["result"] == "done"


async def test_a_reset_after_the_call_began_reuses_its_task(app):
    handle = await app.start("RunTask", script(ASK, DONE), {})
    [task] = await app.wait_for_tasks("waiting_input")
    ok(app.user.reply(task["id"], "17"))
    await handle.result()
    await reset_workflow(app.temporal, handle.id, task_index=1)
    assert (await handle.result())["task_id"] == task["id"] and len(app.list_tasks()) == 1


@workflow.defn
class ScheduleActivity:
    @workflow.run
    async def run(self, name: str, argument: Any, task_queue: str) -> None:
        timeout = timedelta(minutes=1)
        await workflow.execute_activity(name, argument, task_queue=task_queue, start_to_close_timeout=timeout)


async def test_another_workflow_cannot_use_the_plugins_account(app):
    task_id, queue = app.user.create(script(ASK, DONE)), generate_name()
    calls = {"create": {"idempotency_key": "k", "fields": {"intent": "x"}}, "read": task_id, "cancel": task_id}
    runner = UnsandboxedWorkflowRunner()
    async with Worker(app.temporal, task_queue=queue, workflows=[ScheduleActivity], workflow_runner=runner):
        for verb, argument in calls.items():
            arguments = f"taskloom_{verb}_task", argument, app.queue
            handle = await app.temporal.start_workflow("ScheduleActivity", args=arguments, id=queue, task_queue=queue)
            assert (await get_failure(handle)).cause.type == "forbidden"
    assert len(app.list_tasks()) == 1 and app.user.reach(task_id, "waiting_input")


async def test_a_subscription_repeats_until_it_is_acknowledged(stopped_app, client, sql):
    tasks, task_id = stopped_app.client.tasks, stopped_app.user.create(script(ASK, DONE))
    await tasks.subscribe(task_id, "billing", "order-17")
    await tasks.subscribe(task_id, "billing", "order-17")
    assert await tasks.claim_subscriptions("billing") == []
    await tasks.cancel(task_id)
    assert await client.tasks.claim_subscriptions("billing") == await tasks.claim_subscriptions("shipping") == []
    [due] = await tasks.claim_subscriptions("billing", seconds=60)
    assert (due.task_id, due.reference) == (task_id, "order-17")
    expire_claim = "update taskloom.subscriptions set due_at = now() where task_id = $1 returning id"
    await client.tasks.claim_subscriptions("billing", [due.id])  # another account's acknowledgement
    assert sql(expire_claim, task_id) and await tasks.claim_subscriptions("billing") == [due]
    assert await tasks.claim_subscriptions("billing", [due.id]) == sql(expire_claim, task_id) == []
