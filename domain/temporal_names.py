"""Every name that Temporal stores. Running workflows, Schedules and users' scripts hold these values: never change one.

The field names in `workflows/inputs.py` are stored too.
"""

from typing import Final

TASK_WORKFLOW: Final = "AgentTask"
SCHEDULED_RUN_WORKFLOW: Final = "ScheduledRun"
DELIVERY_WORKFLOW: Final = "Delivery"
RECONCILIATION_WORKFLOW: Final = "Upkeep"

TASK_ID_PREFIX: Final = "task-"
DELIVERY_ID_PREFIX: Final = "delivery-"
RECONCILIATION_ID_PREFIX: Final = "upkeep-"
SCHEDULE_ID_PREFIX: Final = "scheduled-task-"

WAKE_SIGNAL: Final = "wake"
USER_REPLY_SIGNAL: Final = "user_reply"
REPLY_UPDATE: Final = "reply"
RECORD_QUERY: Final = "record"

STATUS_SEARCH_ATTRIBUTE: Final = "TaskStatus"
OWNER_SEARCH_ATTRIBUTE: Final = "TaskOwner"

RUN_ROUND_ACTIVITY: Final = "run_round"
WRITE_TITLE_ACTIVITY: Final = "write_title"
APPLY_TRANSITION_ACTIVITY: Final = "project"
CLOSE_QUESTION_ACTIVITY: Final = "close_question"
STORE_REPLY_ACTIVITY: Final = "store_reply"
CREATE_TASK_ACTIVITY: Final = "create_task"
CANCEL_WORKFLOW_ACTIVITY: Final = "cancel_workflow"
LAUNCH_RUN_ACTIVITY: Final = "launch_run"
FINISH_RUN_ACTIVITY: Final = "finish_run"
PREPARE_DELIVERY_ACTIVITY: Final = "prepare_delivery"
DELIVER_ACTIVITY: Final = "deliver"
FINALIZE_DELIVERY_ACTIVITY: Final = "settle_delivery"
RECONCILE_TASKS_ACTIVITY: Final = "repair_tasks"
RECONCILE_SCHEDULES_ACTIVITY: Final = "repair_schedules"
DELETE_EXPIRED_DATA_ACTIVITY: Final = "tidy"

OUTCOME_PATCH: Final = "workflow-outcome-is-the-tasks"
RECORD_OWNER_PATCH: Final = "record-must-name-its-workflow"
SUSPENSION_PATCH: Final = "runtime-limit-excludes-suspension"
