"""`ScheduledRun` and its activities start only what the rows call for, whatever a Temporal client sends."""

from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest
from support.common import DONE, call, generate_name, ok, script, until
from support.schedules import RestSchedule, build_hourly_rule, shift_schedule_back
from temporalio.client import WorkflowFailureError
from temporalio.exceptions import ApplicationError
from temporalio.testing import ActivityEnvironment

from taskloom.activities.scheduled_run import ScheduledRunActivities
from taskloom.domain.following import FollowedTasks
from taskloom.domain.schedule import ScheduledRunInput


async def execute_scheduled_run(client, *arguments, workflow_id=None):
    await client.backend.temporal.execute_workflow(
        "ScheduledRun",
        args=arguments,
        id=workflow_id or generate_name(),
        task_queue=client.backend.settings.task_queue,
        execution_timeout=timedelta(seconds=60),
    )


def get_next_due(sql, scheduled):
    return sql("select next_due from taskloom.scheduled_tasks where id = $1", scheduled.id)[0][0]


async def test_a_time_that_is_not_due_leaves_no_run(client, user, sql):
    scheduled = RestSchedule(user, **build_hourly_rule(hours=-3, minutes=-2))
    next_due, now = get_next_due(sql, scheduled), datetime.now(UTC)
    before_creation = next_due - timedelta(hours=1)
    times = [now, next_due, before_creation, now.replace(tzinfo=None), now - timedelta(days=400), None]
    for at in [*times, "0001-01-01T00:00:00+14:00", "9999-12-31T23:59:59-14:00"]:
        for revision in (None, 1):
            await execute_scheduled_run(
                client, {"scheduled_task_id": scheduled.id, "scheduled_at": at, "revision": revision}
            )
    imitated_id = f"scheduled-run-{scheduled.id}-{now:%Y-%m-%dT%H:%M:%SZ}"
    await execute_scheduled_run(
        client, ScheduledRunInput(scheduled_task_id=scheduled.id, scheduled_at=now, revision=1), workflow_id=imitated_id
    )
    assert (scheduled.runs(), get_next_due(sql, scheduled)) == ([], next_due)


@pytest.mark.parametrize(
    ("changes", "expected_statuses"), [({"name": "renamed"}, ["succeeded"]), ({"state": "paused"}, [])]
)
async def test_a_due_occurrence_runs_once_unless_paused(client, user, sql, changes, expected_statuses):
    scheduled = RestSchedule(user, prompt=script(DONE), **build_hourly_rule(minutes=58))
    ok(scheduled.patch(**changes))
    due = get_next_due(sql, scheduled) - timedelta(hours=1)
    shift_schedule_back(sql, scheduled, 1)
    for revision in (1, 99):
        await execute_scheduled_run(
            client, ScheduledRunInput(scheduled_task_id=scheduled.id, scheduled_at=due, revision=revision)
        )
    assert [run["status"] for run in scheduled.runs()] == expected_statuses


async def test_unknown_and_mismatched_ids_start_nothing(client, user):
    scheduled, other = RestSchedule(user, task_queue=generate_name()), RestSchedule(user)
    run_id = ok(user.post(f"{scheduled.path}/run"))["run_id"]
    activities = ScheduledRunActivities(client.backend)
    for schedule_id, forged_id in [(other.id, run_id), (scheduled.id, "\x00"), ("\x00", run_id), ("", "")]:
        run_input = ScheduledRunInput(scheduled_task_id=schedule_id, run_id=forged_id)
        await execute_scheduled_run(client, run_input)
        assert await ActivityEnvironment().run(activities.finish_run, run_input) is True
    assert [(run["status"], run["conversation_id"]) for run in scheduled.runs()] == [("running", None)]


@pytest.mark.parametrize("arguments", [[], [None], ["text"], [{"scheduled_task_id": 1}], [{}, {}]])
async def test_malformed_input_fails_the_workflow(client, arguments):
    with pytest.raises(WorkflowFailureError) as raised:
        await execute_scheduled_run(client, *arguments)
    assert isinstance(raised.value.cause, ApplicationError)


async def test_an_on_demand_worker_starts_only_a_followed_retry_and_records_nothing(client, user):
    followed = FollowedTasks()
    activities = ScheduledRunActivities(replace(client.backend, get_followed_tasks=lambda: followed))
    execute = ActivityEnvironment().run
    scheduled = RestSchedule(user, prompt=script(call("fail_task", reason="down")))
    failed_id = scheduled.run()["conversation_id"]
    ok(scheduled.patch(task_queue=generate_name()))
    retry_id = ok(user.post(f"/tasks/{failed_id}/retry"))["id"]
    retried = ScheduledRunInput(scheduled_task_id=scheduled.id, run_id=until(scheduled.runs)[0]["id"])
    for run_input in (retried, ScheduledRunInput(scheduled_task_id=scheduled.id, scheduled_at=datetime.now(UTC))):
        with pytest.raises(ApplicationError, match="taskloom up") as raised:
            await execute(activities.launch_run, run_input)
        assert not raised.value.non_retryable

    followed.task_ids.append(retry_id)
    assert (await execute(activities.launch_run, retried)).task.id == retry_id
    assert await execute(activities.finish_run, retried) is False
