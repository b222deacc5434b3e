"""Each stated limit: the largest value is accepted, and the next is rejected with a message that names the limit."""

import pytest
from support.common import DONE, call, generate_name, ok, say, script

from taskloom.domain import limits

ASK = call("ask_user", question="Which?")
DELAYED = {"delay_seconds": 3600}


def assert_rejected(response, status, limit):
    message = response.json()["error"]["message"]
    assert response.status_code == status and (f"{limit:,}" in message or str(limit) in message), message[:300]


def build_nested_object(levels):
    return {"in": build_nested_object(levels - 1)} if levels else 0


@pytest.mark.parametrize(
    ("field", "limit"),
    [("intent", limits.MAX_TEXT_BYTES), ("title", limits.MAX_TITLE_BYTES), ("group", limits.MAX_NAME_BYTES)],
)
def test_a_tasks_texts_are_counted_in_bytes(user, field, limit):
    def create(text):
        return user.post("/tasks", json={"intent": "hello", **DELAYED, field: text})

    assert ok(create("é" * (limit // 2)))[field] == "é" * (limit // 2)
    assert_rejected(create("é" * (limit // 2) + "x"), 413, limit)


def test_the_largest_intent_runs_even_when_json_makes_it_six_times_longer(user):
    user.reach(user.create("x" + "\x01" * (limits.MAX_TEXT_BYTES - 1)), "completed")


def test_answers_and_instructions(user):
    task_id = user.create(script(ASK, DONE))
    user.reach(task_id, "waiting_input")
    for verb in ("inject", "reply"):
        path = f"/tasks/{task_id}/{verb}"
        assert_rejected(user.post(path, json={"text": "x" * (limits.MAX_TEXT_BYTES + 1)}), 413, limits.MAX_TEXT_BYTES)
        ok(user.post(path, json={"text": "x" * limits.MAX_TEXT_BYTES}))
    user.reach(task_id, "completed")


def test_unread_instructions(user):
    path = f"/tasks/{user.create('hello', **DELAYED)}/inject"
    for number in range(limits.MAX_UNREAD_INSTRUCTIONS):
        ok(user.post(path, json={"text": f"Instruction {number}"}))
    assert_rejected(user.post(path, json={"text": "One more"}), 409, limits.MAX_UNREAD_INSTRUCTIONS)


@pytest.mark.parametrize("chunked", [False, True])
def test_a_request_with_or_without_a_stated_length(user, chunked):
    body = b'{"intent": "hello"' + b" " * limits.MAX_REQUEST_BYTES + b"}"
    headers = {"Content-Type": "application/json"}
    assert user.post("/tasks", content=iter([body]) if chunked else body, headers=headers).status_code == 413
    assert not ok(user.get("/tasks"))["tasks"]


@pytest.mark.parametrize("field", ["metadata", "output_schema"])
def test_json_values(user, field):
    user.create("hello", **DELAYED, **{field: {"title": "x" * (limits.MAX_JSON_BYTES - 100)}})
    too_large = {"intent": "hello", field: {"title": "x" * limits.MAX_JSON_BYTES}}
    assert_rejected(user.post("/tasks", json=too_large), 413, limits.MAX_JSON_BYTES)


def test_nesting(user):
    metadata = build_nested_object(limits.MAX_NESTING_DEPTH - 1)
    assert user.finish(DONE, metadata=metadata)["metadata"] == metadata
    assert_rejected(
        user.post("/tasks", json={"intent": "hello", "metadata": build_nested_object(limits.MAX_NESTING_DEPTH + 1)}),
        400,
        limits.MAX_NESTING_DEPTH,
    )
    deeply_nested = '{"intent": "hello", "metadata": {"a": ' + "[" * 200_000 + "]" * 200_000 + "}}"
    assert user.post("/tasks", content=deeply_nested, headers={"Content-Type": "application/json"}).is_client_error


def test_pages_and_minutes(user):
    ok(user.get("/tasks", params={"limit": limits.MAX_PAGE_SIZE}))
    assert_rejected(user.get("/tasks", params={"limit": limits.MAX_PAGE_SIZE + 1}), 422, limits.MAX_PAGE_SIZE)
    longest = dict.fromkeys(("ask_timeout_min", "max_runtime_min"), limits.MAX_MINUTES)
    user.reach(user.create(script(ASK), **longest), "waiting_input")
    assert_rejected(
        user.post("/tasks", json={"intent": "hello", "ask_timeout_min": limits.MAX_MINUTES + 1}),
        422,
        limits.MAX_MINUTES,
    )


def test_a_tool_result(user, sql):
    task = user.finish(call("lookup", key="k", size=limits.MAX_TOOL_OUTPUT_CHARS + 2000), say("{last}"))
    stored = sql("select length(text) from taskloom.outputs where task_id = $1", task["id"])
    assert all(length < limits.MAX_TOOL_OUTPUT_CHARS + 1000 for (length,) in stored) and len(task["result"]) < 21_000


def test_a_question_from_the_model(user, model):
    model.on(tag := generate_name(), call("ask_user", question="x" * (limits.MAX_TEXT_BYTES + 1)), say("{last}"))
    assert f"{limits.MAX_TEXT_BYTES:,}" in user.reach(user.create(tag), "completed")["result"]


def test_subtask_depth(user, model):
    model.on(tag := generate_name(), call("subagent_create", intent=tag, wait=True), say("{last}"))
    assert f"{limits.MAX_SUBTASK_DEPTH} levels" in user.reach(user.create(tag), "completed")["result"]
    assert len(ok(user.get("/tasks"))["tasks"]) == limits.MAX_SUBTASK_DEPTH + 1


def test_subtask_count(user):
    reminder = call("subagent_create", intent="Stretch", level="instant")
    task = user.finish({"calls": [reminder] * (limits.MAX_SUBTASKS + 1)}, say("{last}"))
    children = ok(user.get("/tasks", params={"parent_id": task["id"], "limit": 100}))["tasks"]
    assert len(children) == limits.MAX_SUBTASKS and f"{limits.MAX_SUBTASKS} subtasks" in task["result"]
