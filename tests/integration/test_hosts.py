"""Hosts from end to end: registering, selecting a host, permissions, and connections that break."""

import asyncio

import pytest
from support.common import DONE, call, generate_name, ok, script, until
from support.hosts import approve_all, count_processes, generate_sleep_command, get_tool_results, run_tool_calls
from support.schedules import post_schedule

from taskloom.cli.output import SHORT_ID_LENGTH
from taskloom.domain import host_call as calls
from taskloom.domain.errors import Conflict, TaskloomError, Unauthorized, Unavailable
from taskloom.hosts import dispatch
from taskloom.hosts.connection import connect_host

BYPASS = {"permission_mode": "bypassPermissions"}


@pytest.fixture(scope="module")
def owner(stack, tmp_path_factory):
    api = stack.account()
    api.home = tmp_path_factory.mktemp("home")
    api.host_id, host = stack.host(api, api.home)
    yield api
    stack.stop(host)


@pytest.fixture
async def connect(stack):
    """Runs a host in this process, and returns its asyncio task once it is online or has exited."""
    started = []

    async def start(host, home):
        online = asyncio.get_running_loop().create_future()
        connection = connect_host(stack.api.url, host.token, home=home, on_connected=lambda: online.set_result(None))
        started.append(asyncio.create_task(connection))
        await asyncio.wait([online, started[-1]], return_when=asyncio.FIRST_COMPLETED)
        return started[-1]

    yield start
    for task in started:
        task.cancel()
    await asyncio.gather(*started, return_exceptions=True)


@pytest.fixture
async def user_client(stack, user):
    async with await stack.connect(user.account["name"]) as client:
        yield client


def test_a_token_is_shown_once_and_a_host_is_its_owners_alone(user, owner):
    created = ok(user.post("/hosts", json={"name": "  My  Laptop "}))
    assert created["token"] and created["name"] == "My Laptop"
    assert [(h["id"], h["online"], h["token"]) for h in ok(user.get("/hosts"))["hosts"]] == [
        (created["id"], False, None)
    ]
    for body, status in (({"name": "my laptop"}, 409), ({"name": " "}, 400), ({"name": "s", "sandbox": True}, 403)):
        assert user.post("/hosts", json=body).status_code == status
    assert (
        owner.get(f"/hosts/{created['id']}").status_code == owner.delete(f"/hosts/{created['id']}").status_code == 404
    )
    assert user.get("/hosts", headers={"Authorization": f"Bearer {created['token']}"}).status_code == 401
    short = f"/hosts/{created['id'][:SHORT_ID_LENGTH]}"
    assert (user.get(short).status_code, owner.get(short).status_code) == (200, 404)
    ok(user.delete("/hosts/my laptop"))
    assert ok(user.get("/hosts")) == {"hosts": []}


def test_invalid_execution_targets_are_rejected(api, user, owner):
    (owner.home / "plain-file").touch()
    here = {"host_id": owner.host_id}
    for account_api, fields, status in (
        (owner, {"host_id": "nowhere"}, 404),
        (api, here, 403),
        (api, {"host_id": "local-sandboxes"}, 400),
        (owner, {"workspace": str(owner.home / "missing")}, 400),
        (user, {"workspace": str(owner.home)}, 400),
        (owner, here | {"workspace": "relative"}, 400),
        (owner, here | {"workspace": str(owner.home / "missing")}, 400),
        (owner, here | {"workspace": str(owner.home / "plain-file")}, 400),
        (owner, here | {"execution_target": "none"}, 400),
        (owner, {"sandbox": {"setup": "true"}}, 400),
    ):
        assert account_api.post("/tasks", json={"intent": "x", **fields}).status_code == status, fields


def test_a_workspace_alone_is_on_the_host_that_the_task_gets(owner, tmp_path):
    (tmp_path / "note").write_text("here")
    assert run_tool_calls(owner, call("read_file", path="note"), workspace=str(tmp_path)) == ["here"]
    assert post_schedule(owner, execution_target="connected_host", workspace=str(tmp_path)).status_code == 400


