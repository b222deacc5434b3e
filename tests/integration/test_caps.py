"""Token and cost caps, which a task shares with its subtasks."""

import pytest
from support.common import DONE, LOOKUP, call, generate_name, ok, script
from support.schedules import RestSchedule

RUNAWAY = (call("lookup", key="k{i}", size=4000) | {"repeat": 25}, DONE)


def list_task_tree(api, task_id):
    children = [task for task in ok(api.get("/tasks"))["tasks"] if task["parent_id"] == task_id]
    return [api.task(task_id), *(task_record for child in children for task_record in list_task_tree(api, child["id"]))]


def test_usage_and_cost_add_up_over_the_rounds(user):
    task = user.finish(LOOKUP, DONE, model="priced")
    turns = [entry["usage"] for entry in user.history(task["id"]) if entry["role"] == "assistant"]
    assert task["usage"] == pytest.approx({name: sum(turn[name] for turn in turns) for name in task["usage"]})
    assert task["usage"]["cost_usd"] == pytest.approx((task["usage"]["input_tokens"] * 1000 + 20 * 2000) / 1e6)


@pytest.mark.parametrize(
    ("cap", "measure", "amount"), [("max_total_tokens", "total_tokens", 30_000), ("max_cost_usd", "cost_usd", 30)]
)
def test_a_cap_covers_subtasks_at_every_depth(user, model, cap, measure, amount):
    model.on(intent := generate_name(), *RUNAWAY)  # inside another script, `{i}` would be that script's step number
    for _ in range(2):
        intent = script(call("subagent_create", intent=intent, wait=True), *RUNAWAY)
    task_id = user.create(intent, model="priced", **{cap: amount})
    user.reach(task_id, "failed")
    tasks = list_task_tree(user, task_id)
    assert [task_record["error_code"] for task_record in tasks] == ["budget_exceeded"] * 3
    spent = sum(task_record["usage"][measure] for task_record in tasks)
    last_turn = [entry for entry in user.history(tasks[-1]["id"]) if entry["role"] == "assistant"][-1]
    assert spent - last_turn["usage"][measure] < amount <= spent


def test_an_endpoint_that_reports_no_usage_is_still_capped(user):
    task_id = user.create(script(RUNAWAY[0] | {"usage": False}), max_total_tokens=15_000)
    task = user.reach(task_id, "failed")
    assert task["error_code"] == "budget_exceeded" and task["rounds"] < 8


@pytest.mark.parametrize(
    ("max_cost_usd", "monthly_budget_usd", "expected"), [(1, 1000, "max_cost_usd"), (1000, 1, "monthly_budget_usd")]
)
def test_the_error_names_the_budget_that_was_reached(user, max_cost_usd, monthly_budget_usd, expected):
    budgets = {"max_cost_usd": max_cost_usd, "monthly_budget_usd": monthly_budget_usd}
    scheduled = RestSchedule(user, prompt=script(*RUNAWAY), model_override="priced", **budgets)
    assert user.reach(scheduled.start(), "failed")["error"].endswith(f"Raise {expected}.")


def test_an_unknown_price_is_never_free(user):
    assert user.finish(DONE)["usage"]["cost_usd"] is None
    response = user.post("/tasks", json={"intent": "hello", "max_cost_usd": 1})
    assert response.status_code == 400 and "model_prices" in response.text


def test_a_cost_cap_holds_at_a_worker_that_does_not_know_the_price(queue):
    queue.start_worker(model_prices={})
    task = queue.api.reach(queue.create_task(script(*RUNAWAY), model="priced", max_cost_usd=1000), "failed")
    assert "price" in task["error"] and task["rounds"] <= 1


def test_a_model_cannot_lift_its_round_limit_by_instructing_itself(user, model):
    model.on(tag := generate_name(), call("ask_user", question="What is my id?"))
    task_id = user.create(tag, max_rounds=3)
    user.reach(task_id, "waiting_input")
    model.on(tag, call("subagent_modify", task_id=task_id, instruction="Go on."))
    ok(user.reply(task_id, task_id))
    task = user.reach(task_id, "failed")
    assert (task["error_code"], task["rounds"]) == ("round_limit", 3)
    assert "Go on." in [entry["content"] for entry in user.history(task_id)]
