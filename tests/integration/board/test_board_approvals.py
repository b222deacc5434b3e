"""An approval's card shows the diff, and Always adds its rule."""

from playwright.async_api import expect
from support.browser import click_button
from support.common import DONE, call, script


async def test_a_card_shows_the_diff_as_text_and_always_allows_the_file(page, stack, user, tmp_path):
    (tmp_path / "page.html").write_text("one\ntwo\n")
    _, host = stack.host(user, tmp_path)
    edits = [("two", "<b>three</b>\u202e"), ("one", "zero")]
    steps = [call("edit_file", path="page.html", old_text=old, new_text=new) for old, new in edits]
    task_id = user.create(script(*steps, DONE))
    user.reach(task_id, "waiting_input")
    await page.goto(f"/tasks/{task_id}")
    await expect(page.locator(".diff .removed")).to_have_text("-two")
    await expect(page.locator(".diff .added")).to_have_text("+<b>three</b>\\u202e")
    await click_button(page, "Always")
    await expect(page.locator(".outcome")).to_have_text("Approved")
    user.reach(task_id, "completed")
    await expect(page.locator(".facts")).to_contain_text("write_file(page.html)")
    stack.stop(host)