async def test_an_unpinned_task_gets_the_most_recently_active_host(user_client, connect, tmp_path):
    async def get_error_reason(host_id):
        with pytest.raises(TaskloomError) as refusal:
            await user_client.hosts.select_execution_target("connected_host", host_id, None, None, need_host=True)
        return refusal.value.reason

    async def select_host():
        placement = await user_client.hosts.select_execution_target("connected_host", None, None, None)
        return placement.host_id, placement.workspace

    first, second = await user_client.hosts.create("first"), await user_client.hosts.create("second")
    assert await select_host() == (None, None)
    assert [await get_error_reason(id) for id in (None, "first", "third")] == [
        "no_online_host",
        "host_offline",
        "host_not_found",
    ]
    await connect(first, tmp_path)
    await connect(second, tmp_path.parent)
    assert await select_host() == (second.id, str(tmp_path.parent))
    await user_client.hosts.select_execution_target(
        "connected_host", "FIRST", str(tmp_path), None
    )  # the workspace check is activity
    assert await select_host() == (first.id, str(tmp_path))


async def test_a_host_exits_when_it_is_replaced_or_revoked(user_client, connect, tmp_path):
    host = await user_client.hosts.create("laptop")
    first, second = await connect(host, tmp_path), await connect(host, tmp_path)
    with pytest.raises(Conflict, match="Another process"):
        await first
    await user_client.hosts.delete(host.id)
    for refused in (second, await connect(host, tmp_path)):
        with pytest.raises(Unauthorized, match="revoked"):
            await refused


async def test_a_sandbox_hosts_token_does_not_connect_a_plain_host(client, connect, tmp_path):
    host = await client.hosts.create(generate_name(), sandbox=True)
    try:
        with pytest.raises(Unauthorized, match="Add --sandbox"):
            await (await connect(host, tmp_path))
    finally:
        await client.hosts.delete(host.id)


async def test_a_call_waits_for_its_host_until_offline_timeout(user_client, connect, tmp_path):
    host = await user_client.hosts.create("laptop")

    def write(name, offline_timeout, owner=user_client.account.id):
        request = calls.Request(operation=calls.WriteFile(path=name, content="x"))
        return dispatch.call_host(user_client.backend.db, owner, host.id, request, offline_timeout=offline_timeout)

    waiting_call = asyncio.create_task(write("delivered", 60))
    with pytest.raises(Unavailable, match="offline, so nothing was done"):
        await write("timed_out", 0)
    await connect(host, tmp_path)
    await waiting_call
    with pytest.raises(Unavailable, match="nothing was done"):
        await write("other_owner", 60, owner="local")
    assert [path.name for path in tmp_path.iterdir()] == ["delivered"]


def test_a_task_with_no_host_has_no_file_tools(model, user, owner):
    for api, fields, offered in ((user, {}, False), (owner, {"execution_target": "none"}, False), (owner, {}, True)):
        intent = script(DONE)
        api.reach(api.create(intent, **fields), "completed")
        tools = {tool["function"]["name"] for tool in model.requests(intent)[0]["body"]["tools"]}
        assert ("read_file" in tools, "run_command" in tools, "fetch_url" in tools) == (offered, offered, True)


