"""Uploading the files that tasks list in `files`."""

import asyncio
import hashlib
import os
import stat
from collections.abc import Sequence
from pathlib import Path

from taskloom.client.service import Service
from taskloom.domain.base import truncate_text
from taskloom.domain.errors import Forbidden, InvalidInput
from taskloom.domain.file import (
    FILE_ID,
    MAX_FILE_BYTES,
    FileSource,
    UploadedFile,
    check_file_count,
    check_file_size,
    normalize_file_name,
)
from taskloom.store import files as store


class Files(Service):
    async def upload(self, name: str, content: bytes, *, idempotency_key: str | None = None) -> UploadedFile:
        """Store a file, whose `id` can then be listed in a task's `files`.

        It is deleted with the last task that lists it, or after a day if none does.

        Args:
            name: The file's name, which the model is told.
            content: Up to 25 MB.
            idempotency_key: Repeating the call with the same key, `name` and `content` returns the same file.
        """
        name = normalize_file_name(name)
        check_file_size(name, len(content))
        if self.remote:
            headers = {"Idempotency-Key": idempotency_key.encode()} if idempotency_key else {}
            response = await self.remote.request(
                "PUT", "/v1/files", params={"name": name}, content=content, headers=headers
            )
            return UploadedFile.model_validate_json(response.content, extra="ignore")
        self.check_may_upload()
        if idempotency_key:
            idempotency_key += f" {name} {(await asyncio.to_thread(hashlib.sha256, content)).hexdigest()}"
        file_id, _ = self.derive_id_and_digest("file", idempotency_key, None)
        file = UploadedFile(id=file_id, name=name, size=len(content))
        await store.insert_file(self.db, self.account.id, file, content)
        return file

    async def resolve(self, files: Sequence[FileSource], idempotency_key: str | None = None) -> list[str]:
        """The ids of `files`. Each path is checked, and then uploaded with `idempotency_key`."""
        if isinstance(files, str | os.PathLike):
            raise InvalidInput(f"files must be a list. Write files=[{str(files)!r}].")
        file_ids = [str(file) for file in files]
        if not self.remote and self.context.interface not in ("python", "cli"):
            return file_ids  # a server acts for others, who must not be able to name its own files
        for index, path in check_sources(files).items():
            content = await asyncio.to_thread(read_file, path)
            file_ids[index] = (await self.upload(path.name, content, idempotency_key=idempotency_key)).id
        return file_ids

    async def get_names(self, file_ids: Sequence[str]) -> list[str]:
        """The name of each of `file_ids`. Raises InvalidInput for one that is not an upload of this account."""
        names = await store.get_file_names(self.db, self.account.id, file_ids) if file_ids else {}
        if missing_id := next((repr(file_id) for file_id in file_ids if file_id not in names), None):
            raise InvalidInput(
                f"files: you have no file with the id {truncate_text(missing_id, 80)}. Upload it with PUT /v1/files. "
                "A file is deleted with its last task, or after a day with none."
            )
        return [names[file_id] for file_id in file_ids]

    def check_may_upload(self) -> None:
        if self.account.role == "guest":
            raise Forbidden("This needs the user role, and you are a guest. Ask an admin.")


def check_sources(files: Sequence[FileSource]) -> dict[int, Path]:
    """Check the count of `files` and each path among them. Returns the paths by index; the others are ids."""
    check_file_count(len(files))
    paths = {index: Path(file) for index, file in enumerate(files) if not _is_file_id(file)}
    for path in paths.values():
        check_path(path)
    return paths


def check_path(path: Path) -> None:
    """Raise InvalidInput or TooLarge unless `path` is a readable file within the size limit."""
    try:
        status = path.expanduser().stat()
    except (OSError, ValueError) as error:
        raise InvalidInput(f"Cannot read the file {path}: {getattr(error, 'strerror', error)}.") from None
    if stat.S_ISDIR(status.st_mode):
        raise InvalidInput(f"{path} is a directory. Name a file in it.")
    if not os.access(path.expanduser(), os.R_OK):
        raise InvalidInput(f"Cannot read the file {path}: Permission denied.")
    check_file_size(str(path), status.st_size)


def _is_file_id(file: FileSource) -> bool:
    return isinstance(file, str) and bool(FILE_ID.fullmatch(file)) and not os.path.exists(file)


def read_file(path: Path) -> bytes:
    """The content of `path`. A pipe has no size to check first, so at most one byte over the limit is read."""
    with path.expanduser().open("rb") as file:
        return file.read(MAX_FILE_BYTES + 1)
