"""Every route and planner tool, called on one user's resources by a guest, another user, an admin and the owner."""

import json
import re
from functools import cached_property

import pytest
from support.common import DONE, call, generate_name, ok, script, until
from support.webhooks import Hook

from taskloom.client.connection import Client, get_service_classes
from taskloom.client.planner import get_planner_tools
from taskloom.client.service import ROUTES
from taskloom.domain.errors import TaskloomError

# The outcomes for a guest, another user, an admin and the owner.
# `visible` and `hidden` are successes, with and without the owner's resources in the response.
ANYONE = "ok ok ok ok"
USERS = "403 ok ok ok"
ADMINS = "403 403 ok 403"
OWNER_READS = "404 404 404 visible"
OWNER_LISTS = "hidden hidden hidden visible"
OWNER_CHANGES = "403 404 404 ok"
ADMIN_READS_TOO = "404 404 visible visible"
ADMIN_CHANGES_TOO = "403 404 ok ok"
ADMIN_READ_ONLY = "403 404 403 ok"

RULE = {"name": "<marker>", "prompt": "x", "rrule": "FREQ=YEARLY", "agent_id": "default", "execution_target": "none"}
TEXT = {"text": "x"}

# In the path or the arguments, <name> is that attribute of the owner's Resources.
CALLS = [
    ("POST /tasks", {"intent": "x", "level": "instant"}, USERS),
    ("POST /tasks/validate", {"intent": "x"}, USERS),
    ("GET /tasks", {"group": "<group>"}, "hidden hidden visible visible"),
    ("GET /tasks/counts", {}, ANYONE),
    ("GET /tasks/ended", {"group": "<group>"}, OWNER_LISTS),
    ("POST /tasks/cancel", {"group": "<group>"}, USERS),
    ("GET /inbox", {}, OWNER_LISTS),
    ("GET /tasks/<asking>", {}, ADMIN_READS_TOO),
    ("GET /tasks/<asking>/wait", {}, ADMIN_READS_TOO),
    ("GET /tasks/<asking>/history", {}, ADMIN_READS_TOO),
    ("GET /tasks/<ended>/events", {}, ADMIN_READS_TOO),
    ("GET /tasks/<ended>/artifacts/<file>", {}, ADMIN_READS_TOO),
    ("GET /tasks/<ended>/files/<upload>", {}, ADMIN_READS_TOO),
    ("GET /tasks/export", {"group": "<group>"}, OWNER_READS),
    ("GET /tasks/<ended>/diff", {}, "404 404 403 409"),  # the task is not isolated
    ("POST /tasks/<ended>/apply", {}, "403 404 403 409"),
    ("PATCH /tasks/<asking>", {"priority": 1}, ADMIN_READ_ONLY),
    ("POST /tasks/<asking>/reply", TEXT, ADMIN_READ_ONLY),
    ("POST /tasks/<asking>/inject", TEXT, ADMIN_CHANGES_TOO),
    ("POST /tasks/<asking>/subscribe", {"subscriber": "x"}, ADMIN_READ_ONLY),
    ("POST /subscriptions/claim", {"subscriber": "x"}, USERS),
    ("POST /tasks/<asking>/pause", {}, ADMIN_READ_ONLY),
    ("POST /tasks/<paused>/resume", {}, ADMIN_READ_ONLY),
    ("POST /tasks/<paused>/cancel", {}, ADMIN_CHANGES_TOO),
    ("POST /tasks/<ended>/retry", {}, ADMIN_READ_ONLY),
    ("POST /tasks/<ended>/follow-up", TEXT, ADMIN_READ_ONLY),
    ("DELETE /tasks/<ended>", {}, ADMIN_READ_ONLY),
    ("POST /scheduled-tasks", RULE | {"name": "new"}, USERS),
    ("POST /scheduled-tasks/preview", {"rrule": "FREQ=DAILY"}, ANYONE),
    ("POST /scheduled-tasks/convert-rule", {"cron": "@daily"}, ANYONE),
    ("PUT /scheduled-tasks/default-timezone", {"timezone": "UTC"}, USERS),
    ("GET /scheduled-tasks", {}, OWNER_LISTS),
    ("GET /scheduled-runs", {}, ANYONE),
    ("GET /scheduled-tasks/<schedule>", {}, OWNER_READS),
    ("GET /scheduled-tasks/<schedule>/upcoming", {}, "404 404 404 ok"),
    ("GET /scheduled-tasks/<schedule>/runs", {}, "404 404 404 ok"),
    ("GET /scheduled-tasks/<schedule>/run-stats", {}, "404 404 404 ok"),
    ("POST /scheduled-tasks/<schedule>/clone", {}, OWNER_CHANGES),
    ("PATCH /scheduled-tasks/<schedule>", {"state": "paused"}, OWNER_CHANGES),
    ("POST /scheduled-tasks/<schedule>/run", {}, OWNER_CHANGES),
    ("DELETE /scheduled-tasks/<schedule>", {}, OWNER_CHANGES),
    ("POST /triggers", {"name": "new", "prompt": "x"}, USERS),
    ("GET /triggers", {}, OWNER_LISTS),
    ("GET /triggers/<trigger>", {}, OWNER_READS),
    ("GET /triggers/<trigger>/deliveries", {}, "404 404 404 ok"),
    ("GET /triggers/<trigger>/deliveries/<delivery>", {}, OWNER_READS),
    ("PATCH /triggers/<trigger>", {"state": "paused"}, OWNER_CHANGES),
    ("DELETE /triggers/<trigger>", {}, OWNER_CHANGES),
    ("POST /events", {"name": "deployed"}, USERS),
    ("GET /streams", {}, OWNER_LISTS),
    ("PUT /streams/<stream>", {}, OWNER_CHANGES),
    ("GET /streams/<stream>/messages", {}, OWNER_READS),
    ("POST /streams/<stream>/messages", {"text": "/task help"}, OWNER_CHANGES),
    ("GET /me", {}, ANYONE),
    ("POST /accounts", {"name": "<new>"}, ADMINS),
    ("GET /accounts", {}, ADMINS),
    ("GET /accounts/<account>", {}, ADMINS),
    ("PATCH /accounts/<account>", {"timezone": "UTC"}, ADMINS),
    ("POST /accounts/<account>/token", {}, ADMINS),
    ("DELETE /accounts/<account>", {}, ADMINS),
    ("POST /agents", {"name": "<new>"}, USERS),
    ("GET /agents", {}, OWNER_LISTS),
    ("GET /agents/<agent>", {}, OWNER_READS),
    ("PUT /agents/<agent>", {"instructions": "x"}, OWNER_CHANGES),
    ("DELETE /agents/<agent>", {}, OWNER_CHANGES),
    ("POST /hosts", {"name": "<new>"}, USERS),
    ("GET /hosts", {}, OWNER_LISTS),
    ("GET /hosts/<host>", {}, OWNER_READS),
    ("DELETE /hosts/<host>", {}, OWNER_CHANGES),
    ("PUT /secrets/<new>", {"value": "long enough to mask"}, USERS),
    ("GET /secrets", {}, OWNER_LISTS),
    ("DELETE /secrets/<secret>", {}, OWNER_CHANGES),
    ("GET /system", {}, ADMINS),
    ("GET /usage", {}, "hidden hidden visible visible"),
]
TOOL_CALLS = [
    ("subagent_create", {"intent": "x", "level": "instant"}, USERS),
    ("subagent_list", {}, OWNER_LISTS),
    ("subagent_status", {"task_id": "<asking>"}, ADMIN_READS_TOO),
    ("subagent_history", {"task_id": "<asking>"}, ADMIN_READS_TOO),
    ("subagent_modify", {"task_id": "<asking>", "instruction": "x"}, ADMIN_CHANGES_TOO),
    ("subagent_modify", {"task_id": "<asking>", "priority": 2}, ADMIN_READ_ONLY),
    ("subagent_cancel", {"task_id": "<paused>"}, ADMIN_CHANGES_TOO),
    ("task_reply", {"task_id": "<asking>", "text": "x"}, ADMIN_READ_ONLY),
    ("sys_agent_list", {}, OWNER_LISTS),
    ("sys_agent_get", {"agent_id": "<agent>"}, OWNER_READS),
    ("sys_scheduled_task_create", RULE | {"name": "new"}, USERS),
    ("sys_scheduled_task_list", {}, OWNER_LISTS),
    ("sys_scheduled_task_update", {"scheduled_task_id": "<schedule>", "state": "paused"}, OWNER_CHANGES),
    ("sys_scheduled_task_delete", {"scheduled_task_id": "<schedule>"}, OWNER_CHANGES),
]


