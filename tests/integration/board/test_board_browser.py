"""The board in real Chromium."""

import re

import pytest
from playwright.async_api import expect
from support.browser import click_button, expect_status
from support.common import DONE, LOOKUP, PUBLIC_URL, call, ok, say, script, until

ECHO = say("You said {last}")
HOSTILE = """'"></textarea></title><img src=x onerror=alert(1)><script>alert(2)</script>{{7*7}}&amp;"""


async def test_start_a_task_and_watch_it_finish(page, model):
    await expect(page.get_by_text("No tasks yet")).to_be_visible()
    words = "😀 one two three four five six **seven**"
    intent = script(LOOKUP, say(words) | {"hold": True, "word_delay": 0.15})
    await page.keyboard.press("n")
    await page.keyboard.insert_text(intent)
    await page.keyboard.press("Control+Enter")
    await expect(page.locator(".call summary")).to_contain_text("lookup")
    await expect_status(page, "Running")
    await page.locator(".call summary").click()

    drafts = await page.evaluate_handle(
        """() => { const seen = [];
        new MutationObserver(() => seen.push(document.querySelector(".typing")?.textContent))
            .observe(document.body, { subtree: true, childList: true });
        return seen; }"""
    )
    model.release(intent)
    await expect(page.locator("#result strong")).to_have_text("seven")
    await expect_status(page, "Completed")
    seen = set(filter(None, await drafts.json_value()))
    assert seen and all(words.startswith(draft) for draft in seen)
    await expect(page.locator(".call pre").first).to_be_visible()
    await expect(page.get_by_role("link", name="Open in Temporal")).to_have_attribute(
        "href", re.compile(f"/namespaces/default/workflows/task-{page.url[-32:]}$")
    )


async def test_cards_move_as_tasks_change_and_a_draft_survives(page, user):
    field = page.get_by_label("What should an agent do?")
    await field.fill("half a thought")
    task_id = user.create(script(call("ask_user", question="Ready?"), DONE), title="Tidy the wiki")
    await expect(page.get_by_role("region", name="Waiting")).to_contain_text("Tidy the wiki")
    await expect(page).to_have_title("(1) Tasks · taskloom")
    ok(user.reply(task_id, "yes"))
    await expect(page.get_by_role("region", name="Ended")).to_contain_text("Tidy the wiki")
    await expect(field).to_have_value("half a thought")
    await expect(field).to_be_focused()

    user.create("Water the plants", level="instant")
    await page.get_by_label("Search tasks").fill(" WIKI ")
    await expect(page.locator("#found h3")).to_have_text(["Tidy the wiki"])


async def test_an_instruction_draft_and_its_focus_survive_live_updates(page, user, model):
    intent = script(LOOKUP | {"hold": True}, call("ask_user", question="Ready?"), DONE)
    await page.goto(f"/tasks/{user.create(intent)}")
    field = page.get_by_label("Add an instruction")
    await field.fill("half a thought")
    model.release(intent)
    await expect_status(page, "Waiting")
    await expect(field).to_have_value("half a thought")
    await expect(field).to_be_focused()


async def test_a_page_that_lost_the_server_says_so_and_catches_up(page, user):
    await page.route("**/live", lambda route: route.abort())
    await page.reload()
    await expect(page.locator("#offline")).to_be_visible()
    user.create("Missed while away", level="instant")
    await page.unroute("**/live")
    await expect(page.locator(".card")).to_contain_text("Missed while away")
    await expect(page.locator("#offline")).to_be_hidden()


async def test_answer_with_a_choice_and_in_words(page, user):
    asking = call("ask_user", question="Which colour?", choices=["red", "blue"]), call("ask_user", question="Why?")
    task_id = user.create(script(*asking, ECHO))
    await page.goto("/inbox")
    await click_button(page, "blue")
    await expect(page.locator(".asked")).to_have_text(["Which colour?", "Why?"])
    await page.get_by_label("Your answer").fill("the sky\nand the sea")
    await click_button(page, "Send")
    await expect(page.get_by_text("Nothing needs you")).to_be_visible()
    await expect(page.locator(".outcome")).to_have_text(["Answered: blue", "Answered: the sky and the sea"])
    assert user.reach(task_id, "completed")["result"] == "You said the sky\nand the sea"
    assert "blue" in [message["content"] for message in user.history(task_id)]


class TestAsAnAdmin:
    @pytest.fixture
    def user(self, stack):
        return stack.account("admin")

    async def test_approve_one_call_and_refuse_the_next(self, page, user, tmp_path):
        path = tmp_path / "effects"
        steps = [call("guarded_append", path=str(path), line=line) for line in ("first", "sec\u202eond")]
        await page.goto(f"/tasks/{user.create(script(*steps, DONE))}")
        await expect(page.get_by_label("Open question")).to_contain_text("first")
        await click_button(page, "Approve")
        await expect(page.get_by_label("Open question")).to_contain_text("sec\\u202eond")
        await click_button(page, "Refuse")
        await expect_status(page, "Completed")
        assert path.read_text() == "first\n"


