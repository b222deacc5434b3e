"""Telegram in both directions, against a local server that follows the Bot API's documentation."""

import asyncio
import json

import pytest
from support.common import call, ok, say, script, until
from support.telegram_server import ApiError, generate_id

from taskloom.messaging.telegram_bot import hash_bot_token
from taskloom.server.telegram import poll_bots
from taskloom.store.telegram import open_poller_locks

ECHO = say("got {last}")


def link_chat(account, bot, stream="phone", **changes):
    chat = {"bot_token": bot.token, "chat_id": bot.user, "users": {bot.user: account.account["name"]}}
    return ok(account.put(f"/streams/{stream}", json={"telegram": chat | changes}))


def wait_for_message(bot, text):
    return until(lambda: next((message for message in bot.sent if text in message["text"]), None))


def list_tasks(account):
    return ok(account.get("/tasks?mine=true"))["tasks"]


@pytest.fixture
def owner(stack):
    """An admin, who may use the guarded tool. Removing the account stops its pollers."""
    account = stack.account("admin")
    yield account
    ok(stack.api.delete(f"/accounts/{account.account['id']}"))


@pytest.fixture
def bot(telegram, owner):
    new_bot = telegram.new_bot()
    link_chat(owner, new_bot)
    return new_bot


def test_a_task_is_started_asked_and_answered_from_the_chat(owner, bot):
    long_choice = "ночной " * 20
    bot.send_text(
        f"/task@loom_bot create {script(call('ask_user', question='Which?', choices=['day', long_choice]), ECHO)}"
    )
    question = wait_for_message(bot, "Which?")
    callback_query = bot.press_button(question, "ночной")
    assert long_choice.strip() in wait_for_message(bot, "got ")["text"]
    until(lambda: bot.acknowledged == [callback_query["callback_query"]["id"]])


def test_a_button_answers_only_its_own_question(owner, bot, tmp_path):
    path = tmp_path / "effects"
    steps = [call("guarded_append", path=str(path), line=line) for line in ("first", "second")]
    task_id = owner.create(script(*steps, say("done")), stream_id="phone", title="Append")
    first = wait_for_message(bot, "first")
    bot.press_button(first, "Approve")
    second = wait_for_message(bot, "second")
    bot.press_button(first, "Approve")
    wait_for_message(bot, "no longer open")
    bot.send_text("yes")
    wait_for_message(bot, "must be named")
    bot.press_button(second, "Refuse")
    owner.reach(task_id, "completed")
    assert path.read_text() == "first\n"


def test_a_quoted_reply_picks_one_of_two_questions(owner, bot):
    cats, dogs = (
        owner.create(script(call("ask_user", question=question), ECHO), stream_id="phone", title="Pets")
        for question in ("Cats?", "Dogs?")
    )
    wait_for_message(bot, "Cats?")
    about_dogs = wait_for_message(bot, "Dogs?")
    bot.send_text("/start")
    wait_for_message(bot, "/task create")
    bot.send_text("three")
    wait_for_message(bot, "Which question")
    bot.send_text("two", reply_to=about_dogs)
    assert owner.reach(dogs, "completed")["result"] == "got two"
    assert owner.task(cats)["status"] == "waiting_input"


def test_people_and_chats_that_are_not_listed_are_ignored(owner, bot):
    task_id = owner.create(script(call("ask_user", question="Go?", choices=["go"]), ECHO), stream_id="phone", title="T")
    question = wait_for_message(bot, "Go?")
    bot.chats.add(-5)
    bot.press_button(question, "go", user=7)
    bot.send_text("go", user=7)
    bot.send_text("go", chat=-5)
    bot.push_update({"update_id": generate_id(), "some_new_kind": {}})
    until(lambda: not bot.unconfirmed)
    assert bot.sent == [question]
    assert owner.task(task_id)["question"]


def test_an_update_that_comes_again_is_acted_on_once(stack, telegram):
    bot, account = telegram.new_bot(), stack.account()
    link_chat(account, bot)
    update = bot.send_text(f"/task create {script(say('done'))}")
    until(lambda: not bot.unconfirmed)
    bot.push_update(update)
    until(lambda: not bot.unconfirmed)
    assert len(list_tasks(account)) == 1
    assert sum("Created task" in text for text in bot.texts) == 1