class Resources:
    """One user's resources, each created on first use. All contain the user's name as a marker."""

    def __init__(self, stack, sql):
        self.stack, self.sql, self.api = stack, sql, stack.account()
        self.marker, self.group, self.file = self.api.account["name"], generate_name(), "report.txt"

    def expand_placeholders(self, value):
        return json.loads(re.sub(r"<(\w+)>", lambda name: getattr(self, name[1]), json.dumps(value)))

    def create_all(self):
        self.expand_placeholders("<asking> <ended> <schedule> <trigger> <agent> <host> <secret> <stream>")

    def discard_consumed(self, request):
        for name in re.findall(r"<(\w+)>", json.dumps(request)):
            if isinstance(getattr(Resources, name, None), cached_property):
                self.__dict__.pop(name, None)

    @property
    def new(self):
        return generate_name()

    @cached_property
    def trigger(self):
        self.hook = Hook(self.api, name=self.marker, prompt="x", filter="`false`")
        return self.hook.id

    @property
    def delivery(self):
        return self.hook.deliver({"text": self.marker})["id"]

    @cached_property
    def asking(self):
        task_id = self.api.create(script(call("ask_user", question=self.marker), DONE), title=self.marker)
        return self.api.reach(task_id, "waiting_input")["id"]

    @cached_property
    def paused(self):
        task_id = self.api.create("x", title=self.marker, delay_seconds=3600)
        ok(self.api.post(f"/tasks/{task_id}/pause"))
        return self.api.reach(task_id, "paused")["id"]

    @cached_property
    def ended(self):
        intent = script(call("fail_task", reason=self.marker))
        self.upload = ok(self.api.put("/files?name=input.txt", content=self.marker))["id"]
        task_id = self.api.create(intent, title=self.marker, group=self.group, files=[self.upload])
        self.api.reach(task_id, "failed")
        self.sql("select taskloom.put_blob($1, 'artifact', $2, $3)", task_id, self.file, self.marker.encode())
        return task_id

    @cached_property
    def schedule(self):
        return ok(self.api.post("/scheduled-tasks", json=self.expand_placeholders(RULE)))["id"]

    @cached_property
    def stream(self):
        self.api.create(self.marker, level="instant", stream_id="room")
        until(lambda: self.api.messages("room"))
        return f"{self.marker}:room"

    @cached_property
    def account(self):
        return self.stack.account().account["id"]

    @cached_property
    def agent(self):
        return ok(self.api.post("/agents", json={"name": generate_name(self.marker)}))["id"]

    @cached_property
    def host(self):
        return ok(self.api.post("/hosts", json={"name": generate_name(self.marker)}))["id"]

    @cached_property
    def secret(self):
        return ok(self.api.put(f"/secrets/{generate_name(self.marker)}", json={"value": "long enough to mask"}))["name"]


