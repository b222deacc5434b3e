"""Rules, approvals and `workspaceWrite` from end to end, on a connected host."""

import json
import sys
import tempfile
from pathlib import Path

import pytest
from support.common import DONE, call, generate_name, ok, script, until
from support.hosts import get_tool_results, run_tool_calls
from support.schedules import post_schedule
from websockets.sync.client import connect

from taskloom.domain import host_call as calls

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="workspaceWrite needs Linux")
CREATE_SCHEDULE = {"name": "Nightly", "prompt": "Work", "rrule": "FREQ=YEARLY"}


@pytest.fixture(scope="module")
def owner(stack, tmp_path_factory):
    api = stack.account("admin")
    api.home = tmp_path_factory.mktemp("home")
    if cache := [*Path.home().glob(".cache/taskloom")]:  # or the host would download its programs again
        (api.home / ".cache").symlink_to(cache[0].parent)
    api.host_id, host = stack.host(api, api.home)
    yield api
    stack.stop(host)
    ok(stack.api.delete(f"/accounts/{api.account['id']}"))


@pytest.fixture
def workspace(owner):
    directory = Path(tempfile.mkdtemp(dir=owner.home))
    for name in ("notes.txt", "docs/page.md", "secret/key.txt", ".env"):
        (directory / name).parent.mkdir(exist_ok=True)
        (directory / name).write_text(f"one\ntext of {name}\n")
    return directory


def run_shell(command):
    return call("run_command", command=command)


def write_text(path, content="new\n"):
    return call("write_file", path=path, content=content)


def list_errors(results):
    return [result.startswith("Error: ") for result in results]


def wait_for_question(api, task_id, previous=None):
    return until(lambda: (question := api.task(task_id)["question"]) != previous and question)


def send_answer(api, task_id, question, text):
    return ok(api.reply(task_id, text, question_id=question["id"]))


def test_paths_are_matched_once_resolved(owner, workspace):
    (workspace / "docs/up").symlink_to("..")
    (workspace / "pages").symlink_to("docs")
    allowed = [write_text("pages/a.md"), write_text(f"{workspace}/docs/b.md"), write_text(".github/ci.yml")]
    refused = [write_text("docs/up/notes.txt"), write_text("docs/../c"), write_text("docs/.d"), write_text(".env")]
    fields = {"permission_mode": "dontAsk", "allow": ["write_file(docs/**)", "write_file(.github/*)"]}
    results = run_tool_calls(owner, *allowed, *refused, workspace=str(workspace), **fields)
    assert list_errors(results) == [False] * 3 + [True] * 4
    assert {path.name for path in (workspace / "docs").iterdir()} == {"page.md", "up", "a.md", "b.md"}


def test_a_denied_file_is_not_read_attached_listed_or_searched(owner, workspace):
    (workspace / "alias").symlink_to("secret/key.txt")
    refused = [call("read_file", path="alias"), call("attach_file", path="./secret/key.txt")]
    filtered = [call("list_files", pattern="*.txt"), call("search_files", pattern="text of")]
    fields = {"permission_mode": "bypassPermissions", "deny": ["read_file(secret/**)"]}
    results = run_tool_calls(owner, *refused, *filtered, workspace=str(workspace), **fields)
    assert all("deny rule read_file(secret/**)" in result for result in results[:2])
    assert [("notes.txt" in result, "key.txt" in result) for result in results[2:]] == [(True, False)] * 2


@linux_only
def test_deny_applies_in_a_sandbox(api):
    steps = [write_text("/workspace/vendor/a"), run_shell("rm -f a"), write_text("a")]
    deny = ["write_file(vendor/**)", "run_command(rm *)"]
    assert list_errors(run_tool_calls(api, *steps, execution_target="managed_sandbox", deny=deny)) == [
        True,
        True,
        False,
    ]


def test_rules_decide_fetches_and_tools_that_need_approval(owner, tmp_path):
    steps = [call("guarded_append", path=str(tmp_path / "log"), line="ran"), call("fetch_url", url="a.denied.invalid")]
    results = run_tool_calls(owner, *steps, allow=["guarded_*"], deny=["fetch_url(denied.invalid)"])
    assert (tmp_path / "log").read_text() == "ran\n" and "deny rule" in results[1]


def test_the_model_is_told_the_mode_and_the_rules_of_task_and_agent(owner, model, workspace):
    agent = ok(owner.post("/agents", json={"name": generate_name(), "deny": ["run_command(rm *)"]}))
    task = owner.finish(DONE, agent_id=agent["id"], workspace=str(workspace), allow=["run_command(make lint)"])
    prompt = model.requests(task["intent"])[0]["body"]["messages"][0]["content"]
    assert "mode is default" in prompt and "- run_command(make lint)" in prompt and "- run_command(rm *)" in prompt
    assert owner.post("/agents", json={"name": "bad", "allow": ["run_command(a; b)"]}).status_code == 422


