"""The schema and its routines only move forward."""

import hashlib
import json

import asyncpg
import pytest
from support.common import generate_name

from taskloom.domain.errors import Conflict
from taskloom.domain.state import WaitSummary
from taskloom.store import journal, migrate, tasks, transcripts
from taskloom.store.database import Database


@pytest.fixture
async def empty_database(stack):
    name, connection = generate_name("db"), await asyncpg.connect(stack.runtime.database_url)
    await connection.execute(f"create database {name}")
    db = await Database.open(stack.runtime.database_url.replace("/postgres?", f"/{name}?"))
    yield db
    await db.close()
    await connection.execute(f"drop database {name} with (force)")
    await connection.close()


async def create_version_1_schema(db):
    await db.execute("""
        create schema taskloom;
        create table taskloom.migrations (name text primary key, applied_at timestamptz default now());
        insert into taskloom.migrations (name) values ('0001_initial')""")
    await db.execute(migrate.list_migrations()["0001_initial"].read_text())


def test_the_released_migration_is_unchanged():
    content = migrate.list_migrations()["0001_initial"].read_bytes()
    assert hashlib.sha256(content).hexdigest()[:16] == "d2ada328c4a122de"


def test_the_routines_change_only_together_with_a_new_migration():
    digest = hashlib.sha256(migrate.read_routines().encode()).hexdigest()[:16]
    assert (max(migrate.list_migrations()), digest) == ("0012_worktrees_and_warnings", "3b7362600cd873ca")


async def test_migrations_are_not_subject_to_the_statement_timeout(empty_database, monkeypatch):
    monkeypatch.setattr("taskloom.store.database._STATEMENT_TIMEOUT_SECONDS", 0.2)
    routines = migrate.read_routines()
    monkeypatch.setattr(migrate, "read_routines", lambda: f"select pg_sleep(0.4); {routines}")
    db = await Database.open(empty_database.url)
    try:
        assert await migrate.apply_migrations(db) == list(migrate.list_migrations())
    finally:
        await db.close()


async def test_a_release_does_not_replace_routines_that_differ_from_its_own(empty_database):
    await migrate.apply_migrations(empty_database)
    await empty_database.execute(
        "create or replace function taskloom.wants_polish(spec jsonb) returns boolean language sql as 'select true'"
    )
    assert await migrate.apply_migrations(empty_database) == []
    assert await empty_database.fetchval("select taskloom.wants_polish('{}')") is True


async def test_an_older_release_refuses_a_newer_schema_by_name(empty_database):
    await migrate.apply_migrations(empty_database)
    await empty_database.execute("insert into taskloom.migrations (name) values ('9999_future')")
    with pytest.raises(Conflict, match=r"newer taskloom \(migration 9999_future\)"):
        await migrate.apply_migrations(empty_database)


async def test_version_1_transcripts_outputs_and_artifacts_are_migrated_whole(empty_database):
    db = empty_database
    await create_version_1_schema(db)
    # `first` was retried twice, and the predecessor of `orphan` was deleted.
    retry_of = {"first": None, "left": "first", "right": "first", "last": "left", "orphan": "gone", "cron": None}
    for task_id, previous_id in retry_of.items():
        await db.execute(
            """insert into taskloom.tasks (id, owner, status, version, firing, created_at, finished_at, spec, title,
                   priority, ask_stream, reply_stream, state)
               values ($1, 'local', 'failed', 1, 0, now(), now(), $2, '', 0, '{}', '{}', '{}')""",
            *(task_id, {"retry_of": previous_id}),
        )
        await db.execute("insert into taskloom.outputs values ($1, 'name', $2)", task_id, f"é\\{task_id}")
        content = bytes(range(256)) + task_id.encode()
        await db.execute("insert into taskloom.artifacts values ($1, 'name', $2, $3)", task_id, len(content), content)
    roles_by_run = {
        ("first", 0): {1: "assistant", 2: "answer", 3: "tool", 4: "failure"},
        ("left", 0): {1: "assistant", 3: "tool", 4: "assistant", 5: "answer"},
        ("right", 0): {1: "assistant", 3: "tool", 4: "failure"},
        ("orphan", 0): {2: "assistant"},
        ("cron", 0): {1: "assistant"},
        ("cron", 1): {1: "failure", 2: "assistant"},
    }
    for run, roles in roles_by_run.items():
        for seq, role in roles.items():
            body = json.dumps({"role": role, "content": str(run)})
            await db.execute("insert into taskloom.journal values ($1, $2, $3, $4)", *run, seq, body)

    async def read_rows():
        queries = (
            "select task_id, firing, seq, entry from taskloom.journal order by 1, 2, 3",
            "select task_id, id, text from taskloom.outputs order by 1",
            "select task_id, name, size, content from taskloom.artifacts order by 1",
        )
        return [tuple(row) for query in queries for row in await db.fetch(query)]

    expected_rows = await read_rows()
    await migrate.apply_migrations(db)
    assert await read_rows() == expected_rows
    thread_ids = dict(map(tuple, await db.fetch("select id, thread_id from taskloom.tasks")))
    assert thread_ids == dict.fromkeys(retry_of, "first") | {"orphan": "gone", "cron": "cron"}

    await db.execute("delete from taskloom.blob_references where task_id = 'last'")
    assert await transcripts.continue_transcript(db, "left", 0, "last") is True
    rows = await db.fetch("select seq from taskloom.journal where task_id = 'last' order by seq")
    assert ([row["seq"] for row in rows], await journal.get_last_seq(db, "last", 0)) == ([1, 3, 4], 5)
    await db.execute("delete from taskloom.tasks")
    for table in ("transcript_entries", "blobs"):
        assert await db.fetchval(f"select count(*) from taskloom.{table}") == 0


async def test_a_task_that_was_waiting_in_version_1_gets_its_wait_condition(empty_database):
    db, deadline = empty_database, "2031-01-31T09:00:00Z"
    await create_version_1_schema(db)
    question = {"id": "abcdef", "text": "Which?", "expires_at": deadline, "tool_call_id": "call"}
    rows = [
        ("question", "waiting_input", question | {"kind": "question"}, None),
        ("approval", "waiting_input", question | {"kind": "approval"}, None),
        ("subtasks", "waiting_input", None, "child"),
        ("answered", "waiting_input", None, None),
        ("paused", "paused", None, "child"),
    ]
    for task_id, status, open_question, waiting_for in rows:
        state = {"status": status, "waiting_for": waiting_for, "updated_at": deadline}
        await db.execute(
            """insert into taskloom.tasks (id, owner, status, version, firing, created_at, spec, title, priority,
                   ask_stream, reply_stream, question, state)
               values ($1, 'local', $2, 1, 0, now(), $3, '', 0, '{}', '{}', $4, $5)""",
            *(task_id, status, {"intent": "Wait", "metadata": {}}, open_question, state),
        )
    await migrate.apply_migrations(db)
    records = [await tasks.get_task(db, task_id) for task_id, *_ in rows]
    assert [record.wait_condition for record in records] == [
        WaitSummary(kind="question", deadline=deadline),
        WaitSummary(kind="approval", deadline=deadline),
        WaitSummary(kind="subtasks"),
        None,
        None,
    ]
