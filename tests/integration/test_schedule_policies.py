"""`grace_min`, `overlap_mode`, `max_retries`, `session_mode` and `notifications`; cloning; run statistics."""

import json
from datetime import UTC, datetime, timedelta

import pytest
from support.cli import Cli
from support.common import DONE, call, ok, say, script, until
from support.schedules import RestSchedule, build_hourly_rule, list_message_kinds, post_schedule, shift_schedule_back

from taskloom.activities.schedule_reconciliation import reconcile_schedules

ASK = call("ask_user", question="Ship it?")


def list_outcomes(scheduled):
    return [run["error_code"] or run["status"] for run in scheduled.runs()]


async def pass_occurrences(client, sql, scheduled, count):
    shift_schedule_back(sql, scheduled, count)
    await reconcile_schedules(client.backend)


async def test_with_a_long_grace_only_the_newest_missed_occurrence_runs(client, user, sql, model):
    scheduled = RestSchedule(user, prompt=(prompt := script(DONE)), grace_min=600, **build_hourly_rule(minutes=30))
    await pass_occurrences(client, sql, scheduled, 4)
    scheduled.wait_for_run("succeeded")
    await reconcile_schedules(client.backend)
    assert list_outcomes(scheduled) == ["succeeded", "missed", "missed", "missed"]
    assert len(model.requests(prompt)) == 1


async def test_one_occurrence_waits_for_the_run_before_it_and_further_ones_are_skipped(client, user, sql):
    scheduled = RestSchedule(user, prompt=script(ASK, DONE), overlap_mode="queue", **build_hourly_rule(minutes=30))
    user.reach(task_id := scheduled.start(), "waiting_input")
    await pass_occurrences(client, sql, scheduled, 1)
    assert list_outcomes(scheduled) == ["running"]
    await pass_occurrences(client, sql, scheduled, 2)
    assert list_outcomes(scheduled) == ["overlap", "overlap", "running"]
    queued_at = datetime.fromisoformat(ok(scheduled.patch(prompt=script(DONE)))["queued_run_at"])

    ok(user.reply(task_id, "yes"))
    until(lambda: list_outcomes(scheduled) == ["overlap", "overlap", "succeeded", "succeeded"])
    *_, queued, first = scheduled.runs()
    assert queued["scheduled_at"] == queued_at.timestamp() and queued["fired_at"] >= first["finished_at"]
    assert scheduled.get()["queued_run_at"] is None


@pytest.mark.parametrize("change", [{"state": "paused"}, {"overlap_mode": "skip"}, {"rrule": "FREQ=YEARLY"}], ids=str)
async def test_an_edit_that_ends_the_wait_skips_the_queued_occurrence(client, user, sql, change):
    scheduled = RestSchedule(user, prompt=script(ASK), overlap_mode="queue", **build_hourly_rule(minutes=30))
    user.reach(scheduled.start(), "waiting_input")
    await pass_occurrences(client, sql, scheduled, 1)
    assert ok(scheduled.patch(**change))["queued_run_at"] is None
    assert list_outcomes(scheduled) == ["overlap", "running"]


def test_a_run_that_cannot_start_is_retried_and_only_its_last_failure_alerts(stack):
    owners = stack.account(), stack.account()
    failing, recovering = (
        RestSchedule(owner, prompt=script(DONE), execution_target="connected_host", max_retries=1) for owner in owners
    )
    for scheduled in (failing, recovering):
        ok(scheduled.api.post(f"{scheduled.path}/run"))
        scheduled.wait_for_run("failed")
    ok(recovering.patch(execution_target="none"))
    assert failing.api.post(f"{failing.path}/run").status_code == 409
    until(lambda: list_outcomes(failing) == ["no_online_host"] * 2)
    until(lambda: list_outcomes(recovering) == ["succeeded", "no_online_host"])
    second, first = failing.runs()
    assert (second["retry_attempt"], first["retry_attempt"], second["scheduled_at"]) == (1, 0, first["scheduled_at"])
    assert second["finished_at"] >= second["retry_at"] == first["finished_at"] + 5
    assert [list_message_kinds(owner) for owner in owners] == [["failure"], ["result"]]


