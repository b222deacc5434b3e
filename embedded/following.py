"""Which tasks a live command is following. An on-demand `up` runs only those, with their subtasks.

Each command holds a lock on a file of its own in `following/`, so its entry expires when it exits or is killed.
"""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from taskloom.domain.errors import Unavailable
from taskloom.domain.following import FollowedTasks
from taskloom.domain.task import generate_id
from taskloom.embedded.locks import POLL_SECONDS, is_locked, try_lock
lazy from taskloom.connections.backend import Backend
lazy from taskloom.store import transitions

FOLLOWING_DIRECTORY = "following"


@contextmanager
def follow_tasks(home: Path, *, task_id: str | None = None, group: str | None = None) -> Iterator[None]:
    """Let an on-demand `up` run `task_id`, or the tasks in `group`, for the duration. Any other `up` ignores this."""
    followed = FollowedTasks(task_ids=[task_id] if task_id else [], groups=[" ".join(group.split())] if group else [])
    temporary_path = home / FOLLOWING_DIRECTORY / f"{generate_id()}.new"
    path = temporary_path.with_suffix(".json")
    with try_lock(temporary_path):
        temporary_path.write_text(followed.model_dump_json(), encoding="utf-8")
        temporary_path.rename(path)
        try:
            yield
        finally:
            path.unlink(missing_ok=True)


def read_followed_tasks(home: Path) -> FollowedTasks:
    """Return the tasks that live commands follow, and delete the entries of killed commands."""
    followed = FollowedTasks()
    for path in sorted((home / FOLLOWING_DIRECTORY).glob("*.json")):
        if not is_locked(path):
            path.unlink(missing_ok=True)
            continue
        with suppress(FileNotFoundError):
            entry = FollowedTasks.model_validate_json(path.read_bytes())
            followed.task_ids += entry.task_ids
            followed.groups += entry.groups
    return followed


async def wake_newly_followed(backend: Backend) -> None:
    """Until cancelled, wake the tasks that a command begins to follow, which may have been deferred."""
    known = FollowedTasks()
    while True:
        followed = read_followed_tasks(backend.settings.home)
        added = FollowedTasks(
            task_ids=[*{*followed.task_ids} - {*known.task_ids}], groups=[*{*followed.groups} - {*known.groups}]
        )
        with suppress(Unavailable):
            if added.task_ids or added.groups:
                await backend.wake_tasks(await transitions.list_followed_ids(backend.db, added))
            known = followed
        await asyncio.sleep(POLL_SECONDS)
