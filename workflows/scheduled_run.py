"""`ScheduledRun`: one run of a scheduled task. It lasts until its task ends, so the overlap policy covers the task."""

from contextlib import suppress
from datetime import timedelta

from pydantic import ValidationError
from temporalio import workflow
from temporalio.common import RetryPolicy, SearchAttributeKey
from temporalio.exceptions import ChildWorkflowError, WorkflowAlreadyStartedError

from taskloom.domain import temporal_names
from taskloom.domain.schedule import ScheduledRunInput
from taskloom.workflows import stubs, web_ui
from taskloom.workflows.task import AgentTaskWorkflow

_SCHEDULED_START_TIME = SearchAttributeKey.for_datetime("TemporalScheduledStartTime")
_UNLIMITED_RETRY_POLICY = RetryPolicy(maximum_interval=timedelta(seconds=5))
_MAX_POLL_SECONDS = 15


# Missing or malformed input fails the workflow. By default Temporal would retry its first workflow task forever.
@workflow.defn(
    name=temporal_names.SCHEDULED_RUN_WORKFLOW, failure_exception_types=[ValidationError, TypeError, AttributeError]
)
class ScheduledRunWorkflow:
    @workflow.run
    async def run(self, run: ScheduledRunInput) -> None:
        run.scheduled_at = run.scheduled_at or workflow.info().typed_search_attributes.get(_SCHEDULED_START_TIME)
        launch = await workflow.execute_activity(
            stubs.launch_run,
            run,
            start_to_close_timeout=timedelta(minutes=10),  # change detection may run a command
            heartbeat_timeout=timedelta(seconds=10),
            retry_policy=_UNLIMITED_RETRY_POLICY,
        )
        if launch is None:
            return
        if launch.task:
            with suppress(WorkflowAlreadyStartedError, ChildWorkflowError):
                await workflow.execute_child_workflow(
                    AgentTaskWorkflow.run,
                    launch.task,
                    id=launch.task.workflow_id,
                    task_queue=launch.task.task_queue,
                    parent_close_policy=workflow.ParentClosePolicy.ABANDON,
                    **web_ui.build_start_options(launch.task, launch.searchable),
                )
        # The first attempt succeeds unless reconciliation started the task first, or its workflow was terminated.
        poll_seconds = 1
        while not await self._finish_run(launch.run):
            await workflow.sleep(poll_seconds)
            poll_seconds = min(2 * poll_seconds, _MAX_POLL_SECONDS)
            if workflow.info().is_continue_as_new_suggested():
                workflow.continue_as_new(launch.run)

    async def _finish_run(self, run: ScheduledRunInput) -> bool:
        return await workflow.execute_local_activity(
            stubs.finish_run, run, start_to_close_timeout=timedelta(seconds=15), retry_policy=_UNLIMITED_RETRY_POLICY
        )
