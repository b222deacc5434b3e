"""Reconciliation keeps running, and retention keeps a cron task's storage bounded."""

import asyncio
import copy
from datetime import timedelta

from support.common import DONE, call, generate_name, ok, script, until
from temporalio.client import WorkflowExecutionStatus

from taskloom.activities.reconciliation import ReconciliationActivities
from taskloom.activities.reconciliation_loop import run_reconciliation_loop
from taskloom.store import reconciliation, tasks


async def test_a_terminated_reconciliation_workflow_is_started_again(stack, sql, monkeypatch):
    monkeypatch.setattr("taskloom.activities.reconciliation_loop._MAX_SLEEP_SECONDS", 0.05)
    async with await stack.connect(task_queue=(queue := generate_name())) as client:
        handle = client.backend.temporal.get_workflow_handle(f"upkeep-{queue}")
        await client.backend.start_reconciliation()
        await handle.terminate()
        sql("insert into taskloom.upkeep_passes values ($1, now(), now() - interval '21 seconds')", queue)
        supervisor = asyncio.create_task(run_reconciliation_loop(client.backend, []))
        async with asyncio.timeout(60):
            while (await handle.describe()).status is not WorkflowExecutionStatus.RUNNING:
                await asyncio.sleep(0.05)
        supervisor.cancel()
        await handle.terminate()


async def test_one_worker_runs_each_pass_and_no_pass_is_billed(stack, sql, monkeypatch):
    monkeypatch.setattr("taskloom.activities.reconciliation_loop._MAX_SLEEP_SECONDS", 0.02)
    passes = asyncio.Queue()

    async def failing_step():
        passes.put_nowait(None)
        raise ValueError

    async with await stack.connect(task_queue=(queue := generate_name())) as client:
        handle = client.backend.temporal.get_workflow_handle(f"upkeep-{queue}")
        await client.backend.start_reconciliation()
        event_count = len((await handle.fetch_history()).events)
        sql("insert into taskloom.upkeep_passes values ($1, now())", queue)
        async with asyncio.timeout(60), asyncio.TaskGroup() as workers:
            for _ in range(3):
                workers.create_task(run_reconciliation_loop(client.backend, [failing_step]))
            for _ in range(5):
                sql(
                    "update taskloom.upkeep_passes set claimed_at = now() - interval '21 s' where task_queue = $1",
                    queue,
                )
                await passes.get()
            assert len((await handle.fetch_history()).events) == event_count
            workers.cancel()
        assert passes.empty()
        await handle.terminate()


async def test_the_upkeep_workflow_costs_under_30_000_actions_a_month(client):
    handle = client.backend.temporal.get_workflow_handle("upkeep-taskloom")
    async for event in handle.fetch_history_events(wait_new_event=True):
        if event.HasField("timer_started_event_attributes"):
            break
    pass_count = timedelta(days=31) / event.timer_started_event_attributes.start_to_fire_timeout.ToTimedelta()
    assert pass_count * (len(ReconciliationActivities(client.backend).all) + 2) < 30_000


def test_the_age_of_the_last_pass_is_a_metric(api):
    until(lambda: ok(api.get("/system"))["upkeep_age_seconds"] > 0)
    assert "\ntaskloom_upkeep_age_seconds " in api.get(f"{api.url}/metrics").text


async def test_retention_removes_a_cron_tasks_old_long_outputs(api, client, sql):
    task_id = api.create(script(call("lookup", key="k", size=10), DONE), cron_expr="0 0 1 1 *")
    sql("update taskloom.tasks set firing = 2 where id = $1", task_id)
    for output_id, age_days in (("old", 40), ("recent", 1)):
        sql("select taskloom.put_blob($1, 'output', $2, 'text')", task_id, output_id)
        backdate = "update taskloom.outputs set created_at = now() - $3::integer * interval '1 day'"
        sql(f"{backdate} where (task_id, id) = ($1, $2)", task_id, output_id, age_days)
    await reconciliation.delete_expired_cron_runs(client.backend.db, 30)
    assert [row["id"] for row in sql("select id from taskloom.outputs where task_id = $1", task_id)] == ["recent"]
    sql("update taskloom.tasks set firing = 0 where id = $1", task_id)
    ok(api.post(f"/tasks/{task_id}/cancel"))


async def test_a_restarted_workflow_is_given_the_question_that_a_pause_hides(api, client, sql):
    task_id = api.create(script(call("ask_user", question="Which one?"), DONE))
    until(lambda: ok(api.get(f"/tasks/{task_id}"))["question"])
    sql("update taskloom.tasks set pause_by = 'user' where id = $1", task_id)
    started = []

    async def record_start(task):
        started.append(task)

    backend = copy.copy(client.backend)
    backend.start_task_workflow = record_start
    task = await tasks.get_task(backend.db, task_id)
    await ReconciliationActivities(backend)._restart_workflow(task)
    assert (task.question, started[0].question.text) == (None, "Which one?")
    ok(api.post(f"/tasks/{task_id}/cancel"))
