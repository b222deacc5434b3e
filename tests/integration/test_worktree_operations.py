"""A host's worktree operations, on real git repositories."""

import os
import shutil
import uuid
from pathlib import Path

import pytest
from support.repositories import NOTES, Repository, write_files

from taskloom.domain.errors import Conflict, InvalidInput
from taskloom.hosts.worktrees import LocalWorktree, plan_worktree

MESSAGE = "Work\n\nTaskloom-Task: 1\n"


@pytest.fixture(autouse=True)
def data_directory(tmp_path, monkeypatch):
    monkeypatch.setattr("platformdirs.user_data_path", lambda name: tmp_path / "data" / name)


@pytest.fixture
def repository(tmp_path):
    return Repository(tmp_path / "my checkout", **{".gitignore": "*.log\n", "src/app.py": "pass\n"})


def open_worktree(workspace):
    worktree = LocalWorktree(plan_worktree(workspace, uuid.uuid4().hex, []).worktree)
    worktree.commit_files("Start\n", None)
    return worktree


def commit(worktree, files, message=MESSAGE):
    write_files(worktree.directory, files)
    return worktree.commit_files(message, worktree.worktree.base_commit)


def replace_line(number, text, notes=NOTES):
    return notes.replace(f"line {number}\n", f"{text}\n")


def test_a_workspace_that_cannot_be_isolated_is_rejected_by_cause(tmp_path, repository, monkeypatch):
    def get_error(workspace, protected=()):
        with pytest.raises(InvalidInput) as caught:
            plan_worktree(workspace, "0" * 32, protected)
        return caught.value.message

    assert "not in a git repository" in get_error(tmp_path)
    assert "must not be inside" in get_error(repository.directory, [tmp_path / "data"])
    repository.git("branch", "taskloom")
    assert "a branch named taskloom" in get_error(repository.directory)
    repository.git("checkout", "--orphan", "empty")
    assert "has no commit" in get_error(repository.directory)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert "needs `git`" in get_error(repository.directory)


def test_a_commit_is_made_once_and_leaves_the_checkout_alone(repository):
    write_files(repository.directory, {"notes.txt": "uncommitted\n"})
    status = repository.git("status", "--porcelain=2", "--branch")
    worktree = open_worktree(repository.directory / "src")
    assert (worktree.directory / "notes.txt").read_text() == NOTES
    files = {"src/né w\t.py": "a\nb\n", "src/app.py": None, "image": b"\0\1", "run.log": "ignored"}
    first = commit(worktree, files)
    assert [str(change) for change in first.file_changes] == ["../image (+0 -0)", "app.py (+0 -1)", "né w\t.py (+2 -0)"]
    assert commit(worktree, {}).commit == first.commit
    assert commit(worktree, {}, "Nothing\n\nTaskloom-Task: 2\n").commit != first.commit
    assert repository.git("-C", str(worktree.directory), "status", "--porcelain") == ""
    assert repository.git("status", "--porcelain=2", "--branch") == status


def test_no_hook_monitor_or_nested_configuration_runs(repository, tmp_path):
    script = f"#!/bin/sh\necho $0 >> '{tmp_path}/ran'\n"
    hooks = ("post-checkout", "pre-commit", "post-commit", "reference-transaction", "post-index-change", "monitor")
    nested = Repository(repository.directory / "nested")
    repository.commit({})
    for hook in hooks:
        write_files(repository.directory, {f".git/hooks/{hook}": script})
        (repository.directory / ".git/hooks" / hook).chmod(0o755)
    repository.git("config", "core.fsmonitor", ".git/hooks/monitor")
    repository.git("config", "commit.gpgSign", "true")
    worktree = open_worktree(repository.directory)
    for name in ("nested", "untracked"):
        shutil.copytree(nested.directory, worktree.directory / name, dirs_exist_ok=True)
        write_files(worktree.directory / name, {".gitattributes": "* filter=x\n", "notes.txt": NOTES.upper()})
        with (worktree.directory / name / ".git/config").open("a") as config:
            config.write(f'[filter "x"]\nclean = touch {tmp_path}/ran\n')
    result = commit(worktree, {"new": "x\n", ".git": "gitdir: nested/.git\n"})
    assert ([change.path for change in result.file_changes], result.nested_repositories) == (["new"], ["untracked"])
    worktree.apply_to_checkout()
    worktree.remove()
    assert not (tmp_path / "ran").exists()


def test_a_damaged_worktree_is_repaired(repository):
    worktree = open_worktree(repository.directory)
    commit(worktree, {"kept": "x\n"})
    shutil.rmtree(worktree.directory)
    assert [change.path for change in commit(worktree, {}).file_changes] == ["kept"]

    worktree.directory.with_suffix(".ready").unlink()  # as when the host dies during the checkout
    assert [change.path for change in commit(worktree, {"notes.txt": None}).file_changes] == ["kept"]

    repository.git("-C", str(worktree.directory), "checkout", "--quiet", "-b", "other", "main")
    (repository.directory / ".git/worktrees" / worktree.worktree.id / "index.lock").touch()
    tip = commit(worktree, {"later": "x\n"}).commit
    assert repository.git("rev-parse", worktree.worktree.branch, "other").split() == [
        tip,
        worktree.worktree.base_commit,
    ]


