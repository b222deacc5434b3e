"""Images and PDFs in a request.

The encoded transcript holds a placeholder for each, and `inline_media` replaces it just before the request is sent.
So a cached session holds no file. A placeholder is as long as text of the same token count, so the transcript's
`byte_count` remains an estimate of its tokens.
"""

import base64
import re
import secrets
from collections.abc import Awaitable, Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass

from taskloom.domain.content import BlobPart, Content, ContentPart, ImagePart, PdfPart, TextPart

type VisiblePart = TextPart | ImagePart | PdfPart
type LoadBlobs = Callable[[Collection[str]], Awaitable[Mapping[str, bytes]]]  # takes blob ids

_BYTES_PER_TOKEN = 4
_PIXELS_PER_TOKEN = 750
_MIN_IMAGE_TOKENS = 85
_MAX_IMAGE_TOKENS = 1600  # providers scale a larger image down
_MARKER = secrets.token_hex(16)  # never sent, so no text can contain it
_PLACEHOLDER = re.compile(rf"{_MARKER}:([\w-]+):=*".encode())


@dataclass(frozen=True)
class MediaSupport:
    """What a model accepts besides text."""

    accepts_images: bool = True
    accepts_pdfs: bool = False


def has_media(content: Content) -> bool:
    return not isinstance(content, str) and any(isinstance(part, ImagePart | PdfPart) for part in content)


def select_parts(content: Content, support: MediaSupport) -> list[VisiblePart]:
    """The parts to send to a model with `support`. Adjacent text is joined, and no text part is blank."""
    selected: list[VisiblePart] = []
    for part in _expand_parts(content, support):
        if isinstance(part, ImagePart) and not support.accepts_images:
            part = TextPart(text=f"\n[{_describe_hidden_image(part)}]\n")
        if isinstance(part, TextPart) and selected and isinstance(selected[-1], TextPart):
            selected[-1] = TextPart(text=selected[-1].text + part.text)
        else:
            selected.append(part)
    return [part for part in selected if not isinstance(part, TextPart) or part.text.strip()]


def list_media_warnings(content: Content, support: MediaSupport) -> list[str]:
    """A warning for each image in `content` that `select_parts` replaces with a note."""
    parts = () if support.accepts_images else _expand_parts(content, support)
    return [_describe_hidden_image(part) for part in parts if isinstance(part, ImagePart)]


def get_base64(part: ImagePart | PdfPart) -> str:
    """The placeholder for the base64 encoding of `part`."""
    return f"{_MARKER}:{part.blob.id}:".ljust(_estimate_tokens(part) * _BYTES_PER_TOKEN, "=")


def get_data_url(part: ImagePart | PdfPart) -> str:
    return f"data:{part.blob.media_type};base64,{get_base64(part)}"


def has_placeholders(body: bytes) -> bool:
    return _MARKER.encode() in body


async def inline_media(body: bytes, load_blobs: LoadBlobs) -> bytes:
    """Replace each placeholder in `body` with its base64. `load_blobs` is called only if there is one."""
    if not has_placeholders(body):
        return body
    blobs = await load_blobs({blob_id.decode() for blob_id in _PLACEHOLDER.findall(body)})
    return _PLACEHOLDER.sub(lambda match: base64.b64encode(blobs[match[1].decode()]), body)


def _expand_parts(content: str | Sequence[ContentPart], support: MediaSupport) -> Iterator[VisiblePart]:
    for part in [TextPart(text=content)] if isinstance(content, str) else content:
        if isinstance(part, PdfPart) and not support.accepts_pdfs:
            yield from part.fallback
        elif not isinstance(part, BlobPart):
            yield part


def _describe_hidden_image(part: ImagePart) -> str:
    return f"{part.blob.name} cannot be shown to the model: it does not accept images."


def _estimate_tokens(part: VisiblePart) -> int:
    match part:
        case TextPart():
            return len(part.text) // _BYTES_PER_TOKEN
        case ImagePart():
            return min(max(part.width * part.height // _PIXELS_PER_TOKEN, _MIN_IMAGE_TOKENS), _MAX_IMAGE_TOKENS)
        case PdfPart():  # a provider reads each page both as text and as an image
            text_parts = (text_part for text_part in part.fallback if isinstance(text_part, TextPart))
            return part.page_count * _MAX_IMAGE_TOKENS + sum(map(_estimate_tokens, text_parts))
