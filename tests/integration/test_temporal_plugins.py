"""The `temporal_plugins` setting, `temporal_client` and `worker_options`."""

import pytest
from support import codec_plugin
from support.common import DONE, call, generate_name, ok, say, script, until
from support.temporal_workflows import get_failure
from support.user_workflows import WORKFLOWS
from temporalio import worker as sdk
from temporalio.api.workflowservice.v1 import QueryWorkflowRequest
from temporalio.client import Client as Temporal
from temporalio.common import VersioningBehavior

from taskloom.client import Client, TaskloomError
from taskloom.settings import Settings
from taskloom.worker import TaskloomPlugin, Worker

PLUGINS = f"{codec_plugin.__file__}:create_plugins"
ASK = call("ask_user", question="private question")


async def read_raw_workflow(temporal, workflow_id):
    """What a client with no codec sees of a workflow: its history, memo, summaries and search attributes."""
    handle = temporal.get_workflow_handle(workflow_id)
    messages = [*(await handle.fetch_history()).events, (await handle.describe()).raw_description]
    return b"".join(message.SerializeToString() for message in messages)


def build_details_query(workflow_id):
    """The query with which the Web UI reads a workflow's current details."""
    execution, query = {"workflow_id": workflow_id}, {"query_type": "__temporal_workflow_metadata"}
    return QueryWorkflowRequest(namespace="default", execution=execution, query=query)


async def test_with_a_codec_temporal_holds_no_readable_text(stack, api, queue):
    queue.start_worker(temporal_plugins=PLUGINS, temporal_start_account="local")
    plain = await Temporal.connect(stack.runtime.temporal_address)
    temporal = await Temporal.connect(stack.runtime.temporal_address, plugins=[codec_plugin.create_codec_plugin()])
    fail = script(call("fail_task", reason="private reason"))
    client = await stack.connect(task_queue=queue.name, temporal_plugins=[PLUGINS])
    user_queue = generate_name()
    async with (
        client,
        sdk.Worker(temporal, task_queue=user_queue, workflows=WORKFLOWS, plugins=[TaskloomPlugin(client)]),
    ):
        asking = await client.tasks.create(script(ASK, say("private result")), title="private title")
        await client.tasks.wait(asking.id)
        handle = temporal.get_workflow_handle(asking.workflow_id)
        assert (await handle.query("record"))["question"]["text"] == "private question"
        await handle.execute_update("reply", "private answer")
        assert (await handle.result())["result"] == "private result"

        direct = await temporal.start_workflow("AgentTask", {"intent": fail}, id=generate_name(), task_queue=queue.name)
        assert "private reason" in (await get_failure(direct)).message
        invalid_input = {"intent": "x", "timezone": "private"}
        invalid = await temporal.start_workflow("AgentTask", invalid_input, id=generate_name(), task_queue=queue.name)
        await get_failure(invalid)
        caller = await temporal.start_workflow("RunTask", args=[fail, {}], id=user_queue, task_queue=user_queue)
        called_id = (await get_failure(caller)).details[0]["task_id"]

        cancelled = await client.tasks.create(script(ASK, DONE))
        await client.tasks.cancel(cancelled.id, reason="private cancellation")
        await get_failure(temporal.get_workflow_handle(cancelled.workflow_id))

        waits = script(call("sleep", seconds=1), call("wait_for_event", name="private.event"), DONE)
        waiting = await client.tasks.create(waits, metadata={"note": "private metadata"})
        until(lambda: (api.task(waiting.id)["wait_condition"] or {}).get("kind") == "event")
        details = await plain.workflow_service.query_workflow(build_details_query(waiting.workflow_id))
        assert codec_plugin.ENCODING in details.SerializeToString() and b"private" not in details.SerializeToString()
        await client.tasks.cancel(waiting.id)
        await get_failure(temporal.get_workflow_handle(waiting.workflow_id))

        fields = {"name": "private name", "prompt": fail, "rrule": "FREQ=YEARLY", "execution_target": "none"}
        schedule = await client.schedules.create(agent_id="default", **fields)
        await client.schedules.run(schedule.id)
        path = f"/scheduled-tasks/{schedule.id}"
        [run] = until(lambda: [run for run in ok(api.get(f"{path}/runs"))["runs"] if run["finished_at"]])
        described = await plain.get_schedule_handle(f"scheduled-task-{schedule.id}").describe()
        ok(api.delete(path))

    workflow_ids = [asking.workflow_id, direct.id, invalid.id, caller.id, f"task-{called_id}", cancelled.workflow_id]
    workflow_ids += [f"scheduled-run-{schedule.id}-{run['id']}", f"task-{run['conversation_id']}", waiting.workflow_id]
    stored = [await read_raw_workflow(plain, workflow_id) for workflow_id in workflow_ids]
    assert b"plugin-worker" in stored[0]
    for raw in [*stored, described.raw_description.SerializeToString()]:
        assert codec_plugin.ENCODING in raw and b"private" not in raw


@pytest.mark.usefixtures("no_second_reconciliation")
async def test_a_given_client_keeps_its_codec_and_a_worker_takes_options(stack):
    plugins, queue = [codec_plugin.create_codec_plugin()], generate_name()
    temporal = await Temporal.connect(stack.runtime.temporal_address, identity="orders", plugins=plugins)
    settings = stack.settings.model_copy(update={"task_queue": queue})
    options = {
        "identity": "orders-worker",
        "tuner": sdk.WorkerTuner.create_fixed(workflow_slots=5, activity_slots=5),
        "deployment_config": sdk.WorkerDeploymentConfig(
            sdk.WorkerDeploymentVersion(queue, "build-17"), False, VersioningBehavior.UNSPECIFIED
        ),
    }
    worker = Worker(settings=settings, temporal_client=temporal, worker_options=options)
    async with worker, await Client.connect(settings=settings, temporal_client=temporal) as client:
        task = await client.tasks.create(script(say("private result")))
        assert (await temporal.get_workflow_handle(task.workflow_id).result())["result"] == "private result"
    raw = await read_raw_workflow(await Temporal.connect(stack.runtime.temporal_address), task.workflow_id)
    assert b"orders-worker" in raw and b"build-17" in raw and b"private" not in raw


@pytest.mark.parametrize("name", ["task_queue", "workflows", "identiy"])
def test_an_unusable_worker_option_is_named(stack, name):
    with pytest.raises(TaskloomError, match=f"worker_options .*{name}"):
        Worker(settings=stack.settings, worker_options={name: "x"})


@pytest.mark.parametrize(
    ("reference", "expected"),
    [
        ("missing.py:create", "FileNotFoundError"),
        ("missing_module:create", "No module named"),
        (f"{codec_plugin.__file__}:create", "no attribute 'create'"),
        (f"{codec_plugin.__file__}:Base85Codec", "returned Base85Codec, which is not a Temporal plugin"),
    ],
)
async def test_a_plugin_that_does_not_load_stops_the_process(stack, reference, expected):
    with pytest.raises(TaskloomError, match=expected):
        await stack.connect(temporal_plugins=[reference])


def test_a_plugins_file_is_found_in_the_home_from_any_directory(tmp_path):
    (tmp_path / "codec.py").touch()
    (tmp_path / "config.toml").write_text('temporal_plugins = [" codec.py : create", "team.codec:create"]')
    assert Settings.load(home=tmp_path).temporal_plugins == [f"{tmp_path}/codec.py:create", "team.codec:create"]
    with pytest.raises(TaskloomError, match="module_or_file:factory"):
        Settings.load(home=tmp_path, temporal_plugins="codec.py")
