"""Streams: their names, members and settings."""

import json

import pytest
from support.common import call, ok, say, script, until


def test_questions_go_to_the_stream_and_results_to_the_reply_stream(user):
    steps = call("ask_user", question="Which?"), say("report")
    task_id = user.create(script(*steps), stream_id="Here", reply_stream_id="there")
    user.reach(task_id, "waiting_input")
    ok(user.reply(task_id, "this"))
    user.reach(task_id, "completed")
    failed = user.reach(user.create(script(call("fail_task", reason="no access"))), "failed")

    def list_messages(stream):
        return [(message["kind"], message["task_id"], message["delivery"]) for message in user.messages(stream)]

    assert list_messages("here") == [("question", task_id, "none")]
    assert list_messages("there") == [("result", task_id, "none")]
    assert list_messages("default") == [("failure", failed["id"], "none")]
    assert [stream["id"] for stream in ok(user.get("/streams"))["streams"]] == ["default", "here", "there"]


def test_a_member_uses_a_stream_until_removed_and_never_sees_its_destinations(stack, user, receiver):
    owner = stack.account("admin")
    room = f"{owner.account['name']}:room"
    ok(owner.put("/streams/room", json={"members": [user.account["name"].upper()], "webhook_url": receiver.url}))
    [shared] = ok(user.get("/streams"))["streams"]
    assert (shared["id"], shared["webhook_url"]) == (room, None)

    user.finish(say("from a member"), reply_stream_id=room)
    assert [message["text"] for message in owner.messages("room")] == ["from a member"]
    assert until(lambda: receiver.posts)[0]["json"]["stream"] == room
    assert user.messages("room") == []  # the plain name is the member's own stream
    assert user.put(f"/streams/{room}", json={"members": []}).status_code == 403

    ok(owner.put("/streams/room", json={"members": []}))
    assert user.get(f"/streams/{room}/messages").status_code == 404
    assert user.post("/tasks", json={"intent": "x", "stream_id": room}).status_code == 404


def test_a_webhook_secret_is_shown_once_and_changes_only_with_the_url(stack, sql, receiver):
    admin, url = stack.account("admin"), f"{receiver.url}/hidden-key"

    def put_stream(**changes):
        return ok(admin.put("/streams/hook", json=changes))

    first = put_stream(webhook_url=f" {url}\n")["webhook_secret"]
    assert first.startswith("whsec_")
    assert put_stream(webhook_url=url)["webhook_secret"] is None
    assert put_stream(members=[])["webhook_url"] == "http://127.0.0.1/…"
    rotated = put_stream(rotate_secret=True)["webhook_secret"]
    assert rotated not in (None, first)
    [stored] = sql("select destinations::text from taskloom.streams where owner = $1", admin.account["id"])
    for text in (stored[0], json.dumps(ok(admin.get("/streams")))):
        assert "hidden-key" not in text and rotated not in text
    assert put_stream(webhook_url=None)["webhook_url"] is None


@pytest.mark.parametrize(
    ("changes", "status"),
    [
        ({"webhook_url": "hooks.example/x"}, 400),
        ({"apprise_url": "no-such-service://x"}, 400),
        ({"telegram": {"bot_token": "not a token", "chat_id": 1}}, 400),
        ({"telegram": {"bot_token": "1:a", "chat_id": 1, "users": {"7": "local"}}}, 403),
        ({"rotate_secret": True}, 400),
        ({"members": ["nobody-of-this-name"]}, 404),
        ({"webhook": "misspelt"}, 422),
    ],
)
def test_a_bad_setting_is_refused_and_nothing_is_saved(user, changes, status):
    assert user.put("/streams/hook", json=changes).status_code == status
    assert ok(user.get("/streams"))["streams"] == []


def test_only_an_admin_may_name_a_private_address(user, receiver):
    for changes in ({"webhook_url": receiver.url}, {"apprise_url": receiver.url.replace("http", "json")}):
        response = user.put("/streams/hook", json=changes)
        assert (response.status_code, "loopback" in response.text) == (400, True)


async def test_messages_are_read_a_page_at_a_time(client, user):
    for number in range(5):
        await client.backend.post_message((user.account["id"], "log"), "notice", str(number))
    last = ok(user.get("/streams/log/messages", params={"limit": 2}))["messages"]
    earlier = ok(user.get("/streams/log/messages", params={"before": last[0]["id"]}))["messages"]
    assert [[message["text"] for message in page] for page in (earlier, last)] == [["0", "1", "2"], ["3", "4"]]


def test_an_update_keeps_stored_keys_that_this_release_does_not_know(stack, sql, receiver):
    admin = stack.account("admin")
    ok(admin.put("/streams/hook", json={"webhook_url": receiver.url}))
    sql(
        """update taskloom.streams set destinations = jsonb_set(destinations, '{webhook,later}', '1') || '{"pager": {}}'
        where owner = $1""",
        admin.account["id"],
    )
    query = "select destinations::text from taskloom.streams where owner = $1"
    [before] = sql(query, admin.account["id"])
    ok(admin.put("/streams/hook", json={"members": []}))
    assert sql(query, admin.account["id"]) == [before]
