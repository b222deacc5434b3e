"""A file in the form in which a model can be shown it."""

from dataclasses import dataclass, field

from taskloom.domain.errors import InvalidInput
from taskloom.domain.limits import MB

MAX_EXTRACTED_CHARS = 8 * MB  # from a PDF or a spreadsheet, whose text can be far longer than the file
MAX_IMAGE_COUNT = 20  # for one file


class UnreadableFileError(InvalidInput):
    """The message is the cause, as a clause such as `it is encrypted`."""


@dataclass(frozen=True)
class EncodedImage:
    name: str
    content: bytes = field(repr=False)
    media_type: str
    width: int
    height: int


@dataclass
class Document:
    text: str = ""
    images: list[EncodedImage] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)  # each names the file and what of it is not shown
    native_page_count: int | None = None  # set for an intact, unencrypted PDF, which a provider can read itself

    @classmethod
    def from_failure(cls, name: str, cause: str) -> Document:
        return cls(warnings=[f"{name} cannot be shown to the model: {cause}."])

    def render_text(self) -> str:
        """The `text`, after a line for each of `warnings` and before one that names each of `images`."""
        notes = (f"[{warning}]" for warning in self.warnings)
        captions = (f"[Image: {image.name}]" for image in self.images)
        return "\n".join(filter(None, (*notes, self.text, *captions)))
