"""Messages that version 1 stored with their file names in the text."""

import contextlib

from support.common import generate_name

from taskloom.store import migrate, streams
from taskloom.store.database import Database

TEXT = "report\n\nFiles: a.txt, b.txt"
VERSION_1_ROWS = f"""
    create table taskloom.migrations (name text primary key, applied_at timestamptz default now());
    insert into taskloom.migrations (name) values ('0001_initial');
    insert into taskloom.streams (owner, name) values ('ada', 'default');
    insert into taskloom.tasks (
        id, owner, status, version, firing, created_at, spec, title, priority, ask_stream, reply_stream, state)
    values ('t', 'ada', 'completed', 1, 0, now(), '{{}}', 'T', 0, '{{ada,default}}', '{{ada,default}}', '{{}}');
    insert into taskloom.artifacts values ('t', 'b.txt', 1, 'b'), ('t', 'a.txt', 1, 'a');
    insert into taskloom.messages (id, stream_owner, stream_name, task_id, kind, text, polished, delivery) values
        ('delivered', 'ada', 'default', 't', 'result', '{TEXT}', null, 'delivered'),
        ('polished', 'ada', 'default', 't', 'result', '{TEXT}', 'Arr, {TEXT}', 'pending'),
        ('unpolished', 'ada', 'default', 't', 'result', '{TEXT}', null, 'pending')
"""


async def test_stored_messages_read_back_unchanged(stack, client):
    name = generate_name("db")
    async with contextlib.AsyncExitStack() as cleanup:
        await client.backend.db.execute(f"create database {name}")
        cleanup.push_async_callback(client.backend.db.execute, f"drop database {name} with (force)")
        db = await Database.open(stack.runtime.database_url.replace("/postgres?", f"/{name}?"))
        cleanup.push_async_callback(db.close)
        await db.execute(f"create schema taskloom; {migrate.list_migrations()['0001_initial'].read_text()}")
        await db.execute(VERSION_1_ROWS)
        await migrate.apply_migrations(db)

        messages = await streams.list_messages(db, ("ada", "default"), 10, None)
        assert [message.text for message in messages] == [TEXT, f"Arr, {TEXT}", TEXT]
        assert await db.fetchval("select text from taskloom.messages where id = 'unpolished'") == "report"
