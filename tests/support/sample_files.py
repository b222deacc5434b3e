"""Small PDFs, images and spreadsheets, made in memory."""

import io
import zlib

import openpyxl
from PIL import Image

_ENCRYPTION = b"/Encrypt << /Filter /Standard /V 1 /R 2 /P -4 /O <%b> /U <%b> >> /ID [<01> <01>]" % ((b"ab" * 32,) * 2)


def build_image(size=(64, 48), image_format="PNG", mode="RGB", color="red", **options):
    Image.new(mode, size, color).save(buffer := io.BytesIO(), image_format, **options)
    return buffer.getvalue()


def build_scan(page_count=1):
    """A PDF whose pages are images."""
    more_pages = [Image.new("RGB", (64, 48), "blue") for _ in range(page_count - 1)]
    return build_image(image_format="PDF", save_all=True, append_images=more_pages)


def build_pdf(*page_texts, is_encrypted=False):
    streams = [zlib.compress(f"BT /F1 12 Tf 72 720 Td ({text}) Tj ET".encode()) for text in page_texts]
    return build_pdf_from_streams(streams, is_encrypted=is_encrypted)


def build_pdf_from_streams(compressed_streams, *, is_encrypted=False):
    kids = b" ".join(b"%d 0 R" % (4 + 2 * index) for index in range(len(compressed_streams)))
    objects = [
        b"<< /Type /Catalog /Pages 2 0 R >>",
        b"<< /Type /Pages /Kids [%b] /Count %d /MediaBox [0 0 595 842] >>" % (kids, len(compressed_streams)),
        b"<< /Type /Font /Subtype /Type1 /BaseFont /Courier >>",
    ]
    for stream in compressed_streams:
        page = b"<< /Type /Page /Parent 2 0 R /Resources << /Font << /F1 3 0 R >> >> /Contents %d 0 R >>"
        objects.append(page % (len(objects) + 2))
        objects.append(b"<< /Filter /FlateDecode /Length %d >>\nstream\n%b\nendstream" % (len(stream), stream))
    pdf, offsets = io.BytesIO(), []
    pdf.write(b"%PDF-1.7\n")
    for number, body in enumerate(objects, 1):
        offsets.append(pdf.tell())
        pdf.write(b"%d 0 obj\n%b\nendobj\n" % (number, body))
    table_offset, size = pdf.tell(), len(objects) + 1
    pdf.write(b"xref\n0 %d\n0000000000 65535 f \n" % size)
    pdf.writelines(b"%010d 00000 n \n" % offset for offset in offsets)
    pdf.write(b"trailer\n<< /Root 1 0 R /Size %d %b >>\n" % (size, _ENCRYPTION if is_encrypted else b""))
    pdf.write(b"startxref\n%d\n%%%%EOF\n" % table_offset)
    return pdf.getvalue()


def build_spreadsheet(**rows_by_sheet):
    workbook = openpyxl.Workbook()
    workbook.remove(workbook.active)
    for name, rows in rows_by_sheet.items():
        sheet = workbook.create_sheet(name)
        for row in rows:
            sheet.append(row)
    workbook.save(buffer := io.BytesIO())
    return buffer.getvalue()
