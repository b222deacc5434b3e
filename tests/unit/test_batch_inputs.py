"""How tables and glob patterns become the lines of a batch."""

import pytest
from support.sample_files import build_spreadsheet

from taskloom.cli.batch_file import read_batch
from taskloom.cli.batch_inputs import read_glob_batch, read_table_batch
from taskloom.cli.batch_keys import derive_line_keys
from taskloom.domain.errors import InvalidInput, TooLarge
from taskloom.domain.file import MAX_FILE_BYTES

OPTIONS = {"group": "g"}
CLEAN = 'id,subject\n1,Café crème à réchauffer\n2,"Late, again; why"\n'
CLEAN_INTENTS = ["1: Café crème à réchauffer", "2: Late, again; why"]


def describe_case(value):
    """A test id. A spreadsheet's bytes hold a timestamp, which would differ between test processes."""
    return value[:30] if isinstance(value, str) else "bytes"


@pytest.fixture
def read_intents(tmp_path):
    async def write_and_read(content, template="{id}: {subject}", sheet=None):
        (path := tmp_path / "rows.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
        return [line.fields["intent"] for line in await read_table_batch(path, template, sheet, OPTIONS)]

    return write_and_read


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        *(CLEAN.encode(encoding) for encoding in ("utf-8-sig", "utf-16", "cp1252")),
        *(CLEAN.replace("\n", line_end) for line_end in ("\r\n", "\r", "\n\n", "\n,\n", " \n")),
        *(CLEAN.replace(",", separator, 3) for separator in (";", "\t", "|", ", ")),
        "sep=;\n" + CLEAN.replace(",", ";", 3),
        'Tickets, "open"\nExported today\n\n' + CLEAN,
        CLEAN.replace("id,subject", " ID , Subject "),
        CLEAN.replace("\n", ",\n"),
        CLEAN.replace(" ", "\xa0"),
        CLEAN + "Total,2\n",
        CLEAN.replace("\n2", "\nid,subject\n2"),
        build_spreadsheet(
            Notes=[["Read me"]],
            Rows=[
                ["Tickets"],
                [],
                [None, "ID", "Subject"],
                [None, 1, CLEAN_INTENTS[0][3:]],
                [None, 2, "Late, again; why"],
            ],
        ),
    ],
    ids=describe_case,
)
async def test_a_table_as_people_save_it_gives_the_clean_result(read_intents, content):
    assert await read_intents(content) == CLEAN_INTENTS


async def test_a_single_column_may_contain_separators(read_intents):
    assert await read_intents('subject\nLate, again\n"a;\nb"\n', "{subject}") == ["Late, again", "a;\nb"]


async def test_a_title_that_equals_a_column_is_not_the_header(read_intents):
    assert await read_intents("Subject\nid,subject\n1,Late\n", "{subject}") == ["Late"]


async def test_a_cell_that_mentions_a_column_is_not_the_header(read_intents):
    assert await read_intents("subject\nRe, subject\nLate\n", "{subject}") == ["Re, subject", "Late"]
    assert await read_intents("id,subject\n1,a|subject|b|c\n", "{subject}") == ["a|subject|b|c"]


async def test_only_placeholders_are_replaced(read_intents):
    template = '{First Name} {{id}} {"label": "x"} {}'
    assert await read_intents("first_name,id\n{id},7", template) == ['{id} {id} {"label": "x"} {}']


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("", "is empty"),
        ("id,subject\n", "no rows"),
        ("id,subject\n" + "," * 2**22, "has a line of more than"),
        ("id,subject" + "," * 100_000 + "\n1,a" * 51, "5,000,000 cells"),
        ("id,topic\n1,a", "no column 'subject'. Line 1 has: id, topic"),
        ("id,subject,Subject\n1,a,b", "line 1: two columns are named 'subject'"),
        ("id,subject\n1,Late, again", "line 2: its cell count is 3"),
        ("id,subject\n1,a\nEnd of report", "line 3: its cell count is 1"),
        ('id,subject\n1,a\n2,"open\n3,c\n', "line 3: it is not valid CSV"),
        (build_spreadsheet(A=[[1]])[:900], "is not text"),
    ],
    ids=describe_case,
)
async def test_an_ambiguous_table_is_rejected_with_the_cause(read_intents, content, expected):
    with pytest.raises(InvalidInput, match=expected):
        await read_intents(content)


async def test_two_sheets_with_the_columns_need_a_name(read_intents):
    content = build_spreadsheet(May=[["id", "subject"], [1, "a"]], June=[["id", "subject"], [2, "b"]])
    with pytest.raises(InvalidInput, match="several sheets: May, June"):
        await read_intents(content)
    assert await read_intents(content, sheet="june") == ["2: b"]


def test_a_table_with_no_template_is_rejected(tmp_path):
    (path := tmp_path / "rows.csv").write_text(CLEAN)
    with pytest.raises(InvalidInput, match="--template"):
        read_batch(path, OPTIONS)


def test_a_glob_gives_sorted_files_whose_keys_follow_their_content(tmp_path):
    (tmp_path / "directory").mkdir()
    for name in ("b.txt", "a.txt", ".hidden"):
        (tmp_path / name).write_text("same")
    lines = read_glob_batch(f"{tmp_path}/*", "Classify", OPTIONS)
    assert [line.fields["files"] for line in lines] == [[f"{tmp_path}/a.txt"], [f"{tmp_path}/b.txt"]]
    (tmp_path / "b.txt").write_text("changed")
    keys, new_keys = (
        derive_line_keys("k", lines),
        derive_line_keys("k", read_glob_batch(f"{tmp_path}/*", "Classify", OPTIONS)),
    )
    assert keys[1] == new_keys[1] and keys[2] != new_keys[2]


def test_a_glob_rejects_an_oversized_file_and_no_match(tmp_path):
    with pytest.raises(InvalidInput, match="matches no file"):
        read_glob_batch(f"{tmp_path}/*", "Classify", OPTIONS)
    with (tmp_path / "film.mp4").open("wb") as file:
        file.truncate(MAX_FILE_BYTES + 1)
    with pytest.raises(TooLarge, match=r"film\.mp4 is over the limit of 25 MB"):
        read_glob_batch(f"{tmp_path}/*", "Classify", OPTIONS)
