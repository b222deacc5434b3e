"""Question cards: nothing is approved unread, and a card says what was asked and what became of it."""

import pytest
from playwright.async_api import expect
from support.browser import click_button, expect_status
from support.common import DONE, PUBLIC_URL, call, ok, say, script, until

ECHO = say("{last}")


@pytest.fixture
def user(stack):
    return stack.account("admin")


@pytest.fixture
def effects(tmp_path):
    path = tmp_path / "effects"
    path.touch()
    return path


@pytest.fixture
def request_approvals(user, effects):
    """Creates a task that asks to append each of `lines`, and returns its id once it asks for the first."""

    def create_task(*lines, **fields):
        steps = [call("guarded_append", path=str(effects), line=line) for line in lines]
        task_id = user.create(script(*steps, ECHO), title=lines[0], **fields)
        user.reach(task_id, "waiting_input")
        return task_id

    return create_task


async def get_approve_point(page):
    """The centre of the first Approve button, once it accepts clicks."""
    button = page.get_by_role("button", name="Approve").first
    await expect(button).to_be_enabled()
    box = await button.bounding_box()
    return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2


async def get_card_boxes(page):
    return [await card.bounding_box() for card in await page.locator(".question").all()]


async def test_a_second_click_lands_on_the_closed_card(page, user, request_approvals, effects):
    first_id, second_id = request_approvals("first"), request_approvals("second")
    await page.goto("/inbox")
    point, boxes = await get_approve_point(page), await get_card_boxes(page)
    await page.mouse.click(*point)
    await expect(page).to_have_title("(1) Inbox · taskloom")
    await page.mouse.click(*point)
    await expect(page.locator(".outcome")).to_have_text(["Approved", ""])
    assert await get_card_boxes(page) == boxes
    user.reach(first_id, "completed")
    assert (user.task(second_id)["status"], effects.read_text()) == ("waiting_input", "first\n")


async def test_cards_that_close_elsewhere_stay_and_show_why(page, user, request_approvals):
    approved, refused, paused, cancelled, _ = (request_approvals(f"line {index}") for index in range(5))
    await page.goto("/inbox")
    boxes = await get_card_boxes(page)
    for task_id, text in ((approved, "Yes."), (refused, "Yes please")):
        ok(user.reply(task_id, text, question_id=user.task(task_id)["question"]["id"]))
    ok(user.post(f"/tasks/{paused}/pause"))
    ok(user.post(f"/tasks/{cancelled}/cancel"))
    expected = ["Approved", "Refused", "Withdrawn: the task was paused", "Withdrawn: the task was cancelled", ""]
    await expect(page.locator(".outcome")).to_have_text(expected)
    assert await get_card_boxes(page) == boxes


@pytest.mark.parametrize(("on_ask_timeout", "status"), [("cancel", "cancelled"), ("continue", "completed")])
def test_the_outcome_of_an_unanswered_question_is_a_timeout(board, user, on_ask_timeout, status):
    intent = script(call("ask_user", question="Which?"), DONE)
    task = user.reach(user.create(intent, ask_timeout_min=0.005, on_ask_timeout=on_ask_timeout), status)
    [asked_at] = [entry["timestamp"] for entry in task["status_log"] if entry["status"] == "waiting_input"]
    call_id = user.history(task["id"])[1]["tool_calls"][0]["id"]
    query = {"id": "closed", "is_approval": False, "tool_call_id": call_id, "run_index": 0, "asked_at": asked_at}
    assert board.get(f"/tasks/{task['id']}/outcome", params=query).json()["text"] == "Timed out"


async def test_a_new_card_goes_last_and_a_draft_outlasts_its_question(page, user, request_approvals):
    first_id = request_approvals("first")
    await page.goto("/inbox")
    await page.get_by_label("Your answer").fill("half a thought")
    request_approvals("expires sooner", ask_timeout_min=2)
    await expect(page.locator(".question h2")).to_have_text(["first", "expires sooner"])
    ok(user.post(f"/tasks/{first_id}/cancel"))
    await expect(page.get_by_role("textbox", name="Your draft")).to_have_value("half a thought")


async def test_the_next_approval_of_a_task_appears_below(page, request_approvals, effects):
    await page.goto(f"/tasks/{request_approvals('first', 'second')}")
    point = await get_approve_point(page)
    await page.mouse.click(*point)
    await expect(page.locator(".question")).to_have_count(2)
    await get_approve_point(page)
    await page.mouse.click(*point)
    await click_button(page, "Refuse")
    await expect_status(page, "Completed")
    await expect(page.locator(".outcome")).to_have_text(["Approved", "Refused"])
    assert effects.read_text() == "first\n"


