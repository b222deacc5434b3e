"""Making, reading and changing scheduled tasks."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.common import DONE, ok, script
from support.schedules import SCHEDULE_FIELDS, RestSchedule, post_schedule


@pytest.mark.parametrize(
    ("fields", "status"),
    [
        ({"rrule": "FREQ=MINUTELY"}, 400),
        ({"timezone": "Mars/Olympus"}, 400),
        ({"reasoning_effort": "extreme"}, 400),
        ({"model_override": " "}, 400),
        ({"model_override": "two words"}, 400),
        ({"name": " \n"}, 400),
        ({"max_cost_usd": 1}, 400),  # the model has no price
        ({"monthly_budget_usd": 1}, 400),
        ({"execution_target": "connected_host", "workspace": "/srv"}, 400),
        ({"execution_target": "connected_host", "host_id": "nonesuch"}, 404),
        ({"agent_id": "nonesuch"}, 404),
        ({"stream_id": "nobody:theirs"}, 404),
        ({"prompt": "x" * 300_000}, 413),
        ({"execution_target": "managed_sandbox", "host_id": "any"}, 422),
        ({"state": "paused"}, 422),
        ({"grace_min": -1}, 422),
    ],
    ids=lambda value: str(value)[:40],
)
def test_invalid_fields_are_rejected(api, fields, status):
    assert post_schedule(api, **fields).status_code == status


def test_a_scheduled_task_is_visible_only_to_its_owner(stack, api, user):
    mine = RestSchedule(user)
    assert [each["id"] for each in user.get("/scheduled-tasks").json()["scheduled_tasks"]] == [mine.id]
    attempts = [api.get(mine.path), api.patch(mine.path, json={}), api.post(f"{mine.path}/run"), api.delete(mine.path)]
    assert {answer.status_code for answer in [*attempts, api.get(f"{mine.path}/runs")]} == {404}
    assert post_schedule(stack.account("guest")).status_code == 403


def test_an_edit_moves_the_occurrences_only_when_it_changes_the_timing(user, sql):
    scheduled = RestSchedule(user, rrule="FREQ=DAILY;INTERVAL=7;BYHOUR=9", timezone="asia/tokyo", model_override="big")
    # As if it had been made three days ago, so that a new anchor would give other days.
    sql(
        """update taskloom.scheduled_tasks
           set anchor = anchor - interval '3 days', next_due = next_due + interval '4 days' where id = $1""",
        scheduled.id,
    )
    before = scheduled.get()
    same = {"rrule": "rrule:byhour=9;freq=daily;interval=7;", "timezone": " Asia/Tokyo"}
    assert scheduled.patch(name="renamed", state="paused", **same).json()["next_run_at"] is None
    after = scheduled.patch(state="active").json()
    assert (after["next_run_at"], after["timezone"], after["model_override"]) == (
        before["next_run_at"],
        "Asia/Tokyo",
        "big",
    )
    assert scheduled.patch(rrule="FREQ=DAILY;BYHOUR=9").json()["next_run_at"] == scheduled.made["next_run_at"]
    pasted = scheduled.patch(rrule="DTSTART;TZID=Europe/Paris:20900101T070000\nRRULE:FREQ=DAILY").json()
    assert (pasted["timezone"], pasted["next_run_at"]) == ("Europe/Paris", "2090-01-01T07:00:00+01:00")
    assert scheduled.patch(rrule="FREQ=DAILY;COUNT=1").json()["error"]["reason"] == "once"
    assert scheduled.get() == pasted


def test_edits_made_at_once_are_all_kept(user):
    scheduled = RestSchedule(user)
    changes = {"name": "new", "prompt": "new", "grace_min": 9, "state": "paused"}
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda name: scheduled.patch(**{name: changes[name]}), changes))
    assert changes.items() <= scheduled.get().items()


def test_pinning_a_host(stack, api, user, tmp_path):
    host = user.post("/hosts", json={"name": "laptop"}).json()["id"]
    scheduled = RestSchedule(user, execution_target="connected_host", host_id="Laptop")
    assert (scheduled.made["host_id"], scheduled.made["workspace"]) == (host, None)
    assert post_schedule(api, execution_target="connected_host", host_id=host).status_code == 403
    assert scheduled.run()["error_code"] == "host_offline"
    user.delete(f"/hosts/{host}")
    assert scheduled.run(state="paused")["error_code"] == "host_not_found"
    assert scheduled.run(host_id=None)["error_code"] == "no_online_host"

    pinned = RestSchedule(api, execution_target="connected_host", host_id="local", workspace=str(tmp_path))
    assert pinned.patch(workspace=str(tmp_path / "missing")).status_code == 400
    assert pinned.patch(execution_target="none").json()["workspace"] is None
    assert pinned.patch(host_id="local").status_code == 400
    assert pinned.patch(execution_target="connected_host").json()["host_id"] is None


def test_an_idempotency_key_gives_one_scheduled_task(api, user):
    def create(account, **fields):
        return account.post("/scheduled-tasks", json=SCHEDULE_FIELDS | fields, headers={"Idempotency-Key": "set-up"})

    with ThreadPoolExecutor(3) as pool:
        [only] = {answer.json()["id"] for answer in pool.map(create, [user] * 3)}
    assert len(user.get("/scheduled-tasks").json()["scheduled_tasks"]) == 1
    assert create(user, name="other").status_code == 409
    assert create(api).json()["id"] != only


def test_the_cli_creates_updates_runs_and_deletes(stack, user):
    def schedule(*arguments):
        done = stack.cli("schedule", *arguments, env={"TASKLOOM_TOKEN": user.token, "TZ": "Asia/Tokyo"})
        assert done.returncode == 0, done.stderr
        return done.stdout

    made = schedule("create", script(DONE), "--name", "Digest", "--rrule", "FREQ=YEARLY;BYHOUR=9", "--target", "none")
    assert "at 09:00 (Asia/Tokyo)" in made and made.count("T09:00:00+09:00") == 3
    changed = json.loads(schedule("update", "digest", "--state", "paused", "--model", "big", "--json"))
    assert (changed["state"], changed["model_override"], changed["name"]) == ("paused", "big", "Digest")
    schedule("run", changed["id"][:6])
    assert len(json.loads(schedule("runs", "digest", "--json"))) == 1
    schedule("delete", "digest")
    assert user.get("/scheduled-tasks").json() == {"scheduled_tasks": []}


def test_a_stored_model_name_that_is_now_invalid_does_not_block_a_pause(user, sql):
    scheduled = RestSchedule(user)
    query = (
        """update taskloom.scheduled_tasks set definition = definition || '{"model_override": "--x"}' where id = $1"""
    )
    sql(query, scheduled.id)
    assert ok(scheduled.patch(state="paused"))["state"] == "paused"
