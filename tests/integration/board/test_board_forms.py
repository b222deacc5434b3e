"""Forms: an edit sends only its changes, and a resend is the same request."""

from datetime import UTC, datetime, timedelta

import pytest
from playwright.async_api import expect
from support.browser import click_button, expect_status
from support.common import DONE, call, ok, script, until

SCHEDULE = {
    "name": "Digest",
    "prompt": script(DONE),
    "rrule": "FREQ=YEARLY",
    "agent_id": "default",
    "execution_target": "none",
}


def create_schedule(user, **fields):
    return ok(user.post("/scheduled-tasks", json=SCHEDULE | fields))["id"]


def list_tasks(user):
    return ok(user.get("/tasks?mine=true"))["tasks"]


async def click_and_lose_response(page, button):
    """The server handles the form, and the browser gets no response."""

    async def drop_response(route):
        if route.request.method != "POST":
            return await route.fallback()
        assert (await route.fetch()).ok
        return await route.abort()

    await page.route("**/*", drop_response)
    await click_button(page, button)
    await expect(page.get_by_role("alert")).to_contain_text("did not answer")
    await page.unroute("**/*")


async def test_saving_a_schedule_keeps_edits_made_elsewhere(page, user):
    schedule_id = create_schedule(
        user, permission_mode="bypassPermissions", model_override="priced", max_cost_usd=5, monthly_budget_usd=50
    )
    await page.goto(f"/schedules/{schedule_id}/edit")
    lowered = {"permission_mode": "dontAsk", "max_cost_usd": 1, "rrule": "FREQ=MONTHLY", "name": "Renamed"}
    ok(user.patch(f"/scheduled-tasks/{schedule_id}", json=lowered))
    await page.get_by_label("Prompt").fill("A new\nprompt")
    await page.get_by_text("Agent, permissions and budget").click()
    await page.get_by_label("Dollars a month").clear()
    await click_button(page, "Save changes")
    await expect_status(page, "Active")
    expected = lowered | {"prompt": "A new\nprompt", "monthly_budget_usd": None}
    assert expected.items() <= ok(user.get(f"/scheduled-tasks/{schedule_id}")).items()


async def test_saving_an_untouched_form_changes_nothing(page, user):
    schedule_id = create_schedule(user, prompt="\n  one\r\ntwo\rthree \n", dtstart="2031-02-03 04:05:06")
    before = ok(user.get(f"/scheduled-tasks/{schedule_id}"))
    await page.goto(f"/schedules/{schedule_id}/edit")
    await click_button(page, "Save changes")
    await expect_status(page, "Active")
    assert ok(user.get(f"/scheduled-tasks/{schedule_id}")) | {"updated_at": 0} == before | {"updated_at": 0}


async def test_the_edit_preview_counts_from_the_stored_anchor(page, user, sql):
    schedule_id = create_schedule(user, rrule="FREQ=WEEKLY;INTERVAL=2;COUNT=3")
    anchor = datetime.now(UTC).replace(hour=9, minute=0, second=0, microsecond=0, tzinfo=None) - timedelta(days=3)
    sql("update taskloom.scheduled_tasks set anchor = $2 where id = $1", schedule_id, anchor)
    times = ok(user.get(f"/scheduled-tasks/{schedule_id}/upcoming"))["times"]
    assert len(times) == 2
    await page.goto(f"/schedules/{schedule_id}/edit")

    async def expect_preview(expected):
        elements = page.locator("#preview time")
        await expect(elements).to_have_count(len(expected))
        assert [await element.get_attribute("datetime") for element in await elements.all()] == expected

    await expect_preview(times)
    await page.get_by_label("Rule").fill("FREQ=DAILY")
    await expect(page.locator("#preview time")).to_have_count(5)
    await page.get_by_label("Rule").fill("freq=weekly;count=3;interval=2")
    await expect_preview(times)