@pytest.mark.parametrize(
    ("mode", "expected_approvals", "expected_denials"),
    [
        ("default", ["write_file", "edit_file", "run_command", ".env", ".profile"], []),
        ("acceptEdits", ["run_command", ".env", ".profile"], []),
        ("dontAsk", [], ["write_file", "edit_file", "run_command", ".env", ".profile"]),
        ("bypassPermissions", [], []),
    ],
)
def test_the_permission_matrix(owner, tmp_path, mode, expected_approvals, expected_denials):
    workspace = tmp_path / ".project"  # a dot above the workspace hides nothing
    workspace.mkdir()
    before = {"notes": "old", ".env": "key"}
    for name, content in before.items():
        (workspace / name).write_text(content)
    steps = {
        "read_file": call("read_file", path=str(workspace / "notes")),
        "list_files": call("list_files"),
        "write_file": call("write_file", path="written", content="w"),
        "edit_file": call("edit_file", path="notes", old_text="old", new_text="new"),
        "run_command": call("run_command", command="printf c >> ran"),
        ".env": call("read_file", path=".env"),
        ".profile": call("write_file", path=".profile", content="p"),
    }
    intent = script({"calls": list(steps.values())}, DONE)
    task_id = owner.create(intent, permission_mode=mode, host_id=owner.host_id, workspace=str(workspace))
    assert all(name in text for name, text in zip(expected_approvals, approve_all(owner, task_id), strict=True))
    results_by_step = dict(zip(steps, get_tool_results(owner, task_id), strict=True))
    assert [name for name, result in results_by_step.items() if "is refused" in result] == expected_denials
    assert results_by_step["read_file"] == "old" and (results_by_step[".env"] == "key") == (not expected_denials)
    after = before if expected_denials else before | {"notes": "new", "written": "w", "ran": "c", ".profile": "p"}
    assert {path.name: path.read_text() for path in workspace.iterdir()} == after


def test_the_local_host_never_shows_taskloom_data(stack, api):
    [result] = run_tool_calls(
        api, call("read_file", path=str(stack.home / "runtime.json")), host_id="local", workspace="/", **BYPASS
    )
    assert "taskloom's own data" in result


def test_an_attached_file_comes_back_byte_for_byte(owner):
    content = bytes(range(256)) * 10_000  # several frames
    (owner.home / "out").mkdir()
    (owner.home / "out/chart 1.png").write_bytes(content)
    task = owner.finish(call("attach_file", path="out/chart 1.png"), call("attach_file", path="missing"), DONE)
    assert task["artifacts"] == [{"name": "chart 1.png", "size": len(content)}]
    assert owner.get(f"/tasks/{task['id']}/artifacts/chart 1.png").content == content


@pytest.mark.parametrize("stop_cause", ["cancel", "runtime_limit"])
def test_the_end_of_a_task_stops_its_process_tree(owner, stop_cause):
    sleep = generate_sleep_command()
    limit = {"max_runtime_min": 2 / 60} if stop_cause == "runtime_limit" else {}
    task_id = owner.create(script(call("run_command", command=f"{sleep} & {sleep}")), **BYPASS, **limit)
    if not limit:
        until(lambda: count_processes(sleep) == 2)
        ok(owner.post(f"/tasks/{task_id}/cancel"))
    owner.reach(task_id, "failed" if limit else "cancelled")
    until(lambda: not count_processes(sleep))


def test_a_host_that_drops_mid_command_gives_an_unknown_outcome_and_no_second_run(stack, user, tmp_path):
    token = ok(user.post("/hosts", json={"name": "laptop"}))["token"]
    env = {"PATH": stack.env["PATH"], "HOME": str(tmp_path), "TASKLOOM_HOST_TOKEN": token}
    host, sleep = stack.spawn("host", "--url", user.url, env=env), generate_sleep_command()
    steps = call("run_command", command=f"echo once >> log; {sleep}"), call("read_file", path="log"), DONE
    task_id = user.create(script(*steps), host_id="laptop", **BYPASS)
    until(lambda: count_processes(sleep))
    host.kill()
    until(lambda: not count_processes(sleep))
    host = stack.spawn("host", "--url", user.url, env=env)
    user.reach(task_id, "completed")
    dropped, log = get_tool_results(user, task_id)
    assert "Outcome unknown" in dropped and log == "once\n"

    ok(stack.api.delete(f"/accounts/{user.account['id']}"))
    assert host.wait(60) != 0


