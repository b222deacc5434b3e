"""The access checks that the task services share."""

from taskloom.client.service import Service
from taskloom.client.task_lookup import get_owner_filter, get_visible_task
from taskloom.domain.errors import Forbidden
from taskloom.domain.task import TaskRecord


class TaskAccess(Service):
    @property
    def _owner_filter(self) -> str | None:
        return get_owner_filter(self.context)

    async def _get_visible_task(self, task_id: str) -> TaskRecord:
        return await get_visible_task(self.context, task_id)

    async def _get_own_task(self, task_id: str) -> TaskRecord:
        task = await self._get_visible_task(task_id)
        if task.owner != self.account.id:
            raise Forbidden("An admin may see, cancel and inject into someone else's task. Ask its owner for this.")
        return task
