"""Isolated tasks: planning a worktree at creation, showing its changes, and applying them to the checkout."""

from taskloom.client.service import route
from taskloom.client.tasks.access import TaskAccess
from taskloom.connections.context import RequestContext
from taskloom.domain.base import Model
from taskloom.domain.errors import Conflict, InvalidInput, Unavailable
from taskloom.domain.host import Placement
from taskloom.domain.task import TaskRecord
from taskloom.domain.worktree import (
    AppliedChanges,
    ApplyWorktree,
    Diff,
    DiffWorktree,
    PlanWorktree,
    Worktree,
    WorktreeOperation,
    WorktreePlan,
)
lazy from taskloom.hosts import worktree_calls
lazy from taskloom.store import worktrees

_OFFLINE_TIMEOUT_SECONDS = 5  # a person is waiting


async def isolate_placement(context: RequestContext, placement: Placement, worktree_id: str) -> Placement:
    """`placement` with its workspace in the planned worktree `worktree_id`, which its first task creates."""
    if placement.execution_target != "connected_host":
        raise InvalidInput(
            f"With execution_target {placement.execution_target} there is no git repository to isolate. "
            "Remove isolation."
        )
    if placement.host_id is None:
        raise InvalidInput("You have no host online to hold a worktree. Run `taskloom host`.", reason="no_online_host")
    try:
        plan = await worktree_calls.call_worktree_host(
            context.backend.db,
            context.account.id,
            placement.host_id,
            PlanWorktree(id=worktree_id),
            WorktreePlan,
            workspace=placement.workspace,
            offline_timeout=_OFFLINE_TIMEOUT_SECONDS,
        )
    except Unavailable as error:
        raise (InvalidInput(error.message, reason=error.reason) if error.reason else error) from None
    return placement.model_copy(update=dict(plan) | {"workspace": plan.worktree.workspace})


class TaskIsolation(TaskAccess):
    @route("GET", "/tasks/{task_id}/diff")
    async def diff(self, task_id: str, thread: bool = False) -> Diff:
        """Get what the isolated task `task_id` changed, so far if it is open. Its host must be connected.

        Args:
            task_id: A task with `isolation`.
            thread: Get the changes of its whole thread, which `apply` applies.
        """
        task, worktree = await self._get_isolated_task(task_id)
        await worktree_calls.commit_ended_runs(self.db, task, _OFFLINE_TIMEOUT_SECONDS)
        if thread:
            operation = DiffWorktree(worktree=worktree, start_commit=worktree.base_commit)
        elif run := await worktrees.get_commit_range(self.db, task.id):
            end_commit = run.end_commit if task.finished_at else None
            operation = DiffWorktree(worktree=worktree, start_commit=run.start_commit, end_commit=end_commit)
        else:
            return Diff(diff="", file_changes=[])
        return await self._call_host(task, operation, Diff)

    @route("POST", "/tasks/{task_id}/apply")
    async def apply(self, task_id: str) -> AppliedChanges:
        """Merge the changes of the whole thread of `task_id` into the working tree of the checkout on its host.

        Nothing is staged or committed there. On a conflict, or while a task of the thread is open, nothing changes
        and the error is 409. A repeated call applies what is new or was discarded.
        """
        task, worktree = await self._get_isolated_task(task_id)
        if working_id := await worktrees.find_working_task_id(self.db, worktree.id):
            raise Conflict(f"Task {working_id} is still open in this worktree. Wait for it, or cancel it.")
        await worktree_calls.commit_ended_runs(self.db, task, _OFFLINE_TIMEOUT_SECONDS)
        try:
            return await self._call_host(task, ApplyWorktree(worktree=worktree), AppliedChanges)
        except InvalidInput as error:  # every refusal by the host concerns the state of the checkout
            raise Conflict(error.message) from None

    async def _get_isolated_task(self, task_id: str) -> tuple[TaskRecord, Worktree]:
        task = await self._get_own_task(task_id)
        if task.worktree is None:
            raise Conflict(
                f"Task {task.id} was not isolated, so it has no worktree: it changed its workspace directly. "
                "Its file_changes list what its file tools changed."
            )
        return task, task.worktree

    async def _call_host[R: Model](self, task: TaskRecord, operation: WorktreeOperation, result_type: type[R]) -> R:
        assert task.host_id
        return await worktree_calls.call_worktree_host(
            self.db, task.owner, task.host_id, operation, result_type, offline_timeout=_OFFLINE_TIMEOUT_SECONDS
        )
