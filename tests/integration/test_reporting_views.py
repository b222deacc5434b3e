"""The `taskloom_reporting` schema, read through the role that the manual shows."""

import re
from pathlib import Path

import asyncpg
import pytest
from support.common import DONE, call, generate_name, ok, say, script, until

MANUAL = Path(__file__).parents[2] / "docs" / "reporting.md"
CALL_COLUMNS = "task_id run_index entry_index round"
# Released columns, in order. Append to these lists, and never edit them.
COLUMNS = {
    "tasks": "id status error_code owner_id owner_name agent_id agent_name model parent_id thread_id scheduled_task_id "
    "group_name workflow_id task_queue priority created_at started_at finished_at duration_seconds running_seconds "
    "round_count input_tokens output_tokens cost_usd cached_tokens",
    "model_calls": f"{CALL_COLUMNS} model status finished_at duration_seconds input_tokens output_tokens cost_usd "
    "cached_tokens purpose",
    "tool_calls": f"{CALL_COLUMNS} tool status finished_at duration_seconds",
    "schedule_runs": "id scheduled_task_id scheduled_task_name owner_id task_id status error_code is_manual "
    "scheduled_at started_at finished_at duration_seconds cost_usd",
}


def list_manual_examples():
    return re.findall(r"```sql\n(.*?)```", MANUAL.read_text(), re.DOTALL)


@pytest.fixture(scope="module")
async def reader(stack):
    connection, role = await asyncpg.connect(stack.runtime.database_url), generate_name("reports")
    await connection.execute(re.sub(r"\breports\b", role, list_manual_examples()[0]))
    await connection.execute(f"set role {role}")
    yield connection
    await connection.execute(f"reset role; drop owned by {role}; drop role {role}")
    await connection.close()


async def test_each_view_has_its_released_columns_with_comments(reader):
    query = """select attname, col_description(attrelid, attnum) from pg_attribute
               where attrelid = $1::text::regclass and attnum > 0 order by attnum"""
    for view, expected in COLUMNS.items():
        comments = dict(await reader.fetch(query, f"taskloom_reporting.{view}"))
        assert list(comments) == expected.split() and all(comments.values())


async def test_the_role_reads_only_the_views(reader):
    for example in list_manual_examples()[1:]:
        await reader.fetch(example)
    for statement in ("select from taskloom.tasks", "select from taskloom.own_entries"):
        with pytest.raises(asyncpg.InsufficientPrivilegeError):
            await reader.execute(statement)


async def test_calls_are_counted_once_and_hold_no_text(api, reader):
    steps = [call("lookup", key="private\0key", size=10), call("explode"), call("missing")]
    failed = api.reach(api.create(script(*steps, say("private result")), model="priced", max_rounds=3), "failed")
    retry = api.reach(ok(api.post(f"/tasks/{failed['id']}/retry"))["id"], "completed")

    async def select_rows(view, id_column, task):
        return await reader.fetch(f"select * from taskloom_reporting.{view} where {id_column} = $1", task["id"])

    for task in (failed, retry):
        [row] = await select_rows("tasks", "id", task)
        calls = await select_rows("model_calls", "task_id", task)
        assert (row["status"], row["error_code"], row["agent_name"]) == (task["status"], task["error_code"], "default")
        assert len(calls) == row["round_count"] == task["rounds"] and row["duration_seconds"] >= row["running_seconds"]
        assert sum(turn["cost_usd"] for turn in calls) == pytest.approx(task["usage"]["cost_usd"]) == row["cost_usd"]
        assert "private" not in str([row, calls])
    tool_calls = sorted(await select_rows("tool_calls", "task_id", failed), key=lambda row: row["entry_index"])
    expected = [("lookup", "succeeded"), ("explode", "failed"), ("missing", "failed")]
    assert [(row["tool"], row["status"]) for row in tool_calls] == expected
    assert await select_rows("tool_calls", "task_id", retry) == []


async def test_a_judges_calls_are_listed(api, reader):
    task = api.reach(api.create(script(DONE), checks=[{"judge": "It has a link"}]), "failed")
    query = "select purpose, sum(input_tokens) from taskloom_reporting.model_calls where task_id = $1 group by 1"
    totals = dict(await reader.fetch(query, task["id"]))
    assert totals.keys() == {"turn", "judge"} and sum(totals.values()) == task["usage"]["input_tokens"]


async def test_a_fallbacks_calls_and_a_judges_cached_tokens_add_up_to_the_task(api, model, monkeypatch, reader):
    verdict = [
        {"type": "message_start", "message": {"usage": {"input_tokens": 10, "cache_read_input_tokens": 90}}},
        {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": "PASS"}},
        {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": {"output_tokens": 5}},
    ]
    monkeypatch.setattr(model, "_plain", {"events": verdict})
    fields = {
        "model": "priced",
        "fallback_models": ["claude:m"],
        "checks": [{"judge": "It is done"}],
        "title": "Judged",
    }
    task = api.finish(DONE | {"fail": {"status": 404}}, **fields)
    query = "select * from taskloom_reporting.model_calls where task_id = $1 order by entry_index"
    assert [(row["model"], row["status"], row["cached_tokens"]) for row in await reader.fetch(query, task["id"])] == [
        ("priced", "failed", 0),
        ("claude:m", "succeeded", 0),
        ("claude:m", "succeeded", 90),
    ]
    assert task["usage"]["cached_tokens"] == 90


async def test_a_call_that_never_ran_is_skipped(api, reader):
    cancelled = api.reach(api.create(script(call("ask_user", question="Which?"), DONE)), "waiting_input")
    ok(api.post(f"/tasks/{cancelled['id']}/cancel"))
    api.reach(cancelled["id"], "cancelled")
    follow_up = api.reach(
        ok(api.post(f"/tasks/{cancelled['id']}/follow-up", json={"text": "Go on"}))["id"], "completed"
    )
    query = "select tool, status from taskloom_reporting.tool_calls where task_id = any($1)"
    assert list(map(tuple, await reader.fetch(query, [cancelled["id"], follow_up["id"]]))) == [("ask_user", "skipped")]
    query = "select task_id, count(*) from taskloom_reporting.model_calls where task_id = any($1) group by 1"
    assert dict(await reader.fetch(query, [cancelled["id"], follow_up["id"]])) == {
        cancelled["id"]: 1,
        follow_up["id"]: 1,
    }


async def test_a_scheduled_run_is_listed(user, reader):
    fields = {"name": "nightly", "prompt": script(DONE), "rrule": "FREQ=YEARLY", "execution_target": "none"}
    path = f"/scheduled-tasks/{ok(user.post('/scheduled-tasks', json=fields | {'agent_id': 'default'}))['id']}"
    ok(user.post(f"{path}/run"))
    [run] = until(lambda: [run for run in ok(user.get(f"{path}/runs"))["runs"] if run["finished_at"]])
    row = await reader.fetchrow("select * from taskloom_reporting.schedule_runs where id = $1", run["id"])
    assert (row["scheduled_task_name"], row["status"], row["is_manual"]) == ("nightly", "succeeded", True)
    assert row["task_id"] == run["conversation_id"]
