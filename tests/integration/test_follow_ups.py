"""Follow-ups: what they inherit, linear threads, storage, deletion and budgets."""

import asyncio
import json
import sys
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import pytest
from support.cli import Cli
from support.common import DONE, call, ok, say, script, until

from taskloom.domain.errors import Conflict
from taskloom.store import reconciliation

ASK = call("ask_user", question="Which region?")
ECHO = say("got {last}")
LONG_LOOKUP = call("lookup", key="k", size=100_000)


def post_follow_up(api, task_id, text="once more", headers=None, **fields):
    return api.post(f"/tasks/{task_id}/follow-up", json={"text": text, **fields}, headers=headers)


def follow_up(api, task_id, text="once more", expected_status="completed", **fields):
    return api.reach(ok(post_follow_up(api, task_id, text, **fields))["id"], expected_status)


def cancel_task(api, task_id):
    ok(api.post(f"/tasks/{task_id}/cancel"))
    api.reach(task_id, "cancelled")


def get_contents(model, intent):
    return [message["content"] for message in model.requests(intent)[-1]["body"]["messages"]]


def assert_requests_share_prefixes(model, intent, start_index=0):
    bodies = [json.dumps(request["body"]) for request in model.requests(intent)[start_index:]]
    assert len(bodies) > 1 and all(later.startswith(earlier.removesuffix("]}")) for earlier, later in pairwise(bodies))


def test_a_follow_up_continues_the_thread_and_its_request_extends_the_previous_one(user, model, sql):
    first = user.finish(call("lookup", key="k", size=10), DONE, ECHO, max_rounds=7, group="batch")
    sql(
        'update taskloom.tasks set state = state || \'{"started_at": "2020-01-06T08:00:00Z"}\' where id = $1',
        first["id"],
    )
    second = follow_up(user, first["id"], "make it shorter")
    third = follow_up(user, second["id"], "in French", max_rounds=6)
    assert [task["thread_id"] for task in (first, second, third)] == [first["id"]] * 3
    assert [task["previous_task_id"] for task in (first, second, third)] == [None, first["id"], second["id"]]
    assert (second["intent"], second["title"], second["group"]) == (
        "make it shorter",
        user.task(first["id"])["title"],
        None,
    )
    assert (second["max_rounds"], third["max_rounds"], third["rounds"]) == (7, 6, 1)
    assert third["result"].startswith("got [Sent on ") and third["result"].endswith("in French")
    assert "Monday 2020-01-06 at 08:00" in get_contents(model, first["intent"])[0]
    assert_requests_share_prefixes(model, first["intent"], start_index=2)
    listed = ok(user.get("/tasks", params={"thread_id": first["id"]}))["tasks"]
    assert [task["id"] for task in listed] == [third["id"], second["id"], first["id"]]
    user_messages = [message["name"] for message in user.history(third["id"]) if message["role"] == "user"]
    assert user_messages == ["intent", "follow_up", "follow_up"]


def test_open_calls_are_closed_and_unread_instructions_come_first(user, model):
    intent = script({"calls": [ASK, call("lookup", key="k", size=1)]}, DONE)
    first = user.create(intent)
    user.reach(first, "waiting_input")
    ok(user.post(f"/tasks/{first}/inject", json={"text": "be brief"}))
    cancel_task(user, first)
    follow_up(user, first, "never mind")
    *_, question_result, lookup_result, instruction, text = get_contents(model, intent)
    assert question_result.startswith("Not run") and lookup_result.startswith("Not run")
    assert (instruction, text) == ("be brief", "never mind")


@pytest.mark.parametrize("fields", [{"delay_seconds": 3600}, {"level": "instant"}, {"cron_expr": "0 0 1 1 *"}])
def test_a_task_that_made_no_model_call_can_be_followed_up(user, model, fields):
    intent = script(ECHO)
    first = user.create(intent, **fields)
    user.reach(first, "completed") if "level" in fields else cancel_task(user, first)
    assert follow_up(user, first, "do it now")["result"] == "got do it now"
    assert get_contents(model, intent)[1:] == [intent, "do it now"]


def test_a_thread_is_linear(user):
    first = user.finish(DONE, ASK, DONE)["id"]
    with ThreadPoolExecutor(4) as pool:
        responses = list(pool.map(lambda _: post_follow_up(user, first), range(4)))
    assert sorted(response.status_code for response in responses) == [200, 409, 409, 409]
    second = user.reach(user.task(first)["next_task_id"], "waiting_input")["id"]
    for task_id in (first, second):
        for response in (post_follow_up(user, task_id), user.post(f"/tasks/{task_id}/retry", json={})):
            assert response.status_code == 409 and second in response.text
    cancel_task(user, second)
    third = user.reach(ok(user.post(f"/tasks/{second}/retry", json={}))["id"], "waiting_input")
    assert (third["thread_id"], third["previous_task_id"], third["retry_of"]) == (first, second, second)
    cancel_task(user, third["id"])
    assert third["id"] in post_follow_up(user, second).text


