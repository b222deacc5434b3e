"""Reading tasks: one, a page of them, a history or a file."""

import builtins
from datetime import UTC, datetime
from typing import Annotated

from pydantic import Field

from taskloom.client.service import route
from taskloom.client.tasks.access import TaskAccess
from taskloom.domain.base import truncate_text
from taskloom.domain.errors import InvalidInput, NotFound
from taskloom.domain.journal import Message, to_history
from taskloom.domain.limits import MAX_PAGE_SIZE
from taskloom.domain.state import TaskStatus
from taskloom.domain.task import TaskPage, TaskRecord
from taskloom.store import artifacts, journal, transcripts
from taskloom.store import tasks as store

PageSize = Annotated[int, Field(ge=1, le=MAX_PAGE_SIZE)]
Name = Annotated[str | None, Field(max_length=1000)]
Count = Annotated[int | None, Field(ge=0, lt=2**31)]


class TaskReading(TaskAccess):
    @route("GET", "/tasks/{task_id}")
    async def get(self, task_id: str) -> TaskRecord:
        """One task, by its id or a unique prefix of it."""
        return await self._get_visible_task(task_id)

    @route("GET", "/tasks")
    async def list(
        self,
        status: Name = None,
        limit: PageSize = 50,
        after: Name = None,
        group: Name = None,
        scheduled_task_id: Name = None,
        parent_id: Name = None,
        since: datetime | None = None,
        search: Name = None,
        mine: bool = False,
        thread_id: Name = None,
        workspace: Annotated[str | None, Field(max_length=4096)] = None,
    ) -> TaskPage:
        """Newest first. `after` is the last page's `next_cursor`. An admin gets everyone's unless `mine` is set."""
        if after is not None and not (after.isascii() and after.isdigit() and len(after) < 19):
            raise InvalidInput("after is not a cursor. Pass the next_cursor of the page before.")
        rows = await store.list_tasks(
            self.db,
            limit + 1,
            owner=self.account.id if mine else self._owner_filter,
            status=status and _parse_status(status),
            group=group and " ".join(group.split()),
            scheduled_task_id=scheduled_task_id,
            parent_id=parent_id,
            thread_id=thread_id and thread_id.strip().lower(),
            workspace=workspace,
            since=since and since.replace(tzinfo=since.tzinfo or UTC),
            search=(search or "").strip() or None,
            before=int(after) if after else None,
        )
        next_cursor = str(rows[limit - 1][0]) if len(rows) > limit else None
        return TaskPage(tasks=[task for _, task in rows[:limit]], next_cursor=next_cursor)

    @route("GET", "/inbox", wrap="tasks")
    async def inbox(self, limit: PageSize = MAX_PAGE_SIZE) -> builtins.list[TaskRecord]:
        """Your tasks that have an open question, newest first."""
        rows = await store.list_tasks(self.db, limit, owner=self.account.id, asking=True)
        return [task for _, task in rows if task.question]

    async def inbox_size(self) -> int:
        return await store.count_open_questions(self.db, self.account.id)

    @route("GET", "/tasks/counts")
    async def counts(self) -> dict[str, int]:
        """How many tasks you can see in each state."""
        counts = await store.count_by_status(self.db, self._owner_filter)
        return {status.value: counts.get(status, 0) for status in TaskStatus}

    @route("GET", "/tasks/{task_id}/history", wrap="messages")
    async def history(self, task_id: str, firing: Count = None, last: Count = None) -> builtins.list[Message]:
        """The transcript, then any instructions that the model has not read.

        `firing` picks one run of a cron task, and `last` keeps only the intent and that many of the newest steps.
        """
        task = await self._get_visible_task(task_id)
        firing = task.firing if firing is None else firing
        unread = await journal.list_unread_instructions(self.db, task.id) if firing == task.firing else []
        entries = await journal.list_last_entries(self.db, task.id, firing, last or None)
        opening = await transcripts.find_opening(self.db, task)
        text, time = (opening.text, opening.time) if opening else (task.intent, task.created_at)
        intent = Message(role="user", name="intent", content=text, time=time)
        messages = [intent, *to_history(entries)] if entries or not task.is_terminal() else []
        return messages + [Message(role="user", name="unread instruction", content=text) for text in unread]

    async def last_messages(self, task_id: str, count: int) -> builtins.list[Message]:
        """Reads only the end of the journal, where a call's approval and start are steps too."""
        return (await self.history(task_id, last=3 * count))[-count:]

    @route("GET", "/tasks/{task_id}/artifacts/{name}")
    async def download(self, task_id: str, name: str) -> bytes:
        """A file that the task attached."""
        task = await self._get_visible_task(task_id)
        content = await artifacts.get_artifact(self.db, task.id, name)
        if content is None:
            names = ", ".join(artifact.name for artifact in task.artifacts) or "none"
            raise NotFound(
                f"The task has no file {truncate_text(name, 100)!r}. Its files: {truncate_text(names, 500)}."
            )
        return content


def _parse_status(text: str) -> TaskStatus:
    try:
        return TaskStatus("_".join(text.lower().replace("-", " ").split()))
    except ValueError:
        raise InvalidInput(
            f"Unknown status {truncate_text(text, 40)!r}. Use one of: {', '.join(TaskStatus)}."
        ) from None
