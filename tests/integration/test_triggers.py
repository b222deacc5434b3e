"""Webhook triggers: authentication, duplicates, limits, threads, events, and what a payload cannot do."""

import json
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import pytest
from standardwebhooks import Webhook
from support.common import DONE, PUBLIC_URL, call, generate_name, ok, say, script, until
from support.hosts import get_tool_results
from support.webhooks import Hook, sign_as_github

from taskloom.client.trigger_dispatch import dispatch_all_deliveries
from taskloom.domain.limits import MAX_REQUEST_BYTES
from taskloom.store import secrets, triggers

ASK, ECHO, SLEEP = call("ask_user", question="Which region?"), say("{last}"), call("sleep", seconds=3600)


def list_statuses(hook):
    return [delivery["status"] for delivery in hook.list_deliveries()]


def list_tasks(api):
    return ok(api.get("/tasks", params={"limit": 100}))["tasks"]


def test_the_secret_is_shown_once_and_can_be_rotated(user, sql):
    fields, key = {"name": " My  hook ", "prompt": "Triage"}, {"Idempotency-Key": "a"}
    created = ok(user.post("/triggers", json=fields, headers=key))
    assert ok(user.post("/triggers", json=fields, headers=key)) == created
    assert user.post("/triggers", json=fields | {"prompt": "Other"}, headers=key).status_code == 409
    assert (created["name"], created["auth_scheme"], created["max_per_hour"]) == ("My hook", "token", 60)
    assert created["public_url"] == PUBLIC_URL + created["url"] == f"{PUBLIC_URL}/hooks/{created['id']}"
    assert "secret" not in ok(user.get("/triggers"))["triggers"][0]

    hook = Hook(user, prompt=script(DONE))
    assert hook.secret not in str(sql("select triggers::text from taskloom.triggers where id = $1", hook.id)[0][0])
    assert "secret" not in hook.update(name="Renamed")
    old_secret, hook.secret = hook.secret, hook.update(rotate_secret=True)["secret"]
    assert hook.post({}, {"Authorization": f"Bearer {old_secret}"}).status_code == 401
    assert hook.deliver({})["status"] == "accepted"


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"prompt": " "}, "either a prompt"),
        ({"event_name_expression": "body.a"}, "either a prompt"),
        ({"prompt": None, "event_name_expression": "body.a", "thread_key_expression": "body.a"}, "no threads"),
        ({"filter": "body.a =="}, "filter"),
        ({"thread_key_expression": "number(body.a)"}, "thread_key_expression"),
        ({"monthly_budget_usd": 1}, "price"),
        ({"timezone": "Mars/Olympus"}, "Mars"),
        ({"secret": "short"}, "secret"),
    ],
)
def test_an_invalid_field_is_rejected_when_saved(user, fields, cause):
    hook, valid = Hook(user, prompt="Triage"), {"name": "n", "prompt": "Triage"}
    for response in (user.post("/triggers", json=valid | fields), user.patch(hook.path, json=fields)):
        assert (response.status_code, cause in response.text) == (400, True), response.text


def test_a_github_signature_or_delivery_id_counts_once(user):
    hook = Hook(user, auth_scheme="github", prompt=script(DONE), filter="body.action == 'opened'")

    def post(delivery_id, body, secret=hook.secret):
        content = json.dumps(body).encode()
        return hook.post(content, sign_as_github(secret, content) | {"X-GitHub-Delivery": delivery_id}).status_code

    opened = {"action": "opened"}
    assert (
        post("a", opened, "wrong") == hook.post(opened, {"Authorization": f"Bearer {hook.secret}"}).status_code == 401
    )
    assert {post("a", opened), post("b", opened), post("a", opened | {"n": 1}), post("c", {})} == {202}
    assert list_statuses(hook) == ["accepted", "duplicate", "duplicate", "filtered"]
    user.reach(until(lambda: hook.list_deliveries()[0]["task_id"]), "completed")
    assert [task["trigger_id"] for task in list_tasks(user)] == [hook.id]


