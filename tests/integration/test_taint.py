"""`fetch_url` counts as a shell call exactly where a host's text can have reached the task."""

import json
from http.server import BaseHTTPRequestHandler

import pytest
from support.common import DONE, call, generate_name, ok, say, script
from support.hosts import approve_all, get_tool_results, serve_http
from support.schedules import RestSchedule

READ, LAST, ASK = call("list_files"), say("{last}"), call("ask_user", question="Go?")
NO_SHELL = {"permission_mode": "dontAsk"}


@pytest.fixture(scope="module")
def fetch_call():
    """A fetch of the test's own listener, which the address guard rejects if the permission check allows it."""
    with serve_http(BaseHTTPRequestHandler) as site:
        yield call("fetch_url", url=f"http://localhost:{site.server_port}/")


@pytest.fixture(scope="module")
def owner(stack, tmp_path_factory):
    api = stack.account()
    _, host = stack.host(api, tmp_path_factory.mktemp("home"))
    yield api
    stack.stop(host)


def build_script_without_domain(*steps):
    """A script with the domain escaped, so that the intent does not name it."""
    return script(*steps).replace("localhost", "\\u006cocalhost")


def start_task(api, *steps, **fields):
    return api.create(build_script_without_domain(*steps), title="check", **NO_SHELL | fields)


def was_fetch_denied(api, task_id):
    result = api.reach(task_id, "completed")["result"]
    assert ("loopback" in result) != ("permission_mode is dontAsk" in result), result
    return "loopback" not in result


def build_subtask_call(*steps):
    return call("subagent_create", intent=script(*steps), title="part", wait=True)


def test_a_fetch_needs_approval_after_a_host_read_unless_the_domain_is_named(owner, fetch_call):
    steps = {"calls": [fetch_call, READ, fetch_call]}, DONE
    agent = ok(owner.post("/agents", json={"name": generate_name(), "fetch_allow": ["localhost"]}))
    for intent, fields, approvals, last in (
        (build_script_without_domain(*steps), {}, 1, "loopback"),
        (build_script_without_domain(*steps), NO_SHELL, 0, "permission_mode is dontAsk"),
        (build_script_without_domain(*steps), {"permission_mode": "bypassPermissions"}, 0, "loopback"),
        (build_script_without_domain(*steps), {"agent_id": agent["id"]}, 0, "loopback"),
        (f"Summarise localhost for ada@localhost. {build_script_without_domain(*steps)}", {}, 1, "loopback"),
        (script(*steps), {}, 0, "loopback"),
    ):
        task_id = owner.create(intent, **fields)
        assert len(approve_all(owner, task_id)) == approvals
        before, _, after = get_tool_results(owner, task_id)
        assert "loopback" in before and last in after


def test_taint_propagates_between_a_parent_and_its_subtasks(owner, fetch_call):
    fetcher = build_subtask_call(fetch_call, LAST)
    started = [
        (start_task(owner, fetcher, LAST), False),
        (start_task(owner, build_subtask_call(DONE), fetch_call, LAST), False),
        (start_task(owner, call("read_file", path=".refused"), fetcher, LAST), False),
        (start_task(owner, READ, build_subtask_call(fetcher, LAST), LAST), True),
        (start_task(owner, build_subtask_call(READ, DONE), fetch_call, LAST), True),
        (owner.create(script(READ, fetcher, LAST), **NO_SHELL), False),  # the user named the domain
    ]
    assert [was_fetch_denied(owner, task_id) for task_id, _ in started] == [expected for _, expected in started]


def test_taint_propagates_from_another_task_s_result_but_not_from_its_title(owner, fetch_call):
    reader, other = owner.finish(READ, DONE)["id"], owner.finish(DONE)["id"]
    for read_call, expected in (
        (call("subagent_list", limit=3), False),
        (call("subagent_status", task_id=other), False),
        (call("subagent_status", task_id=reader[:12]), True),
        (call("subagent_history", task_id=reader[:12]), True),
    ):
        assert was_fetch_denied(owner, start_task(owner, {"calls": [read_call, fetch_call]}, LAST)) is expected, (
            read_call
        )


