"""Acting on workflows as a Temporal client."""

import uuid

import pytest
from temporalio.api.common.v1 import WorkflowExecution
from temporalio.api.enums.v1 import EventType
from temporalio.api.workflowservice.v1 import ResetWorkflowExecutionRequest
from temporalio.client import WorkflowFailureError


def get_handle(client, task):
    return client.backend.temporal.get_workflow_handle(task["workflow_id"])


async def get_failure(handle):
    """The cause with which the workflow fails or is cancelled."""
    with pytest.raises(WorkflowFailureError) as failure:
        await handle.result()
    return failure.value.cause


async def reset_workflow(temporal, workflow_id, task_index=0):
    """Reset the newest run to before its completed workflow task with that index."""
    history = await temporal.get_workflow_handle(workflow_id).fetch_history()
    completed = [event for event in history.events if event.event_type == EventType.EVENT_TYPE_WORKFLOW_TASK_COMPLETED]
    request = ResetWorkflowExecutionRequest(
        namespace=temporal.namespace,
        workflow_execution=WorkflowExecution(workflow_id=workflow_id),
        workflow_task_finish_event_id=completed[task_index].event_id,
        request_id=str(uuid.uuid4()),
    )
    await temporal.workflow_service.reset_workflow_execution(request)