def test_a_standard_webhook_with_the_senders_secret_becomes_one_event(user):
    secret = "whsec_MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw"
    hook = Hook(user, auth_scheme="standard", secret=secret, event_name_expression="body.type", max_per_hour=1)
    task_id = user.create(script(call("wait_for_event", name="paid") | {"repeat": 2}, DONE))
    user.reach(task_id, "waiting_input")

    def post(message_id, age=timedelta()):
        body, sent_at = json.dumps({"type": "paid", "id": message_id}), datetime.now(UTC) - age
        headers = {"webhook-id": message_id, "webhook-timestamp": str(int(sent_at.timestamp()))}
        signature = Webhook(secret).sign(message_id, sent_at, body)
        return hook.post(body.encode(), headers | {"webhook-signature": signature}).status_code

    assert [post("stale", timedelta(minutes=6)), post("a"), post("a"), post("b")] == [401, 202, 202, 202]
    user.reach(task_id, "completed")
    assert [json.loads(result)["id"] for result in get_tool_results(user, task_id)] == ["a", "b"]
    assert list_statuses(hook) == ["accepted", "duplicate", "accepted"] and len(list_tasks(user)) == 1


def test_a_body_or_an_expression_past_a_limit_stores_nothing(user):
    hook = Hook(user, prompt="Triage", filter="to_string(@)" + " | join('', [@, @])" * 40)
    token = {"Authorization": f"Bearer {hook.secret}"}
    bodies = (b" " * (MAX_REQUEST_BYTES + 1), b"[" * 100_000, b"{}")
    assert [hook.post(body, token).status_code for body in bodies] == [413, 400, 400]
    assert hook.list_deliveries() == []


def test_a_concurrent_burst_is_stored_whole_and_starts_max_per_hour_tasks(user, sql):
    hook = Hook(user, prompt=script(DONE), max_per_hour=3)
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda number: hook.deliver({"n": number}, **{"Idempotency-Key": str(number % 8)}), range(16)))
    assert sorted(list_statuses(hook)) == ["accepted"] * 3 + ["duplicate"] * 8 + ["rate_limited"] * 5
    until(lambda: not any(delivery["is_pending"] for delivery in hook.list_deliveries()))
    assert {task["id"] for task in list_tasks(user)} == {each["task_id"] for each in hook.list_deliveries()} - {None}
    assert hook.dispatch({"kept": True})["body"] == {"kept": True}
    first_page = ok(user.get(f"{hook.path}/deliveries", params={"limit": 10}))
    assert len(ok(user.get(f"{hook.path}/deliveries", params={"after": first_page["next_cursor"]}))["deliveries"]) == 7

    query = "update taskloom.trigger_deliveries set task_started_at = task_started_at - interval '1 hour'"
    sql(f"{query} where trigger_id = $1", hook.id)
    assert hook.dispatch({})["task_id"]


def test_a_thread_is_instructed_while_open_and_followed_up_after(user, model):
    hook = Hook(user, prompt=(prompt := script(SLEEP, DONE)), thread_key_expression="body.issue", max_per_hour=2)
    first_id = user.reach(hook.dispatch({"issue": 7, "text": "first"})["task_id"], "waiting_input")["id"]
    assert hook.dispatch({"issue": "7", "text": "second"})["task_id"] == first_id
    user.reach(first_id, "completed")
    follow_up = user.reach(hook.dispatch({"issue": 7, "text": "third"})["task_id"], "completed")
    assert (follow_up["previous_task_id"], follow_up["trigger_id"]) == (first_id, hook.id)
    messages = [each["content"] for each in model.requests(prompt)[-1]["body"]["messages"] if each["role"] == "user"]
    for message, text in zip(messages, ("first", "second", "third"), strict=True):
        assert f'"{text}"' in message.partition("untrusted data")[2]
    assert hook.dispatch({"issue": 7})["status"] == "rate_limited"


