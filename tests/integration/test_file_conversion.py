"""What a model is shown of each kind of file, and the warning for one that cannot be read."""

import io
import random
import struct
import zlib
from datetime import datetime

import openpyxl
import pytest
from PIL import ExifTags, Image
from support.sample_files import build_image, build_pdf, build_scan, build_spreadsheet

from taskloom.documents.conversion import convert_file
from taskloom.documents.document import MAX_IMAGE_COUNT, Document
from taskloom.documents.images import MAX_ENCODED_BYTES

LETTER = "Résumé de la réunion : le procès-verbal a été déplacé à côté du précédent.\nCoût : 5 €\n"


def decode_image(document):
    [image] = document.images
    decoded = Image.open(io.BytesIO(image.content))
    assert (Image.MIME[decoded.format], decoded.size) == (image.media_type, (image.width, image.height))
    return decoded


def build_png_with_size(width, height):
    """A PNG whose header claims that size."""
    png = build_image()
    header = b"IHDR" + struct.pack(">II", width, height) + png[24:29]
    return png[:12] + header + struct.pack(">I", zlib.crc32(header)) + png[33:]


def build_sparse_spreadsheet():
    """Two cells, whose range has 17 billion."""
    workbook = openpyxl.Workbook()
    workbook.active["A1"] = workbook.active["XFD1048576"] = 1
    workbook.save(buffer := io.BytesIO())
    return buffer.getvalue()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "cp1252"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
async def test_text_is_decoded(encoding, line_end):
    assert await convert_file("letter.txt", LETTER.replace("\n", line_end).encode(encoding)) == Document(LETTER)


@pytest.mark.parametrize("text", ["BMW,Munich\nAudi,Ingolstadt\n", "GIF89a is a format", "A PDF starts with %PDF-1.7"])
async def test_text_that_resembles_a_signature_is_text(text):
    assert await convert_file("notes", text.encode()) == Document(text)


async def test_a_pdf_gives_the_text_of_each_page():
    document = await convert_file("scan.dat", build_pdf("Invoice 12", "Total 30"))
    assert document == Document("[Page 1]\nInvoice 12\n\n[Page 2]\nTotal 30", native_page_count=2)


async def test_a_scanned_pdf_gives_images_and_names_the_omitted_pages():
    document = await convert_file("scan.pdf", build_scan(MAX_IMAGE_COUNT + 1))
    assert [image.name for image in document.images[:2]] == ["Page 1 of scan.pdf", "Page 2 of scan.pdf"]
    assert len(document.images) == MAX_IMAGE_COUNT and document.warnings[0].endswith(": 21.")


async def test_a_spreadsheet_gives_each_sheet_as_csv():
    orders = [["id", "note", "paid", "due"], [], [7, 'a, "b"', True, datetime(2030, 1, 2)], [0.1 + 0.2, "#N/A"]]
    document = await convert_file("book", build_spreadsheet(Orders=orders, Blank=[], Notes=[["Zoë"]]))
    expected = '[Sheet: Orders]\nid,note,paid,due\n7,"a, ""b""",TRUE,2030-01-02\n0.3,#N/A,,\n[Sheet: Notes]\nZoë\n'
    assert document == Document(expected)


async def test_a_small_image_is_unchanged():
    assert (await convert_file("photo.jpg", png := build_image())).images[0].content == png


@pytest.mark.parametrize("image_format", ["GIF", "WEBP", "TIFF", "BMP"])
async def test_other_image_formats_become_png(image_format):
    image = decode_image(await convert_file("image", build_image(image_format=image_format, lossless=True)))
    assert (image.format, image.getpixel((0, 0))) == ("PNG", (255, 0, 0))


async def test_a_photo_is_rotated_upright_and_scaled_down():
    (exif := Image.Exif())[ExifTags.Base.Orientation] = 6
    image = decode_image(await convert_file("photo.jpg", build_image((4000, 2000), "JPEG", "CMYK", exif=exif)))
    assert (image.format, image.mode, image.size) == ("JPEG", "RGB", (1000, 2000))


async def test_a_transparent_background_becomes_white():
    image = decode_image(await convert_file("logo.png", build_image(mode="RGBA", color=(0, 0, 0, 0))))
    assert image.getpixel((0, 0)) == (255, 255, 255)


async def test_sixteen_bit_pixels_keep_their_brightness():
    assert decode_image(await convert_file("x.png", build_image(mode="I;16", color=128 * 256))).getpixel((0, 0)) == 128


async def test_an_incompressible_image_fits_the_byte_limit():
    Image.frombytes("RGB", (900, 900), random.Random(1).randbytes(900 * 900 * 3)).save(buffer := io.BytesIO(), "BMP")
    assert len((await convert_file("noise.bmp", buffer.getvalue())).images[0].content) <= MAX_ENCODED_BYTES


async def test_a_tall_screenshot_is_split():
    document = await convert_file("page.png", build_image((500, 4500)))
    assert [(image.width, image.height) for image in document.images] == [(500, 2000), (500, 2000), (500, 500)]


async def test_an_animation_gets_a_warning_and_a_tiff_gives_each_page():
    frames = {"save_all": True, "append_images": [Image.new("RGB", (64, 48), "blue")]}
    animation = await convert_file("a.gif", build_image(image_format="GIF", **frames))
    assert len(animation.images) == 1 and "first of the 2 frames of a.gif" in animation.warnings[0]
    fax = await convert_file("fax.tif", build_image(image_format="TIFF", **frames))
    assert (len(fax.images), fax.warnings) == (2, [])


UNREADABLE_FILES = {
    "empty.txt": (b"", "is empty"),
    "blank.txt": (b" \r\n", "is empty"),
    "random.bin": (random.Random(1).randbytes(5000), "is not text"),
    "locked.pdf": (build_pdf("Secret", is_encrypted=True), "encrypted PDF"),
    "cut.pdf": (build_pdf("Invoice")[:60], "damaged PDF"),
    "blank.pdf": (build_pdf(""), "blank"),
    "error.pdf": (b"<html>404</html>", "not the .pdf file"),
    "cut.png": (build_image((400, 400))[:-200], "damaged image"),
    "bomb.png": (build_png_with_size(100_000, 100_000), "pixels"),
    "large.png": (build_png_with_size(12_000, 12_000), "pixels"),
    "cut.xlsx": (build_spreadsheet(A=[[1]])[:900], "damaged, oversized or encrypted spreadsheet"),
    "sparse.xlsx": (build_sparse_spreadsheet(), "Cell limit"),
}


@pytest.mark.parametrize("name", UNREADABLE_FILES)
async def test_an_unreadable_file_gives_only_a_warning_with_the_cause(name):
    content, cause = UNREADABLE_FILES[name]
    document = await convert_file(name, content)
    [warning] = document.warnings
    assert warning.startswith(f"{name} cannot be shown") and cause in warning
    assert (document.text, document.images) == ("", [])
