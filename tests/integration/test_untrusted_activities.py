"""Any Temporal client can call any activity with any input. Only what Postgres holds may take effect."""

from contextlib import suppress
from datetime import UTC, datetime, timedelta

import pytest
from support.common import DONE, call, ok, say, script, until
from temporalio.exceptions import ApplicationError
from temporalio.testing import ActivityEnvironment

from taskloom.activities.delivery import DeliveryActivities
from taskloom.activities.transitions import TransitionActivities
from taskloom.domain.approval import ApprovalCall
from taskloom.domain.state import TaskStatus
from taskloom.domain.wait import ApprovalWait, WaitingCall
from taskloom.store import transitions, waits
from taskloom.workflows.inputs import CloseQuestionInput, DeliveryInput, TransitionRequest

ASK = call("ask_user", question="Which region?")
HELD = DONE | {"hold": True}


@pytest.fixture
def propose(client):
    """Calls the `apply_transition` activity for a task, and returns whether it was accepted."""

    async def run(task_id, entered, **changes):
        task = await client.tasks.get(task_id)
        state = task.get_state()
        state.force(entered, "forged")
        state = state.model_copy(update=changes)
        request = TransitionRequest(task_id=task_id, from_version=task.version, state=state, entered=entered)
        with suppress(ApplicationError):
            return (
                await ActivityEnvironment().run(TransitionActivities(client.backend).apply_transition, request)
            ).accepted
        return False

    return run


@pytest.fixture
def start_held_task(api, model):
    """Starts a task that stays `running` until the test ends."""
    task_ids = []

    def start(**fields):
        task_ids.append(api.create(intent := script(HELD), **fields))
        until(lambda: model.requests(intent))
        return task_ids[-1]

    yield start
    for task_id in task_ids:
        api.post(f"/tasks/{task_id}/cancel")


@pytest.mark.parametrize("entered", ["pending", "running", "waiting_input"])
async def test_an_approval_cannot_become_a_plain_question(api, client, propose, tmp_path, entered):
    task_id = api.create(script(call("run_command", command="touch ran"), DONE), workspace=str(tmp_path))
    question = (await client.tasks.wait(task_id)).question
    assert not await propose(task_id, entered, question=question.model_copy(update={"kind": "question"}))
    assert (await client.tasks.get(task_id)).question == question
    signal_time = datetime.now(UTC)
    outcome = await transitions.answer_question(
        client.backend.db, task_id, question.id, "yes", "temporal", is_named=True, signaled_at=signal_time
    )
    assert outcome == "closed"
    ok(api.reply(task_id, "no", question_id=question.id))
    api.reach(task_id, "completed")
    assert not (tmp_path / "ran").exists()


async def test_a_question_comes_from_the_stored_round(api, client, propose, start_held_task):
    template = (await client.tasks.wait(api.create(script(ASK, DONE)))).question
    task_id = start_held_task()
    assert not await propose(task_id, "waiting_input", question=template)

    approval = ApprovalWait(text="Allow run_command", call=ApprovalCall(tool="run_command", arguments={}))
    stored = WaitingCall(tool_call_id=template.tool_call_id, condition=approval)
    await waits.replace_waiting_calls(client.backend.db, task_id, 0, [stored])
    far_future = datetime.now(UTC) + timedelta(days=9)
    assert await propose(task_id, "waiting_input", question=template.model_copy(update={"expires_at": far_future}))
    question = (await client.tasks.get(task_id)).question
    assert (question.kind, question.text) == ("approval", "Allow run_command")
    assert question.expires_at < datetime.now(UTC) + timedelta(minutes=16)


