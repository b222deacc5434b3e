"""The tasks that an on-demand worker may run."""

from taskloom.domain.base import Model


class FollowedTasks(Model):
    """The tasks with these ids or in these groups, and their subtasks."""

    task_ids: list[str] = []
    groups: list[str] = []
