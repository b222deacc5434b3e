"""What the file tools keep when they change a file, and which writes they refuse."""

import asyncio
import os

import pytest

from taskloom.domain import host_call as calls
from taskloom.domain.errors import Conflict, InvalidInput
from taskloom.hosts.executor import HostExecutor

LETTER = "Chère Hélène,\nLa réunion est reportée à jeudi, près du théâtre.\nAmitiés\n"
READ = calls.ReadFile(path="f")


class TaskSession:
    """Makes calls with the file versions that the server would store for one task."""

    def __init__(self, home):
        self.executor, self.versions = HostExecutor(home), {}

    async def execute(self, operation):
        result = await self.executor.execute(calls.Request(operation=operation, file_versions=self.versions))
        self.versions |= result.file_versions
        return result.text

    async def write(self, content, **options):
        return await self.execute(calls.WriteFile(path="f", content=content, **options))

    async def edit(self, old_text, new_text):
        return await self.execute(calls.EditFile(path="f", old_text=old_text, new_text=new_text, replace_all=True))

    async def run(self, command):
        return await self.execute(calls.RunCommand(command=command, timeout_seconds=60))


@pytest.fixture
def task(tmp_path):
    return TaskSession(tmp_path)


@pytest.fixture
def file(tmp_path):
    return tmp_path / "f"


@pytest.fixture(params=["write", "edit"])
def replace_text(request, task):
    """Replaces text in the file as a model would, with either tool."""

    async def replace(old_text, new_text):
        output = await task.execute(READ)
        if request.param == "write":
            return await task.write(output.replace(old_text, new_text))
        return await task.edit(old_text, new_text)

    return replace


@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    ("encoding", "bom"), [("utf-8", ""), ("cp1252", ""), *((f"utf-{n}", "\ufeff") for n in ("8", "16-be", "32-le"))]
)
async def test_the_encoding_bom_and_line_ends_are_kept(task, file, replace_text, encoding, bom, line_end):
    file.write_text(bom + LETTER, encoding=encoding, newline=line_end)
    notice = f"[This file's encoding is {encoding}, not UTF-8. write_file and edit_file keep it.]\n"
    assert await task.execute(READ) == (LETTER if encoding == "utf-8" else notice + LETTER)
    await replace_text("\nAmitiés", "\nÀ bientôt,\nZoé")
    expected = bom + LETTER.replace("Amitiés", "À bientôt,\nZoé").replace("\n", line_end)
    assert file.read_bytes() == expected.encode(encoding)


@pytest.mark.parametrize(
    ("before", "old_text", "new_text", "expected"),
    [
        (b"a\r\nb\nc\rd", "a\nb\nc\nd", "A\nb\nc\nD", b"A\r\nb\nc\rD"),
        (b"a\r\n\r\nb\n\nc\r\n", "a\n", "", b"\r\nb\n\nc\r\n"),
        (b"x\r\ny\nx\r\nx\n", "x", "z", b"z\r\ny\nz\r\nz\n"),
        (b'1,"a\nb"\r\n2,c\r\n3,d\r\n', "2,c", "2,c\n4,e", b'1,"a\nb"\r\n2,c\r\n4,e\r\n3,d\r\n'),
        (b"10%\r99%\nok\n", "ok", "\ndone", b"10%\r99%\n\ndone\n"),
        (b"\x01\xff\x02\nold\n", "\ufffd\x02\nold", "\ufffd\x02\nnew", b"\x01\xff\x02\nnew\n"),
    ],
)
async def test_unchanged_lines_keep_their_bytes(file, replace_text, before, old_text, new_text, expected):
    file.write_bytes(before)
    await replace_text(old_text, new_text)
    assert file.read_bytes() == expected


async def test_a_character_with_two_encodings_keeps_its_bytes(file, replace_text):
    greeting = "こんにちは、今日は晴れです。".encode("cp932") + b"\xfb\xfc\n"
    file.write_bytes(greeting + b"C:\\old\n")
    await replace_text("\\old", "\\new")
    assert file.read_bytes() == greeting + b"C:\\new\n"


