"""Server-sent events: states, rounds, calls, and text as it is written."""

import asyncio
import json
from contextlib import contextmanager

import httpx2
from support.common import DONE, LOOKUP, call, ok, say, script

from taskloom.store import channels

WORDS = " ".join(f"word{number}" for number in range(30))


@contextmanager
def watch_events(api, task_id, after=None):
    with api.stream("GET", f"/tasks/{task_id}/events", headers={"Last-Event-ID": after} if after else {}) as response:
        assert response.headers["content-type"].startswith("text/event-stream")
        yield (json.loads(event.data) for event in httpx2.EventSource(response) if event.data)


def summarize_events(events):
    return [
        (event.get("status") or {}).get("status") or event["message"]["role"] for event in events if event.get("id")
    ]


def watch_from_the_start(api, model, step):
    """All the events of a task that plays one step, whose answer begins once the watcher is listening."""
    intent = script(step | {"hold": True})
    with watch_events(api, api.create(intent)) as events:
        first = next(events)
        model.release(intent)
        return [first, *events]


def iter_partial_texts(events):
    text = ""
    for event in events:
        if event["type"] == "text":
            text = text[: event["offset"]] + event["text"]
            yield text


def test_text_arrives_while_it_is_written(user, model):
    events = watch_from_the_start(user, model, say(WORDS) | {"word_delay": 0.03})
    assert any(text != WORDS for text in iter_partial_texts(events))
    assert all(WORDS.startswith(text) for text in iter_partial_texts(events))
    assert summarize_events(events)[-2:] == ["assistant", "completed"]
    assert events[-2]["message"]["content"] == WORDS


async def test_steps_are_notified_only_for_a_task_that_is_watched(user, model, client):
    async with client.backend.db.subscribe(channels.STEPS) as notifications:
        unwatched = user.finish(LOOKUP, DONE)["id"]
        intent = script(LOOKUP | {"hold": True}, DONE)
        with watch_events(user, watched := user.create(intent)) as events:
            next(events)
            model.release(intent)
        notified_ids = []
        while notified_ids.count(watched) < 3:  # two turns and a result
            notified_ids.append((await asyncio.wait_for(notifications.get(), 60)).key)
    assert unwatched not in notified_ids


def test_a_retry_leaves_the_watcher_with_one_clean_answer(user, model):
    events = watch_from_the_start(user, model, say(WORDS) | {"word_delay": 0.02, "cut": 1})
    assert all(WORDS.startswith(text) for text in iter_partial_texts(events))
    messages = [event["message"] for event in events if event["type"] == "message"]
    assert [message["content"] for message in messages if message["role"] == "assistant"] == [WORDS]


def test_a_watcher_is_told_the_question_and_resumes_from_any_event(user):
    task_id = user.create(script(LOOKUP, call("ask_user", question="Which?"), DONE))
    with watch_events(user, task_id) as events:
        question = next(event["question"] for event in events if event.get("question"))
    ok(user.reply(task_id, "this", question_id=question["id"]))
    user.reach(task_id, "completed")

    with watch_events(user, task_id) as events:
        all_events = list(events)
    assert summarize_events(all_events) == [
        *("pending", "running", "assistant", "tool", "assistant"),
        *("waiting_input", "running", "tool", "assistant", "completed"),
    ]
    for seen_count, event in enumerate(all_events, 1):
        with watch_events(user, task_id, after=event["id"]) as events:
            assert list(events) == all_events[seen_count:]