def test_apply_merges_with_the_users_changes_and_stages_nothing(repository):
    first, second = open_worktree(repository.directory), open_worktree(repository.directory)
    commit(first, {"notes.txt": replace_line(1, "first"), "src/app.py": None, "bin/tool": b"\0\xff"})
    (first.directory / "bin/tool").chmod(0o755)
    (first.directory / "link").symlink_to("notes.txt")
    commit(second, {"notes.txt": replace_line(9, "second")})
    repository.commit({"notes.txt": replace_line(3, "committed")})
    write_files(repository.directory, {"notes.txt": replace_line(6, "edited", replace_line(3, "committed"))})
    index = (repository.directory / ".git/index").read_bytes()
    applied = [change.path for worktree in (first, second) for change in worktree.apply_to_checkout().file_changes]
    assert applied == ["bin/tool", "link", "notes.txt", "src/app.py", "notes.txt"]
    lines = (repository.directory / "link").read_text().splitlines()
    assert [line for line in lines if "line" not in line] == ["first", "committed", "edited", "second"]
    assert os.access(repository.directory / "bin/tool", os.X_OK) and not (repository.directory / "src").exists()
    assert (repository.directory / ".git/index").read_bytes() == index


@pytest.mark.parametrize(
    ("theirs", "ours", "name"),
    [
        ({"notes.txt": replace_line(2, "a")}, {"notes.txt": replace_line(2, "b")}, "notes.txt"),
        ({"notes.txt": None}, {"notes.txt": replace_line(2, "b")}, "notes.txt"),
        ({"notes.txt": replace_line(2, "a")}, {"notes.txt": None}, "notes.txt"),
        ({"new": "a\n"}, {"new": "b\n"}, "new"),
        ({".gitignore": "", "run.log": "a\n"}, {"run.log": "ignored\n"}, "run.log"),
        ({"docs/page": "a\n"}, {"docs": "a file\n"}, "docs"),
        ({"docs": "a file\n"}, {"docs/run.log": "b\n"}, "docs"),
    ],
)
def test_a_conflict_is_named_and_changes_nothing(repository, theirs, ours, name):
    worktree = open_worktree(repository.directory)
    commit(worktree, {"a-first": "x\n", **theirs})
    write_files(repository.directory, ours)
    before = repository.read_files()
    with pytest.raises(Conflict, match=f", in {name}\\. "):
        worktree.apply_to_checkout()
    assert repository.read_files() == before


def test_apply_does_not_write_through_a_symlink(repository, tmp_path):
    worktree = open_worktree(repository.directory)
    commit(worktree, {"docs/page": "a\n"})
    (outside := tmp_path / "outside").mkdir()
    (repository.directory / "docs").symlink_to(outside)
    with pytest.raises(Conflict):
        worktree.apply_to_checkout()
    assert not list(outside.iterdir())


def test_applying_again_adds_what_is_new_or_was_discarded(repository):
    worktree = open_worktree(repository.directory)
    commit(worktree, {"notes.txt": replace_line(2, "a"), "draft": "x\n"})
    assert len(worktree.apply_to_checkout().file_changes) == 2
    assert worktree.apply_to_checkout().file_changes == []
    commit(worktree, {"notes.txt": replace_line(2, "b"), "draft": None})
    worktree.apply_to_checkout()
    assert repository.git("status", "--porcelain") == "M notes.txt"
    repository.git("checkout", "notes.txt")
    worktree.apply_to_checkout()
    assert (repository.directory / "notes.txt").read_text() == replace_line(2, "b")


def test_apply_keeps_converted_line_ends(repository):
    repository.commit({".gitattributes": "*.txt eol=crlf\n"})
    write_files(repository.directory, {"notes.txt": NOTES.replace("\n", "\r\n")})
    worktree = open_worktree(repository.directory)
    expected = replace_line(2, "a").replace("\n", "\r\n")
    commit(worktree, {"notes.txt": expected})
    worktree.apply_to_checkout()
    assert repository.read_files()["notes.txt"] == expected.encode()


def test_removal_leaves_nothing_even_if_the_checkout_is_gone(repository):
    first, second = open_worktree(repository.directory), open_worktree(repository.directory)
    commit(first, {"locked/file": "x"})
    (first.directory / "locked").chmod(0o500)
    first.apply_to_checkout()
    first.remove()
    assert first.worktree.id not in repository.git("worktree", "list") + repository.git("branch")
    shutil.rmtree(repository.directory)
    second.remove()
    assert list(Path(first.directory).parent.iterdir()) == []