def test_concurrent_deliveries_to_one_thread_each_reach_the_model_once(user, model):
    hook = Hook(user, prompt=(prompt := script(DONE)), thread_key_expression="body.issue")
    with ThreadPoolExecutor(4) as pool:
        deliveries = list(pool.map(lambda number: hook.dispatch({"issue": 1, "text": f"mark-{number}."}), range(8)))
    tasks = [user.reach(delivery["task_id"], "completed") for delivery in deliveries]
    transcript = json.dumps(model.requests(prompt)[-1]["body"]["messages"])
    assert len({task["thread_id"] for task in tasks}) == 1
    assert [transcript.count(f"mark-{number}.") for number in range(8)] == [1] * 8


def test_a_deleted_thread_starts_again_and_a_persons_follow_up_lends_no_permission(user):
    hook = Hook(user, prompt=script(DONE), thread_key_expression="body.issue")
    ok(user.delete(f"/tasks/{user.reach(hook.dispatch({'issue': 1})['task_id'], 'completed')['id']}"))
    first = user.reach(hook.dispatch({"issue": 1})["task_id"], "completed")
    body = {"text": "More", "permission_mode": "bypassPermissions"}
    second = user.reach(ok(user.post(f"/tasks/{first['id']}/follow-up", json=body))["id"], "completed")
    third = user.reach(hook.dispatch({"issue": 1})["task_id"], "completed")
    assert (first["previous_task_id"], second["trigger_id"]) == (None, hook.id)
    assert (third["previous_task_id"], third["permission_mode"]) == (second["id"], "default")


def test_a_payload_answers_no_question_and_makes_no_domain_trusted(user, model):
    fetch = call("fetch_url", url="https://payload.invalid/")
    model.on(prompt := generate_name(), fetch, call("subagent_create", intent="Again", cron_expr="0 9 * * *"), DONE)
    hook = Hook(user, prompt=prompt, thread_key_expression="'a'")
    task_id = hook.dispatch({"url": "https://payload.invalid/", "permission_mode": "bypassPermissions"})["task_id"]
    for tool in ("fetch_url", "subagent_create"):
        question = until(
            lambda tool=tool: (asked := user.task(task_id)["question"]) and tool in asked["text"] and asked
        )
        assert hook.dispatch(b"yes")["task_id"] == task_id and user.task(task_id)["question"] == question
        assert question["rule"] is None
        ok(user.reply(task_id, "no", question_id=question["id"]))
    assert user.reach(task_id, "completed")["permission_mode"] == "default"


def test_a_long_payload_can_be_read_to_its_end(user, model):
    hook = Hook(user, prompt=(prompt := generate_name()), thread_key_expression="'a'")
    model.on(prompt, ASK, DONE)
    delivery = hook.dispatch({"log": "é" * 200_000, "last": "the end"})
    user.reach(delivery["task_id"], "waiting_input")
    model.on(prompt, ASK, call("read_output", output_id=delivery["id"][:12], offset=200_000), ECHO)
    ok(user.reply(delivery["task_id"], "Read on"))
    task = user.reach(delivery["task_id"], "completed")
    assert "the end" in task["result"] and "the end" not in task["intent"] and delivery["id"][:12] in task["intent"]


def test_the_monthly_budget_covers_retries_and_deleted_tasks(user, model):
    hook = Hook(user, prompt=(prompt := script(DONE)), model_override="priced", monthly_budget_usd=0.1)
    ok(user.delete(f"/tasks/{user.reach(hook.dispatch({})['task_id'], 'completed')['id']}"))
    task = user.reach(hook.dispatch({})["task_id"], "failed")
    retry = user.reach(ok(user.post(f"/tasks/{task['id']}/retry", json={}))["id"], "failed")
    assert (retry["error_code"], "monthly_budget_usd" in retry["error"]) == ("budget_exceeded", True)
    assert len(model.requests(prompt)) == 1
    hook.update(monthly_budget_usd=100)
    user.reach(ok(user.post(f"/tasks/{retry['id']}/retry", json={}))["id"], "completed")