async def test_create_run_and_pause_a_schedule(page, user):
    await page.goto("/schedules/new")
    await page.get_by_label("Name").fill("Digest")
    await page.get_by_label("Prompt").fill(script(DONE))
    await page.get_by_label("Rule").fill("FREQ=MINUTELY")
    await expect(page.locator("#preview .problem")).to_be_visible()
    await click_button(page, "Create schedule")
    await expect(page.get_by_role("alert")).to_contain_text("minutes")

    await page.get_by_label("Rule").fill("freq=yearly; bymonth=7; bymonthday=14; byhour=9")
    await expect(page.locator("#preview li")).to_have_text([re.compile(r"14 Jul \d{4}, 09:00")] * 5)
    await click_button(page, "Create schedule")
    await click_button(page, "Pause")
    await expect_status(page, "Paused")
    [stored] = ok(user.get("/scheduled-tasks"))["scheduled_tasks"]
    assert (stored["name"], stored["state"], stored["timezone"]) == ("Digest", "paused", "Europe/Paris")


async def test_an_answer_link_works_on_a_phone_with_no_sign_in(anonymous_page, api, receiver):
    await anonymous_page.set_viewport_size({"width": 360, "height": 700})
    ok(api.put("/streams/phone-link", json={"webhook_url": receiver.url}))
    task_id = api.create(
        script(call("ask_user", question="Ship?", choices=["ship", "wait"]), ECHO), stream_id="phone-link"
    )
    link = until(lambda: receiver.posts)[0]["json"]["answer_url"].replace(PUBLIC_URL, api.url)
    await anonymous_page.goto(link)
    await click_button(anonymous_page, "ship")
    await expect(anonymous_page.get_by_role("heading")).to_have_text("Answer sent")
    assert api.reach(task_id, "completed")["result"] == "You said ship"
    assert until(lambda: receiver.posts[1:])[0]["json"]["answer_url"] is None
    await anonymous_page.goto(link)
    await expect(anonymous_page.get_by_role("heading")).to_have_text("This question is closed")


async def test_hostile_text_stays_text_and_fits_a_phone(page, user, receiver, sql):
    await page.set_viewport_size({"width": 360, "height": 700})
    text = HOSTILE + "w" * 70
    markdown = f"{text}\n\n![p]({receiver.url}) [j](javascript:alert(3))\n\n|a|\n|-:|\n|{text}|"
    agent = ok(user.post("/agents", json={"name": "helper", "instructions": text}))
    steps = (
        call("lookup", key=text, size=10),
        call(text, **{text: text}),
        call("ask_user", question=markdown, choices=[text]),
    )
    fields = {"title": text, "group": text, "model": "w" * 70, "agent_id": agent["id"]}
    done = user.create(script(*steps, say(markdown)), **fields)
    failed = user.create(script(call("fail_task", reason=text)), **fields)
    waiting = user.create(script(steps[2]), **fields)
    user.reach(done, "waiting_input")
    ok(user.post(f"/tasks/{done}/inject", json={"text": text}))
    ok(user.reply(done, text))
    for task_id, status in ((done, "completed"), (failed, "failed"), (waiting, "waiting_input")):
        user.reach(task_id, status)
    # Version 1 accepted any model name, and its rows remain.
    sql("select taskloom.add_spend($1, $2, 0, false, 1, 1, null)", user.account["id"], text)
    body = {"name": text, "prompt": text, "rrule": "FREQ=YEARLY", "agent_id": "default"}
    schedule = ok(user.post("/scheduled-tasks", json=body))["id"]

    tasks = [f"/tasks/{task_id}" for task_id in (done, failed, waiting)]
    lists = ["/", f"/?search={HOSTILE[:40]}", "/inbox", "/spend", "/schedules"]
    for path in (*lists, *tasks, f"/schedules/{schedule}", f"/schedules/{schedule}/edit"):
        await page.goto(path)
        assert "<script>alert(2)</script>{{7*7}}" in await page.locator("main").text_content(), path
        assert await page.locator("main :is(script, img, [onerror], [href^=javascript])").count() == 0, path
        assert await page.evaluate("document.documentElement.scrollWidth") <= 360, path
    await expect(page.get_by_label("Name")).to_have_value(text)
    await expect(page.get_by_label("Prompt")).to_have_value(text)


async def test_a_form_on_another_site_is_refused(page, user, receiver):
    """Another port of the same host gets the cookie even with SameSite."""
    other = await page.context.new_page()
    form = f'<form method="post" action="{user.url}/tasks"><input name="intent" value="x"><button>Go</button></form>'
    await other.route(receiver.url, lambda route: route.fulfill(content_type="text/html", body=form))
    await other.goto(receiver.url)
    await click_button(other, "Go")
    await expect(other.get_by_role("alert")).to_contain_text("sent from another site")
    assert ok(user.get("/tasks"))["tasks"] == []
    assert await page.evaluate("document.cookie") == ""
