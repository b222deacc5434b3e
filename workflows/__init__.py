"""Deterministic sequencing. Workflows do no I/O, and call activities through `stubs`.

The names here are for users' own workflows, and can be imported inside Temporal's sandbox.
"""

lazy from taskloom.workflows.task_call import TaskFailedError, TaskResult, execute_task

__all__ = ["TaskFailedError", "TaskResult", "execute_task"]
