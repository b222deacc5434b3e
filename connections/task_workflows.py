"""Finding a task's workflow. Its id is `task-<id>`, unless a Temporal client started it directly under another.

Such an id may be used again for a later task or another workflow type, so the workflow's memo names its task.
"""

import json
import re
from datetime import timedelta

from temporalio.client import Client, WorkflowExecution, WorkflowExecutionDescription
from temporalio.service import RPCError, RPCStatusCode

from taskloom.domain.task import TaskRecord, get_workflow_id
from taskloom.domain.temporal_names import TASK_ID_PREFIX

_DEFAULT_ID = re.compile(TASK_ID_PREFIX + "[0-9a-f]{32}")


def get_task_id(execution: WorkflowExecution) -> str:
    """The id of the task that `execution` runs. For a workflow that runs none, it matches no task."""
    names = filter(_DEFAULT_ID.fullmatch, execution.raw_info.memo.fields)
    return next(names, execution.id).removeprefix(TASK_ID_PREFIX)


async def describe_workflow(
    client: Client, workflow_id: str, timeout: timedelta
) -> WorkflowExecutionDescription | None:
    """The newest run of `workflow_id`, or None if Temporal has none."""
    try:
        return await client.get_workflow_handle(workflow_id).describe(rpc_timeout=timeout)
    except RPCError as error:
        if error.status is not RPCStatusCode.NOT_FOUND:
            raise
        return None


async def list_run_ids(client: Client, task: TaskRecord, timeout: timedelta) -> set[str]:
    """The ids of the runs that hold the history of `task`. An empty id means the workflow's newest run."""
    has_default_id = task.workflow_id == get_workflow_id(task.id)
    if has_default_id and not task.cron_expr and task.rounds <= 100:  # it cannot have continued as new
        return {""}
    query = f"WorkflowId = {json.dumps(task.workflow_id, ensure_ascii=False)}"
    runs = [run async for run in client.list_workflows(query, rpc_timeout=timeout)]
    if newest := await describe_workflow(client, task.workflow_id, timeout):  # the listing lags
        runs.append(newest)
    return {run.run_id for run in runs if get_task_id(run) == task.id}
