"""Worktrees, and the commits between which each isolated task worked. Triggers insert the rows."""

from typing import NamedTuple

from taskloom.domain.worktree import Worktree, WorktreeCommit
lazy from taskloom.store.database import Database, Sql

CHANNEL = "taskloom_worktrees"  # host id: it has a worktree to commit or to remove


class CommitRange(NamedTuple):
    task_id: str
    firing: int
    start_commit: str
    end_commit: str | None  # None until the run's commit is stored
    changed_paths: list[str]  # of the task's `file_changes`


class UnusedWorktree(NamedTuple):
    owner: str
    worktree: Worktree
    is_expired: bool


async def save_start_commit(db: Sql, task_id: str, firing: int, commit: str) -> None:
    """Store `commit` as the start of the run `firing`, unless it has one."""
    await db.execute(
        """update taskloom.worktree_tasks set firing = $2, start_commit = $3, end_commit = null, needs_commit = false
           where task_id = $1 and firing is distinct from $2""",
        *(task_id, firing, commit),
    )


async def get_commit_range(db: Sql, task_id: str) -> CommitRange | None:
    """The range of the task's newest run. None if it has not started in its worktree."""
    row = await db.fetchrow(
        """select task_id, firing, start_commit, case when not needs_commit then end_commit end, array(
               select path from taskloom.file_changes where task_id = $1 and not is_reverted order by path limit 1000)
           from taskloom.worktree_tasks where task_id = $1 and start_commit is not null""",
        task_id,
    )
    return CommitRange(*row) if row else None


async def save_end_commit(db: Database, run: CommitRange, commit: WorktreeCommit) -> None:
    """Store `commit` as the end of `run`, unless it has ended and has one.

    The commit's changes replace the task's `file_changes`, except those of files that git ignores.
    """
    async with db.transaction() as sql:
        # The task's row is locked first, as in a transition.
        is_current_run = await sql.fetchval(
            """with task as (select firing, state from taskloom.tasks where id = $1 for no key update)
               update taskloom.worktree_tasks run set end_commit = $3, needs_commit = false from task
               where task_id = $1 and run.firing = $2 and (needs_commit or task.state ->> 'finished_at' is null)
               returning task.firing = $2""",
            *(run.task_id, run.firing, commit.commit),
        )
        if is_current_run:
            query = "delete from taskloom.file_changes where task_id = $1 and path <> all($2)"
            await sql.execute(query, run.task_id, commit.ignored_paths)
            await sql.execute(
                """insert into taskloom.file_changes select $1, * from jsonb_to_recordset($2)
                   as change (path text, lines_added bigint, lines_removed bigint) on conflict do nothing""",
                *(run.task_id, [change.model_dump() for change in commit.file_changes]),
            )


async def list_uncommitted_task_ids(db: Sql, host_id: str, worktree_id: str | None = None) -> list[str]:
    """The tasks on `host_id`, or only in `worktree_id`, whose run ended without its commit."""
    rows = await db.fetch(
        """select task_id from taskloom.worktree_tasks join taskloom.worktrees on id = worktree_id
           where needs_commit and host_id = $1 and ($2::text is null or id = $2)""",
        *(host_id, worktree_id),
    )
    return [row["task_id"] for row in rows]


async def find_working_task_id(db: Sql, worktree_id: str) -> str | None:
    """An open task in the worktree, other than one that waits for its start time."""
    task_id: str | None = await db.fetchval(
        """select id from taskloom.worktree_tasks join taskloom.tasks on id = task_id
           where worktree_id = $1 and finished_at is null and status <> 'scheduled' order by serial limit 1""",
        worktree_id,
    )
    return task_id


async def list_unused_worktrees(db: Sql, host_id: str) -> list[UnusedWorktree]:
    """The worktrees on `host_id` whose tasks have all been deleted."""
    rows = await db.fetch(
        """select owner, definition, is_expired from taskloom.worktrees
           where host_id = $1 and not exists (select from taskloom.worktree_tasks where worktree_id = id)""",
        host_id,
    )
    return [
        UnusedWorktree(row["owner"], Worktree.model_validate(row["definition"], extra="ignore"), row["is_expired"])
        for row in rows
    ]


async def mark_expired(db: Sql, worktree_id: str) -> None:
    """Record that retention deletes a task of `worktree_id`, so that its unapplied changes are kept."""
    await db.execute("update taskloom.worktrees set is_expired = true where id = $1", worktree_id)


async def delete_worktree(db: Sql, worktree_id: str) -> None:
    await db.execute(
        """delete from taskloom.worktrees
           where id = $1 and not exists (select from taskloom.worktree_tasks where worktree_id = id)""",
        worktree_id,
    )
