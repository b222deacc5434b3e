"""Tasks and scheduled tasks stay on the task queue that they store."""

from dataclasses import replace

import pytest
from support.common import DONE, call, generate_name, ok, script, until
from support.schedules import SCHEDULE_FIELDS, RestSchedule, post_schedule, wait_until_async
from support.task_queues import concurrent_scenario

from taskloom.activities.schedule_reconciliation import reconcile_schedules
from taskloom.scheduling import temporal_sync

FAIL_TASK = call("fail_task", reason="The feed is down.")


async def get_schedule_queue(client, scheduled):
    return (await scheduled.handle(client).describe()).schedule.action.task_queue


def get_workflow_queue(queue, task_id):
    return queue.run_with_client(
        lambda client: client.backend.temporal.get_workflow_handle(f"task-{task_id}").describe()
    ).task_queue


@concurrent_scenario
def test_runs_subtasks_schedules_and_retries_keep_the_queue(queue):
    api = queue.api = queue.stack.account()
    queue.start_worker()
    subtask = call("subagent_create", intent=script(DONE), title="part", wait=True)
    schedule_id = queue.call_client(
        "schedules.create", **SCHEDULE_FIELDS | {"prompt": script(subtask, FAIL_TASK, DONE)}
    ).id
    assert ok(api.patch(f"/scheduled-tasks/{schedule_id}", json={"name": "renamed"}))["task_queue"] == queue.name
    ok(api.post(f"/scheduled-tasks/{schedule_id}/run"))
    [failed_run] = until(lambda: ok(api.get("/tasks", params={"status": "failed"}))["tasks"])
    api.reach(ok(api.post(f"/tasks/{failed_run['id']}/retry"))["id"], "completed")

    create_schedule = call("sys_scheduled_task_create", name="more", prompt="hello", rrule="FREQ=YEARLY")
    version_1_id = api.create(script(create_schedule, FAIL_TASK, DONE), task_queue=queue.name)
    api.reach(version_1_id, "failed")
    queue.run_query("update taskloom.tasks set task_queue = null where id = $1", version_1_id)
    api.reach(ok(api.post(f"/tasks/{version_1_id}/retry"))["id"], "completed")
    assert [get_workflow_queue(queue, task["id"]) for task in ok(api.get("/tasks"))["tasks"]] == [queue.name] * 5
    assert [each["task_queue"] for each in ok(api.get("/scheduled-tasks"))["scheduled_tasks"]] == [queue.name] * 2


@pytest.mark.parametrize("first_step", ["rename", "run", "reconciliation"])
async def test_a_version_1_row_adopts_the_queue_of_its_temporal_schedule(client, user, sql, first_step):
    scheduled = RestSchedule(user, task_queue=(task_queue := generate_name()))
    sql("update taskloom.scheduled_tasks set task_queue = null where id = $1", scheduled.id)
    match first_step:
        case "rename":
            ok(scheduled.patch(name="renamed"))
        case "run":
            ok(user.post(f"{scheduled.path}/run"))
        case "reconciliation":
            await reconcile_schedules(client.backend)
    assert scheduled.get()["task_queue"] == await get_schedule_queue(client, scheduled) == task_queue


async def test_another_queue_s_reconciliation_rebuilds_a_schedule_on_its_stored_queue(client, user):
    scheduled = RestSchedule(user, task_queue=(task_queue := generate_name()))
    other = replace(client.backend, settings=client.backend.settings.model_copy(update={"task_queue": generate_name()}))
    await scheduled.handle(client).delete()
    await temporal_sync.sync_temporal_schedule(other, scheduled.id)
    assert await get_schedule_queue(client, scheduled) == task_queue

    async def has_no_drift():
        return scheduled.id not in [
            *await temporal_sync.find_drifted_schedules(other),
            *await temporal_sync.find_drifted_schedules(client.backend),
        ]

    await wait_until_async(has_no_drift)


async def test_correcting_a_queue_that_has_no_worker_frees_its_runs(client, user, sql):
    scheduled = RestSchedule(user, prompt=script(DONE), task_queue=generate_name("misspelled"))
    handle = scheduled.handle(client)
    await handle.trigger()
    ok(user.post(f"{scheduled.path}/run"))

    async def has_running_action():
        return (await handle.describe()).info.running_actions

    await wait_until_async(has_running_action)
    [action] = await has_running_action()
    assert ok(scheduled.patch(task_queue=None))["task_queue"] == client.backend.settings.task_queue
    assert (await client.backend.temporal.get_workflow_handle(action.workflow_id).describe()).close_time
    sql(
        "update taskloom.scheduled_runs set fired_at = now() - interval '1 minute' where scheduled_task_id = $1",
        scheduled.id,
    )
    await reconcile_schedules(client.backend)
    scheduled.wait_for_run("succeeded")


@pytest.mark.parametrize(("task_queue", "status"), [("/_sys/a", 400), ("a\nb", 400), ("q" * 201, 413)])
def test_a_queue_that_cannot_work_is_rejected(user, task_queue, status):
    assert post_schedule(user, task_queue=task_queue).status_code == status
    assert user.post("/tasks", json={"intent": "x", "task_queue": task_queue}).status_code == status