@pytest.mark.parametrize(
    ("content", "old_text", "new_text", "message"),
    [
        (LETTER.encode("cp1252"), "jeudi", "→", r"cp1252, cannot represent '→' \(U\+2192\)"),
        (b"\x01\xff\x02\n", "\ufffd\x02", "\ufffdx", "would destroy"),
        (b"a\n", "a", "a\n[Stopped in line 2, at 8 MB. Go on with start_line.]", "omitted text"),
        (b"a\n", "a", "a\n[1,200 characters left out to save space]\nz", "omitted text"),
    ],
)
async def test_a_change_that_would_damage_the_file_is_refused(file, replace_text, content, old_text, new_text, message):
    file.write_bytes(content)
    with pytest.raises(InvalidInput, match=message):
        await replace_text(old_text, new_text)
    assert file.read_bytes() == content


async def test_a_file_that_contains_a_marker_stays_writable(file, replace_text):
    file.write_text("old\n[12 bytes left out]\n")
    await replace_text("old", "new")
    assert file.read_text() == "new\n[12 bytes left out]\n"


async def test_a_file_is_converted_to_utf_8_on_request(task, file):
    file.write_text(LETTER, encoding="cp1252", newline="\r\n")
    await task.write(LETTER + "→", convert_to_utf8=True)
    assert file.read_bytes() == (LETTER + "→").replace("\n", "\r\n").encode()


async def test_a_line_range_is_decoded_as_the_whole_file_is(task, file):
    file.write_text("\n" * 300_000 + LETTER, encoding="cp1252")
    output = await task.execute(calls.ReadFile(path="f", start_line=300_001, end_line=300_001))
    assert output.endswith("keep it.]\nChère Hélène,\n")


async def test_links_ownership_and_mode(task, file, tmp_path):
    (target := tmp_path / "target").write_text("old")
    owner = (1234, 5678) if os.geteuid() == 0 else (os.geteuid(), os.getegid())
    os.chown(target, *owner)
    target.chmod(0o640)
    (tmp_path / "hard").hardlink_to(target)
    file.symlink_to(target)
    assert "one of 2 hard links" in await task.edit("old", "new")
    assert await task.write("newer") == "Wrote 5 bytes to f."
    assert (file.is_symlink(), target.read_text(), (tmp_path / "hard").read_text()) == (True, "newer", "old")
    assert (target.stat().st_uid, target.stat().st_gid, target.stat().st_mode & 0o777) == (*owner, 0o640)


async def test_a_tasks_own_changes_cause_no_refusal(task, file):
    file.write_text("1")
    await task.execute(READ)
    await task.edit("1", "2")
    await task.write("3")
    await task.run("echo 4 > f")
    await task.write("5")
    os.utime(file, (0, 0))
    await task.write("6")
    assert file.read_text() == "6"


@pytest.mark.parametrize(
    "operation",
    [
        calls.EditFile(path="f", old_text="a", new_text="b"),
        calls.ReadFile(path="f", end_line=1),
        calls.RunCommand(command="echo >> f", timeout_seconds=60),
    ],
)
async def test_only_a_whole_read_permits_a_write_over_another_writers_change(task, file, operation):
    file.write_text("a\n")
    await task.execute(READ)
    file.write_text("a\nother\n")
    await task.execute(operation)
    with pytest.raises(Conflict, match="changed since this task read it"):
        await task.write("mine")
    await task.execute(READ)
    await task.write("mine")
    assert file.read_text() == "mine"


@pytest.mark.parametrize(("writer", "last_statement"), [("task", "cat f"), ("person", "true")])
async def test_another_writers_change_during_a_command_is_not_the_commands(
    task, file, tmp_path, writer, last_statement
):
    file.write_text("original")
    await task.execute(READ)
    os.mkfifo(tmp_path / "gate")
    command = asyncio.create_task(task.run(f"read _ < gate; {last_statement}"))
    with await asyncio.to_thread((tmp_path / "gate").open, "w"):
        if writer == "task":
            await TaskSession(tmp_path).write("other")
        else:
            file.write_text("other")
    await command
    with pytest.raises(Conflict):
        await task.write("mine")


async def test_one_of_several_concurrent_writers_succeeds(file, tmp_path):
    file.write_text("original")
    tasks = [TaskSession(tmp_path) for _ in range(6)]
    await asyncio.gather(*(task.execute(READ) for task in tasks))
    outcomes = await asyncio.gather(*(task.write(str(n)) for n, task in enumerate(tasks)), return_exceptions=True)
    assert [str(n) for n, outcome in enumerate(outcomes) if not isinstance(outcome, Conflict)] == [file.read_text()]