async def test_a_task_links_to_its_one_retry(page, user):
    task_id = user.create(script(call("fail_task", reason="no"), DONE))
    user.reach(task_id, "failed")
    await page.route("**/live?*", lambda route: route.abort())  # so the page goes stale
    await page.goto(f"/tasks/{task_id}")
    retry_id = ok(user.post(f"/tasks/{task_id}/retry"))["id"]
    await click_button(page, "Retry")
    await expect(page).to_have_url(f"/tasks/{retry_id}")
    await page.go_back()
    await expect(page.get_by_role("link", name="Open the next task")).to_have_attribute("href", f"/tasks/{retry_id}")
    await expect(page.get_by_role("button", name="Retry")).to_have_count(0)
    assert len(list_tasks(user)) == 2


async def test_a_resent_task_is_created_once_in_the_browsers_zone(page, user):
    await page.get_by_label("What should an agent do?").fill(script(DONE))
    await click_and_lose_response(page, "Start task")
    await expect(page.get_by_role("region", name="Ended").locator(".card")).to_have_count(1)
    await click_button(page, "Start task")
    await expect_status(page, "Completed")
    assert [task["timezone"] for task in list_tasks(user)] == ["Europe/Paris"]


def test_an_unknown_browser_zone_does_not_block_a_task(board, user):
    assert board.post("/tasks", data={"intent": script(DONE), "timezone": "Etc/Unknown"}).status_code == 303
    assert [task["timezone"] for task in list_tasks(user)] == ["UTC"]


async def test_a_resent_schedule_is_created_once(page, user):
    await page.goto("/schedules/new")
    await page.get_by_label("Name").fill("Digest")
    await page.get_by_label("Prompt").fill("Summarise")
    await click_and_lose_response(page, "Create schedule")
    await click_button(page, "Create schedule")
    await expect_status(page, "Active")
    await page.go_back()
    await expect(page.get_by_label("Name")).to_have_value("")
    assert len(ok(user.get("/scheduled-tasks"))["scheduled_tasks"]) == 1


@pytest.mark.parametrize("is_resend", [True, False])
async def test_an_instruction_is_repeated_only_on_purpose(page, user, is_resend):
    task_id = user.create(script(call("ask_user", question="Ready?"), DONE))
    user.reach(task_id, "waiting_input")
    await page.goto(f"/tasks/{task_id}")
    field = page.get_by_label("Add an instruction")
    await field.fill("be brief")
    if is_resend:
        await click_and_lose_response(page, "Add")
    else:
        await click_button(page, "Add")
        await expect(field).to_have_value("")
        await field.fill("be brief")
    await expect(page.locator("#transcript")).to_contain_text("be brief")  # the page has been refreshed
    await click_button(page, "Add")
    await expect(field).to_have_value("")
    assert [message["content"] for message in user.history(task_id)].count("be brief") == (1 if is_resend else 2)


async def test_a_resent_run_now_starts_one_run(page, user):
    schedule_id = create_schedule(user)
    await page.goto(f"/schedules/{schedule_id}")
    await click_and_lose_response(page, "Run now")
    until(lambda: ok(user.get(f"/scheduled-tasks/{schedule_id}"))["last_run_status"] == "succeeded")
    for expected_count in (1, 2):  # the resend, then a new request
        await expect(page.locator("form[aria-busy]")).to_have_count(0)
        async with page.expect_response("**/run") as response:
            await click_button(page, "Run now")
        assert (await response.value).ok
        assert len(ok(user.get(f"/scheduled-tasks/{schedule_id}/runs"))["runs"]) == expected_count


async def test_deleting_a_task_leads_to_the_board(page, user):
    await page.goto(f"/tasks/{user.finish(DONE)['id']}")
    page.on("dialog", lambda dialog: dialog.accept())
    await click_button(page, "Delete")
    await expect(page).to_have_url("/")


async def test_signing_out_in_another_tab_leaves_the_page(page, user, model):
    intent = script(DONE | {"hold": True})
    async with page.expect_response("**/live?*"):
        await page.goto(f"/tasks/{user.create(intent)}")
    await page.evaluate("fetch('/sign-out', { method: 'POST' }).catch(() => {}); null")
    await expect(page.get_by_role("button", name="Sign in")).to_be_visible()
    model.release(intent)
