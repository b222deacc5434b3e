"""Forms that have a file input."""

from collections.abc import AsyncIterator
from dataclasses import dataclass
from typing import Annotated

from fastapi import Depends, Request
from starlette.datastructures import UploadFile

from taskloom.client import Client
from taskloom.domain.file import MAX_FILES_PER_TASK, check_file_size
from taskloom.server.board.pages import get_form_key, get_text_fields, open_form


@dataclass
class SubmittedForm:
    fields: dict[str, str]
    files: list[UploadFile]  # spooled to temporary files

    async def store_files(self, client: Client) -> list[str]:
        """Upload `files` as `client`, and return their ids. Resending the form returns the same ids."""
        for file in self.files:
            check_file_size(file.filename or "", file.size or 0)
        key = get_form_key(self.fields)
        return [
            (await client.files.upload(file.filename or "", await file.read(), idempotency_key=key)).id
            for file in self.files
        ]


async def _read_upload_form(request: Request) -> AsyncIterator[SubmittedForm]:
    async with open_form(request, max_files=MAX_FILES_PER_TASK) as form:
        # An input in which no file is selected sends one with no name.
        files = [value for value in form.getlist("files") if isinstance(value, UploadFile) and value.filename]
        yield SubmittedForm(get_text_fields(form), files)


UploadForm = Annotated[SubmittedForm, Depends(_read_upload_form, scope="function")]
