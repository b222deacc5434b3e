"""Creating and controlling tasks. Each change is committed to the task's row before its workflow is signalled."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Annotated, Literal, TypeForm, Unpack

from pydantic import Field, TypeAdapter

from taskloom.client.service import route
from taskloom.client.tasks.export import TaskExport
from taskloom.client.tasks.isolation import TaskIsolation
from taskloom.client.tasks.reading import TaskReading
from taskloom.client.tasks.subscriptions import TaskSubscriptions
from taskloom.client.tasks.waiting import TaskWaiting
from taskloom.domain import limits
from taskloom.domain.base import Model
from taskloom.domain.errors import Conflict, InvalidInput, Unauthorized
from taskloom.domain.faults import fault_point
from taskloom.domain.host import Placement
from taskloom.domain.reply import AnsweredTask
from taskloom.domain.state import TaskStatus
from taskloom.domain.task import (
    FollowUpArguments,
    FollowUpOptions,
    NewTask,
    NewTaskArguments,
    Priority,
    RetryArguments,
    RetryChanges,
    RetryOptions,
    TaskArguments,
    TaskRecord,
)
from taskloom.store import tasks as store
lazy from taskloom.client.files import Files
lazy from taskloom.client.tasks import intake
lazy from taskloom.client.tasks.follow_up import FollowUp
lazy from taskloom.client.tasks.intake import PreparedTask, RecordFields
lazy from taskloom.client.tasks.retry import Retry
lazy from taskloom.store import channels, journal, threads, transcripts, transitions, waits

_TRANSITION_WAIT_SECONDS = 1  # how long a pause, resume or cancel waits to return the new status


class Cancelled(Model):
    cancelled: int


def _check_same_request(stored_digest: str, digest: str) -> None:
    if stored_digest != digest:
        raise Conflict("That Idempotency-Key was used for a different request. Use a new key.")


class Tasks(TaskIsolation, TaskExport, TaskReading, TaskWaiting, TaskSubscriptions):
    async def create(
        self,
        intent: str,
        *,
        output_type: TypeForm[object] | None = None,
        idempotency_key: str | None = None,
        **fields: Unpack[TaskArguments],
    ) -> TaskRecord:
        """Create a task and return its record, without waiting for it to run.

        Args:
            intent: The job, which is the model's first message.
            output_type: A type whose JSON Schema becomes `output_schema`. Read the result with
                `TaskRecord.parse_output`.
            idempotency_key: Repeating the call with the same key returns the same task.
            **fields: The other fields of `NewTask`, such as `agent_id`, `max_rounds` and `permission_mode`.
                `files` takes paths, which are uploaded, as well as ids.
        """
        if output_type is not None:
            fields["output_schema"] = TypeAdapter[object](output_type).json_schema()
        if files := fields.get("files"):
            fields["files"] = await Files(self.caller).resolve(files, idempotency_key)
        return await self.submit(intent=intent, idempotency_key=idempotency_key, **fields)

    @route("POST", "/tasks", fields=NewTask)
    async def submit(self, /, idempotency_key: str | None = None, **fields: Unpack[NewTaskArguments]) -> TaskRecord:
        """Create a task from the `fields` of `NewTask`. The same `idempotency_key` returns the same task."""
        request = {name: value for name, value in fields.items() if name != "command_env"}  # it varies between shells
        task_id, digest = self.derive_id_and_digest("task", idempotency_key, request)
        if digest and (existing := await self._find_idempotent_task(task_id, digest)):
            return existing
        prepared = await self.prepare(NewTask.from_validated(fields), id=task_id)
        if await store.insert_task(self.db, prepared.record, prepared.streams, digest):
            fault_point("task_stored")
            if not self.context.workflow_id:
                await self.backend.start_task_workflow(prepared.record)
            return prepared.record
        if digest and (concurrent := await self._find_idempotent_task(task_id, digest)):
            return concurrent
        raise Unauthorized("Your account has been removed. Ask an admin for a new one.")

    @route("POST", "/tasks/validate", fields=NewTask)
    async def validate(self, /, **fields: Unpack[NewTaskArguments]) -> None:
        """Run every check that `submit` runs on `fields`, and store nothing."""
        await self.prepare(NewTask.from_validated(fields))

    async def prepare(
        self, new: NewTask, placement: Placement | None = None, **record_fields: Unpack[RecordFields]
    ) -> PreparedTask:
        return await intake.prepare_task(self.context, new, placement, record_fields)

    @route("POST", "/tasks/{task_id}/retry", fields=RetryOptions)
    async def retry(
        self,
        /,
        task_id: str,
        model: str | None = None,
        fresh: bool = False,
        idempotency_key: str | None = None,
        **new_limits: Unpack[RetryArguments],
    ) -> TaskRecord:
        """Create a task that continues the transcript of a failed or cancelled one.

        It must be its thread's newest task. The retry of a scheduled run is a run of its scheduled task.

        Args:
            task_id: The failed or cancelled task.
            model: A model to use in place of that task's.
            fresh: Start from the intent, without the transcript.
            idempotency_key: Repeating the call with the same key returns the same retry.
            **new_limits: The fields of `RetryOptions` to change, such as `max_rounds`.
        """
        previous = await self._get_own_task(task_id)
        if previous.status not in (TaskStatus.FAILED, TaskStatus.CANCELLED):
            await threads.check_can_continue(self.db, previous)
            raise Conflict(f"The task is {previous.status}. Only a failed or cancelled one can be retried.")
        retry_id, digest = self.derive_id_and_digest("task", idempotency_key, [previous.id, model, fresh, new_limits])
        changes: RetryChanges = {"model": model or previous.model, **new_limits}
        retry = Retry(self.context, previous, retry_id, digest, fresh, changes)
        return await self._create_once(retry_id, digest, retry.create)

    async def follow_up(
        self,
        /,
        task_id: str,
        text: str,
        model: str | None = None,
        idempotency_key: str | None = None,
        **fields: Unpack[FollowUpArguments],
    ) -> TaskRecord:
        """Create a task that continues the thread of an ended one, with its transcript, agent, target and mode.

        Args:
            task_id: The thread's newest task, which has ended.
            text: The next message to the model, and the new task's `intent`.
            model: A model to use in place of that task's.
            idempotency_key: Repeating the call with the same key returns the same follow-up.
            **fields: The fields of `FollowUpOptions` to change, such as `max_rounds`. `files` takes paths and ids.
        """
        if files := fields.get("files"):
            fields["files"] = await Files(self.caller).resolve(files, idempotency_key)
        return await self.submit_follow_up(task_id, text, model, idempotency_key, **fields)

    @route("POST", "/tasks/{task_id}/follow-up", fields=FollowUpOptions)
    async def submit_follow_up(
        self,
        /,
        task_id: str,
        text: str,
        model: str | None = None,
        idempotency_key: str | None = None,
        **fields: Unpack[FollowUpArguments],
    ) -> TaskRecord:
        """Create a task that continues the thread of `task_id`, its newest and ended task, with `text`."""
        limits.check_text("text", text)
        previous = await self._get_own_task(task_id)
        new_id, digest = self.derive_id_and_digest("task", idempotency_key, [previous.id, text, model, fields])
        changes: TaskArguments = {"model": model or previous.model, **fields}
        follow_up = FollowUp(self.context, previous, text, changes, new_id, digest)
        return await self._create_once(new_id, digest, follow_up.create)

    @route("PATCH", "/tasks/{task_id}")
    async def update(
        self, task_id: str, title: str | None = None, priority: Priority | None = None, intent: str | None = None
    ) -> TaskRecord:
        """Change the `title` or `priority` of `task_id`, or its `intent` if it has not started."""
        task = await self._get_own_task(task_id)
        changes: store.TaskChanges = {} if priority is None else {"priority": priority}
        if title is not None:
            changes |= {
                "title": " ".join(limits.check_text("title", title, limits.MAX_TITLE_BYTES).split()),
                "titled": True,
            }
        if intent is not None:
            if task.previous_task_id and await transcripts.find_opening(self.db, task):
                raise Conflict("A follow-up's text is in its thread's transcript, so it is fixed. Use inject instead.")
            changes["intent"] = limits.check_text("intent", intent)
            if not task.titled or task.title == task.derive_title(task.intent):
                changes.setdefault("title", task.derive_title(intent))
        if not await store.update_task(self.db, task.id, changes):
            raise Conflict("The task has started, so its intent is fixed. Use inject to tell it more.")
        await self._wake_workflow(task)
        return await self._get_visible_task(task.id)

    @route("POST", "/tasks/{task_id}/reply")
    async def reply(
        self, task_id: str, text: str, question_id: str | None = None, note: str | None = None
    ) -> AnsweredTask:
        """Answer the open question of `task_id` with `text`.

        An approval must be named by `question_id`, and only `yes` or `always` grants it. The model reads `note` with
        the answer. The result's `approval` says whether the call was approved or denied.
        """
        limits.check_text("answer", text)
        limits.check_size("note", note)
        task = await self._get_own_task(task_id)
        question, named_id = task.question, (question_id or "").strip().lower()
        if question is None:
            raise Conflict(f"The task is {task.status} and has no open question.")
        if named_id and named_id != question.id:
            raise Conflict(f"That question is closed. The task now asks {question.id}: read it before you answer.")
        if question.kind == "approval" and not named_id:
            raise InvalidInput(f"An answer to an approval must name it. Read it, then give question_id {question.id}.")
        outcome = await transitions.answer_question(
            self.db,
            task.id,
            question.id,
            text,
            self.account.name,
            note=(note or "").strip() or None,
            is_named=bool(named_id),
        )
        if outcome == "repeated":
            raise Conflict(
                "That repeats the previous answer just as a new question opened, so it was not used. "
                f"Read the new question, then pass question_id {question.id}.",
                reason="repeated_answer",
            )
        if outcome == "closed":
            raise Conflict("The question closed before this answer came: it expired, or was answered or withdrawn.")
        await self._wake_workflow(task)
        return AnsweredTask.from_answer(task, question, text)

    @route("POST", "/tasks/{task_id}/inject")
    async def inject(self, task_id: str, text: str, idempotency_key: str | None = None) -> TaskRecord:
        """Add the instruction `text` to `task_id`, for its next round. The same `idempotency_key` adds it once."""
        limits.check_text("instruction", text)
        task = await self._get_visible_task(task_id)
        if task.level == "instant":
            raise Conflict("An instant task has no model to instruct. Change its intent instead.")
        key, digest = self.derive_id_and_digest("instruction", idempotency_key, text)
        async with self.db.transaction() as sql:
            if digest and (stored_digest := await store.claim_instruction_key(sql, task.id, key, digest)):
                _check_same_request(stored_digest, digest)
            elif not await journal.add_instruction(sql, task.id, text):
                raise Conflict(
                    "The task has ended, is being cancelled, "
                    f"or has {limits.MAX_UNREAD_INSTRUCTIONS} unread instructions."
                )
            is_sleeping = await waits.interrupt_sleep(sql, task.id)
        if is_sleeping:
            await self._wake_workflow(task)
        return task

    @route("POST", "/tasks/{task_id}/pause")
    async def pause(self, task_id: str) -> TaskRecord:
        """Pause `task_id` when its current round ends."""
        task = await self._get_own_task(task_id)
        return await self._await_control_request(
            task, "paused", await store.request_pause(self.db, task.id, self.account.name)
        )

    @route("POST", "/tasks/{task_id}/resume")
    async def resume(self, task_id: str) -> TaskRecord:
        """Resume the paused task `task_id`."""
        task = await self._get_own_task(task_id)
        return await self._await_control_request(
            task, "resumed", await store.request_resume(self.db, task.id, self.account.name)
        )

    @route("POST", "/tasks/{task_id}/cancel")
    async def cancel(self, task_id: str, reason: Annotated[str | None, Field(max_length=1000)] = None) -> TaskRecord:
        """Cancel `task_id` now, interrupting any running call. `reason` becomes its `error`."""
        task = await self._get_visible_task(task_id)
        reason = (reason or "").strip() or f"Cancelled by {self.account.name}."
        return await self._await_control_request(
            task, "cancelled", await store.request_cancel(self.db, task.id, self.account.name, reason)
        )

    @route("POST", "/tasks/cancel")
    async def cancel_group(self, group: str) -> Cancelled:
        """Cancel every task of yours in `group` that has not ended."""
        group = " ".join(limits.check_text("group", group, limits.MAX_NAME_BYTES).split())
        async with self.db.transaction() as sql:
            ids = await store.request_cancel_all(
                sql, self.account.id, group, self.account.name, f"Cancelled by {self.account.name}."
            )
        await self.backend.wake_tasks(ids)
        return Cancelled(cancelled=len(ids))

    @route("DELETE", "/tasks/{task_id}")
    async def delete(self, task_id: str) -> None:
        """Delete the ended task `task_id` with its transcript, outputs, messages, files and Temporal history."""
        task = await self._get_own_task(task_id)
        if not task.is_terminal():
            raise Conflict(f"The task is {task.status}. Cancel it before you delete it.")
        if await store.is_awaited(self.db, task.id):
            raise Conflict(
                f"Cannot delete task {task.id}: parent task {task.parent_id} is waiting for its result. "
                "Wait for the parent or cancel it."
            )
        await self.backend.delete_task(task)

    async def _create_once(
        self, task_id: str, digest: str | None, create: Callable[[], Awaitable[TaskRecord]]
    ) -> TaskRecord:
        """Call `create`, unless an earlier or concurrent request with `digest` has stored `task_id`."""
        if digest and (existing := await self._find_idempotent_task(task_id, digest)):
            return existing
        try:
            return await create()
        except Conflict, Unauthorized:
            if digest and (concurrent := await self._find_idempotent_task(task_id, digest)):
                return concurrent
            raise

    async def _find_idempotent_task(self, task_id: str, digest: str) -> TaskRecord | None:
        stored = await store.get_request_digest(self.db, task_id)
        if stored is None:
            return None
        _check_same_request(stored, digest)
        return await self._get_visible_task(task_id)

    async def _wake_workflow(self, task: TaskRecord) -> None:
        fault_point("order_stored")
        await self.backend.wake_task(task.id)

    async def _await_control_request(
        self, task: TaskRecord, outcome: Literal["paused", "resumed", "cancelled"], is_stored: bool
    ) -> TaskRecord:
        """Signal the workflow and wait briefly for its transition. Raises `Conflict` unless `is_stored`."""
        if not is_stored:
            current = await self._get_visible_task(task.id)
            is_stopping = not current.is_terminal() and outcome == "paused" and current.status is not TaskStatus.PAUSED
            raise Conflict(
                f"The task is {'already stopping' if is_stopping else current.status}, so it cannot be {outcome}."
            )
        async with self.db.subscribe(channels.CHANGED, key=task.id) as notifications:
            await self._wake_workflow(task)
            with suppress(TimeoutError):
                async with asyncio.timeout(_TRANSITION_WAIT_SECONDS):
                    while (current := await self._get_visible_task(task.id)).version == task.version:
                        await notifications.get()
                    return current
        return await self._get_visible_task(task.id)
