"""Extracting a PDF's text, and an image of each page that has little or none."""

from contextlib import closing

import pypdfium2
from pypdfium2 import raw as pdfium

from taskloom.documents.document import MAX_EXTRACTED_CHARS, MAX_IMAGE_COUNT, Document, UnreadableFileError
from taskloom.documents.images import encode_image
from taskloom.domain.base import truncate_text
from taskloom.domain.limits import KB

MAX_PAGE_COUNT = 2000
_RENDERED_SIDE_PIXELS = 1600
_MAX_CAPTION_CHARS = 200  # a page with an image and no more text than this may be a scan with a stamp or a footer


def convert_pdf(name: str, content: bytes) -> Document:
    """Raises UnreadableFileError."""
    try:
        pdf = pypdfium2.PdfDocument(content)
    except pypdfium2.PdfiumError as error:
        if error.err_code in (pdfium.FPDF_ERR_PASSWORD, pdfium.FPDF_ERR_SECURITY):
            raise UnreadableFileError("it is an encrypted PDF. Save a copy without the password") from None
        raise UnreadableFileError("it is a damaged PDF") from None
    with pdf:
        pdf.init_forms()
        document = _read_pages(name, pdf)
        if b"%%EOF" not in content[-4 * KB :].rstrip(b"\0"):
            document.warnings.append(
                f"{name} is a damaged PDF whose end is missing, so the model may not see all of it."
            )
        is_encrypted = pdfium.FPDF_GetSecurityHandlerRevision(pdf) != -1  # without a password for opening it
        if not (document.warnings or is_encrypted) and pdfium.FPDF_DocumentHasValidCrossReferenceTable(pdf):
            document.native_page_count = len(pdf)
    return document


def _read_pages(name: str, pdf: pypdfium2.PdfDocument) -> Document:
    document, texts, char_count = Document(), [], 0
    damaged_pages, omitted_scans = [], []
    for number in range(1, len(pdf) + 1):
        if number > MAX_PAGE_COUNT or char_count > MAX_EXTRACTED_CHARS:
            document.warnings.append(f"Only the first {number - 1:,} of the {len(pdf):,} pages of {name} were read.")
            break
        try:
            with closing(_load_page(pdf, number - 1)) as page:
                text = page.get_textpage().get_text_bounded().replace("\r\n", "\n").strip()
                if _is_scan(page, text):
                    if len(document.images) < MAX_IMAGE_COUNT:
                        bitmap = page.render(scale=_RENDERED_SIDE_PIXELS / max(page.get_size())).to_pil()
                        document.images.append(encode_image(f"Page {number} of {name}", bitmap, is_photo=True))
                    else:
                        omitted_scans.append(number)
        except pypdfium2.PdfiumError:
            damaged_pages.append(number)
            continue
        if text:
            texts.append(f"[Page {number}]\n{text}" if len(pdf) > 1 else text)
            char_count += len(text)
    if not (texts or document.images):
        raise UnreadableFileError("it is a PDF whose pages are blank or damaged")
    for numbers, cause in ((damaged_pages, "damaged"), (omitted_scans, f"scans after the first {MAX_IMAGE_COUNT}")):
        if numbers:
            listed = truncate_text(", ".join(map(str, numbers)), 80)
            document.warnings.append(f"These pages of {name} cannot be shown to the model ({cause}): {listed}.")
    document.text = "\n\n".join(texts)
    return document


def _load_page(pdf: pypdfium2.PdfDocument, index: int) -> pypdfium2.PdfPage:
    if pdf.formenv:  # the values of a form's fields are not part of the page's text until it is flattened
        with closing(pdf[index]) as page:
            page.flatten()
    return pdf[index]


def _is_scan(page: pypdfium2.PdfPage, text: str) -> bool:
    if not text:
        return any(page.get_objects())
    return len(text) <= _MAX_CAPTION_CHARS and any(page.get_objects(filter=[pdfium.FPDF_PAGEOBJ_IMAGE]))
