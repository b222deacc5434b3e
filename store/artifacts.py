"""Files that tasks attach to their results."""

from itertools import count
from pathlib import PurePosixPath

from taskloom.store import blobs
lazy from taskloom.store.database import Sql


async def put_artifact(db: Sql, task_id: str, source_path: str, name: str, content: bytes) -> str:
    """Store the file and return its name: `name`, with a number added if a file from another path has it."""
    rows = await db.fetch("select name, source_path from taskloom.artifacts where task_id = $1", task_id)
    stored_name: str | None = next((row["name"] for row in rows if row["source_path"] == source_path), None)
    if stored_name is None:
        used_names = {row["name"].casefold() for row in rows}  # a download directory may ignore letter case
        path = PurePosixPath(name)
        names = (name if number == 1 else f"{path.stem}-{number}{path.suffix}" for number in count(1))
        stored_name = next(candidate for candidate in names if candidate.casefold() not in used_names)
    await blobs.put_blob(db, task_id, "artifact", stored_name, content, source_path=source_path)
    return stored_name


async def get_artifact(db: Sql, task_id: str, name: str) -> bytes | None:
    query = "select content from taskloom.artifacts where task_id = $1 and name = $2"
    content: bytes | None = await db.fetchval(query, task_id, name)
    return content
