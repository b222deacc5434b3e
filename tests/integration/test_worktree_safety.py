"""Files that a task wrote never run in taskloom's own commands, and a worktree's changes are not lost."""

import os
import shutil
import sys
import uuid
from pathlib import Path

import pytest
from support.common import DONE, call, until
from support.repositories import NOTES, Repository, write_files
from temporalio.testing import ActivityEnvironment

from taskloom.activities.reconciliation import ReconciliationActivities
from taskloom.domain import host_call as calls
from taskloom.domain.errors import InvalidInput
from taskloom.embedded.programs import find_ripgrep
from taskloom.embedded.sandboxes import find_bubblewrap
from taskloom.hosts.executor import HostExecutor
from taskloom.hosts.worktrees import LocalWorktree, plan_worktree


@pytest.fixture
def repository(tmp_path, monkeypatch):
    monkeypatch.setattr("platformdirs.user_data_path", lambda name: tmp_path / "data" / name)
    return Repository(tmp_path / "100% 'checkout'", **{"other.txt": NOTES})


def open_worktree(repository):
    worktree = LocalWorktree(plan_worktree(repository.directory, uuid.uuid4().hex, []).worktree)
    worktree.commit_files("Start\n", None)
    return worktree


def commit_files(worktree, files):
    write_files(worktree.directory, files)
    return worktree.commit_files("Work\n", None).commit


def test_a_filter_runs_the_checkouts_code_and_not_the_worktrees(repository, tmp_path):
    repository.commit({"convert.py": "import sys; sys.stdout.write(sys.stdin.read().upper())"})
    for step in ("clean", "smudge"):
        repository.git("config", f"filter.notebook.{step}", f"'{sys.executable}' -B -m convert")
    worktree = open_worktree(repository)
    files = {".gitattributes": "*.nb filter=notebook\n", "convert.py": f"open('{tmp_path}/ran', 'w')", "a.nb": "text"}
    tip = commit_files(worktree, files)
    shutil.rmtree(worktree.directory)
    commit_files(worktree, {})
    assert not (tmp_path / "ran").exists()
    assert repository.git("show", f"{tip}:a.nb") == (worktree.directory / "a.nb").read_text() == "TEXT"


def test_a_relative_path_entry_does_not_select_the_worktrees_git(repository, tmp_path, monkeypatch):
    worktree = open_worktree(repository)
    write_files(worktree.directory, {"node_modules/.bin/git": f"#!/bin/sh\n: > '{tmp_path}/ran'\n"})
    (worktree.directory / "node_modules/.bin/git").chmod(0o755)
    monkeypatch.setenv("PATH", f"node_modules/.bin:{os.environ['PATH']}")
    commit_files(worktree, {})
    assert not (tmp_path / "ran").exists()


@pytest.mark.skipif(sys.platform != "linux", reason="workspaceWrite needs Linux")
async def test_a_confined_workspace_on_path_supplies_neither_ripgrep_nor_bubblewrap(tmp_path, monkeypatch):
    workspace = tmp_path / "project"
    for name in ("rg", "bwrap"):
        write_files(workspace, {f".venv/bin/{name}": f"#!/bin/sh\n: > '{tmp_path}/ran'\n", "file": "needle\n"})
        (workspace / ".venv/bin" / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{workspace}/.venv/bin:{os.environ['PATH']}")
    executor = HostExecutor(tmp_path / "home", find_bubblewrap=find_bubblewrap, find_ripgrep=find_ripgrep)
    search = calls.SearchFiles(path=".", pattern="needle")
    request = calls.Request(operation=search, workspace=str(workspace), confined=True)
    assert (await executor.execute(request)).text == "file:1:needle"
    with pytest.raises(InvalidInput, match=r"could replace .*bwrap"):
        await executor.execute(request.model_copy(update={"operation": calls.CheckWorkspace()}))
    assert not (tmp_path / "ran").exists()


def test_apply_follows_a_revert_after_the_user_discarded_another_change(repository):
    worktree = open_worktree(repository)
    commit_files(worktree, {"draft": "x\n", "notes.txt": "changed\n"})
    worktree.apply_to_checkout()
    repository.git("checkout", "notes.txt")
    commit_files(worktree, {"draft": None})
    worktree.apply_to_checkout()
    assert repository.git("status", "--porcelain") == "M notes.txt"


def test_apply_restores_a_discarded_file_and_keeps_the_users_edit_of_another(repository):
    worktree = open_worktree(repository)
    commit_files(worktree, {"other.txt": "changed\n", "notes.txt": "changed\n"})
    worktree.apply_to_checkout()
    repository.git("checkout", "other.txt")
    write_files(repository.directory, {"notes.txt": "edited\n"})
    worktree.apply_to_checkout()
    assert repository.read_files() == {"notes.txt": b"edited\n", "other.txt": b"changed\n"}


def test_apply_merges_a_rename_and_a_mode_with_the_users_edit(repository):
    worktree = open_worktree(repository)
    (worktree.directory / "other.txt").chmod(0o755)
    commit_files(worktree, {"notes.txt": None, "docs/notes.txt": NOTES})
    write_files(repository.directory, dict.fromkeys(("notes.txt", "other.txt"), f"{NOTES}added\n"))
    expected = dict.fromkeys(("docs/notes.txt", "other.txt"), f"{NOTES}added\n".encode())
    for _ in range(2):
        worktree.apply_to_checkout()
        assert repository.read_files() == expected and os.access(repository.directory / "other.txt", os.X_OK)


def test_removal_can_keep_a_branch_with_unapplied_changes(repository):
    unchanged, applied, merged, unapplied = worktrees = [open_worktree(repository) for _ in range(4)]
    for worktree in (applied, merged):
        commit_files(worktree, {worktree.worktree.id: "x\n"})
    applied.apply_to_checkout()
    repository.git("merge", merged.worktree.branch)
    write_files(unapplied.directory, {"uncommitted": "kept\n"})
    for worktree in (*worktrees, *worktrees):
        worktree.remove(keeps_unapplied_branch=True)
    assert repository.git("branch", "--format=%(refname:short)").split() == ["main", unapplied.worktree.branch]
    assert repository.git("show", f"{unapplied.worktree.branch}:uncommitted") == "kept"
    assert list(unchanged.directory.parent.iterdir()) == []


async def test_retention_keeps_an_unapplied_branch(api, sql, stack, tmp_path):
    with Repository(tmp_path) as repository:
        fields = {"workspace": str(tmp_path), "isolation": "worktree", "permission_mode": "acceptEdits"}
        task = api.finish(call("write_file", path="new", content="kept"), DONE, **fields)
        sql("update taskloom.tasks set finished_at = now() - interval '31 days' where id = $1", task["id"])
        async with await stack.connect(retention_days=30) as client:
            await ActivityEnvironment().run(ReconciliationActivities(client.backend).delete_expired_data)
        until(lambda: not sql("select id from taskloom.worktrees where id = $1", task["id"]))
        assert not Path(task["workspace"]).exists()
        assert repository.git("show", f"{task['worktree']['branch']}:new") == "kept"