@pytest.fixture(scope="module")
def resources(stack, sql):
    return Resources(stack, sql)


@pytest.fixture(scope="module")
def callers(stack, resources):
    return [stack.account("guest"), stack.account(), stack.account("admin"), resources.api]


def classify_response(status, text, marker, expected):
    if status >= 300:
        return str(status)
    return "ok" if expected == "ok" else "visible" if marker in text else "hidden"


def test_every_route_and_tool_has_a_case():
    get_service_classes()  # importing a service registers its routes
    routes = {re.sub(r"{\w+}", "*", f"{route.method} {route.path}") for route in ROUTES.values()}
    assert {re.sub(r"<\w+>", "*", route) for route, *_ in CALLS} == routes | {"GET /tasks/*/events"}
    assert {name for name, *_ in TOOL_CALLS} == set(get_planner_tools())


@pytest.mark.parametrize(("route", "arguments", "expected"), CALLS, ids=[route for route, *_ in CALLS])
def test_route(resources, callers, route, arguments, expected):
    if "hidden" in expected:
        resources.create_all()

    def send_request(api, **options):
        method, path = resources.expand_placeholders(route).split()
        location = "params" if method in ("GET", "DELETE") else "json"
        response = api.request(method, path, **{location: resources.expand_placeholders(arguments)}, **options)
        if response.is_success and method != "GET":
            resources.discard_consumed(route)
        return response

    assert send_request(resources.api, headers={"Authorization": "Bearer wrong"}).status_code == 401
    responses = [send_request(api) for api in callers]
    outcomes = [
        classify_response(a.status_code, a.text, resources.marker, e)
        for a, e in zip(responses, expected.split(), strict=True)
    ]
    assert " ".join(outcomes) == expected