def test_an_idempotency_key_makes_one_follow_up(user):
    first, headers = user.finish(DONE)["id"], {"Idempotency-Key": "once"}
    with ThreadPoolExecutor(3) as pool:
        task_ids = set(pool.map(lambda _: ok(post_follow_up(user, first, headers=headers))["id"], range(3)))
    assert task_ids == {user.task(first)["next_task_id"]}
    assert "different request" in post_follow_up(user, first, "other text", headers).text


def test_a_reused_task_id_does_not_join_the_deleted_tasks_thread(user):
    def create_task():
        created = ok(user.post("/tasks", json={"intent": "hello"}, headers={"Idempotency-Key": "reused"}))
        return user.reach(created["id"], "completed")

    first = create_task()
    second = follow_up(user, first["id"])
    ok(user.delete(f"/tasks/{first['id']}"))
    assert create_task()["thread_id"] != second["thread_id"]


def test_invalid_follow_ups_are_rejected(api, user, stack, sql):
    first = user.finish(DONE)["id"]
    assert post_follow_up(user, first, " \n").status_code == 400
    assert post_follow_up(user, first, agent_id="other").status_code == 422
    assert post_follow_up(stack.account(), first).status_code == 404
    assert post_follow_up(api, first).status_code == 403
    sql("select taskloom.delete_transcripts($1)", first)
    response = post_follow_up(user, first)
    assert response.status_code == 409 and "transcript" in response.text
    assert user.task(first)["next_task_id"] is None


async def test_the_python_client_follows_up(client):
    first = await client.tasks.wait((await client.tasks.create(script(DONE, ECHO))).id)
    second = await client.tasks.follow_up(first.id, "again", model="other-model")
    assert (second.thread_id, second.previous_task_id, second.model) == (first.id, first.id, "other-model")
    assert (await client.tasks.wait(second.id)).result == "got again"
    with pytest.raises(Conflict, match=second.id):
        await client.tasks.follow_up(first.id, "a fork")


def count_stored_rows(sql, owner, transcript_id):
    query = """select (select count(*) from taskloom.blobs where owner = $1),
                   (select count(*) from taskloom.blob_references join taskloom.tasks on id = task_id where owner = $1),
                   (select count(*) from taskloom.transcript_entries where transcript_id = $2),
                   (select count(*) from taskloom.transcript_openings where transcript_id = $2)"""
    return tuple(sql(query, owner, transcript_id)[0])


def test_nothing_is_copied_and_deleting_earlier_tasks_keeps_the_transcript_and_its_outputs(user, model, sql):
    first = user.finish(LONG_LOOKUP, DONE)
    second = follow_up(user, first["id"])
    [(transcript_id,)] = sql("select transcript_id from taskloom.transcript_ranges where task_id = $1", first["id"])
    [(output_id,)] = sql("select id from taskloom.outputs where task_id = $1", first["id"])
    read_output = call("read_output", output_id=output_id, offset=50_000)
    third = follow_up(user, second["id"], script(read_output | {"repeat": 4}, ECHO))
    assert "Error" not in third["result"]
    assert count_stored_rows(sql, first["owner"], transcript_id)[:2] == (1, 1)
    history = user.history(third["id"])
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(lambda task: ok(user.delete(f"/tasks/{task['id']}")), (first, second)))
    assert user.history(third["id"]) == history and history[0]["content"] == first["intent"]
    fourth = follow_up(user, third["id"], script(read_output | {"repeat": 6}, ECHO))
    assert fourth["result"] == third["result"]
    for task in (fourth, third):
        ok(user.delete(f"/tasks/{task['id']}"))
    assert count_stored_rows(sql, first["owner"], transcript_id) == (0, 0, 0, 0)


async def test_retention_goes_by_the_newest_task(user, client, sql):
    first = await asyncio.to_thread(user.finish, DONE)
    second = await asyncio.to_thread(follow_up, user, first["id"])
    task_ids = {first["id"], second["id"]}
    for task, expected_ids in ((first, set()), (second, task_ids)):
        sql("update taskloom.tasks set finished_at = now() - interval '900 days' where id = $1", task["id"])
        assert task_ids & set(await reconciliation.list_expired_task_ids(client.backend.db, 800)) == expected_ids


