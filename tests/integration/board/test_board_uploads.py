"""The file input of the form for a new task."""

from playwright.async_api import expect
from support.browser import click_button
from support.common import DONE, ok, script

from taskloom.domain.limits import MAX_REQUEST_BYTES


async def test_a_task_is_started_with_files_that_its_page_offers(page):
    await page.get_by_label("What should an agent do?").fill(script(DONE))
    await page.get_by_label("Input files").set_input_files(
        [{"name": name, "mimeType": "text/plain", "buffer": b"Dear all"} for name in ("a.txt", "<b>.txt")]
    )
    await click_button(page, "Start task")
    link = page.get_by_role("link", name="<b>.txt")
    await expect(link).to_be_visible()
    assert await (await page.request.get(await link.get_attribute("href"))).body() == b"Dear all"


def test_a_resent_upload_creates_one_task(board, user):
    files = {"files": ("large.txt", b"a" * (MAX_REQUEST_BYTES + 1))}
    for _ in range(2):
        assert board.post("/tasks", data={"intent": "Read it", "form_id": "1"}, files=files).status_code == 303
    assert [task["file_names"] for task in ok(user.get("/tasks"))["tasks"]] == [["large.txt"]]


def test_a_follow_up_takes_files(board, user):
    task_id, files = user.finish(DONE)["id"], {"files": ("large.txt", b"a" * (MAX_REQUEST_BYTES + 1))}
    assert board.post(f"/tasks/{task_id}/follow-up", data={"text": "And this"}, files=files).status_code == 303
    assert user.task(user.task(task_id)["next_task_id"])["file_names"] == ["large.txt"]