def test_a_file_that_changes_while_its_approval_is_open_asks_again(owner, workspace):
    task_id = owner.create(script(write_text("notes.txt", "one\nnew\n"), DONE), workspace=str(workspace))
    first = wait_for_question(owner, task_id)
    assert (
        first["call"]["diff"] == "--- a/notes.txt\n+++ b/notes.txt\n@@ -1,2 +1,2 @@\n one\n-text of notes.txt\n+new\n"
    )
    assert first["text"].endswith(first["call"]["diff"].rstrip()) and first["rule"] == "write_file(notes.txt)"
    (workspace / "notes.txt").write_text("one\nthe user's line\n")
    assert send_answer(owner, task_id, first, "yes")["approval"] == "approved"
    second = wait_for_question(owner, task_id, first)
    assert "-the user's line" in second["call"]["diff"]
    assert send_answer(owner, task_id, second, "yes please")["approval"] == "denied"
    owner.reach(task_id, "completed")
    assert (workspace / "notes.txt").read_text() == "one\nthe user's line\n"


def test_a_diff_masks_secrets_and_is_hidden_from_other_tasks(owner, workspace):
    ok(owner.put("/secrets/DIFF_TOKEN", json={"value": "value-of-the-token"}))
    (workspace / ".env").write_text("TOKEN=value-of-the-token\nHOST=internal\n")
    task_id = owner.create(script(write_text(".env"), DONE), workspace=str(workspace))
    assert "-TOKEN=[secret]\n-HOST=internal" in wait_for_question(owner, task_id)["call"]["diff"]
    [status] = run_tool_calls(owner, call("subagent_status", task_id=task_id))
    assert "write_file" in status and "HOST=internal" not in status
    ok(owner.post(f"/tasks/{task_id}/cancel"))


def test_always_reaches_subtasks_and_follow_ups_and_keeps_the_system_prompt(owner, model, workspace):
    tick, delegate = run_shell("mktemp tick-XXXX"), call("subagent_create", wait=True)
    delegate["args"]["intent"] = script(tick, DONE)
    task_id = owner.create(script(tick, tick, delegate, DONE, tick, DONE), workspace=str(workspace))
    answered = send_answer(owner, task_id, wait_for_question(owner, task_id), "Always.")
    assert (answered["approval"], answered["added_rule"]) == ("approved", "run_command(mktemp tick-XXXX)")
    first = owner.reach(task_id, "completed")
    follow_up = owner.reach(ok(owner.post(f"/tasks/{task_id}/follow-up", json={"text": "Again"}))["id"], "completed")
    assert first["allow"] == follow_up["allow"] == follow_up["approved_rules"] == [answered["added_rule"]]
    assert len(list(workspace.glob("tick-*"))) == 4
    assert len({request["body"]["messages"][0]["content"] for request in model.requests(first["intent"])}) == 1


def test_always_without_a_rule_approves_once(owner, workspace):
    task_id = owner.create(script(run_shell("echo a > b"), DONE), workspace=str(workspace))
    question = wait_for_question(owner, task_id)
    answered = send_answer(owner, task_id, question, "always")
    assert (question["rule"], answered["approval"], answered["added_rule"]) == (None, "approved", None)
    assert owner.reach(task_id, "completed")["allow"] == [] and (workspace / "b").exists()


def test_a_scheduled_task_keeps_its_creators_deny_and_gets_no_allow(owner):
    agent = ok(owner.post("/agents", json={"name": generate_name(), "deny": ["run_command(rm *)"]}))
    steps = [call("sys_scheduled_task_create", **CREATE_SCHEDULE, agent_id="default")]
    [result] = run_tool_calls(owner, *steps, agent_id=agent["id"], allow=["run_command"], deny=["fetch_url"])
    created = json.loads(result)
    assert (created["allow"], created["deny"]) == ([], ["fetch_url", "run_command(rm *)"])


@pytest.mark.parametrize(
    ("schedule_rules", "task_rules"), [({"allow": ["run_command"]}, {}), ({}, {"deny": ["run_command"]})]
)
def test_a_task_cannot_rewrite_a_scheduled_task_with_wider_rules(owner, schedule_rules, task_rules):
    schedule = ok(post_schedule(owner, **schedule_rules))
    update = call("sys_scheduled_task_update", scheduled_task_id=schedule["id"], prompt="Something else")
    [result] = run_tool_calls(owner, update, permission_mode="bypassPermissions", **task_rules)
    assert "would lack a deny rule of this task, or have an allow rule" in result


def test_a_task_cannot_rewrite_a_scheduled_task_whose_thread_has_an_approved_rule(owner):
    fields = {"prompt": script(run_shell("touch a"), DONE), "execution_target": "connected_host"}
    schedule = ok(post_schedule(owner, session_mode="continue", **fields))
    path = f"/scheduled-tasks/{schedule['id']}"
    ok(owner.post(f"{path}/run"))
    task_id = until(lambda: ok(owner.get(f"{path}/runs"))["runs"][0]["conversation_id"])
    ok(owner.reply(task_id, "always", question_id=wait_for_question(owner, task_id)["id"]))
    assert owner.reach(task_id, "completed")["approved_rules"]
    update = call("sys_scheduled_task_update", scheduled_task_id=schedule["id"], prompt="Something else")
    [result] = run_tool_calls(owner, update, allow=["sys_scheduled_task_update"])
    assert "have an allow rule that reaches further" in result


