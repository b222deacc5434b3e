"""The file operations of a host."""

import os

import pytest

from taskloom.domain import host_call as calls
from taskloom.domain.errors import Forbidden, InvalidInput, TooLarge
from taskloom.domain.limits import MAX_ARTIFACT_BYTES
from taskloom.hosts import files
from taskloom.hosts.executor import HostExecutor


@pytest.fixture
def home(tmp_path):
    (tmp_path / "home" / "data").mkdir(parents=True)
    return tmp_path / "home"


@pytest.fixture
def execute(home):
    executor = HostExecutor(home, protected=[home / "data"])

    async def execute_operation(operation, **request):
        return (await executor.execute(calls.Request(operation=operation, **request))).text

    return execute_operation


@pytest.mark.parametrize(
    ("content", "lines", "expected"),
    [
        (b"a\nb\nc\n", {}, "a\nb\nc\n"),
        (b"a\nb\nc\n", {"start_line": 2, "end_line": 2}, "b\n"),
        (b"\xef\xbb\xbfa\r\nb", {"end_line": 9}, "a\nb"),
        (b"\x01\xff\x02", {}, "\x01\ufffd\x02"),
        (b"a\n", {"start_line": 5}, "f has fewer than 5 lines."),
        (b"", {}, "f is empty."),
        (b"\x89PNG\x00\x01", {}, "f is a binary file of 6 bytes, so it is not shown."),
    ],
)
async def test_read_file_returns_the_requested_lines(execute, home, content, lines, expected):
    (home / "f").write_bytes(content)
    assert await execute(calls.ReadFile(path="f", **lines)) == expected


async def test_a_truncated_read_names_the_line_at_which_it_stopped(execute, home, monkeypatch):
    monkeypatch.setattr(files, "MAX_READ_CHARS", 10)
    (home / "f").write_text("1234\n" * 5)
    assert (await execute(calls.ReadFile(path="f"))).startswith("1234\n1234\n\n[Stopped in line 3")


@pytest.mark.parametrize(
    ("path", "message"), [("gone", "No such file"), (".", "is a directory"), ("pipe", "not a file"), ("a\x00", "NUL")]
)
async def test_reading_anything_but_a_regular_file_is_an_error(execute, home, path, message):
    os.mkfifo(home / "pipe")
    with pytest.raises(InvalidInput, match=message):
        await execute(calls.ReadFile(path=path))


async def test_writing_creates_directories_and_keeps_a_files_mode(execute, home):
    await execute(calls.WriteFile(path="a/b/run.sh", content="old"))
    (home / "a/b/run.sh").chmod(0o755)
    assert await execute(calls.WriteFile(path=str(home / "a/b/run.sh"), content="é")) == (
        f"Wrote 2 bytes to {home}/a/b/run.sh."
    )
    assert [(p.name, p.read_text(), p.stat().st_mode & 0o777) for p in (home / "a/b").iterdir()] == [
        ("run.sh", "é", 0o755)
    ]


async def test_an_edit_must_match_exactly_once(execute, home):
    (home / "f").write_bytes(b"x = 1\r\ny = 1\r\n\xff")
    for old, message in (("= 1", "occurs 2 times"), ("x  = 1", "is not in"), ("", "is empty")):
        with pytest.raises(InvalidInput, match=message):
            await execute(calls.EditFile(path="f", old_text=old, new_text="z"))
    assert (
        await execute(calls.EditFile(path="f", old_text="y = 1\n", new_text="y = 1\nz = 3\n")) == "Edited f at line 2."
    )
    await execute(calls.EditFile(path="f", old_text="= 1", new_text="= 2", replace_all=True))
    assert (home / "f").read_bytes() == b"x = 2\r\ny = 2\r\nz = 3\r\n\xff"


async def test_searching_skips_hidden_and_protected_directories(execute, home):
    for name in ("a.py", "src/b.py", "src/c.txt", ".git/d.py", "data/e.py"):
        (home / name).parent.mkdir(exist_ok=True)
        (home / name).write_text("x")
    assert (await execute(calls.ListFiles(path="."))).splitlines() == ["a.py (1 bytes)", "data/", "src/"]
    for pattern in ("*.py", "**/*.py"):
        assert await execute(calls.ListFiles(path=".", pattern=pattern)) == "a.py (1 bytes)\nsrc/b.py (1 bytes)"


@pytest.mark.parametrize("path", ["../other/f", "{other}/f", "out/f", "loop/../out/f", "data/f", "to_data/f"])
async def test_no_file_tool_leaves_the_workspace_or_enters_taskloom_data(execute, home, path):
    other = home.parent / "other"
    other.mkdir()
    for name, target in (("out", other), ("loop", "loop"), ("to_data", "data")):
        (home / name).symlink_to(target)
    for directory in (other, home / "data"):
        (directory / "f").write_text("kept")
    path = path.format(other=other)
    for operation in (
        calls.ReadFile(path=path),
        calls.ReadBytes(path=path),
        calls.WriteFile(path=path, content="changed"),
        calls.EditFile(path=path, old_text="kept", new_text="changed"),
        calls.ListFiles(path=os.path.dirname(path)),
    ):
        with pytest.raises(Forbidden):
            await execute(operation, hidden_allowed=True)
    assert (other / "f").read_text() == (home / "data/f").read_text() == "kept"


async def test_a_link_to_a_hidden_file_is_hidden(execute, home):
    (home / ".env").write_text("key")
    (home / "plain").symlink_to(".env")
    with pytest.raises(Forbidden, match=r"hidden path \.env"):
        await execute(calls.ReadFile(path="plain"))
    assert await execute(calls.ReadFile(path="plain"), hidden_allowed=True) == "key"


async def test_a_file_over_the_limit_is_not_attached(execute, home):
    with (home / "big").open("wb") as file:
        file.truncate(MAX_ARTIFACT_BYTES + 1)
    with pytest.raises(TooLarge, match="25 MB"):
        await execute(calls.ReadBytes(path="big"))