@pytest.mark.parametrize(("name", "arguments", "expected"), TOOL_CALLS, ids=[name for name, *_ in TOOL_CALLS])
async def test_tool(client, resources, callers, name, arguments, expected):
    if "hidden" in expected:
        resources.create_all()
    outcomes = []
    for api, expected_outcome in zip(callers, expected.split(), strict=True):
        planner = (await Client.authenticate(client.backend, api.token, "mcp")).planner
        try:
            outcomes.append(
                classify_response(
                    200,
                    await planner.call(name, resources.expand_placeholders(arguments)),
                    resources.marker,
                    expected_outcome,
                )
            )
        except TaskloomError as error:
            outcomes.append(str(error.status))
        else:
            resources.discard_consumed(None if get_planner_tools()[name].read_only else arguments)
    assert " ".join(outcomes) == expected


def test_no_tool_exposes_another_users_resources(stack, resources):
    tool_calls = [
        call(name, **resources.expand_placeholders(arguments))
        for name, arguments, _ in TOOL_CALLS
        if "<" in str(arguments) or not arguments
    ]
    resources.create_all()
    other_user = stack.account()
    history = other_user.history(other_user.finish({"calls": tool_calls}, DONE)["id"])
    assert sum(message["role"] == "tool" for message in history) == len(tool_calls)
    assert resources.marker not in json.dumps(history)
    assert [resources.api.task(id)["status"] for id in (resources.asking, resources.paused)] == [
        "waiting_input",
        "paused",
    ]
    assert ok(resources.api.get(f"/scheduled-tasks/{resources.schedule}"))["state"] == "active"


def test_tokens_are_hashed_and_a_reused_account_name_inherits_nothing(stack, api, sql):
    old = Resources(stack, sql)
    old.create_all()
    assert old.api.token not in str(sql("select accounts::text, token_hash from taskloom.accounts"))
    ok(api.delete(f"/accounts/{old.api.account['id']}"))
    assert old.api.get("/tasks").status_code == 401
    api.reach(old.asking, "cancelled")
    successor = stack.account(name=old.marker)
    for kind in ("tasks", "scheduled-tasks", "streams", "hosts", "secrets"):
        assert ok(successor.get(f"/{kind}"))[kind.replace("-", "_")] == []
    assert successor.get(f"/agents/{old.agent}").status_code == 404