@pytest.mark.parametrize("first", [[], [READ]])
def test_taint_propagates_through_an_instruction(owner, fetch_call, first):
    target = start_task(owner, ASK, fetch_call, LAST)
    owner.reach(target, "waiting_input")
    instruct = call("subagent_modify", task_id=target, instruction="Be brief")
    approve_all(owner, owner.create(script({"calls": [*first, instruct]}, DONE)))
    ok(owner.reply(target, "go"))
    assert was_fetch_denied(owner, target) is bool(first)


def test_taint_propagates_through_the_transcript_that_a_retry_continues(owner, fetch_call, sql):
    failed = owner.reach(start_task(owner, READ, fetch_call, LAST, max_rounds=1), "failed")["id"]
    assert was_fetch_denied(owner, ok(owner.post(f"/tasks/{failed}/retry", json={"max_rounds": 9}))["id"])
    failed = owner.reach(start_task(owner, READ, fetch_call, LAST, max_rounds=1), "failed")["id"]
    intent = json.dumps(
        {"intent": build_script_without_domain(fetch_call, LAST)}
    )  # so that starting over reads nothing
    sql("update taskloom.tasks set spec = spec || $2::jsonb where id = $1", failed, intent)
    fresh = ok(owner.post(f"/tasks/{failed}/retry", json={"max_rounds": 9, "fresh": True}))
    assert not was_fetch_denied(owner, fresh["id"])


def test_taint_propagates_through_a_scheduled_prompt_until_its_owner_saves_it(owner, fetch_call):
    scheduled, prompt = RestSchedule(owner, **NO_SHELL), script(fetch_call, LAST)
    rewrite = call("sys_scheduled_task_update", scheduled_task_id=scheduled.id, prompt=prompt)
    for steps, expected in (([rewrite], False), ([READ, rewrite], True)):
        approve_all(owner, owner.create(script({"calls": steps}, DONE)))
        assert was_fetch_denied(owner, scheduled.run()["conversation_id"]) is expected
    assert was_fetch_denied(owner, start_task(owner, call("sys_scheduled_task_list"), fetch_call, LAST))
    assert not was_fetch_denied(owner, scheduled.run(prompt=prompt)["conversation_id"])

    create = call("sys_scheduled_task_create", name="copy", prompt=prompt, rrule="FREQ=YEARLY")
    created = json.loads(owner.finish(READ, create, LAST, **NO_SHELL)["result"])
    scheduled.path = f"/scheduled-tasks/{created['id']}"
    assert was_fetch_denied(owner, scheduled.run()["conversation_id"])


def test_taint_propagates_through_the_notes_of_an_earlier_run(owner, fetch_call):
    scheduled = RestSchedule(owner, execution_target="connected_host", **NO_SHELL)
    note = call("remember", notes="seen")
    for steps, expected in (([note], False), ([READ, note], True), ([call("remember", notes="")], False)):
        scheduled.run(prompt=script({"calls": steps}, DONE))
        assert (
            was_fetch_denied(
                owner, scheduled.run(prompt=build_script_without_domain(fetch_call, LAST))["conversation_id"]
            )
            is expected
        )


def test_scheduling_for_another_stream_asks_only_after_a_read(owner):
    def create(stream_id):
        return call("sys_scheduled_task_create", name="n", prompt="p", rrule="FREQ=YEARLY", stream_id=stream_id)

    task_id = owner.create(
        script({"calls": [create("early"), READ, create(" Room"), create("late")]}, DONE), stream_id="room"
    )
    [approval] = approve_all(owner, task_id)
    assert "late" in approval
    assert "permission_mode is dontAsk" in owner.finish(READ, create("late"), LAST, **NO_SHELL)["result"]

    scheduled = RestSchedule(owner, execution_target="connected_host", **NO_SHELL)
    redirect = call("sys_scheduled_task_update", scheduled_task_id=scheduled.id, stream_id="late")
    scheduled.run(prompt=script(READ, redirect, DONE))
    assert scheduled.get()["stream_id"] is None
