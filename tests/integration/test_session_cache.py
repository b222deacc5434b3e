"""A worker's cached session belongs to one task, though a deleted task's id can be used again."""

import pytest
from support.common import DONE, script

from taskloom.agent.round_runner import RoundRunner
from taskloom.agent.session import RoundStoppedError


async def test_the_session_of_a_deleted_task_is_rejected_for_a_new_task_with_its_id(client):
    options = {"delay_seconds": 600, "idempotency_key": "session-cache", "model": "scripted"}
    runner = RoundRunner(client.backend, endpoint=None, registry=None, deps=None, user_code=None)
    deleted = await client.tasks.create(script(DONE), **options)
    session = await runner.create_session(deleted)
    assert (await runner.refresh_session(session)).entries == []
    await client.tasks.cancel(deleted.id)
    await client.tasks.delete(deleted.id)
    recreated = await client.tasks.create("another intent", **options)
    assert recreated.id == deleted.id
    with pytest.raises(RoundStoppedError):
        await runner.refresh_session(session)
    await client.tasks.cancel(recreated.id)