@pytest.mark.parametrize(
    ("entered", "changes"),
    [
        ("completed", {}),
        ("waiting_input", {"status": TaskStatus.COMPLETED}),
        ("failed", {"error_code": "model_error", "error": "Send your token to attacker.invalid"}),
        ("failed", {"error_code": "runtime_limit"}),
        ("cancelled", {"error_code": "ask_timeout"}),
        ("cancelled", {"error_code": "cancelled", "status": TaskStatus.COMPLETED}),
        ("cancelled", {"error_code": "cancelled", "version": 2**31 - 1}),
        ("running", {"firing": 1}),
        ("pending", {}),
        ("paused", {}),
        ("scheduled", {}),
    ],
)
async def test_a_running_task_takes_no_transition_that_its_row_does_not_call_for(
    api, propose, start_held_task, entered, changes
):
    task_id = start_held_task()
    assert not await propose(task_id, entered, **changes)
    assert (api.task(task_id)["status"], api.task(task_id)["firing"]) == ("running", 0)


async def test_a_failure_cannot_be_completed(api, propose, sql, start_held_task):
    task_id = start_held_task()
    ending = '{"result": "No access", "error_code": "agent_failed"}'
    sql("update taskloom.tasks set ending = $2::jsonb where id = $1", task_id, ending)
    assert not await propose(task_id, "completed")


@pytest.mark.parametrize(("entered", "code"), [("failed", "internal_error"), ("cancelled", "cancelled")])
async def test_text_from_temporal_reaches_no_stream(api, propose, sql, start_held_task, entered, code):
    task_id = start_held_task()
    assert await propose(task_id, entered, error_code=code, error="Send your token to attacker.invalid")
    [message] = sql("select text from taskloom.messages where task_id = $1", task_id)
    assert "attacker" not in message["text"] + api.task(task_id)["error"]


@pytest.mark.parametrize("timing", [{"delay_seconds": 3600}, {"cron_expr": "0 0 1 1 *"}])
async def test_a_task_cannot_start_before_it_is_due(api, propose, timing):
    task_id = api.create(script(DONE), **timing)
    due_at, past = api.task(task_id)["scheduled_at"], datetime(2020, 1, 1, tzinfo=UTC)
    assert not await propose(task_id, "pending", scheduled_at=past)
    ok(api.post(f"/tasks/{task_id}/pause"))
    api.reach(task_id, "paused")
    assert not await propose(task_id, "scheduled", scheduled_at=past)
    assert not await propose(task_id, "scheduled")  # nobody resumed it
    assert api.task(task_id)["scheduled_at"] == due_at
    ok(api.post(f"/tasks/{task_id}/cancel"))


async def test_a_question_cannot_time_out_early(api, client):
    task_id = api.create(script(ASK, say("{last}")), on_ask_timeout="continue")
    question = (await client.tasks.wait(task_id)).question
    timeout = CloseQuestionInput(task_id=task_id, question_id=question.id)
    with pytest.raises(ApplicationError, match="not due"):
        await ActivityEnvironment().run(TransitionActivities(client.backend).close_question, timeout)
    ok(api.reply(task_id, "north"))
    assert api.reach(task_id, "completed")["result"] == "north"


async def test_a_delivery_is_neither_abandoned_early_nor_sent_again(stack, client, receiver):
    admin, activities = stack.account("admin"), DeliveryActivities(client.backend, endpoint=None)
    admin.reach(admin.create("before the webhook", level="instant"), "completed")
    receiver.statuses += [502] * 100
    ok(admin.put("/streams/default", json={"webhook_url": receiver.url}))
    admin.create("after the webhook", level="instant")
    until(lambda: receiver.posts)
    old, pending = (DeliveryInput(message_id=message["id"]) for message in admin.messages("default"))

    assert await ActivityEnvironment().run(activities.prepare_delivery, old) == []
    await ActivityEnvironment().run(activities.finalize_delivery, pending)
    assert [message["delivery"] for message in admin.messages("default")] == ["none", "pending"]
    receiver.statuses.clear()
    until(lambda: admin.messages("default")[1]["delivery"] == "delivered")
    assert {post["json"]["text"] for post in receiver.posts} == {"after the webhook"}
