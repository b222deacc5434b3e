"""schemathesis sends valid and invalid requests to every route of our OpenAPI spec, and none may get a 500.

`FUZZ_EXAMPLES=100 uv run pytest tests/test_openapi_fuzzing.py` searches for longer.
"""

import os

import requests
import schemathesis
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from schemathesis import GenerationMode
from support.common import DONE, call, generate_name, ok, script

EXAMPLES = int(os.environ.get("FUZZ_EXAMPLES", "4"))
seeded = settings(
    max_examples=EXAMPLES,
    derandomize=True,
    database=None,
    deadline=None,
    phases=[Phase.generate],
    suppress_health_check=list(HealthCheck),
)


def replace_remote_urls(value, url):
    """Every address becomes our own receiver's, so that no made-up host is looked up or called."""
    if isinstance(value, list):
        return [replace_remote_urls(item, url) for item in value]
    if not isinstance(value, dict):
        return value
    return {
        key: url if str(key).endswith("url") and isinstance(item, str) else replace_remote_urls(item, url)
        for key, item in value.items()
    }


def keep_one_fuzzed_key(body, which):
    """A body that is all noise is refused at its first key, and the code behind the others is never reached."""
    if not isinstance(body, dict) or not body:
        return body
    sound = {
        "intent": "Hello",
        "prompt": "Hello",
        "name": generate_name(),
        "rrule": "FREQ=YEARLY",
        "agent_id": "default",
    }
    fuzzed = list(body)[which % len(body)]
    return {key: sound[key] for key in body if key in sound} | {fuzzed: body[fuzzed]}


def create_resources(user):
    """So that requests get past 404."""
    daily = {"name": "daily", "prompt": "Hello", "rrule": "FREQ=YEARLY", "agent_id": "default"}
    return {
        "task_id": user.create(script(call("ask_user", question="Which?"), DONE)),
        "scheduled_task_id": ok(user.post("/scheduled-tasks", json=daily))["id"],
        "agent_id": ok(user.post("/agents", json={"name": generate_name()}))["id"],
        "stream_id": "default",
    }


def test_no_request_gets_a_server_error(stack, user, receiver):
    admin, ids, ended = stack.account("admin"), create_resources(user), user.finish(DONE)["id"]
    failures, reached = [], set()
    operations = [
        found.ok() for found in schemathesis.openapi.from_url(f"{user.url}/openapi.json").get_all_operations()
    ]

    def fuzz_operation(operation, session):
        # An admin could reach other tests' tasks.
        token = (admin if "/accounts" in operation.path else user).token
        # These last for as long as their task does.
        known = ids | {"task_id": ended} if operation.path.endswith(("/events", "/wait")) else ids

        @seeded
        @given(st.one_of(*(operation.as_strategy(generation_mode=mode) for mode in GenerationMode)), st.integers(0, 99))
        def send_request(case, choice):
            if choice % 4 != 3:
                case.body = keep_one_fuzzed_key(case.body, choice // 4)
                case.path_parameters |= {name: known[name] for name in known.keys() & case.path_parameters}
            case.body = replace_remote_urls(case.body, receiver.url)
            response = case.call(session=session, headers={"Authorization": f"Bearer {token}"}, timeout=120)
            if response.status_code < 300:
                reached.add(operation.label)
            elif response.status_code >= 500:
                failures.append(case.as_curl_command()[:600])

        send_request()

    with requests.Session() as session:
        session.trust_env = False
        for operation in sorted(operations, key=lambda each: each.path.endswith("cancel") or each.method == "delete"):
            fuzz_operation(operation, session)
    ok(admin.delete(f"/accounts/{user.account['id']}"))  # which ends whatever it has started
    assert not failures, "\n".join(failures)
    assert len(reached) > len(operations) / 3, "Too few routes got past their checks for this to show much."
