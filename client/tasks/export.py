"""Downloads: a group of tasks as CSV, and a task's input file."""

import asyncio
from itertools import batched

from taskloom.client.service import route
from taskloom.client.tasks.access import TaskAccess
from taskloom.domain import limits
from taskloom.domain.errors import NotFound
from taskloom.store import tasks as store
lazy from taskloom.domain.export import CsvExport
lazy from taskloom.store import files

_PAGE_SIZE = 200


class TaskExport(TaskAccess):
    @route("GET", "/tasks/export")
    async def export(self, group: str) -> bytes:
        """Your tasks in `group` as CSV, in the order of their input. A retry replaces the task that it retries."""
        group = " ".join(limits.check_text("group", group, limits.MAX_NAME_BYTES).split())
        if not (task_ids := await store.list_newest_ids_by_thread(self.db, self.account.id, group)):
            raise NotFound(f"You have no tasks in the group {group!r}. Check its name.")
        export = CsvExport()
        for page_ids in batched(task_ids, _PAGE_SIZE, strict=False):
            for task in await store.get_tasks(self.db, page_ids):
                export.add_task(task)
        return await asyncio.to_thread(export.to_bytes)

    @route("GET", "/tasks/{task_id}/files/{file_id}")
    async def download_input(self, task_id: str, file_id: str) -> bytes:
        """One of the task's `files`."""
        task = await self._get_visible_task(task_id)
        if (content := await files.get_task_file(self.db, task.id, file_id)) is None:
            raise NotFound("The task has no file with that id. Its `files` lists them.")
        return content
