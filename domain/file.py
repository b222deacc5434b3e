"""Uploaded files, which a task lists in `files`."""

import os
import re

from taskloom.domain.base import Model, sanitize_text
from taskloom.domain.errors import InvalidInput, TooLarge
from taskloom.domain.limits import MB

MAX_FILE_BYTES = 25 * MB
MAX_FILES_PER_TASK = 20
MAX_FILE_NAME_CHARS = 255
TOO_LARGE_CAUSE = f"it is over the limit of {MAX_FILE_BYTES // MB} MB"
FILE_ID = re.compile("[0-9a-f]{32}")

type FileSource = str | os.PathLike[str]  # a path, or the id of an uploaded file


class UploadedFile(Model):
    id: str
    name: str
    size: int  # bytes


def normalize_file_name(name: str) -> str:
    """The last component of `name`, with each unprintable character replaced. Raises InvalidInput if it is blank."""
    base_name = " ".join(re.split(r"[/\\]", sanitize_text(name))[-1].split())
    if not base_name or len(base_name) > MAX_FILE_NAME_CHARS:
        raise InvalidInput(f"A file needs a name of 1 to {MAX_FILE_NAME_CHARS} characters, such as invoice.pdf.")
    return "".join(character if character.isprintable() else "_" for character in base_name)


def check_file_size(name: str, size: int) -> None:
    if size > MAX_FILE_BYTES:
        raise TooLarge(f"{name} is over the limit of {MAX_FILE_BYTES // MB} MB for a file. Split or compress it.")


def check_file_count(file_count: int) -> None:
    if file_count > MAX_FILES_PER_TASK:
        raise InvalidInput(
            f"A task takes at most {MAX_FILES_PER_TASK} files, not {file_count:,}. "
            "`taskloom task batch --input-glob` makes a task for each file."
        )
