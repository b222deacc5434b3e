"""The error for a spreadsheet that cannot be opened."""

import io
import zipfile

import pytest
from support.sample_files import build_spreadsheet

from taskloom.documents.document import UnreadableFileError
from taskloom.documents.spreadsheet import convert_spreadsheet

MANIFEST = """<manifest:manifest xmlns:manifest="urn:oasis:names:tc:opendocument:xmlns:manifest:1.0">
<manifest:file-entry manifest:full-path="content.xml"><manifest:encryption-data></manifest:encryption-data>
</manifest:file-entry></manifest:manifest>"""


def test_an_encrypted_spreadsheet_is_named_as_encrypted():
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", MANIFEST)
        archive.writestr("content.xml", bytes(range(256)))
    with pytest.raises(UnreadableFileError, match=r"encrypted spreadsheet .* without a password"):
        convert_spreadsheet("locked.ods", buffer.getvalue())


def test_a_truncated_spreadsheet_is_named_as_damaged():
    with pytest.raises(UnreadableFileError, match="it is a damaged"):
        convert_spreadsheet("half.xlsx", build_spreadsheet(Rows=[[1]])[:900])