async def test_pausing_ends_the_attempts_at_an_occurrence(client, user, sql):
    scheduled = RestSchedule(user, execution_target="connected_host", max_retries=5, **build_hourly_rule(minutes=58))
    await pass_occurrences(client, sql, scheduled, 1)
    scheduled.wait_for_run("failed")
    ok(scheduled.patch(state="paused"))
    assert "paused" in scheduled.wait_for_run("skipped")["error"]


def test_a_run_whose_task_fails_is_not_retried(user):
    scheduled = RestSchedule(user, prompt=script(call("fail_task", reason="no")), max_retries=5)
    scheduled.run()
    assert list_outcomes(scheduled) == ["agent_failed"]
    assert [post_schedule(user, max_retries=count).status_code for count in (-1, 6)] == [422, 422]


async def test_continuing_runs_share_a_thread_and_its_open_task_is_an_overlap(client, user, sql, model):
    prompt = script(say("first report"), say("second report"), ASK, DONE, say("third report"))
    scheduled = RestSchedule(user, prompt=prompt, session_mode="continue", **build_hourly_rule(minutes=58))
    first_id, second_id = (scheduled.run()["conversation_id"] for _ in range(2))
    assert (user.task(second_id)["thread_id"], user.task(second_id)["result"]) == (first_id, "second report")
    first_messages, second_messages = (request["body"]["messages"] for request in model.requests(prompt))
    assert second_messages[: len(first_messages)] == first_messages

    follow_up_id = ok(user.post(f"/tasks/{second_id}/follow-up", json={"text": "Why?"}))["id"]
    user.reach(follow_up_id, "waiting_input")
    assert user.post(f"{scheduled.path}/run").status_code == 409
    await pass_occurrences(client, sql, scheduled, 1)
    assert "thread" in scheduled.wait_for_run("skipped")["error"]
    ok(user.reply(follow_up_id, "yes"))
    user.reach(follow_up_id, "completed")
    third = user.task(scheduled.run()["conversation_id"])
    assert (third["previous_task_id"], third["result"]) == (follow_up_id, "third report")


def test_a_deleted_thread_is_replaced(user):
    scheduled = RestSchedule(user, prompt=script(DONE, DONE), session_mode="continue")
    ok(user.delete(f"/tasks/{scheduled.run()['conversation_id']}"))
    second, third = (user.task(scheduled.run()["conversation_id"]) for _ in range(2))
    assert (second["previous_task_id"], third["thread_id"]) == (None, second["id"])


def test_without_notifications_only_questions_and_alerts_are_sent(user):
    scheduled = RestSchedule(user, prompt=script(ASK, DONE), notifications=False)
    user.reach(task_id := scheduled.start(), "waiting_input")
    ok(user.reply(task_id, "yes"))
    scheduled.wait_for_run("succeeded")
    failed_id = scheduled.run(prompt=script(call("fail_task", reason="no"), DONE))["conversation_id"]
    assert list_message_kinds(user) == ["question", "failure"]
    user.reach(ok(user.post(f"/tasks/{failed_id}/retry", json={}))["id"], "completed")
    assert "result" not in list_message_kinds(user)


def test_a_clone_has_the_same_occurrences_and_no_runs_or_notes(user, model, sql):
    prompt = script(call("remember", notes="seen: A"), DONE)
    source = RestSchedule(user, name="é" * 500, prompt=prompt, rrule="FREQ=HOURLY;INTERVAL=7;COUNT=9", max_retries=2)
    source.run()
    sql("update taskloom.scheduled_tasks set anchor = anchor + interval '3 hours' where id = $1", source.id)
    clone, repeated = (ok(user.post(f"{source.path}/clone", headers={"Idempotency-Key": "k"})) for _ in range(2))
    path = f"/scheduled-tasks/{clone['id']}"
    assert (clone["name"], clone["max_retries"], repeated["id"]) == ("é" * 496 + " (copy)", 2, clone["id"])
    assert ok(user.get(f"{path}/upcoming?count=20")) == ok(user.get(f"{source.path}/upcoming?count=20"))
    assert (ok(user.get(f"{path}/runs"))["runs"], clone["last_run_at"]) == ([], None)
    ok(user.post(f"{path}/run"))
    assert "seen: A\\n</notes>" not in json.dumps(until(lambda: model.requests(prompt)[2:])[0]["body"])

    ok(source.patch(state="paused"))
    assert ok(user.post(f"{source.path}/clone"))["state"] == "paused"


