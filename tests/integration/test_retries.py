"""A task is retried once, and the retry of a scheduled run is a run of its scheduled task."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.common import DONE, call, generate_name, ok, say, script, until
from support.schedules import SCHEDULE_FIELDS, RestSchedule, list_message_kinds
from support.task_queues import concurrent_scenario

ASK = call("ask_user", question="Ship it?")
FAIL_TASK = call("fail_task", reason="The feed is down.")
CREATE_SCHEDULE = call("sys_scheduled_task_create", name="more", prompt="hello", rrule="FREQ=YEARLY")


def post_retry(api, task_id, idempotency_key=None, **changes):
    headers = {"Idempotency-Key": idempotency_key} if idempotency_key else {}
    return api.post(f"/tasks/{task_id}/retry", json=changes, headers=headers)


def retry_task(api, task_id, **changes):
    return ok(post_retry(api, task_id, **changes))["id"]


def create_failed_task(api, *later_steps):
    return api.reach(api.create(script(FAIL_TASK, *later_steps)), "failed")["id"]


def wait_for_run(scheduled, task_id):
    return until(lambda: [run for run in scheduled.runs() if run["conversation_id"] == task_id and run["finished_at"]])[
        0
    ]


def get_subtask_id(api, parent_id):
    [subtask] = ok(api.get("/tasks", params={"parent_id": parent_id}))["tasks"]
    return subtask["id"]


def test_a_second_retry_names_the_newest(user):
    first = create_failed_task(user, FAIL_TASK, DONE)
    second = user.reach(retry_task(user, first), "failed")["id"]
    third = user.reach(retry_task(user, second), "completed")["id"]
    assert [user.task(task_id)["next_task_id"] for task_id in (first, second, third)] == [second, third, None]
    for task_id in (first, second):
        rejected = post_retry(user, task_id, fresh=True)
        assert rejected.status_code == 409 and third in rejected.json()["error"]["message"]

    ok(user.delete(f"/tasks/{second}"))
    assert user.task(first)["next_task_id"] == third and post_retry(user, first).status_code == 409
    ok(user.delete(f"/tasks/{third}"))
    assert user.task(first)["next_task_id"] is None and post_retry(user, first).is_success


@pytest.mark.parametrize("is_scheduled", [False, True])
@pytest.mark.parametrize(("idempotency_key", "expected_statuses"), [(None, [200] + [409] * 3), ("key", [200] * 4)])
def test_concurrent_requests_make_one_retry(user, is_scheduled, idempotency_key, expected_statuses):
    if is_scheduled:
        failed_id = RestSchedule(user, prompt=script(FAIL_TASK, DONE)).run()["conversation_id"]
    else:
        failed_id = create_failed_task(user, DONE)
    with ThreadPoolExecutor(4) as pool:
        responses = list(pool.map(lambda _: post_retry(user, failed_id, idempotency_key), range(4)))
    retry_id = user.task(failed_id)["next_task_id"]
    assert sorted(response.status_code for response in responses) == expected_statuses
    assert all(retry_id in response.text for response in responses)
    assert len(ok(user.get("/tasks"))["tasks"]) == 2


def test_a_retry_is_listed_and_never_overlaps_another_run(user):
    scheduled = RestSchedule(user, prompt=script(FAIL_TASK, ASK, FAIL_TASK, call("finish_quietly")))
    first = scheduled.run()["conversation_id"]
    ok(scheduled.patch(prompt=script(ASK, FAIL_TASK)))
    user.reach(other_run := scheduled.start(), "waiting_input")
    assert post_retry(user, first).status_code == 409 and user.task(first)["next_task_id"] is None
    ok(user.reply(other_run, "no"))
    wait_for_run(scheduled, other_run)

    user.reach(second := retry_task(user, first), "waiting_input")
    assert user.post(f"{scheduled.path}/run").status_code == 409
    ok(user.reply(second, "no"))
    user.reach(second, "failed")
    wait_for_run(scheduled, third := retry_task(user, second))
    runs = [(run["conversation_id"], run["status"]) for run in scheduled.runs()]
    assert runs == [(third, "succeeded"), (second, "failed"), (other_run, "failed"), (first, "failed")]
    assert list_message_kinds(user) == ["failure", "question", "question", "notice"]


def test_the_monthly_budget_caps_a_retry_that_raises_its_limit(user, model):
    prompt = script(FAIL_TASK, DONE)
    scheduled = RestSchedule(user, prompt=prompt, model_override="priced", max_cost_usd=900, monthly_budget_usd=1000)
    failed = scheduled.run()
    failed_id, cost = failed["conversation_id"], failed["cost_usd"]
    assert user.task(failed_id)["cost_limit_source"] == "max_cost_usd"

    ok(scheduled.patch(monthly_budget_usd=cost))
    for max_cost_usd in (5000, None):
        rejected = post_retry(user, failed_id, max_cost_usd=max_cost_usd)
        assert (rejected.status_code, rejected.json()["error"]["reason"]) == (409, "budget_exceeded")
    assert (len(model.requests(prompt)), len(scheduled.runs())) == (1, 1)

    ok(scheduled.patch(monthly_budget_usd=1000))
    retry = user.reach(retry_task(user, failed_id, max_cost_usd=5000), "completed")
    assert (retry["max_cost_usd"], retry["cost_limit_source"]) == (pytest.approx(1000 - cost), "monthly_budget_usd")
    assert wait_for_run(scheduled, retry["id"])["cost_usd"] == pytest.approx(retry["usage"]["cost_usd"])


def test_a_retry_publishes_the_notes_of_the_run_that_it_continues(user, model):
    scheduled = RestSchedule(user, prompt=script(call("remember", notes="seen: A"), FAIL_TASK, DONE))
    wait_for_run(scheduled, retry_task(user, scheduled.run()["conversation_id"]))
    scheduled.run(prompt=(prompt := script(DONE)))
    assert "seen: A" in json.dumps(model.requests(prompt)[0]["body"])


def test_a_late_retry_sees_newer_notes_with_their_taint_and_keeps_them(user, sql):
    scheduled = RestSchedule(user, prompt=script(call("remember", notes="seen: A"), FAIL_TASK, DONE))
    failed_id = scheduled.run()["conversation_id"]
    scheduled.run(prompt=script(call("remember", notes="seen: B"), DONE))
    sql("update taskloom.scheduled_tasks set host_text_in_notes = true where id = $1", scheduled.id)
    wait_for_run(scheduled, retry_id := retry_task(user, failed_id))
    assert "seen: B" in user.task(retry_id)["instructions"]
    assert sql("select given_host_text from taskloom.tasks where id = $1", retry_id)[0][0] == "aside"
    assert sql("select notes from taskloom.scheduled_tasks where id = $1", scheduled.id)[0][0] == "seen: B"


def test_the_retry_of_a_deleted_scheduled_task_is_no_run_and_still_needs_approval(user):
    scheduled = RestSchedule(user, prompt=script(FAIL_TASK, CREATE_SCHEDULE, DONE))
    failed_id = scheduled.run()["conversation_id"]
    ok(user.delete(scheduled.path))
    retry = user.reach(retry_task(user, failed_id), "waiting_input")
    assert (retry["scheduled_task_id"], retry["instructions"], retry["notify"]) == (None, None, "all")
    assert retry["question"]["kind"] == "approval"


def test_the_retry_of_a_subtask_counts_against_the_run_s_budget_but_ends_no_streak(user):
    subtask = call("subagent_create", intent=script(FAIL_TASK, say("the part")), title="part", wait=True)
    scheduled = RestSchedule(user, prompt=script(subtask, FAIL_TASK), model_override="priced", monthly_budget_usd=1000)
    failed = scheduled.run()
    subtask_id = get_subtask_id(user, failed["conversation_id"])
    ok(user.delete(f"/tasks/{failed['conversation_id']}"))
    ok(scheduled.patch(monthly_budget_usd=failed["cost_usd"]))
    assert post_retry(user, subtask_id, max_cost_usd=5000).status_code == 409

    ok(scheduled.patch(monthly_budget_usd=1000))
    assert wait_for_run(scheduled, retry_task(user, subtask_id))["cost_usd"] > 0
    assert "notice" not in list_message_kinds(user) and user.messages("default")[-1]["text"] == "the part"


def test_the_retry_of_a_cron_task_needs_approval_to_schedule(user):
    task_id = user.create(script(CREATE_SCHEDULE, DONE), cron_expr="0 0 1 1 *")
    ok(user.post(f"/tasks/{task_id}/cancel"))
    user.reach(task_id, "cancelled")
    assert user.reach(retry_task(user, task_id), "waiting_input")["question"]["kind"] == "approval"


@concurrent_scenario
def test_a_retried_run_survives_a_crash_before_its_workflow_starts(queue):
    queue.start_worker()
    prompt = script(FAIL_TASK, call("append_line", path=str(queue.effects_file), line="once"), DONE)
    scheduled = RestSchedule(
        queue.api, **SCHEDULE_FIELDS | {"name": generate_name(), "prompt": prompt, "task_queue": queue.name}
    )
    queue.crash_during_call("task_stored", "tasks.retry", scheduled.run()["conversation_id"])
    queue.wait_until_reconciled(lambda: [run["status"] for run in scheduled.runs()] == ["succeeded", "failed"])
    assert queue.effects_file.read_text() == "once\n"