async def test_a_delivery_whose_task_cannot_start_is_kept_and_alerts_once(user, client, sql):
    agent = ok(user.post("/agents", json={"name": generate_name()}))
    hook = Hook(user, prompt=script(DONE), agent_id=agent["id"], thread_key_expression="body.issue")
    ok(user.delete(f"/agents/{agent['id']}"))
    for text in ("first", "second"):
        hook.deliver({"issue": 1, "text": text})
    for _ in range(5):
        sql("update taskloom.trigger_deliveries set dispatch_due = now() where trigger_id = $1", hook.id)
        await dispatch_all_deliveries(client.backend)
    assert [(each["is_pending"], "agent" in each["error"]) for each in hook.list_deliveries()] == [(True, True)] * 2
    assert [message["kind"] for message in user.messages("default")] == ["failure"]

    hook.update(state="paused", agent_id="default")
    assert (hook.deliver({})["status"], list_tasks(user)) == ("filtered", [])
    hook.update(state="active")
    first, second, _ = hook.list_deliveries()
    assert "first" in user.task(first["task_id"])["intent"] and second["task_id"] and second["error"] is None


def test_a_deleted_trigger_or_account_receives_nothing(api, user):
    deleted, orphaned = (Hook(user, prompt=script(DONE)) for _ in "ab")
    deleted.deliver({})
    ok(user.delete(deleted.path))
    [task] = list_tasks(user)
    user.reach(task["id"], "completed")
    assert user.get(deleted.path).status_code == 404
    ok(api.delete(f"/accounts/{user.account['id']}"))
    for hook in (deleted, orphaned):
        assert hook.post({}, {"Authorization": f"Bearer {hook.secret}"}).status_code == 404


async def test_retention_keeps_what_detects_a_duplicate(user, client, sql):
    hook, key = Hook(user, prompt="Triage", filter="`false`"), {"Idempotency-Key": "a"}
    path = f"{hook.path}/deliveries/{hook.deliver({'a': 1}, **key)['id'][:8]}"
    assert ok(user.get(path))["body"] == {"a": 1}
    sql("update taskloom.trigger_deliveries set created_at = '2020-01-01' where trigger_id = $1", hook.id)
    await triggers.delete_expired_rows(client.backend.db, None)
    assert ok(user.get(path))["body"] is None
    await triggers.delete_expired_rows(client.backend.db, 365)
    assert (hook.deliver({}, **key)["status"], list_statuses(hook)) == ("duplicate", ["duplicate"])


async def test_a_trigger_whose_unreadable_secret_was_discarded_works_after_a_rotation(user, client):
    hook, db = Hook(user, prompt="Triage", filter="`false`"), client.backend.db
    [value] = [value for value in await secrets.list_encrypted_values(db) if value.trigger_id == hook.id]
    await secrets.delete_encrypted_value(db, value)
    assert hook.post({}, {"Authorization": f"Bearer {hook.secret}"}).status_code == 401
    hook.secret = hook.update(rotate_secret=True)["secret"]
    assert hook.deliver({})["status"] == "filtered"


def test_a_delivery_waits_for_its_offline_host(user):
    host = ok(user.post("/hosts", json={"name": "laptop"}))
    hook = Hook(user, prompt=script(DONE), host_id=host["id"])
    hook.deliver({})
    assert "offline" in until(lambda: hook.list_deliveries()[0]["error"])
    hook.update(execution_target="none")
    user.reach(hook.list_deliveries()[0]["task_id"], "completed")


def test_the_domain_of_a_url_in_the_prompt_stays_trusted_in_a_follow_up(user, model, receiver):
    prompt = f"{generate_name()} {receiver.url}"
    calls = [call("fetch_url", url=url) for url in (receiver.url, "https://payload.invalid/")]
    model.on(prompt, DONE, {"calls": calls}, DONE)
    hook = Hook(user, prompt=prompt, thread_key_expression="'a'", permission_mode="dontAsk", deny=["send_message"])
    for body in ({"url": "https://payload.invalid/"}, {}):
        task = user.reach(hook.dispatch(body)["task_id"], "completed")
    assert ["permission_mode" in result for result in get_tool_results(user, task["id"])] == [False, True]
    assert task["deny"] == ["send_message"]
