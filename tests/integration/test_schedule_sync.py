"""The Temporal Schedule that is derived from each row."""

import random
from datetime import UTC, datetime, timedelta

import pytest
from support.common import ok
from support.random_rules import format_rule, generate_rule
from support.schedules import (
    SCHEDULE_FIELDS,
    RestSchedule,
    build_hourly_rule,
    list_matching_times,
    shift_schedule_back,
    wait_until_async,
)
from temporalio.client import ScheduleIntervalSpec, ScheduleSpec, ScheduleUpdate
from temporalio.service import RPCError

from taskloom.activities.schedule_reconciliation import reconcile_schedules
from taskloom.domain.errors import InvalidInput
from taskloom.domain.schedule import ScheduledRunInput
from taskloom.scheduling import temporal_sync


async def test_temporal_fires_at_our_times_for_random_rules_and_zones(stack, user):
    rng, compared = random.Random(2100), set()
    async with await stack.connect(user.account["name"]) as client:
        while len(compared) < 20:
            parts, timezone, start = generate_rule(rng)
            timing = {"rrule": format_rule(parts), "timezone": timezone, "dtstart": start.isoformat()}
            try:
                made = await client.schedules.create(**SCHEDULE_FIELDS | timing)
            except InvalidInput:
                continue
            ours = [datetime.fromisoformat(time) for time in (await client.schedules.upcoming(made.id, 1000)).times]
            assert await list_matching_times(client, made.id, datetime.now(UTC)) == ours, timing
            compared.add(made.id)

        async def has_no_drift():
            return not compared & set(await temporal_sync.find_drifted_schedules(client.backend))

        await wait_until_async(has_no_drift)


async def test_a_schedule_is_refilled_before_it_runs_out(client, user, sql, monkeypatch):
    scheduled = RestSchedule(user, **build_hourly_rule(minutes=30))
    created = (await scheduled.handle(client).describe()).info.created_at
    now = datetime.now(UTC)
    full = await list_matching_times(client, scheduled.id, now)
    [(refill_at,)] = sql("select refill_at from taskloom.scheduled_tasks where id = $1", scheduled.id)
    assert full[-1] - refill_at > timedelta(days=20)

    async def has_four_left():
        await temporal_sync.sync_temporal_schedule(client.backend, scheduled.id)
        return await list_matching_times(client, scheduled.id, now) == full[:4]

    with monkeypatch.context() as patch:
        patch.setattr(temporal_sync, "SYNCED_OCCURRENCE_COUNT", 4)
        await wait_until_async(has_four_left)
    sql("update taskloom.scheduled_tasks set refill_at = now() where id = $1", scheduled.id)
    await reconcile_schedules(client.backend)
    assert await list_matching_times(client, scheduled.id, now) == full
    assert (await scheduled.handle(client).describe()).info.created_at == created


async def test_changes_made_in_temporal_are_undone_and_a_current_schedule_is_not_rebuilt(client, user):
    deleted, unpaused, retimed, _unchanged = all_schedules = [
        RestSchedule(user, **build_hourly_rule(minutes=30)) for _ in range(4)
    ]
    now = datetime.now(UTC)
    before = [await list_matching_times(client, each.id, now) for each in all_schedules]

    def replace_spec(update):
        update.description.schedule.spec = ScheduleSpec(intervals=[ScheduleIntervalSpec(timedelta(days=1))])
        return ScheduleUpdate(update.description.schedule)

    await deleted.handle(client).delete()
    ok(unpaused.patch(state="paused"))
    await unpaused.handle(client).unpause()
    await retimed.handle(client).update(replace_spec)

    async def is_repaired():
        await reconcile_schedules(client.backend)
        try:
            after = [await list_matching_times(client, each.id, now) for each in all_schedules]
        except RPCError:
            return False
        return after == before and (await unpaused.handle(client).describe()).schedule.state.paused

    async def has_no_drift():
        return not {each.id for each in all_schedules} & set(await temporal_sync.find_drifted_schedules(client.backend))

    await wait_until_async(is_repaired)
    await wait_until_async(has_no_drift)


async def test_pausing_deleting_and_removing_the_account_reach_temporal(client, api, user):
    first, second = RestSchedule(user), RestSchedule(user)
    ok(first.patch(state="paused"))
    assert (await first.handle(client).describe()).schedule.state.paused
    ok(user.delete(first.path))
    ok(api.delete(f"/accounts/{user.account['id']}"))
    for scheduled in (first, second):
        with pytest.raises(RPCError, match=r"not found|already completed"):
            await scheduled.handle(client).describe()


async def test_a_pause_in_temporal_holds_until_it_is_resumed_in_taskloom(client, user):
    scheduled = RestSchedule(user)
    handle = scheduled.handle(client)
    await handle.pause(note="Incident\n4711")

    async def is_paused():
        await reconcile_schedules(client.backend)
        return scheduled.get()["state"] == "paused" and "Resume it" in (await handle.describe()).schedule.state.note

    await wait_until_async(is_paused)
    assert (scheduled.get()["pause_reason"], scheduled.get()["next_run_at"]) == ("Incident 4711", None)
    [notice] = user.messages("default")
    assert "Incident 4711" in notice["text"] and "Incident 4711" in (await handle.describe()).schedule.state.note
    assert ok(scheduled.patch(name="renamed"))["pause_reason"] == "Incident 4711"

    await handle.pause(note="Paused again")  # a later resume wins over it
    resumed = ok(scheduled.patch(state="active"))
    assert (resumed["state"], resumed["pause_reason"]) == ("active", None)
    assert not (await handle.describe()).schedule.state.paused


async def test_a_pause_in_temporal_that_is_not_noticed_yet_survives_an_edit_and_stops_a_due_run(client, user, sql):
    edited, due = RestSchedule(user), RestSchedule(user, **build_hourly_rule(minutes=58))

    def pause_without_note(update):
        update.description.schedule.state.paused = True
        return ScheduleUpdate(update.description.schedule)

    await edited.handle(client).update(pause_without_note)
    assert ok(edited.patch(prompt="edited"))["pause_reason"] == "Paused in Temporal"

    await due.handle(client).pause(note="Incident")
    shift_schedule_back(sql, due, 1)
    at = datetime.fromisoformat(due.made["next_run_at"]) - timedelta(hours=1)
    run_input = ScheduledRunInput(scheduled_task_id=due.id, scheduled_at=at)
    await client.backend.temporal.execute_workflow("ScheduledRun", run_input, id=due.id, task_queue="taskloom")
    assert (due.get()["state"], due.runs()) == ("paused", [])
