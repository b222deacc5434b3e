"""The content of a user message or a tool result: a string, or a list of parts."""

from typing import Annotated, Literal

from pydantic import Field

from taskloom.domain.base import Model
from taskloom.domain.blob import BlobRef


class TextPart(Model):
    type: Literal["text"] = "text"
    text: str
    file: BlobRef | None = None  # the input file whose text this is, which a small context window may truncate


class BlobPart(Model):
    """Bytes stored outside the journal, such as the whole text of a shortened tool result."""

    type: Literal["blob"] = "blob"
    blob: BlobRef


class ImagePart(Model):
    """An image that is shown to the model: a PNG or a JPEG, already within every provider's size limits."""

    type: Literal["image"] = "image"
    blob: BlobRef
    width: int
    height: int


class PdfPart(Model):
    """A PDF that is small enough to send as it is. Only a user message has one."""

    type: Literal["pdf"] = "pdf"
    blob: BlobRef
    page_count: int
    # For a model that takes no PDF: the text, and an image of each scanned page.
    fallback: list[Annotated[TextPart | ImagePart, Field(discriminator="type")]]


type ContentPart = Annotated[TextPart | BlobPart | ImagePart | PdfPart, Field(discriminator="type")]
type Content = Annotated[str | list[ContentPart], Field(union_mode="left_to_right")]


def get_content_text(content: Content) -> str:
    """The text parts of `content`, concatenated, with the text of each PDF."""
    if isinstance(content, str):
        return content
    return "".join(part.text for part in list_text_parts(content))


def list_text_parts(content: Content) -> list[TextPart]:
    """The text parts of `content`, with those of each PDF."""
    if isinstance(content, str):
        return [TextPart(text=content)]
    parts = (each for part in content for each in (part.fallback if isinstance(part, PdfPart) else [part]))
    return [part for part in parts if isinstance(part, TextPart)]