def test_attachments_with_one_base_name_are_all_kept_and_the_same_path_replaces(owner, tmp_path):
    for directory in "ab":
        (tmp_path / directory).mkdir()
        (tmp_path / directory / "sales.csv").write_text(directory)
    steps = [call("attach_file", path=f"{directory}/sales.csv") for directory in "ab"]
    steps += [
        call("write_file", path="b/sales.csv", content="new"),
        call("attach_file", path=f"{tmp_path}/b/./sales.csv"),
    ]
    task = owner.finish(*steps, DONE, workspace=str(tmp_path), **BYPASS)
    names = [artifact["name"] for artifact in task["artifacts"]]
    contents = {name: owner.get(f"/tasks/{task['id']}/artifacts/{name}").text for name in names}
    assert contents == {"sales.csv": "a", "sales-2.csv": "new"}
    assert get_tool_results(owner, task["id"])[1] == "Attached sales-2.csv (1 bytes)."


def test_a_mask_is_not_written_over_a_secret_and_a_literal_one_is_writable(owner, tmp_path):
    ok(owner.put("/secrets/database", json={"value": "hunter22"}))
    (tmp_path / "config").write_text("# shown as [secret]\npassword: hunter22\nport: 1\n")
    (tmp_path / "manual").write_text("Masks look like [secret].\n")
    steps = (
        call("write_file", path="config", content="password: [secret]\nport: 2\n"),
        call("edit_file", path="config", old_text="[secret]\nport: 1", new_text="[secret]\nport: 2"),
        call("edit_file", path="config", old_text="port: 1", new_text="copy: [secret]"),
        call("edit_file", path="config", old_text="port: 1", new_text="port: 3"),
        call("edit_file", path="config", old_text="shown as [secret]", new_text="masked as [secret]"),
        call("write_file", path="manual", content="A mask is [secret], always [secret].\n"),
    )
    output = run_tool_calls(owner, *steps, workspace=str(tmp_path), **BYPASS)
    assert ["would destroy that value" in result for result in output] == [True] * 3 + [False] * 3
    assert (tmp_path / "config").read_text() == "# masked as [secret]\npassword: hunter22\nport: 3\n"
    assert (tmp_path / "manual").read_text() == "A mask is [secret], always [secret].\n"
    assert "written literally" in output[-1]


def test_a_shortened_result_is_not_written_back(owner, tmp_path):
    (tmp_path / "long").write_text(content := "0123456789\n" * 20_000)
    [output] = run_tool_calls(owner, call("read_file", path="long"), workspace=str(tmp_path))
    [marker] = [line for line in output.splitlines() if "read_output" in line]
    [result] = run_tool_calls(
        owner, call("write_file", path="long", content=f"0\n{marker}\n9"), workspace=str(tmp_path), **BYPASS
    )
    assert "omitted text" in result and (tmp_path / "long").read_text() == content


def test_a_retry_does_not_write_over_a_file_that_changed_since_the_failed_task_read_it(owner, tmp_path):
    (tmp_path / "notes").write_text("first")
    read, write = call("read_file", path="notes"), call("write_file", path="./notes", content="mine")
    task_id = owner.create(script(read, write, read, write, DONE), workspace=str(tmp_path), max_rounds=1, **BYPASS)
    owner.reach(task_id, "failed")
    (tmp_path / "notes").write_text("theirs")
    retry_id = ok(owner.post(f"/tasks/{task_id}/retry", json={"max_rounds": 9}))["id"]
    owner.reach(retry_id, "completed")
    _, refusal, current, written = get_tool_results(owner, retry_id)
    assert "has changed since this task read it" in refusal
    assert (current, written) == ("theirs", "Wrote 4 bytes to ./notes.")


def test_a_command_that_exits_with_an_error_is_a_failed_call(owner):
    task = owner.finish(
        call("run_command", command="echo no; exit 2"), call("run_command", command=":"), DONE, **BYPASS
    )
    calls_made = [(m["content"], m["is_error"]) for m in owner.history(task["id"]) if m["name"] == "run_command"]
    assert calls_made == [("no\n[exit code 2]", True), ("[exit code 0]", False)]
