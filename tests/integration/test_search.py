"""`search_files` with real ripgrep, and what it and `list_files` leave out."""

import os

import pytest
from support.common import call, generate_name, ok
from support.hosts import run_tool_calls
from support.repositories import Repository, write_files

from taskloom.domain import host_call as calls
from taskloom.domain.errors import Forbidden, InvalidInput
from taskloom.embedded.programs import find_ripgrep
from taskloom.hosts.executor import HostExecutor
from taskloom.hosts.search import MAX_MATCHES

IGNORE_FILES = {
    ".gitignore": "\ufeffbuild/\r\n*.log\n!keep.log\n!.env.example\n/top.py\ninvalid\\\n",
    "src/.gitignore": "gen_*\n",
}
VISIBLE = ["a.py", "keep.log", "src/b.py", "src/deep/c.md", "src/top.py"]
OMITTED = ["build/d.py", "run.log", "top.py", "src/gen_e.py", "src/f.log", ".env.example", ".cache/g.py", "home/h.py"]


@pytest.fixture
def execute(tmp_path):
    async def execute_operation(operation):
        executor = HostExecutor(tmp_path, [tmp_path / "home"], find_ripgrep=find_ripgrep)
        return (await executor.execute(calls.Request(operation=operation))).text

    write_files(tmp_path, IGNORE_FILES | dict.fromkeys(VISIBLE + OMITTED, "first\na needle\n"))
    return execute_operation


async def find_paths(execute, path=".", **fields):
    lines = (await execute(calls.SearchFiles(path=path, pattern="ne+dle$", **fields))).splitlines()
    return [line.removesuffix(":2:a needle") for line in lines if not line.startswith("No line")]


@pytest.mark.parametrize("is_repository", [False, True])
async def test_searching_and_listing_leave_out_the_same_files(execute, tmp_path, is_repository):
    if is_repository:
        Repository(tmp_path)
        write_files(tmp_path, {"notes.txt": None, ".git/info/exclude": "own.py\n", "own.py": "first\na needle\n"})
    for path, expected in ((".", VISIBLE), ("src", VISIBLE[2:]), ("build", ["build/d.py"])):
        listed = (await execute(calls.ListFiles(path=path, pattern="*.*"))).splitlines()
        assert sorted(os.path.normpath(f"{path}/{line.split()[0]}") for line in listed) == expected
        assert await find_paths(execute, path) == await find_paths(execute, path, glob="*") == expected


@pytest.mark.parametrize(
    ("glob", "expected"),
    [
        ("*.py", ["a.py", "src/b.py", "src/top.py"]),
        ("**/*.{md,log}", ["keep.log", "src/deep/c.md"]),
        ("./src/**/*.py", ["src/b.py", "src/top.py"]),
        ("src/deep/**", ["src/deep/c.md"]),
        ("!*.py", ["keep.log", "src/deep/c.md"]),
        (".env*", []),
        ("*.rs", []),
    ],
)
async def test_a_glob_selects_files_and_reveals_none(execute, glob, expected):
    assert await find_paths(execute, glob=glob) == expected


@pytest.mark.parametrize("is_repository", [False, True])
async def test_a_gitignore_above_the_workspace_does_not_hide_all_of_it(tmp_path, is_repository):
    if is_repository:
        Repository(tmp_path)
    write_files(tmp_path, {".gitignore": "*\n", "project/file": "needle\n"})
    executor = HostExecutor(tmp_path / "project", find_ripgrep=find_ripgrep)
    for operation in (calls.SearchFiles(path=".", pattern="needle"), calls.ListFiles(path=".")):
        assert (await executor.execute(calls.Request(operation=operation))).text.startswith("file")


async def test_awkward_files_and_patterns(execute, tmp_path):
    text = "first\r\na needle\r\n"
    files = {"-x\n:1:.txt": text, "utf-16": text.encode("utf-16"), "binary": b"\0\n" + text.encode()}
    write_files(tmp_path / "odd", files | {"long": "needle" * 10_000, "dash": "--version\n"})
    os.mkfifo(tmp_path / "odd/pipe")
    (tmp_path / "odd/link").symlink_to(tmp_path / ".env.example")
    expected = ["odd/-x\\n:1:.txt", "odd/long:1:[Omitted long matching line]", "odd/utf-16"]
    assert await find_paths(execute, "odd") == expected
    assert await execute(calls.SearchFiles(path="odd/dash", pattern="--version")) == "odd/dash:1:--version"
    for path, pattern, cause in [(".", "(", "unclosed group"), ("odd/pipe", "x", "pipe"), ("no", "x", "No such file")]:
        with pytest.raises(InvalidInput, match=cause):
            await execute(calls.SearchFiles(path=path, pattern=pattern))
    for path in ("..", "odd/link", "home"):
        with pytest.raises(Forbidden):
            await find_paths(execute, path)


async def test_a_pathological_ignore_pattern_does_not_stall_a_listing(execute, tmp_path):
    write_files(tmp_path / "slow", {".gitignore": "*a" * 20 + "b\n[z-a]\n", "a" * 100: ""})
    assert await execute(calls.ListFiles(path="slow")) == f"{'a' * 100} (0 bytes)"


async def test_a_search_stops_at_its_limit(execute, tmp_path):
    write_files(tmp_path, {"many": "match\n" * 100_000})
    *lines, note = (await execute(calls.SearchFiles(path=".", pattern="match"))).splitlines()
    assert len(lines) == MAX_MATCHES and note.startswith("[Stopped at")


def test_a_task_searches_without_asking_and_sees_no_part_of_a_secret(api, tmp_path):
    secret = generate_name("key") * 4
    ok(api.put(f"/secrets/{generate_name()}", json={"value": secret}))
    write_files(tmp_path, {"config": f"token {'x' * 470} {secret} {'y' * 100}\n", ".env": "token\n"})
    searches = [call("search_files", pattern="token", path=path) for path in (".", ".env")]
    found, hidden = run_tool_calls(api, *searches, workspace=str(tmp_path))
    assert found.startswith("config:1:token") and "[secret]" in found and secret[:8] not in found and len(found) == 500
    assert hidden.startswith("Error: ") and "read_file" in hidden
