"""What `read_file` returns for an image, a PDF or a spreadsheet."""

import re
from collections.abc import Awaitable, Callable

from taskloom.documents.conversion import convert_file
from taskloom.documents.detection import PDF_SUFFIXES, get_suffix
from taskloom.documents.document import Document
from taskloom.domain.errors import InvalidInput
from taskloom.domain.file import MAX_FILE_BYTES, TOO_LARGE_CAUSE

_BINARY_NOTICE = re.compile(r" is a binary file of ([\d,]+) bytes, so it is not shown\.")  # from hosts/files.py


async def convert_if_binary(
    path: str, text: str, start_line: int | None, end_line: int | None, read_bytes: Callable[[], Awaitable[bytes]]
) -> str | Document:
    """`text`, which the host returned for `path`, or else the file's conversion, limited to the given lines."""
    notice = _BINARY_NOTICE.fullmatch(text.removeprefix(path))
    if not (notice or get_suffix(path) in PDF_SUFFIXES):  # a PDF may have no NUL byte
        return text
    if notice and int(notice[1].replace(",", "")) > MAX_FILE_BYTES:
        return Document.from_failure(path, TOO_LARGE_CAUSE)
    try:
        document = await convert_file(path, await read_bytes())
    except InvalidInput as error:
        return Document.from_failure(path, error.message.rstrip("."))
    if document.text:
        lines = document.text.splitlines(keepends=True)[(start_line or 1) - 1 : end_line]
        excerpt = "".join(lines) or f"It has fewer than {start_line} lines."
        document.text = f"[The text of a binary file, which write_file would destroy]\n{excerpt}"
    return document
