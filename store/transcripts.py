"""Transcripts as a whole: continuing, searching and expiring them. `journal.py` has a round's reads and writes."""

from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple

from taskloom.domain.journal import AnswerEntry, JournalEntry, UserEntry, parse_entry, serialize_entry
from taskloom.domain.task import TaskRecord
lazy from taskloom.store.database import Sql


class TranscriptEnd(NamedTuple):
    started_at: datetime  # the start time in the system prompt
    last_seq: int
    entries: list[JournalEntry]  # the newest turn and the entries after it; empty if there is no turn


async def has_entries(db: Sql, task_id: str, firing: int) -> bool:
    query = "select exists (select from taskloom.journal where (task_id, firing) = ($1, $2))"
    return bool(await db.fetchval(query, task_id, firing))


async def open_follow_up(sql: Sql, previous: TaskRecord, next_id: str, opening: UserEntry) -> TranscriptEnd:
    """Let the follow-up `next_id` append to the transcript of `previous`, whose row the transaction has locked.

    `opening` is stored unless the transcript has one. The file versions move to the follow-up, and nothing is copied.
    """
    row = await sql.fetchrow(
        "select * from taskloom.open_follow_up($1, $2, $3, $4)",
        *(previous.id, previous.firing, next_id, serialize_entry(opening)),
    )
    return TranscriptEnd(row["started_at"], row["end_seq"], [parse_entry(body) for body in row["entries"]])


async def insert_entries(sql: Sql, task_id: str, entries: Sequence[JournalEntry]) -> None:
    """Store `entries` for the task `task_id`, which the transaction has inserted."""
    await sql.execute(
        "select taskloom.insert_entry($1, 0, seq, body) from unnest($2::integer[], $3::text[]) as entries (seq, body)",
        *(task_id, [entry.seq for entry in entries], [serialize_entry(entry) for entry in entries]),
    )


async def find_opening(db: Sql, task: TaskRecord) -> UserEntry | None:
    """The first message of the transcript that `task` continues. None, mostly with no query, if that is its intent."""
    query = """select entry from taskloom.transcript_openings join taskloom.transcript_ranges using (transcript_id)
               where task_id = $1"""
    body = await db.fetchval(query, task.id) if task.previous_task_id else None
    entry = parse_entry(body) if body else None
    return entry if isinstance(entry, UserEntry) else None


async def get_seq_before_follow_up(db: Sql, task_id: str) -> int:
    """The `seq` before the newest follow-up message that `task_id` reads, or 0 if there is none."""
    query = """select seq - 1 from taskloom.journal, json_to_record(entry::json) as fields (role text, name text)
               where task_id = $1 and (role, name) = ('user', 'follow_up') order by seq desc limit 1"""
    return await db.fetchval(query, task_id) or 0


async def continue_transcript(sql: Sql, previous_id: str, firing: int, next_id: str) -> bool:
    """Let the retry `next_id` append to the transcript of `previous_id`, whose row the transaction has locked.

    It also gets that task's blob references, file versions and unread instructions. False if it has no entry to read.
    """
    await sql.execute(
        """with blob_references as (
               insert into taskloom.blob_references (task_id, kind, name, blob_id, source_path)
               select $3, kind, name, blob_id, source_path from taskloom.blob_references where task_id = $1
               order by blob_id
           ), file_versions as (
               insert into taskloom.file_versions select $3, path, version from taskloom.file_versions
               where task_id = $1
           ), instructions as (
               insert into taskloom.instructions (task_id, text)
               select $3, text from taskloom.instructions where task_id = $1 order by id
           ) select taskloom.continue_transcript($1, $2, $3)""",
        *(previous_id, firing, next_id),
    )
    return await has_entries(sql, next_id, 0)


async def find_answer(db: Sql, task_id: str, firing: int, tool_call_id: str, asked_at: datetime) -> AnswerEntry | None:
    """The first answer to the call `tool_call_id` since `asked_at`. A model may use one id in several turns."""
    body = await db.fetchval(
        """select entry from taskloom.journal, json_to_record(entry::json) as fields (
               role text, tool_call_id text, time timestamptz)
           where task_id = $1 and firing = $2 and role = 'answer' and tool_call_id = $3 and time >= $4
           order by seq limit 1""",
        *(task_id, firing, tool_call_id, asked_at),
    )
    entry = parse_entry(body) if body else None
    return entry if isinstance(entry, AnswerEntry) else None


async def get_error_flag_start(db: Sql) -> datetime:
    """When the database left schema version 1, whose tool results have no `is_error`."""
    applied_at: datetime = await db.fetchval("select min(applied_at) from taskloom.migrations where name like '0002%'")
    return applied_at


async def delete_expired_cron_transcripts(db: Sql, days: float) -> None:
    """Delete the transcripts, long outputs and images of open cron tasks' earlier runs, if older than `days`."""
    await db.execute(
        """with cron_tasks as (
               select id, firing, state from taskloom.tasks
               where status in ('scheduled', 'pending', 'running', 'waiting_input', 'paused') and firing > 0
           ), old_outputs as (
               delete from taskloom.blob_references using cron_tasks
               where task_id = cron_tasks.id and kind in ('output', 'media')
                   and created_at < now() - $1 * interval '1 day'
                   and created_at < coalesce((state ->> 'started_at')::timestamptz, 'infinity')
           ) delete from taskloom.transcript_ranges where (task_id, firing) in (
               select task_id, journal.firing from cron_tasks join taskloom.journal on task_id = id
               where journal.firing < cron_tasks.firing and seq = 1
                   and (entry::json ->> 'time')::timestamptz < now() - $1 * interval '1 day')""",
        days,
    )