@pytest.mark.parametrize("cause", ["arrival", "navigation", "layout shift"])
async def test_a_card_that_just_came_under_the_pointer_ignores_clicks(page, user, request_approvals, cause):
    if cause == "arrival":
        await page.goto("/inbox")
    await page.add_init_script("window.setTimeout = () => 0")  # on later pages, a lock never expires
    if cause == "arrival":
        await page.evaluate(
            "() => { const start = setTimeout; window.setTimeout = (f, ms) => ms < 1000 && start(f, ms) }"
        )
    task_id = request_approvals("first")
    button = page.get_by_role("button", name="Approve")
    if cause == "navigation":
        await page.locator(f"#task-{task_id}").click()
    elif cause == "layout shift":
        await page.goto("/inbox")
        await expect(button).to_be_enabled()
        await page.evaluate("document.querySelector('h1').append(' long'.repeat(50))")
    await expect(button).to_be_disabled()
    await button.click(force=True)
    assert await page.locator("form[aria-busy], [data-outcome]").count() == 0
    assert user.task(task_id)["question"]["kind"] == "approval"


async def test_an_approval_shows_its_arguments_as_lines(page, request_approvals, effects):
    await page.goto(f"/tasks/{request_approvals('\ncd build\n\trm -r "*"')}")
    await expect(page.locator(".asked")).to_have_text("Allow guarded_append?")
    names, values = [await page.locator(f".arguments {tag}").all_text_contents() for tag in ("dt", "pre")]
    assert dict(zip(names, values, strict=True)) == {"path": str(effects), "line": '\ncd build\n\trm -r "*"'}


async def test_a_question_is_shown_as_asked(page, user):
    question = "Delete src/__init__.py and *.log and *.tmp? Is 2*3*4 right?\n# `a` \\* [b](https://b.example)"
    user.reach(user.create(script(call("ask_user", question=question), DONE)), "waiting_input")
    await page.goto("/inbox")
    assert await page.locator(".asked").inner_text() == question


@pytest.mark.parametrize(("button", "outcome"), [("Approve", "Approved"), ("Refuse", "Refused"), ("Send", "Refused")])
async def test_a_typed_reason_reaches_the_model(page, user, request_approvals, effects, button, outcome):
    task_id = request_approvals("first")
    await page.goto("/inbox")
    await page.get_by_label("Your answer").fill("Yes, but only staging")
    await click_button(page, button)
    await expect(page.locator(".outcome")).to_have_text(outcome)
    assert "Yes, but only staging" in user.reach(task_id, "completed")["result"]
    assert effects.read_text() == ("first\n" if outcome == "Approved" else "")


async def test_a_typed_reason_goes_with_a_choice(page, user):
    task_id = user.create(script(call("ask_user", question="Which?", choices=["red", "blue"]), ECHO))
    await page.goto(f"/tasks/{task_id}")
    await page.get_by_label("Your answer").fill("the darker shade")
    await click_button(page, "blue")
    await expect_status(page, "Completed")
    result = user.task(task_id)["result"]
    assert result.startswith("blue") and "the darker shade" in result


async def test_an_answer_link_sends_the_reason_and_names_the_outcome(anonymous_page, user, request_approvals, receiver):
    ok(user.put("/streams/approvals", json={"webhook_url": receiver.url}))
    task_id = request_approvals("first", stream_id="approvals")
    await anonymous_page.goto(until(lambda: receiver.posts)[0]["json"]["answer_url"].removeprefix(PUBLIC_URL))
    await anonymous_page.get_by_label("Your answer").fill("wrong file")
    await click_button(anonymous_page, "Refuse")
    await expect(anonymous_page.get_by_role("heading")).to_have_text("Refused")
    assert "wrong file" in user.reach(task_id, "completed")["result"]


def test_without_scripts_an_approval_leads_to_its_outcome(board, user, request_approvals):
    task_id = request_approvals("first")
    form = {"text": "yes", "question_id": user.task(task_id)["question"]["id"], "back": "/inbox"}
    html = board.post(f"/tasks/{task_id}/reply", data=form, follow_redirects=True).text
    assert "<h1>Approved</h1>" in html and 'href="/inbox"' in html


def test_the_inbox_lists_what_expires_first_and_links_to_the_rest(board, request_approvals):
    request_approvals("expires-sooner", ask_timeout_min=2)
    request_approvals("expires-later")
    html = board.get("/inbox?count=1").text
    assert "expires-sooner" in html and "expires-later" not in html and "/inbox?count=4" in html
