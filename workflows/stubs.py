"""The signatures of the activities, so that workflows call them by reference without importing `activities/`.

A worker never runs these functions: it registers an implementation under each one's name.
"""

from temporalio import activity

from taskloom.domain import temporal_names
from taskloom.domain.schedule import ScheduledRunInput
from taskloom.domain.stream import Destination
from taskloom.workflows.inputs import (
    CloseQuestionInput,
    DeliveryInput,
    DestinationInput,
    DirectStartInput,
    DirectStartResult,
    LaunchResult,
    ReplyUpdateInput,
    RoundOutcome,
    TaskRef,
    TransitionRequest,
    TransitionResult,
)


@activity.defn(name=temporal_names.RUN_ROUND_ACTIVITY)
async def run_round(ref: TaskRef) -> RoundOutcome:
    raise NotImplementedError


@activity.defn(name=temporal_names.WRITE_TITLE_ACTIVITY)
async def write_title(ref: TaskRef) -> str:
    raise NotImplementedError


@activity.defn(name=temporal_names.APPLY_TRANSITION_ACTIVITY)
async def apply_transition(request: TransitionRequest) -> TransitionResult:
    raise NotImplementedError


@activity.defn(name=temporal_names.CLOSE_QUESTION_ACTIVITY)
async def close_question(request: CloseQuestionInput) -> None:
    raise NotImplementedError


@activity.defn(name=temporal_names.STORE_REPLY_ACTIVITY)
async def store_reply(request: ReplyUpdateInput) -> str:
    raise NotImplementedError


@activity.defn(name=temporal_names.CREATE_TASK_ACTIVITY)
async def create_task(start: DirectStartInput) -> DirectStartResult:
    raise NotImplementedError


@activity.defn(name=temporal_names.CANCEL_WORKFLOW_ACTIVITY)
async def cancel_workflow() -> None:
    raise NotImplementedError


@activity.defn(name=temporal_names.LAUNCH_RUN_ACTIVITY)
async def launch_run(run: ScheduledRunInput) -> LaunchResult | None:
    raise NotImplementedError


@activity.defn(name=temporal_names.FINISH_RUN_ACTIVITY)
async def finish_run(run: ScheduledRunInput) -> bool:
    raise NotImplementedError


@activity.defn(name=temporal_names.PREPARE_DELIVERY_ACTIVITY)
async def prepare_delivery(delivery: DeliveryInput) -> list[Destination]:
    raise NotImplementedError


@activity.defn(name=temporal_names.DELIVER_ACTIVITY)
async def deliver(delivery: DestinationInput) -> None:
    raise NotImplementedError


@activity.defn(name=temporal_names.FINALIZE_DELIVERY_ACTIVITY)
async def finalize_delivery(delivery: DeliveryInput) -> None:
    raise NotImplementedError


@activity.defn(name=temporal_names.RECONCILE_TASKS_ACTIVITY)
async def reconcile_tasks() -> None:
    raise NotImplementedError


@activity.defn(name=temporal_names.RECONCILE_SCHEDULES_ACTIVITY)
async def reconcile_schedules() -> None:
    raise NotImplementedError


@activity.defn(name=temporal_names.DELETE_EXPIRED_DATA_ACTIVITY)
async def delete_expired_data() -> None:
    raise NotImplementedError
