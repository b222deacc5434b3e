"""A pause in Temporal that reconciliation has not copied to the row yet stops every kind of run."""

from datetime import UTC, datetime

from support.schedules import RestSchedule, build_hourly_rule, shift_schedule_back

from taskloom.activities.schedule_reconciliation import reconcile_schedules
from taskloom.scheduling.temporal_sync import sync_temporal_schedule


async def test_a_pause_outlives_the_schedule_of_a_last_occurrence(client, user, sql):
    scheduled = RestSchedule(user, **build_hourly_rule(minutes=58) | {"rrule": "FREQ=HOURLY;COUNT=2"})
    await scheduled.handle(client).pause(note="Incident")
    shift_schedule_back(sql, scheduled, 2)
    await sync_temporal_schedule(client.backend, scheduled.id)  # deletes the Schedule, which has no occurrence left
    assert scheduled.get()["pause_reason"] == "Incident"
    assert {run["status"] for run in scheduled.runs()} <= {"skipped"}


async def test_reconciliation_opens_no_queued_run_of_a_paused_schedule(client, user, sql):
    scheduled = RestSchedule(user, overlap_mode="queue")
    await scheduled.handle(client).pause(note="Incident")
    sql("update taskloom.scheduled_tasks set queued_at = $2 where id = $1", scheduled.id, datetime.now(UTC))
    await reconcile_schedules(client.backend)
    assert scheduled.get()["pause_reason"] == "Incident"
    assert [run["status"] for run in scheduled.runs()] == ["skipped"]
