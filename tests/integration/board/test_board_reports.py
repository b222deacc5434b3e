"""What the board reports of calls and costs."""

import re

import pytest
from playwright.async_api import expect
from support.common import DONE, LOOKUP, call, generate_name, ok, say, script

from taskloom.domain.journal import Usage
from taskloom.server.board.filters import format_dollars
from taskloom.store import spend


@pytest.fixture
def user(stack):
    return stack.account("admin")


async def get_facts(page):
    names, values = [await page.locator(f".facts {tag}").all_inner_texts() for tag in ("dt", "dd")]
    return dict(zip(names, values, strict=True))


async def test_refused_and_failed_calls_are_marked(page, stack, user, tmp_path):
    host_id, process = stack.host(user, tmp_path)
    (tmp_path / "log.txt").write_text("Error: only a line in a file")
    steps = [call("run_command", command=command) for command in ("echo refused", "exit 3", "echo 'Error: none'")]
    task_id = user.create(script(*steps, call("explode"), call("read_file", path="log.txt"), DONE), host_id=host_id)
    await page.goto(f"/tasks/{task_id}")
    host_name = ok(user.get(f"/hosts/{host_id}"))["name"]
    await expect(page.get_by_label("Open question")).to_contain_text(f"On {host_name} in {tmp_path}")
    for button in ("Refuse", "Approve", "Approve"):
        await page.get_by_role("button", name=button).click()
        await expect(page.locator("form[aria-busy]")).to_have_count(0)
    await expect(page.locator("#result")).to_be_visible()
    await expect(page.locator(".call .pill")).to_have_text(["Refused", "Failed", "Failed"])
    statuses = ("refused", "failed", "succeeded", "failed", "succeeded")
    await expect(page.locator(".step:has(.call)")).to_have_class([re.compile(f"is-{each}$") for each in statuses])
    stack.stop(process)


@pytest.mark.parametrize(
    "steps",
    [
        [say("forty-two")],
        [call("finish_task", result="forty-two")],
        [say("forty-two") | {"declare": False}, call("finish_task")],
    ],
    ids=["with text", "as an argument", "after a reminder"],
)
async def test_a_declared_result_is_shown_once(page, user, steps):
    await page.goto(f"/tasks/{user.finish(*steps)['id']}")
    await expect(page.locator("#result")).to_contain_text("forty-two")
    rounds = "".join(await page.locator(".step").all_text_contents()).partition("Round 1")[2]
    assert "forty-two" not in rounds and ("Reminder from taskloom" in rounds) == (len(steps) == 2)
    await expect(page.locator(".call")).to_have_count(0)


async def test_a_parent_shows_its_own_and_total_cost(page, user):
    child = call("subagent_create", intent=script(LOOKUP, DONE), wait=True)
    middle = call("subagent_create", intent=script(child, DONE), wait=True)
    parent = user.finish(middle, child, DONE, model="priced", max_cost_usd=900)
    tasks = ok(user.get("/tasks?mine=true"))["tasks"]
    costs = {task["id"]: task["usage"]["cost_usd"] for task in tasks}
    total = format_dollars(sum(costs.values()))
    await page.goto(f"/tasks/{parent['id']}")
    facts = await get_facts(page)
    assert (facts["Own cost"], facts["Total cost"]) == (format_dollars(costs[parent["id"]]), f"{total} of $900.00")
    await expect(page.locator(".subtask .pill")).to_have_text(["Completed"] * 3)

    [grandchild] = [task for task in tasks if task["depth"] == 2]
    await page.goto(f"/tasks/{grandchild['parent_id']}")
    facts = await get_facts(page)
    assert facts["Total cost"] == format_dollars(costs[grandchild["parent_id"]] + costs[grandchild["id"]])
    assert facts["Whole task tree"] == f"{total} of $900.00"
    await page.goto("/?status=completed")
    await expect(page.locator(f"#task-{parent['id']}")).to_contain_text(f"{total} in total")


async def test_calls_made_before_a_model_was_priced_are_named(page, stack, user, client):
    model_name = generate_name("model")
    for cost_usd in (None, None, 0.5):
        await spend.add_usage(
            client.backend.db, user.account["id"], model_name, Usage(input_tokens=10, cost_usd=cost_usd)
        )
    [row] = [row for row in ok(user.get("/usage"))["usage"] if row["model"] == model_name]
    assert (row["calls"], row["unpriced_calls"], row["cost_usd"]) == (3, 2, 0.5)
    await page.goto("/spend")
    await expect(page.locator("#unpriced")).to_contain_text(f"2 to {model_name}")
    await expect(page.get_by_role("row", name=model_name)).to_contain_text("$0.50+ 2 unpriced")
    assert f"{model_name} (2 of its calls)" in " ".join(stack.cli("usage").stderr.split())
