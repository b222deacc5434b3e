"""Adding a task's `files` to its transcript, and a tool's `Document` to its result."""

import asyncio
import hashlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from weakref import WeakKeyDictionary

from taskloom.agent.session import Session
from taskloom.documents.conversion import MAX_CONCURRENT_CONVERSIONS, convert_file
from taskloom.documents.document import Document, EncodedImage
from taskloom.domain.base import sanitize_text
from taskloom.domain.blob import BlobRef
from taskloom.domain.content import ContentPart, ImagePart, PdfPart, TextPart
from taskloom.domain.file_text import MIN_TRUNCATED_CHARS, get_output_id, truncate_file_text
from taskloom.domain.journal import ToolResultEntry, UserEntry
from taskloom.domain.limits import MB
from taskloom.llm import prices
from taskloom.store import blobs, files, journal, taint

MAX_SHOWN_CHARS = 100_000  # of all of a task's files; the model reads the rest with `read_output`
MAX_SHOWN_IMAGES = 20  # likewise. With the limits for PDFs, a request stays under Anthropic's 32 MB and 100 pages.
MAX_NATIVE_PDF_PAGES = 30
MAX_NATIVE_PDF_BYTES = 4 * MB
_CHARS_PER_WINDOW_TOKEN = 1.5  # files fill under half of the context window

# Acquired before a file is loaded, so that tasks that wait for a converter hold no file in memory.
_semaphores: WeakKeyDictionary[asyncio.AbstractEventLoop, asyncio.Semaphore] = WeakKeyDictionary()


async def append_input_files(session: Session, mask_secrets: Callable[[str], str]) -> None:
    """Append one entry with the task's `files`, unless an earlier round or the task that it retries did."""
    task = session.task
    if not task.files or _has_files_entry(session):
        return
    names = dict(zip(task.files, task.file_names, strict=True))
    settings = session.backend.settings
    window_tokens = settings.context_tokens or prices.get_context_window(settings.resolve_model(session.model))
    max_chars = min(MAX_SHOWN_CHARS, int(window_tokens * _CHARS_PER_WINDOW_TOKEN)) if window_tokens else MAX_SHOWN_CHARS
    builder = _EntryBuilder(session, mask_secrets, len(names), max_chars)
    for file_id, name in names.items():
        async with _semaphores.setdefault(asyncio.get_running_loop(), asyncio.Semaphore(MAX_CONCURRENT_CONVERSIONS)):
            await builder.add_file(file_id, name)
    # A file is private and untrusted, like one that `read_file` returns.
    await taint.mark_received(session.backend.db, task.id, "aside")
    await session.append(UserEntry(kind="files", content=builder.parts, warnings=builder.warnings or None))


async def add_document(
    session: Session, entry: ToolResultEntry, document: Document, mask_secrets: Callable[[str], str]
) -> None:
    """Add the images and warnings of `document` to `entry`, which has its text."""
    entry.warnings = [mask_secrets(f"{entry.tool_name}: {warning}") for warning in document.warnings] or None
    images = [replace(image, name=sanitize_text(mask_secrets(image.name))) for image in document.images]
    if parts := await _store_images(session, images):
        entry.content = [*([TextPart(text=entry.text)] if isinstance(entry.content, str) else entry.content), *parts]
        # Loop detection compares digests, and two screenshots have the same text.
        identity = " ".join([entry.output_digest or entry.text, *(part.blob.id for part in parts)])
        entry.output_digest = hashlib.sha256(identity.encode()).hexdigest()


async def _store_images(session: Session, images: list[EncodedImage]) -> list[ImagePart]:
    parts = []
    for image in images:
        put = partial(blobs.put_media, session.backend.db, session.task.id, image.name, image.content, image.media_type)
        parts.append(ImagePart(blob=await session.retry_during_outage(put), width=image.width, height=image.height))
    return parts


def _has_files_entry(session: Session) -> bool:
    """Entries before the newest follow-up belong to earlier tasks of the thread."""
    kinds = (entry.kind for entry in reversed(session.entries) if isinstance(entry, UserEntry))
    return next((kind for kind in kinds if kind in ("files", "follow_up")), None) == "files"


@dataclass
class _EntryBuilder:
    """Collects the parts of the entry, and shares the limits between its files."""

    session: Session
    mask_secrets: Callable[[str], str]
    remaining_file_count: int
    available_chars: int
    available_images: int = MAX_SHOWN_IMAGES
    available_pdf_pages: int = MAX_NATIVE_PDF_PAGES
    available_pdf_bytes: int = MAX_NATIVE_PDF_BYTES

    def __post_init__(self) -> None:
        self.parts: list[ContentPart] = []
        self.warnings: list[str] = []

    async def add_file(self, file_id: str, name: str) -> None:
        content = await files.get_task_file(self.session.backend.db, self.session.task.id, file_id)
        original = (
            Document.from_failure(name, "it was deleted") if content is None else await convert_file(name, content)
        )
        blob = BlobRef(id=file_id, size=len(content or b""), name=name)
        document = await self._apply_limits(blob, original)
        body: list[TextPart | ImagePart] = [TextPart(text=document.text, file=blob)]
        if notes := replace(document, text="").render_text():
            body.append(TextPart(text=f"\n{notes}" if document.text else notes))
        body += await _store_images(self.session, document.images)
        self.parts += [TextPart(text=f"[Attached file: {name}]\n")]
        # The PDF itself would show what masking or a limit removed.
        page_count = document.native_page_count if document == original else None
        if page_count and page_count <= self.available_pdf_pages and blob.size <= self.available_pdf_bytes:
            self.available_pdf_pages -= page_count
            self.available_pdf_bytes -= blob.size
            pdf_blob = blob.model_copy(update={"media_type": "application/pdf"})
            self.parts.append(PdfPart(blob=pdf_blob, page_count=page_count, fallback=body))
        else:
            self.parts += body
        self.parts.append(TextPart(text=f"\n[End of {name}]\n"))
        self.warnings += document.warnings
        self.remaining_file_count -= 1

    async def _apply_limits(self, blob: BlobRef, document: Document) -> Document:
        """A copy of `document` with secrets masked, and with no more than this file's share of text and images."""
        max_chars = self.available_chars // self.remaining_file_count
        max_images = self.available_images - (self.remaining_file_count - 1)
        text = await asyncio.to_thread(lambda: sanitize_text(self.mask_secrets(document.text)))
        warnings = list(document.warnings)
        if len(document.images) > max_images:
            warnings.append(
                f"The model was shown only {max_images} of the {len(document.images)} images of {blob.name}."
            )
        if len(text) > min(max_chars, MIN_TRUNCATED_CHARS):  # a context overflow may truncate it later
            await journal.put_output(self.session.backend.db, self.session.task.id, get_output_id(blob), text)
        if len(text) > max_chars:
            warnings.append(
                f"{blob.name} has {len(text):,} characters, and only the first {max_chars:,} were put in the prompt."
            )
            text = truncate_file_text(blob, text, max_chars)
        self.available_chars -= min(len(text), max_chars)
        self.available_images -= min(len(document.images), max_images)
        return replace(document, text=text, images=document.images[:max_images], warnings=warnings)
