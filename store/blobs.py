"""Blob storage: bytes that are stored once, referenced by tasks, and deleted with their last reference.

A blob is read through a task's reference: the views `artifacts` and `outputs` show the references of each kind.
"""

import hashlib
from collections.abc import Collection
from typing import Literal

from taskloom.domain.blob import BlobRef
from taskloom.domain.errors import NotFound
lazy from taskloom.store.database import Sql

type BlobKind = Literal["artifact", "output"]


async def put_blob(
    db: Sql,
    task_id: str,
    kind: BlobKind,
    name: str,
    content: bytes,
    media_type: str = "application/octet-stream",
    *,
    source_path: str | None = None,
) -> BlobRef:
    """Store `content`, and point the task's reference (`kind`, `name`) to it, replacing any earlier one."""
    query = "select taskloom.put_blob($1, $2, $3, $4, $5)"
    blob_id = await db.fetchval(query, task_id, kind, name, content, source_path)
    return BlobRef(id=blob_id, size=len(content), media_type=media_type, name=name)


async def put_media(db: Sql, task_id: str, name: str, content: bytes, media_type: str) -> BlobRef:
    """Store an image of the task's transcript. Equal `content` is stored once for a task."""
    digest = hashlib.sha256(content).hexdigest()
    blob_id = await db.fetchval("select taskloom.put_media($1, $2, $3)", task_id, digest, content)
    return BlobRef(id=blob_id, size=len(content), media_type=media_type, name=name)


async def load_blobs(db: Sql, owner: str, blob_ids: Collection[str]) -> dict[str, bytes]:
    """The content of the blobs of `owner` that have `blob_ids`. Raises NotFound if one was deleted."""
    query = "select id, content from taskloom.blobs where id = any($1) and owner = $2"
    rows = await db.fetch(query, list(blob_ids), owner)
    if len(rows) < len(set(blob_ids)):
        raise NotFound("A file of this task's transcript was deleted. Create a new task with the file.")
    return {row["id"]: row["content"] for row in rows}
