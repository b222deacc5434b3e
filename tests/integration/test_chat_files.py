"""Files that are sent in a chat: in Telegram, and by a bridge over REST."""

import pytest
from support.common import DONE, call, ok, script, until
from support.sample_files import build_image


@pytest.fixture
def bot(stack, telegram, user):
    new_bot = telegram.new_bot()
    chat = {"bot_token": new_bot.token, "chat_id": new_bot.user, "users": {new_bot.user: user.account["name"]}}
    ok(user.put("/streams/phone", json={"telegram": chat}))
    yield new_bot
    ok(stack.api.delete(f"/accounts/{user.account['id']}"))  # which stops its poller


def wait_for_message(bot, text):
    return until(lambda: next((message for message in bot.sent if text in message["text"]), None))


def test_an_album_starts_one_task_and_a_reply_follows_it_up(bot, user):
    bot.send_file("a.txt", b"Letter", caption=script(DONE), media_group_id="1")
    photo_id = bot.send_file(None, build_image(), media_group_id="1")["message"]["message_id"]
    confirmation = wait_for_message(bot, f"with a.txt, photo-{photo_id}.jpg.")
    [task] = ok(user.get("/tasks"))["tasks"]
    assert user.reach(task["id"], "completed")["warnings"] == []
    assert user.get(f"/tasks/{task['id']}/files/{task['files'][0]}").content == b"Letter"
    quoted = {name: confirmation[name] for name in ("message_id", "date", "chat", "text")}
    bot.send_file("b.txt", b"More", caption="And this?", reply_to_message=quoted)
    wait_for_message(bot, f"follows up {task['id'][:8]} with b.txt.")


def test_a_file_with_no_caption_waits_for_the_next_line(bot):
    bot.send_file("huge.pdf", None, caption="Read it")
    wait_for_message(bot, "did not give huge.pdf")
    bot.send_file("a.txt", b"Letter")
    wait_for_message(bot, "No task has a.txt yet")
    bot.send_text("Summarise it")
    wait_for_message(bot, "with a.txt.")


def test_a_file_with_an_answer_is_kept_for_the_next_task(user):
    def send_line(text, **fields):
        return ok(user.post("/streams/room/messages", json={"text": text} | fields))

    task_id = send_line(f"/task create {script(call('ask_user', question='Which?'), DONE)}")["task_id"]
    user.reach(task_id, "waiting_input")
    file_id = ok(user.put("/files?name=a.txt", content=b"Letter"))["id"]
    assert "No task has a.txt yet" in send_line("This one", files=[file_id])["reply"]
    assert [user.task(send_line("/task create Next")["task_id"])["files"] for _ in range(2)] == [[file_id], []]