def test_an_update_that_a_dead_server_began_is_not_acted_on_again(stack, owner, telegram, sql):
    bot = telegram.new_bot()
    update = bot.send_text(f"/task create {script(say('done'))}")
    sql("insert into taskloom.telegram_updates values ($1, $2)", hash_bot_token(bot.token), update["update_id"])
    ok(owner.put("/secrets/telegram", json={"value": f"{bot.token}\n"}))
    chat = f"--telegram-chat {bot.user} --telegram-user {bot.user}={owner.account['name']}".split()
    as_owner = {"TASKLOOM_URL": owner.url, "TASKLOOM_TOKEN": owner.token}
    linked = stack.cli("stream", "set", "default", "--telegram-bot", "${secret:telegram}", *chat, env=as_owner)
    assert linked.returncode == 0, linked.stderr
    wait_for_message(bot, "was interrupted")
    assert list_tasks(owner) == []


def test_long_text_is_split_and_a_429_repeats_no_part(owner, bot):
    text = "".join(f"*line_{n}* <b>😀😀😀😀</b>\n" for n in range(400))
    bot.errors[2] = ApiError(429, "Too Many Requests: retry after 2", retry_after=2)
    owner.create(text, level="instant", stream_id="phone", title="Long")
    until(lambda: [message for message in owner.messages("phone") if message["delivery"] == "delivered"])
    assert len(bot.sent) == 3
    assert "".join(bot.texts).count(text.strip()) == 1
    assert bot.attempts[2] - bot.attempts[1] >= 2
    for message in bot.sent:
        assert "parse_mode" not in message
        assert json.loads(message["link_preview_options"]) == {"is_disabled": True}


@pytest.mark.parametrize(
    ("wrong", "advice"), [({"chat_id": 404}, "Check chat_id"), ({"bot_token": "1:revoked-token"}, "@BotFather")]
)
def test_a_wrong_setting_shows_on_the_message_without_the_token(owner, telegram, wrong, advice):
    bot = telegram.new_bot()
    response = link_chat(owner, bot, **wrong)
    owner.create("Stand up", level="instant", stream_id="phone")
    [error] = until(lambda: [d["error"] for m in owner.messages("phone") for d in m["deliveries"] if d["error"]])
    assert advice in error
    assert wrong.get("bot_token", bot.token) not in f"{error} {response}"


async def test_one_server_polls_a_bot_and_another_takes_over(client, owner, telegram):
    locked, unlocked = telegram.new_bot(), telegram.new_bot()
    second_server = asyncio.create_task(poll_bots(client.backend))
    try:
        async with open_poller_locks(client.backend.db) as third_server:
            assert await third_server.try_acquire(hash_bot_token(locked.token))
            link_chat(owner, locked, "held")
            link_chat(owner, unlocked, "free")
            locked.send_text("/task help")
            unlocked.send_text("/task help")
            await asyncio.to_thread(wait_for_message, unlocked, "/task create")
            assert locked.polls == 0
        await asyncio.to_thread(wait_for_message, locked, "/task create")
        assert [(bot.conflicts, len(bot.sent)) for bot in (locked, unlocked)] == [(0, 1), (0, 1)]
    finally:
        second_server.cancel()
        await asyncio.wait([second_server])


def test_a_group_is_told_only_to_reply_and_replies_continue_the_thread(owner, telegram, tmp_path):
    bot, group = telegram.new_bot(), -generate_id()
    bot.chats.add(group)
    link_chat(owner, bot, chat_id=group)
    append = call("guarded_append", path=str(tmp_path / "effects"), line="a")
    owner.create(script(append, say("appended"), ECHO), stream_id="phone", title="Append")
    approval = wait_for_message(bot, "guarded_append")
    assert "reply to this message" in approval["text"]
    bot.send_text("Yes", chat=group, reply_to=approval)
    wait_for_message(bot, "approved")
    bot.send_text("which file?", chat=group, reply_to=wait_for_message(bot, "appended"))
    wait_for_message(bot, "got which file?")


def test_a_button_answers_late(owner, bot):
    intent = script(call("ask_user", question="Which?", choices=["day"]), ECHO)
    task_id = owner.create(intent, stream_id="phone", title="Late", ask_timeout_min=0.002)
    owner.reach(task_id, "cancelled")
    bot.press_button(wait_for_message(bot, "Which?"), "day")
    wait_for_message(bot, "had timed out")
    assert owner.task(owner.task(task_id)["next_task_id"])["intent"] == "day"


def test_a_chat_with_no_users_is_told_where_to_answer(owner, telegram):
    bot = telegram.new_bot()
    link_chat(owner, bot, users={})
    owner.create(script(call("ask_user", question="Which?", choices=["day"])), stream_id="phone", title="One way")
    question = wait_for_message(bot, "Which?")
    assert "Choices: day. Answer at https://" in question["text"] and not question["buttons"]
