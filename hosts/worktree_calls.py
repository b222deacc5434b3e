"""The calling side of worktrees: asking a host to commit, compare and remove them, and storing its answers.

A round commits before it ends its task. A run that ends otherwise is marked in Postgres, and `maintain_worktrees`
commits it when its host is connected. Whatever reads or continues the worktree first calls `commit_ended_runs`.
"""

import asyncio
import logging
from collections.abc import Awaitable
from contextlib import suppress

from pydantic import ValidationError

from taskloom.domain.base import Model, truncate_text
from taskloom.domain.errors import InvalidInput, OutcomeUnknown, TaskloomError
from taskloom.domain.faults import fault_point
from taskloom.domain.host_call import Request
from taskloom.domain.task import TaskRecord
from taskloom.domain.worktree import CommitWorktree, RemoveWorktree, WorktreeCommit, WorktreeOperation
from taskloom.hosts.dispatch import RECONNECT_SECONDS, call_host
from taskloom.store import journal, tasks, worktrees
lazy from taskloom.store.database import Database

log = logging.getLogger(__name__)

_MAX_TRIES = 3
_MAINTENANCE_RETRY_SECONDS = 300


async def call_worktree_host[R: Model](
    db: Database,
    owner: str,
    host_id: str,
    operation: WorktreeOperation,
    result_type: type[R],
    *,
    workspace: str | None = None,
    offline_timeout: float = RECONNECT_SECONDS,
) -> R:
    """Run `operation` on `host_id` and parse its result. Each is idempotent, so an interrupted one is sent again."""
    request = Request(operation=operation, workspace=workspace)
    remaining_tries = _MAX_TRIES
    while True:
        try:
            result = await call_host(db, owner, host_id, request, offline_timeout=offline_timeout)
            return result_type.model_validate_json(result.output, extra="ignore")
        except OutcomeUnknown:
            if not (remaining_tries := remaining_tries - 1):
                raise
        except ValidationError:
            raise InvalidInput("The host's answer cannot be read. Run one release of taskloom on both.") from None


async def open_worktree(db: Database, task: TaskRecord) -> None:
    """Create the worktree of `task` if it is missing, and store the commit at which its current run starts."""
    assert task.worktree and task.host_id
    await commit_ended_runs(db, task)
    operation = CommitWorktree(worktree=task.worktree, message=f"Save changes made before task {task.id}\n")
    start = await call_worktree_host(db, task.owner, task.host_id, operation, WorktreeCommit)
    await worktrees.save_start_commit(db, task.id, task.firing, start.commit)


async def commit_run(db: Database, task: TaskRecord, offline_timeout: float = RECONNECT_SECONDS) -> None:
    """Commit the worktree for the newest run of `task`, if it started there, and store its `file_changes`."""
    assert task.worktree and task.host_id
    if (run := await worktrees.get_commit_range(db, task.id)) is None:
        return
    subject = truncate_text(" ".join(task.intent[:1000].split()), 72)
    trailer = f"Taskloom-Task: {task.id}" + (f" run {run.firing}" if task.cron_expr else "")
    operation = CommitWorktree(
        worktree=task.worktree,
        message=f"{subject}\n\n{trailer}\n",
        start_commit=run.start_commit,
        written_paths=run.changed_paths,
    )
    commit = await call_worktree_host(
        db, task.owner, task.host_id, operation, WorktreeCommit, offline_timeout=offline_timeout
    )
    fault_point("worktree_committed")
    omitted = {"nested git repositories": commit.nested_repositories, "files that git ignores": commit.ignored_paths}
    if warnings := [
        f"The commit and `task apply` leave out {kind}: {', '.join(paths)}." for kind, paths in omitted.items() if paths
    ]:
        await journal.add_warnings(db, task.id, warnings)
    await worktrees.save_end_commit(db, run, commit)


async def commit_ended_runs(db: Database, task: TaskRecord, offline_timeout: float = RECONNECT_SECONDS) -> None:
    """Make the missing commits of the tasks that share the worktree of `task`."""
    assert task.worktree and task.host_id
    for task_id in await worktrees.list_uncommitted_task_ids(db, task.host_id, task.worktree.id):
        await _commit_ended_run(db, task_id, offline_timeout)


async def maintain_worktrees(db: Database, host_id: str) -> None:
    """Until cancelled, make the missing commits on `host_id` and remove its unused worktrees."""
    async with db.subscribe(worktrees.CHANNEL, key=host_id) as notifications:
        while True:
            results = [
                await _try_step(_commit_ended_run(db, task_id))
                for task_id in await worktrees.list_uncommitted_task_ids(db, host_id)
            ]
            for unused in await worktrees.list_unused_worktrees(db, host_id):
                results.append(await _try_step(_remove_worktree(db, host_id, unused)))
            with suppress(TimeoutError):
                async with asyncio.timeout(None if all(results) else _MAINTENANCE_RETRY_SECONDS):
                    await notifications.get()
            for _ in range(notifications.qsize()):
                notifications.get_nowait()


async def _commit_ended_run(db: Database, task_id: str, offline_timeout: float = RECONNECT_SECONDS) -> None:
    if task := await tasks.get_task(db, task_id):
        await commit_run(db, task, offline_timeout)


async def _remove_worktree(db: Database, host_id: str, unused: worktrees.UnusedWorktree) -> None:
    operation = RemoveWorktree(worktree=unused.worktree, keeps_unapplied_branch=unused.is_expired)
    await call_worktree_host(db, unused.owner, host_id, operation, Model)
    await worktrees.delete_worktree(db, unused.worktree.id)


async def _try_step(step: Awaitable[None]) -> bool:
    try:
        await step
    except TaskloomError as error:
        log.warning("A worktree could not be committed or removed, which will be tried again: %s", error.message)
        return False
    return True
