"""A durable request to be told when a task ends."""

from taskloom.domain.base import Model


class Subscription(Model):
    id: int
    task_id: str
    reference: str  # the subscriber's own value, such as the id of the workflow that waits
