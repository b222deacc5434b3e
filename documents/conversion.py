"""Converting any file to a `Document`. A hostile file can take unbounded resources, so a child process does it."""

from collections.abc import Callable

from taskloom.documents import detection
from taskloom.documents.document import Document, UnreadableFileError
from taskloom.domain.limits import MB
from taskloom.domain.text_encoding import decode_text
from taskloom.subprocess_pool import ResourceLimitExceeded, ResourceLimits, SubprocessPool
lazy from taskloom.documents.images import convert_image
lazy from taskloom.documents.pdf import convert_pdf
lazy from taskloom.documents.spreadsheet import convert_spreadsheet

MAX_CONCURRENT_CONVERSIONS = 3
_LIMITS = ResourceLimits(cpu_seconds=20, memory_bytes=1024 * MB, wall_seconds=80)
_POOL = SubprocessPool(_LIMITS, MAX_CONCURRENT_CONVERSIONS)


async def convert_file(name: str, content: bytes) -> Document:
    """Convert the file `name`. If it cannot be shown to a model, the result has only a warning with the cause."""
    try:
        return await run_isolated(_convert_content, name, content)
    except UnreadableFileError as error:
        return Document.from_failure(name, error.message)


async def run_isolated[**P, R](parser: Callable[P, R], /, *args: P.args, **kwargs: P.kwargs) -> R:
    """Call `parser` in a child process. Raises UnreadableFileError if it fails or exceeds a limit."""
    try:
        return await _POOL.run(parser, *args, **kwargs)
    except ResourceLimitExceeded:
        raise UnreadableFileError(
            f"it is damaged, or reading it takes more than {_LIMITS.cpu_seconds:g} seconds of CPU time or "
            f"{_LIMITS.memory_bytes // MB:,} MB of memory"
        ) from None
    except RuntimeError as error:
        raise UnreadableFileError(f"it is damaged ({str(error)[:200]})") from None


def _convert_content(name: str, content: bytes) -> Document:
    if not content:
        raise UnreadableFileError("it is empty")
    if detection.is_pdf(name, content):
        return convert_pdf(name, content)
    if detection.is_spreadsheet(name, content):
        return convert_spreadsheet(name, content)
    if document := convert_image(name, content):
        return document
    if (suffix := detection.get_suffix(name)) in detection.BINARY_SUFFIXES:
        raise UnreadableFileError(f"it is damaged, or is not the {suffix} file that its name says")
    if detection.is_binary(content):
        raise UnreadableFileError(
            "it is not text, a PDF, a spreadsheet or a PNG, JPEG, GIF, WebP, AVIF, TIFF or BMP image"
        )
    if not (text := decode_text(content).text).strip():
        raise UnreadableFileError("it is empty")
    return Document(text.replace("\r\n", "\n").replace("\r", "\n"))
