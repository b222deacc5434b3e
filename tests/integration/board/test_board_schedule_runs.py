"""A scheduled task's page: its chart of runs, its options and cloning."""

from playwright.async_api import expect
from support.common import DONE, call, script
from support.schedules import RestSchedule


async def test_the_page_charts_runs_by_day_and_clones(page, user, sql):
    scheduled = RestSchedule(user, prompt=script(DONE), max_retries=2, notifications=False)
    await page.goto(f"/schedules/{scheduled.id}")
    await expect(page.locator(".facts")).to_contain_text("Not sent")
    await expect(page.locator("#run-stats")).to_have_count(0)
    scheduled.run()
    scheduled.run()
    scheduled.run(prompt=script(call("fail_task", reason="no")))
    query = "update taskloom.scheduled_tasks set state = 'paused', pause_reason = '<b>Incident' where id = $1"
    sql(query, scheduled.id)
    await page.reload()
    await expect(page.locator("#run-stats .pill")).to_have_text(["2 succeeded", "1 failed"])
    await expect(page.locator("#run-stats g")).to_have_count(28)
    await expect(page.locator("#run-stats rect.is-failed")).not_to_have_css("fill", "rgb(0, 0, 0)")
    await expect(page.locator("#pause-reason")).to_have_text("Paused in Temporal: <b>Incident")
    await page.get_by_role("button", name="Clone").click()
    await expect(page.get_by_role("heading", level=1)).to_have_text("check (copy)")
