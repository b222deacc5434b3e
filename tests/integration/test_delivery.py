"""Delivery: signed webhooks, Apprise, retries and polish."""

import asyncio
import json
from datetime import timedelta

import httpx2
import pytest
from standardwebhooks import Webhook
from support.common import PUBLIC_URL, Receiver, call, generate_name, ok, say, script, until
from temporalio.common import RetryPolicy

from taskloom.testing.model import TITLE
from taskloom.worker import Worker


@pytest.fixture
def admin(stack):
    """Only an admin may deliver to this machine."""
    return stack.account("admin")


def configure_stream(api, **settings):
    return ok(api.put("/streams/default", json=settings))


def wait_for_delivery(api):
    """The default stream's last message, once its delivery has ended."""
    return until(
        lambda: (messages := api.messages("default")) and messages[-1]["delivery"] != "pending" and messages[-1]
    )


def wait_for_delivery_error(api):
    """The progress of the default stream's first delivery that has an error."""
    return until(
        lambda: [delivery for sent in api.messages("default") for delivery in sent["deliveries"] if delivery["error"]]
    )[0]


def test_a_refused_result_is_sent_again_under_one_id_without_the_agent(admin, model, receiver):
    receiver.statuses += [502, 502]
    secret = configure_stream(admin, webhook_url=receiver.url)["webhook_secret"]
    task = admin.finish(say("report ✓"), title="Weekly")
    assert "502" in wait_for_delivery_error(admin)["error"]

    message = wait_for_delivery(admin)
    assert (message["delivery"], message["deliveries"][0]["attempts"]) == ("delivered", 3)
    assert [post["headers"]["webhook-id"] for post in receiver.posts] == [message["id"]] * 3
    for post in receiver.posts:
        body = Webhook(secret).verify(post["raw"], post["headers"])
        assert (body["kind"], body["text"], body["task_id"], body["title"]) == (
            "result",
            "report ✓",
            task["id"],
            "Weekly",
        )
    assert len(model.requests(task["intent"])) == 1


def test_a_message_is_pending_until_its_address_is_corrected(admin, receiver):
    receiver.statuses += [404] * 100
    ok(admin.put("/secrets/HOOK", json={"value": f"{receiver.url}/old-key\n"}))
    configure_stream(admin, webhook_url="${secret:HOOK}")
    admin.finish(say("report"))
    assert "old-key" not in wait_for_delivery_error(admin)["error"]
    assert admin.messages("default")[0]["delivery"] == "pending"

    with Receiver() as corrected:
        ok(admin.put("/secrets/HOOK", json={"value": corrected.url}))
        assert wait_for_delivery(admin)["delivery"] == "delivered"
        assert [post["json"]["text"] for post in corrected.posts] == ["report"]


async def test_a_message_that_never_arrives_ends_as_failed(
    stack, admin, receiver, no_second_reconciliation, monkeypatch
):
    two_attempts = RetryPolicy(initial_interval=timedelta(seconds=0.1), maximum_attempts=2)
    monkeypatch.setattr("taskloom.workflows.delivery.DELIVERY_RETRY_POLICY", two_attempts)
    receiver.statuses += [502] * 100
    configure_stream(admin, webhook_url=receiver.url)
    async with (
        await stack.connect(admin.account["name"], task_queue=generate_name()) as own_client,
        Worker(backend=own_client.backend),
    ):
        task = await own_client.tasks.create("stretch", level="instant")
        message = await asyncio.to_thread(wait_for_delivery, admin)
    [delivery] = message["deliveries"]
    assert (message["delivery"], delivery["state"], delivery["attempts"]) == (
        "failed",
        "failed",
        2,
    ) and "502" in delivery["error"]
    assert admin.task(task.id)["status"] == "completed"


def test_removing_the_destination_ends_the_retries(admin, receiver):
    receiver.statuses += [307] * 100
    configure_stream(admin, webhook_url=receiver.url)
    admin.create("stretch", level="instant")
    assert "Redirects are not followed" in wait_for_delivery_error(admin)["error"]
    configure_stream(admin, webhook_url=None)
    assert wait_for_delivery(admin)["delivery"] == "none"


