"""Scheduled tasks during outages, and the retention of their runs."""

from dataclasses import replace
from datetime import UTC, datetime, timedelta

from support.common import ok
from support.hosts import open_relay, without_sandbox_hosts
from support.schedules import (
    RestSchedule,
    build_hourly_rule,
    list_matching_times,
    shift_schedule_back,
    wait_until_async,
)

from taskloom.activities.schedule_reconciliation import reconcile_schedules
from taskloom.client import Client
from taskloom.connections import temporal
from taskloom.scheduling import temporal_sync
from taskloom.store import schedule_runs


async def test_edits_while_temporal_alone_is_down_are_kept_and_reach_it_later(stack, client, user, sql, monkeypatch):
    retimed, deleted = RestSchedule(user, **build_hourly_rule(minutes=30)), RestSchedule(user)
    async with open_relay(stack.runtime.temporal_address) as relay:
        disconnected = replace(client.backend, temporal=await temporal.connect(relay.address))
    mine = (await Client.for_account(disconnected, user.account["id"], "python")).schedules
    with monkeypatch.context() as patch:
        patch.setattr("taskloom.connections.backend.RPC_TIMEOUT", timedelta(seconds=0.2))
        edited = await mine.update(retimed.id, rrule="FREQ=YEARLY;COUNT=2", dtstart="2090-01-01T00:00:00")
        await mine.delete(deleted.id)
    assert retimed.get()["next_run_at"] == edited.next_run_at == "2090-01-01T00:00:00+00:00"
    assert user.get(deleted.path).status_code == 404

    async def has_caught_up():
        await reconcile_schedules(client.backend)
        return not {retimed.id, deleted.id} & set(await temporal_sync.find_drifted_schedules(client.backend))

    await wait_until_async(has_caught_up)
    assert [at.year for at in await list_matching_times(client, retimed.id, datetime.now(UTC))] == [2090, 2091]


def test_an_occurrence_that_an_edit_overtakes_still_leaves_a_run(user, sql):
    scheduled = RestSchedule(user, **build_hourly_rule(minutes=58))
    shift_schedule_back(sql, scheduled, 1)  # due two minutes ago, and Temporal has not fired it
    ok(scheduled.patch(rrule="FREQ=YEARLY"))
    assert len(scheduled.runs()) == 1


def test_a_run_on_a_host_with_a_new_owner_fails(stack, user, sql):
    host = ok(user.post("/hosts", json={"name": "laptop"}))["id"]
    scheduled = RestSchedule(user, execution_target="connected_host", host_id=host)
    sql("update taskloom.hosts set owner = $2 where id = $1", host, stack.account().account["id"])
    run = scheduled.run()
    assert (run["status"], run["error_code"], run["conversation_id"]) == ("failed", "host_not_owned", None)


def test_a_run_whose_sandbox_host_is_offline(stack, user):
    with without_sandbox_hosts(stack) as admin:
        ok(admin.post("/hosts", json={"name": "runner", "sandbox": True}))
        run = RestSchedule(user, execution_target="managed_sandbox").run()
    assert (run["status"], run["error_code"]) == ("failed", "managed_sandbox_unavailable")


async def test_expired_runs_are_deleted_unless_still_needed(client, user, sql):
    plain, paid, long_grace, behind = all_schedules = [
        RestSchedule(user, grace_min=grace) for grace in (5, 5, 30 * 24 * 60, 5)
    ]
    for scheduled, cost in ((plain, None), (paid, 1), (long_grace, None), (behind, None)):
        sql(
            """insert into taskloom.scheduled_runs
                   (id, scheduled_task_id, manual, status, scheduled_at, fired_at, finished_at, cost_usd)
               select md5($1 || days), $1, false, 'succeeded', at, at, at, $2
               from unnest(array[1, 10, 40]) days, lateral (select now() - days * interval '1 day') t(at)""",
            *(scheduled.id, cost),
        )
    async with client.backend.db.transaction() as transaction:  # or reconciliation would catch up with it first
        lag = "update taskloom.scheduled_tasks set next_due = now() - interval '20 days' where id = $1"
        await transaction.execute(lag, behind.id)
        await schedule_runs.delete_expired_runs(transaction, 7)
        await transaction.execute("update taskloom.scheduled_tasks set next_due = null where id = $1", behind.id)
    assert [len(scheduled.runs()) for scheduled in all_schedules] == [1, 2, 2, 2]