def test_a_follow_up_of_a_scheduled_run_is_no_run_but_spends_its_budget(user, model):
    prompt = script(DONE)
    fields = {"name": "n", "prompt": prompt, "rrule": "FREQ=YEARLY", "agent_id": "default", "execution_target": "none"}
    schedule = ok(user.post("/scheduled-tasks", json=fields | {"model_override": "priced", "monthly_budget_usd": 1000}))
    path = f"/scheduled-tasks/{schedule['id']}"
    ok(user.post(f"{path}/run"))
    [run] = until(lambda: [run for run in ok(user.get(f"{path}/runs"))["runs"] if run["status"] == "succeeded"])
    ok(user.patch(path, json={"monthly_budget_usd": run["cost_usd"] * 1.5}))
    second = follow_up(user, run["conversation_id"])
    assert second["max_cost_usd"] == pytest.approx(run["cost_usd"] / 2)
    assert_requests_share_prefixes(model, prompt)
    assert len(ok(user.get(f"{path}/runs"))["runs"]) == 1
    ok(user.delete(f"/tasks/{second['id']}"))
    response = post_follow_up(user, run["conversation_id"])
    assert response.status_code == 409 and "monthly_budget_usd" in response.text


def test_taint_is_kept_and_an_earlier_approval_grants_nothing(api, receiver, tmp_path):
    (tmp_path / "notes.txt").write_text("private")
    append = call("guarded_append", path=str(tmp_path / "log"), line="a") | {"id": "same"}
    fetch = call("fetch_url", url=receiver.url.removeprefix("http://"))  # a URL in the intent would be trusted
    steps = (call("read_file", path="notes.txt"), append, DONE, append, fetch)
    first = api.reach(api.create(script(*steps), workspace=str(tmp_path)), "waiting_input")
    ok(api.reply(first["id"], "yes", question_id=first["question"]["id"]))
    api.reach(first["id"], "completed")
    second = follow_up(api, first["id"], expected_status="waiting_input")
    assert (second["workspace"], second["question"]["call"]["tool"]) == (str(tmp_path), "guarded_append")
    cancel_task(api, second["id"])
    third = follow_up(api, second["id"], expected_status="waiting_input")
    assert (third["question"]["call"]["tool"], (tmp_path / "log").read_text()) == ("fetch_url", "a\n")
    cancel_task(api, third["id"])


def test_the_command_line_follows_up_a_task_or_the_directorys_latest_thread(stack, api, tmp_path, monkeypatch):
    cli = Cli(stack.env)
    monkeypatch.chdir(tmp_path)
    assert "no thread in" in cli.run_failing("run", "--continue", "hello")
    first = cli.json("run", script(call("lookup", key="k", size=1), DONE, ECHO))
    api.finish(DONE, workspace=str(tmp_path), group="batch")
    assert "agent_id" in cli.run_failing("run", "-c", "hello", "--agent", "default")
    continued = cli.run("run", "--continue", "make it shorter")
    assert continued.out == "got make it shorter\n" and "lookup" not in continued.err
    second_id = api.task(first["id"])["next_task_id"]
    assert second_id in cli.run_failing("task", "follow-up", first["id"][:8], "a fork")
    assert cli("task", "follow-up", second_id[:8], "in", "French", "--wait") == "got in French"
    assert len(cli.json("task", "list", "--thread", second_id[:8])) == 3


@pytest.mark.parametrize("is_repeatable", [False, True])
def test_a_call_that_a_cancel_interrupted_is_closed_as_unknown_and_not_made_again(api, model, tmp_path, is_repeatable):
    log = tmp_path / "log"
    append = call("append_line", path=str(log), line="a", then_sleep=0 if is_repeatable else 300)
    intent = script({"calls": [append, call("wait_for_file", path=str(tmp_path / "absent")), ASK]}, DONE)
    first = api.create(intent)
    until(lambda: log.exists() and len(api.history(first)) == 2 + is_repeatable)
    cancel_task(api, first)
    follow_up(api, first)
    results = [content.partition(":")[0] for content in get_contents(model, intent)[-4:-1]]
    assert results == (["appended", "Error", "Not run"] if is_repeatable else ["Error", "Not run", "Not run"])
    assert log.read_text() == "a\n"


@pytest.mark.skipif(sys.platform != "linux", reason="Sandboxes need Linux.")
def test_a_follow_up_has_the_sandbox_files_of_the_last_task_that_used_one(user):
    steps = call("write_file", path="draft", content="half"), DONE, DONE, call("read_file", path="draft"), ECHO
    first = user.finish(*steps, execution_target="managed_sandbox")
    assert follow_up(user, follow_up(user, first["id"])["id"])["result"] == "got half"


def test_an_always_answer_does_not_change_the_next_requests_prefix(api, model, tmp_path):
    command = call("run_command", command="echo hello")
    first = api.reach(api.create(script(command, DONE, command, DONE), workspace=str(tmp_path)), "waiting_input")
    ok(api.reply(first["id"], "always", question_id=first["question"]["id"]))
    api.reach(first["id"], "completed")
    follow_up(api, first["id"])
    assert_requests_share_prefixes(model, first["intent"])
