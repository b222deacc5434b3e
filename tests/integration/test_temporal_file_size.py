"""The embedded Temporal's SQLite file releases the pages of deleted histories."""

import asyncio
import sqlite3
from contextlib import closing

from support.common import until
from temporalio.api.common.v1 import WorkflowExecution
from temporalio.api.workflowservice.v1 import DeleteWorkflowExecutionRequest
from temporalio.client import Client

from taskloom.embedded.servers import run_servers

INPUT_BYTES = 400_000


def get_size_after_checkpoint(path):
    """SQLite truncates the file at a checkpoint, which Temporal would only reach after thousands of pages."""
    with closing(sqlite3.connect(path)) as connection:
        connection.execute("pragma wal_checkpoint(PASSIVE)")
    return path.stat().st_size


async def test_the_database_of_an_earlier_release_shrinks_while_temporal_runs(tmp_path):
    path = tmp_path / "temporal/temporal.db"
    async with run_servers(tmp_path, with_postgres=False) as servers:
        client = await Client.connect(servers.temporal_address)
        handle = await client.start_workflow("Large", "x" * INPUT_BYTES, id="large", task_queue="unpolled")
        await handle.terminate()
    with closing(sqlite3.connect(path, autocommit=True)) as connection:
        assert connection.execute("pragma auto_vacuum").fetchall() == [(1,)]
        connection.executescript("pragma auto_vacuum=NONE; vacuum")  # as earlier releases created it
        assert connection.execute("pragma auto_vacuum").fetchall() == [(0,)]

    async with run_servers(tmp_path, with_postgres=False) as servers:
        client = await Client.connect(servers.temporal_address)
        history = await client.get_workflow_handle("large").fetch_history()
        assert history.events[0].ByteSize() > INPUT_BYTES
        size = get_size_after_checkpoint(path)
        run = WorkflowExecution(workflow_id="large", run_id=handle.result_run_id)
        await client.workflow_service.delete_workflow_execution(
            DeleteWorkflowExecutionRequest(namespace=client.namespace, workflow_execution=run)
        )
        await asyncio.to_thread(until, lambda: get_size_after_checkpoint(path) < size - INPUT_BYTES / 2, 90)
