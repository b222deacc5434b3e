"""The options of the Temporal worker that runs taskloom's workflows and activities."""

from datetime import timedelta

from temporalio.worker import PollerBehaviorAutoscaling, UnsandboxedWorkflowRunner, WorkerConfig

from taskloom.domain.errors import InvalidInput
from taskloom.settings import Settings

_RESERVED_OPTIONS = {
    "client": "Pass it as temporal_client.",
    "task_queue": "Use the task_queue setting.",
    "workflows": "Run your own workflows on a Temporal worker of their own, with TaskloomPlugin.",
    "activities": "Run your own activities on a Temporal worker of their own.",
}


def check_worker_options(options: WorkerConfig) -> None:
    """Raise InvalidInput for a key of `options` that Temporal does not know, or that taskloom must set."""
    for name in options:
        if name in _RESERVED_OPTIONS:
            raise InvalidInput(f"worker_options cannot set {name}. {_RESERVED_OPTIONS[name]}")
        if name not in WorkerConfig.__optional_keys__:
            raise InvalidInput(f"worker_options has {name!r}, which is no option of temporalio.worker.Worker.")


def build_worker_options(settings: Settings, overrides: WorkerConfig) -> WorkerConfig:
    """taskloom's defaults with `overrides` applied. A default that would conflict with one of them is left out."""
    defaults: WorkerConfig = {
        "task_queue": settings.task_queue,
        # Nothing enforces determinism at run time. tests/integration/test_replay.py replays recorded histories.
        "workflow_runner": UnsandboxedWorkflowRunner(),
        # Runs workflow tasks on the worker's loop, since a thread costs more. It also disables deadlock detection.
        "debug_mode": True,
        # Each open poll of a frozen worker delays an attempt by its heartbeat timeout, so keep few open.
        "activity_task_poller_behavior": PollerBehaviorAutoscaling(minimum=1, initial=1, maximum=10),
        "max_heartbeat_throttle_interval": timedelta(seconds=1),
        "sticky_queue_schedule_to_start_timeout": timedelta(seconds=3),
        "graceful_shutdown_timeout": timedelta(seconds=10),  # for the rounds that are running
    }
    if "tuner" not in overrides:
        defaults["max_concurrent_activities"] = 2 * settings.max_concurrent_tasks + 500  # slots are the real limit
    if "workflow_task_poller_behavior" not in overrides:
        # A workflow task that finds no open poll costs Temporal a write. Only one poll is not sticky.
        defaults |= {"max_concurrent_workflow_task_polls": 20, "nonsticky_to_sticky_poll_ratio": 0.05}
    return defaults | overrides
