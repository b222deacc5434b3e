"""A Worker inside a user's test."""

from support.common import MODEL_KEY, call, generate_name, say, script

from taskloom.agent import tool
from taskloom.testing import ScriptedModel
from taskloom.worker import Worker


@tool
def count_bolts() -> int:
    """The number of bolts in stock."""
    return 12


async def test_a_worker_with_the_stacks_settings_ignores_the_developers_endpoint(
    stack, model, monkeypatch, no_second_reconciliation
):
    task_queue, intent = generate_name(), script(call("count_bolts"), say("{last} bolts"))
    with ScriptedModel() as developer_model:
        monkeypatch.setenv("OPENAI_BASE_URL", developer_model.base_url)
        monkeypatch.setenv("OPENAI_API_KEY", "sk-developer")
        settings = stack.settings.model_copy(update={"task_queue": task_queue, "tools": []})
        async with Worker(tools=[count_bolts], settings=settings), await stack.connect(task_queue=task_queue) as client:
            task = await client.tasks.wait((await client.tasks.create(intent)).id, timeout=60)
        assert not developer_model.requests(intent)
    assert task.result == "12 bolts"
    assert len(model.requests(intent)) == 2 and settings.get_model_api_key() == MODEL_KEY
