"""The input of `AgentTask`: a stored task's record from taskloom, or a request for a task from any Temporal client."""

from temporalio import workflow
from temporalio.exceptions import ApplicationError

from taskloom.domain import limits, temporal_names
from taskloom.domain.errors import InvalidInput
from taskloom.domain.task import TaskRecord
from taskloom.workflows import stubs, web_ui
from taskloom.workflows.inputs import DirectStartInput
from taskloom.workflows.local_activities import execute_write
from taskloom.workflows.outcome import omit_stack_trace

_RECORD_KEYS = {"id", "workflow_id", "schema_version", "status_log"}


def parse_record(task_input: object) -> TaskRecord | None:
    """The record in `task_input`, or None if it is a request. A newer release may have added keys to a record."""
    if not (isinstance(task_input, dict) and task_input.keys() >= _RECORD_KEYS):
        return None
    try:
        return TaskRecord.model_validate(task_input, extra="ignore")
    except ValueError:
        return None


def check_record_owner(task: TaskRecord) -> None:
    """Fail a workflow that was given another's input, as by the Web UI's "Start Workflow Like This One"."""
    if task.workflow_id != workflow.info().workflow_id and workflow.patched(temporal_names.RECORD_OWNER_PATCH):
        message = f'The input is the record of task {task.id}, which has its own workflow. Send {{"intent": "..."}}.'
        raise _build_rejection(message)


async def create_task(request: object) -> TaskRecord:
    """Store the task that `request` describes as this workflow's. Raises ApplicationError if it is rejected."""
    info = workflow.info()
    try:
        if not isinstance(request, dict):
            raise InvalidInput('The input must be a JSON object, such as {"intent": "..."}.')
        if not info.workflow_id.isprintable():
            raise InvalidInput("The workflow id has a control character. Start it under another id.")
        start = DirectStartInput(request=limits.sanitize_json(request), original_run_id=info.original_execution_run_id)
    except InvalidInput as error:
        raise _build_rejection(error.message) from None
    created = await execute_write(stubs.create_task, start)
    web_ui.label_workflow(created.task, created.searchable)
    return created.task


def _build_rejection(message: str) -> BaseException:
    return omit_stack_trace(ApplicationError(message, type=InvalidInput.code, non_retryable=True))
