"""Truncating the text of input files in a prompt. The model reads the rest with `read_output`."""

from taskloom.domain.blob import BlobRef
from taskloom.domain.content import Content, PdfPart, TextPart, list_text_parts

MIN_TRUNCATED_CHARS = 500  # no file is truncated to less, so a shorter text is not stored for `read_output`
_MAX_NOTE_CHARS = 100  # of the note that `truncate_file_text` appends


def get_output_id(file: BlobRef) -> str:
    """The id under which the whole text of `file` is stored."""
    return file.id[:12]


def truncate_file_text(file: BlobRef, text: str, max_chars: int) -> str:
    """The first `max_chars` characters of `text`, and a note that says how to read the rest of `file`."""
    note = f'[To read on, call read_output with output_id "{get_output_id(file)}" and offset {max_chars}.]'
    return f"{text[:max_chars]}\n{note}"


def truncate_file_parts(content: Content, max_chars: int) -> Content:
    """A copy of `content` in which each file's text has about `max_chars` characters at most."""
    if isinstance(content, str):
        return content
    return [_truncate_part(part, max_chars) for part in content]


def list_truncated_files(content: Content, max_chars: int) -> list[tuple[BlobRef, int]]:
    """Each file in `content` that `truncate_file_parts` would truncate, with the length of its text."""
    return [(part.file, len(part.text)) for part in list_text_parts(content) if part.file and _is_over(part, max_chars)]


def _truncate_part[P](part: P, max_chars: int) -> P:
    if isinstance(part, PdfPart):
        return part.model_copy(update={"fallback": [_truncate_part(each, max_chars) for each in part.fallback]})
    if isinstance(part, TextPart) and part.file and _is_over(part, max_chars):
        return part.model_copy(update={"text": truncate_file_text(part.file, part.text, max_chars)})
    return part


def _is_over(part: TextPart, max_chars: int) -> bool:
    """The margin ensures that truncation shortens the text, and never splits an earlier note."""
    return len(part.text) > max_chars + _MAX_NOTE_CHARS