def test_run_stats_count_by_local_day(user, sql):
    scheduled = RestSchedule(user, timezone="Pacific/Kiritimati")
    path = f"{scheduled.path}/run-stats"
    dates = [day["date"] for day in ok(user.get(path))["days"]]
    assert len(dates) == 28 and dates == sorted(dates)
    midnight = datetime.fromisoformat(f"{dates[-3]}T00:00+14:00")
    sql(
        """insert into taskloom.scheduled_runs (id, scheduled_task_id, manual, status, scheduled_at, retry_at)
           select md5($1 || status), $1, true, status, $2::timestamptz + seconds * interval '1 second', 'infinity'
           from (values ('failed', -1), ('succeeded', 0), ('skipped', 1), ('running', 86400)) runs (status, seconds)""",
        *(scheduled.id, midnight),
    )

    def get_counts(**query):
        days = ok(user.get(path, params=query))["days"]
        return {(day["date"], name): count for day in days for name, count in day.items() if count == 1}.keys()

    assert get_counts() == {
        (dates[-4], "failed"), (dates[-3], "succeeded"), (dates[-3], "skipped"), (dates[-2], "in_progress"),
    }  # fmt: skip
    utc_date = midnight.astimezone(UTC).date()
    assert get_counts(timezone="utc", days=90) == {
        *((str(utc_date), name) for name in ("failed", "succeeded", "skipped")),
        (str(utc_date + timedelta(days=1)), "in_progress"),
    }
    assert [user.get(f"{path}?{query}").status_code for query in ("days=0", "days=91", "timezone=Mars")] == [
        422, 422, 400,
    ]  # fmt: skip


def test_the_commands_set_policies_and_shorthands(stack, user):
    cli = Cli(stack.env, TASKLOOM_TOKEN=user.token, TZ="Asia/Tokyo")
    policies = ("--session-mode", "Continue", "--overlap-mode", "queue", "--max-retries", 2, "--no-notifications")
    options = (script(DONE), "--name", "digest", "--target", "none", "--every", "weekday", "--at", "9:30am")
    made = cli.json("schedule", "create", *options, *policies)
    expected = {
        "rrule": "FREQ=WEEKLY;BYDAY=MO,TU,WE,TH,FR;BYHOUR=9;BYMINUTE=30",
        "timezone": "Asia/Tokyo",
        "session_mode": "continue",
        "overlap_mode": "queue",
        "max_retries": 2,
        "notifications": False,
    }
    assert {name: made[name] for name in expected} == expected
    edited = cli.json("schedule", "update", "digest", "--cron", "@monthly", "--watch-url", "example.com/news")
    assert edited["rrule"] == "FREQ=MONTHLY;BYMONTHDAY=1;BYHOUR=0;BYMINUTE=0" and not edited["notifications"]
    assert edited["change_detection"] == {"url": "https://example.com/news"}
    cleared = cli.json("schedule", "update", "digest", "--clear", "change-detection", "--clear", "deny")
    assert (cleared["change_detection"], cleared["deny"]) == (None, [])
    assert cli.json("schedule", "clone", "digest")["name"] == "digest (copy)"
    cli("schedule", "run", "digest")
    until(lambda: sum(day["succeeded"] for day in cli.json("schedule", "stats", "digest", "--days", 2)["days"]))
    assert cli("schedule", "stats", "digest").splitlines()[1].split()[1:] == ["1", "0", "0", "0"]
    assert made["id"][:8] in cli.run("schedule", "create", *options).err
    assert "once" in cli.run_failing("schedule", "create", *options, "--rrule", "FREQ=DAILY")
    assert "no equal RRULE" in cli.run_failing("schedule", "create", "hello", "--cron", "0 8 1 * MON")
