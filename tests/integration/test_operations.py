"""Secrets, rate limits, per-owner concurrency, probes and metrics."""

import httpx2
from prometheus_client.parser import text_string_to_metric_families
from support.common import DONE, call, generate_name, ok, say, script, until


async def test_a_secret_is_encrypted_and_masked_and_never_reaches_temporal(user, api, sql, client):
    value = generate_name()
    page = api.finish(call("lookup", key=value, size=40), say("{last}"))["result"]
    ok(user.put("/secrets/PAGE", json={"value": page + "\n"}))
    task = user.finish(call("lookup", key=value, size=40), say("{last}"))
    history = await client.backend.temporal.get_workflow_handle(task["workflow_id"]).fetch_history()
    assert task["result"] == "[secret]"
    assert not any(page.encode() in event.SerializeToString() for event in history.events)
    assert page not in str(sql("select * from taskloom.secrets"))
    assert ok(user.get("/secrets")) == {"secrets": [{"name": "PAGE"}]}
    assert api.delete("/secrets/PAGE").status_code == 404
    ok(user.delete("/secrets/PAGE"))
    assert user.put("/secrets/PIN", json={"value": "123"}).status_code == 400


def test_retry_after_throttles_every_caller_of_that_model(api, model):
    name, limited, other = generate_name("m"), script(DONE | {"fail": {"status": 429, "retry_after": 2}}), script(DONE)
    first = api.create(limited, model=name, title="Limited")
    until(lambda: api.task(first)["waiting_reason"])
    api.reach(api.create(other, model=name, title="Other"), "completed")
    assert model.requests(other)[0]["time"] - model.requests(limited)[0]["time"] >= 2


def test_one_owner_cannot_take_every_slot(new_stack, model):
    stack, intents = new_stack(max_concurrent_per_owner=1).up(), [script(DONE | {"hold": True}) for _ in "ab"]
    stack.api.reach(stack.api.create(intents[0]), "running")
    second = stack.api.create(intents[1], priority=9)
    stack.account().finish(DONE)
    assert stack.api.task(second)["status"] == "pending"
    model.release(intents[0])
    stack.api.reach(second, "running")
    model.release(intents[1])


def test_probes_and_metrics(api, user):
    api.finish(DONE, model="priced")
    assert [httpx2.get(f"{api.url}/{probe}", trust_env=False).status_code for probe in ("healthz", "readyz")] == [
        200
    ] * 2
    assert user.get(f"{api.url}/metrics").status_code == 403
    families = text_string_to_metric_families(api.get(f"{api.url}/metrics").text)
    values = {(sample.name, *sample.labels.values()): sample.value for family in families for sample in family.samples}
    assert values["taskloom_tasks", "completed"] >= 1 and values["taskloom_workers",] >= 1
    assert values["taskloom_cost_usd_total",] > 0
    assert ok(user.get("/usage")) == {"usage": []}
    assert any(row["model"] == "priced" and row["cost_usd"] for row in ok(api.get("/usage"))["usage"])
