"""Answering a question after its timeout, from a link, a card or a chat; and the board's follow-up form."""

import pytest
from playwright.async_api import expect
from support.common import DONE, PUBLIC_URL, call, ok, say, script, until

ASK, ECHO = call("ask_user", question="Which region?"), say("got {last}")
TIMEOUT_MIN = 0.002


def create_timed_out_task(api, *steps, expected_status="cancelled", **fields):
    """The ended task's id, and the message of its first question."""
    task_id = api.create(script(*steps), ask_timeout_min=TIMEOUT_MIN, stream_id="late", **fields)
    api.reach(task_id, expected_status)
    return task_id, next(message for message in api.messages("late") if message["task_id"] == task_id)


def send_line(api, text, **fields):
    return ok(api.post("/streams/late/messages", json={"text": text, **fields}))


@pytest.fixture
def admin(stack):
    return stack.account("admin")


def test_a_link_follows_up_once_even_if_the_follow_up_is_deleted(admin, visitor, receiver):
    ok(admin.put("/streams/late", json={"webhook_url": receiver.url}))
    task_id, message = create_timed_out_task(admin, ASK, ECHO)
    link = until(lambda: next(filter(None, (post["json"]["answer_url"] for post in receiver.posts)), None))
    path = link.removeprefix(PUBLIC_URL)
    assert admin.reply(task_id, "north", question_id=message["question"]["id"]).status_code == 409
    assert all(text in visitor.get(path).text for text in ("Which region?", "Timed out"))
    assert visitor.post(path, data={"text": " "}).status_code == 400
    assert "a new task continues" in visitor.post(path, data={"note": "north"}, follow_redirects=True).text
    follow_up = admin.reach(admin.task(task_id)["next_task_id"], "completed")
    assert follow_up["intent"] == "north" and "Which region?" in follow_up["result"]
    for _ in range(2):
        assert (visitor.get(path).status_code, visitor.post(path, data={"text": "south"}).status_code) == (410, 409)
        admin.delete(f"/tasks/{follow_up['id']}")


def test_a_late_approval_runs_nothing(admin, tmp_path):
    append = call("guarded_append", path=str(tmp_path / "log"), line="a")
    task_id, message = create_timed_out_task(admin, append, append, DONE)
    answer = send_line(admin, f"yes {message['question']['id']}")
    assert "Nothing is approved" in answer["reply"]
    assert admin.reach(answer["task_id"], "cancelled")["previous_task_id"] == task_id
    asked_by = [message["task_id"] for message in admin.messages("late") if message["kind"] == "question"]
    assert asked_by == [task_id, answer["task_id"]] and not (tmp_path / "log").exists()


def test_a_task_that_continued_after_the_timeout_is_followed_up(user):
    task_id, message = create_timed_out_task(
        user, ASK, DONE, ECHO, expected_status="completed", on_ask_timeout="continue"
    )
    follow_up = user.reach(send_line(user, "north", reply_to=message["id"])["task_id"], "completed")
    assert follow_up["previous_task_id"] == task_id and "after it timed out: Which region?" in follow_up["result"]


def test_a_late_answer_needs_a_recent_timeout_of_the_threads_newest_task(user, sql):
    old_id, old_message = create_timed_out_task(user, ASK, DONE)
    expiry = "to_jsonb(now() - interval '7 days 1 minute')"
    sql(
        f"update taskloom.messages set question = jsonb_set(question, '{{expires_at}}', {expiry}) where id = $1",
        old_message["id"],
    )
    followed_id, _ = create_timed_out_task(user, ASK, DONE)
    ok(user.post(f"/tasks/{followed_id}/follow-up", json={"text": "never mind"}))
    cancelled_id = user.reach(user.create(script(ASK), stream_id="late"), "waiting_input")["id"]
    ok(user.post(f"/tasks/{cancelled_id}/cancel"))
    user.reach(cancelled_id, "cancelled")
    for task_id in (old_id, followed_id, cancelled_id):
        assert send_line(user, f"/task reply {task_id} north")["task_id"] is None


async def test_a_card_that_times_out_on_an_open_page_is_followed_by_one_for_a_late_answer(page, user, sql):
    task = user.reach(user.create(script(ASK, ECHO), on_ask_timeout="continue"), "waiting_input")
    await page.goto(f"/tasks/{task['id']}")
    for table, column in (("tasks", "id"), ("messages", "task_id")):
        expiry = "jsonb_set(question, '{expires_at}', to_jsonb(now()))"
        sql(f"update taskloom.{table} set question = {expiry} where {column} = $1", task["id"])
    sql("select taskloom.expire_question($1, $2)", task["id"], task["question"]["id"])
    ok(user.patch(f"/tasks/{task['id']}", json={"priority": 1}))  # wakes the workflow
    await expect(page.get_by_label("Closed question")).to_contain_text("Timed out")
    await expect(page.get_by_label("Open question")).to_contain_text("starts a follow-up")


async def test_the_task_page_answers_late_and_follows_up(page, user):
    task_id, _ = create_timed_out_task(user, ASK, ECHO, ECHO)
    await page.goto(f"/tasks/{task_id}")
    await page.get_by_label("Your answer").fill("north")
    await page.locator(".question").get_by_role("button", name="Send").click()
    await expect(page.locator("#result")).to_contain_text("north")
    await page.get_by_label("Follow up").fill("and the south?")
    await page.get_by_role("button", name="Send").click()
    await expect(page.locator("#result")).to_contain_text("got and the south?")
    await expect(page.get_by_role("heading", name="Follow-up")).to_have_count(2)
    newest_url = page.url
    await page.goto(f"/tasks/{task_id}")
    await expect(page.locator(".question, #follow-up")).to_have_count(0)
    await page.get_by_role("link", name="Open its newest task").click()
    await expect(page).to_have_url(newest_url)
