"""Uploaded files. The trigger `reference_files` ties them to the tasks that list them."""

from collections.abc import Sequence

from taskloom.domain.file import UploadedFile
lazy from taskloom.store.database import Sql
lazy from taskloom.store.streams import StreamKey


async def insert_file(db: Sql, owner: str, file: UploadedFile, content: bytes) -> None:
    """Store `file`, unless its id exists. If no task lists it within a day, it expires."""
    await db.execute(
        """with blob as (
               insert into taskloom.blobs (id, owner, content) values ($1, $2, $4) on conflict do nothing returning id
           ) insert into taskloom.files (id, name, expires_at) select id, $3, now() + interval '1 day' from blob""",
        *(file.id, owner, file.name, content),
    )


async def get_file_names(db: Sql, owner: str, file_ids: Sequence[str]) -> dict[str, str]:
    """By id, the names of those of `file_ids` that exist and belong to `owner`."""
    query = "select id, name from taskloom.files join taskloom.blobs using (id) where id = any($1) and owner = $2"
    return {row["id"]: row["name"] for row in await db.fetch(query, list(file_ids), owner)}


async def hold_for_stream(db: Sql, stream: StreamKey, file_ids: Sequence[str]) -> None:
    """Make `file_ids` pending in `stream`, until a task lists them."""
    await db.execute(
        """update taskloom.files set stream = $1, expires_at = coalesce(expires_at, now() + interval '1 day')
           where id = any($2)""",
        *(list(stream), list(file_ids)),
    )


async def list_pending_ids(db: Sql, owner: str, stream: StreamKey) -> list[str]:
    """The files that `owner` sent in `stream` and that no task has listed since, oldest first."""
    query = """select id from taskloom.files join taskloom.blobs using (id)
               where expires_at > now() and stream = $2 and owner = $1 order by expires_at"""
    return [row["id"] for row in await db.fetch(query, owner, list(stream))]


async def get_task_file(db: Sql, task_id: str, file_id: str) -> bytes | None:
    content: bytes | None = await db.fetchval(
        """select content from taskloom.blobs join taskloom.tasks using (owner)
           where blobs.id = $2 and tasks.id = $1 and spec -> 'files' ? $2""",
        *(task_id, file_id),
    )
    return content


async def delete_expired_files(db: Sql) -> None:
    """Delete the uploads that no task has listed in time."""
    await db.execute(
        """delete from taskloom.blobs where id in (
               select id from taskloom.blobs join taskloom.files using (id)
               where expires_at < now() and not exists (select from taskloom.blob_references where blob_id = id)
               for update skip locked)"""
    )