def test_a_question_carries_its_id_choices_and_answer_link(admin, receiver):
    configure_stream(admin, webhook_url=receiver.url)
    task_id = admin.create(script(call("ask_user", question="Which?", choices=["a", "b"]), say("{last}")))
    question = admin.reach(task_id, "waiting_input")["question"]
    body = until(lambda: receiver.posts)[0]["json"]
    assert (body["question"]["id"], body["question"]["choices"]) == (question["id"], ["a", "b"])
    httpx2.post(body["answer_url"].replace(PUBLIC_URL, admin.url), data={"text": "b"}, trust_env=False)
    assert admin.reach(task_id, "completed")["result"] == "b"


def test_apprise_splits_long_text_and_goes_on_from_the_part_that_failed(admin, receiver):
    receiver.statuses += [200, 500]
    configure_stream(admin, apprise_url=receiver.url.replace("http", "json"))
    words = [f"word{number}" for number in range(9000)]
    admin.create(" ".join(words), level="instant")
    assert wait_for_delivery(admin)["delivery"] == "delivered"
    parts = [post["json"]["message"] for post in receiver.posts if post["status"] == 200]
    assert len(parts) == len(receiver.posts) - 1 > 2
    assert " ".join(parts).split() == words


def test_each_connection_of_a_user_is_checked_for_a_private_address(admin, sql, receiver):
    configure_stream(admin, webhook_url=receiver.url, apprise_url=receiver.url.replace("http", "json"))
    sql("update taskloom.accounts set role = 'user' where id = $1", admin.account["id"])
    admin.create("stretch", level="instant")

    def list_blocked_destinations():
        return {delivery["destination"] for sent in admin.messages("default") for delivery in sent["deliveries"]
                if "loopback" in (delivery["error"] or "")}  # fmt: skip

    until(lambda: list_blocked_destinations() == {"apprise", "webhook"})
    assert receiver.posts == []
    configure_stream(admin, webhook_url=None, apprise_url=None)


def test_polish_rewrites_the_message_once_and_leaves_the_result(admin, model, receiver):
    receiver.statuses += [503]
    configure_stream(admin, webhook_url=receiver.url)
    ok(admin.post("/agents", json={"name": "pirate", "instructions": "Talk like a pirate.", "polish": True}))
    result = generate_name("plain ")
    task = admin.finish(say(result), agent_id="pirate", title="given")
    assert (wait_for_delivery(admin)["text"], admin.task(task["id"])["result"]) == (
        TITLE,
        result,
    )  # the answer with no tools
    assert [post["json"]["text"] for post in receiver.posts] == [TITLE, TITLE]
    [request] = [request for request in model.requests(result, titles=True) if request["prompt"] == result]
    assert "Talk like a pirate." in json.dumps(request["body"])


def test_polish_needs_no_destination_and_leaves_reminders_alone(user):
    ok(user.post("/agents", json={"name": "pirate", "polish": True}))
    user.finish(say("plain"), agent_id="pirate")
    assert wait_for_delivery(user)["text"] == TITLE
    user.reach(user.create("stretch", level="instant", agent_id="pirate"), "completed")
    assert wait_for_delivery(user)["text"] == "stretch"


@pytest.mark.parametrize("polish", [False, True])
def test_a_results_files_are_listed_after_its_text(admin, model, sql, receiver, polish):
    configure_stream(admin, webhook_url=receiver.url)
    ok(admin.post("/agents", json={"name": "writer", "polish": polish}))
    intent = script(say("report") | {"hold": True})
    task_id = admin.create(intent, agent_id="writer", title="given")
    for name in ("b.txt", "a.txt"):
        sql("select taskloom.put_blob($1, 'artifact', $2, 'x')", task_id, name)
    model.release(intent)
    expected = f"{TITLE if polish else 'report'}\n\nFiles: a.txt, b.txt"
    assert wait_for_delivery(admin)["text"] == expected
    assert [post["json"]["text"] for post in receiver.posts] == [expected]