@linux_only
def test_workspace_write_confines_allowed_commands_and_schedules(owner, workspace):
    (workspace / ".git/hooks").mkdir(parents=True)
    (workspace / "hooks").symlink_to(".git/hooks")
    permitted = [write_text(".gitignore"), call("sys_scheduled_task_create", **CREATE_SCHEDULE)]
    refused = [
        write_text("hooks/pre-commit"),
        write_text("docs/.git/config"),
        call("guarded_append", path="a", line="a"),
    ]
    fields = {"permission_mode": "workspaceWrite", "allow": ["run_command(touch *)", "write_file"]}
    results = run_tool_calls(owner, *permitted, *refused, run_shell("touch a ../b"), workspace=str(workspace), **fields)
    assert list_errors(results[:5]) == [False] * 2 + [True] * 3
    assert json.loads(results[1])["permission_mode"] == "workspaceWrite"
    assert (workspace / "a").exists() and not (owner.home / "b").exists()


def test_workspace_write_is_rejected_in_the_home_directory(owner):
    mode, target = {"permission_mode": "workspaceWrite"}, {"execution_target": "connected_host"}
    for response in (
        owner.post("/tasks", json={"intent": "Work", **mode}),
        post_schedule(owner, host_id=owner.host_id, **mode, **target),
        post_schedule(owner, **mode, **target),
        owner.patch(f"/scheduled-tasks/{ok(post_schedule(owner, **target))['id']}", json=mode),
    ):
        assert response.status_code == 400 and "home directory" in response.text


def test_an_old_host_is_named_for_what_it_lacks_and_still_gets_approvals(user):
    token = ok(user.post("/hosts", json={"name": "old"}))["token"]
    address, headers = user.url.replace("http", "ws") + calls.CONNECT_PATH, {"Authorization": f"Bearer {token}"}
    with connect(address, additional_headers=headers, proxy=None) as socket:
        socket.send(calls.Hello(home="/home/old", sandboxes=False, capabilities=calls.CAPABILITIES).model_dump_json())
        socket.recv()
        response = user.post("/tasks", json={"intent": "Work", "permission_mode": "workspaceWrite"})
        assert response.status_code == 400 and "The host old is too old" in response.text
        [result] = run_tool_calls(user, write_text("a"), deny=["write_file(b)"])
        assert "lacks the capability inspect" in result
        task_id = user.create(script(write_text("a"), DONE))
        question = wait_for_question(user, task_id)
        assert (question["call"]["diff"], question["rule"]) == (None, None) and "| new" in question["text"]
        ok(user.post(f"/tasks/{task_id}/cancel"))


def test_a_chat_shows_the_diff_takes_always_with_a_note_and_confirms_it(owner, workspace):
    def send_line(text):
        return ok(owner.post("/streams/review/messages", json={"text": text}))["reply"]

    steps = [write_text("notes.txt"), write_text("notes.txt", "newer\n"), write_text("other"), DONE]
    task_id = owner.create(script(*steps), workspace=str(workspace), stream_id="review")
    first = wait_for_question(owner, task_id)
    assert {"-one", "+new"} <= set(owner.messages("review")[0]["text"].split("\n"))
    assert "`always` in place of `yes` also allows write_file(notes.txt)" in send_line("yes")
    assert "was approved. write_file(notes.txt) is now allowed" in send_line(
        f"always {first['id']} note: Keep it short"
    )
    second = wait_for_question(owner, task_id, first)
    assert "was denied" in send_line(f"/task reply {task_id[:8]} no {second['id']} note: Not that file")
    owner.reach(task_id, "completed")
    results = get_tool_results(owner, task_id)
    assert results[0].endswith("note: Keep it short") and results[2].endswith("note: Not that file")
    assert (workspace / "notes.txt").read_text() == "newer\n"


def test_a_triggers_thread_has_its_rules_and_no_always(owner, workspace):
    fields = {"host_id": owner.host_id, "workspace": str(workspace), "allow": ["run_command(touch a)"]}
    prompt = script(run_shell("touch a"), run_shell("touch b"), DONE)
    trigger = ok(owner.post("/triggers", json={"name": "Push", "prompt": prompt, "agent_id": "default", **fields}))
    ok(
        owner.post(
            f"{owner.url}/hooks/{trigger['id']}", json={}, headers={"Authorization": f"Bearer {trigger['secret']}"}
        )
    )
    task_id = until(lambda: ok(owner.get(f"/triggers/{trigger['id']}/deliveries"))["deliveries"][0]["task_id"])
    question = wait_for_question(owner, task_id)
    assert (question["call"]["arguments"]["command"], question["rule"]) == ("touch b", None)
    ok(owner.post(f"/tasks/{task_id}/cancel"))
