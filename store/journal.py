"""A round's reads and writes: journal entries, unread instructions and long tool outputs."""

from dataclasses import dataclass
from datetime import datetime

from taskloom.domain import limits
from taskloom.domain.blob import BlobRef
from taskloom.domain.journal import (
    AssistantEntry,
    CheckEntry,
    JournalEntry,
    ModelFailureEntry,
    TaskOutcome,
    ToolResultEntry,
    Usage,
    UserEntry,
    parse_entry,
    serialize_entry,
)
from taskloom.domain.task_warnings import normalize_warnings
from taskloom.store import blobs, channels
lazy from taskloom.store.database import Sql

_NO_USAGE = Usage()


@dataclass
class RoundSnapshot:
    """The state that a round reads before it starts."""

    created_at: datetime
    may_run: bool
    accepts_plain_text: bool  # this run started under a release that had no `finish_task`
    rounds: int
    usage: Usage
    entries: list[JournalEntry]
    last_seq: int  # the next entry takes `last_seq + 1`. In a retry it can exceed the last `seq` in `entries`.
    instructions: dict[int, str]
    sealed_secrets: list[str]
    model_holds: dict[str, float]  # seconds until each throttled model may be called


async def get_round_snapshot(db: Sql, task_id: str, firing: int, after_seq: int) -> RoundSnapshot | None:
    row = await db.fetchrow(
        """select status = 'running' and firing = $2 and pause_by is null and cancel is null as may_run,
               plain_text_run_index is not distinct from $2 as accepts_plain_text,
               created_at, rounds, input_tokens, output_tokens, cached_tokens, cost_usd,
               taskloom.get_last_seq($1, $2) as last_seq,
               array(select entry from taskloom.journal where task_id = $1 and firing = $2 and seq > $3 order by seq)
                   as entries,
               (select jsonb_object_agg(id, text) from taskloom.instructions where task_id = $1) as instructions,
               array(select sealed from taskloom.secrets where secrets.owner = tasks.owner) as secrets,
               (select jsonb_object_agg(model, extract(epoch from held_until - now()))
                from taskloom.model_gates where held_until > now()) as holds
           from taskloom.tasks where id = $1""",
        *(task_id, firing, after_seq),
    )
    if row is None:
        return None
    input_tokens, output_tokens = row["input_tokens"], row["output_tokens"]
    return RoundSnapshot(
        created_at=row["created_at"],
        may_run=row["may_run"],
        accepts_plain_text=row["accepts_plain_text"],
        rounds=row["rounds"],
        usage=Usage(
            input_tokens=input_tokens,
            output_tokens=output_tokens,
            total_tokens=input_tokens + output_tokens,
            cached_tokens=row["cached_tokens"],
            cost_usd=row["cost_usd"],
        ),
        entries=[parse_entry(entry) for entry in row["entries"]],
        last_seq=row["last_seq"],
        instructions=dict(sorted((int(id), text) for id, text in (row["instructions"] or {}).items())),
        sealed_secrets=row["secrets"],
        model_holds=row["holds"] or {},
    )


async def append_entry(db: Sql, task_id: str, firing: int, entry: JournalEntry) -> bool:
    """Store `entry` and its effects on the task's row. False if the round must stop.

    Raises asyncpg.UniqueViolationError if another attempt has written `entry.seq`.
    """
    usage = (entry.usage if isinstance(entry, AssistantEntry | CheckEntry) else None) or _NO_USAGE
    outcome = entry.outcome if isinstance(entry, AssistantEntry | ToolResultEntry) else None
    may_continue: bool = await db.fetchval(
        "select taskloom.append_entry($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14)",
        *(task_id, firing, entry.seq, entry.role, serialize_entry(entry)),
        entry.instruction_id if isinstance(entry, UserEntry) else None,
        entry.model if isinstance(entry, AssistantEntry | ModelFailureEntry | CheckEntry) else None,
        *(usage.input_tokens, usage.output_tokens, usage.cost_usd),
        entry.waiting_reason if isinstance(entry, ModelFailureEntry) else None,
        outcome.model_dump(mode="json") if outcome else None,
        entry.warnings and normalize_warnings(entry.warnings),
        usage.cached_tokens,
    )
    return may_continue


async def add_warnings(db: Sql, task_id: str, warnings: list[str]) -> None:
    """Add `warnings` that belong to no journal entry. One that the task already has is ignored."""
    await db.execute("select taskloom.add_warnings($1, $2)", task_id, normalize_warnings(warnings))


async def list_entries(db: Sql, task_id: str, firing: int, after_seq: int = 0) -> list[JournalEntry]:
    query = "select entry from taskloom.journal where task_id = $1 and firing = $2 and seq > $3 order by seq"
    return [parse_entry(row["entry"]) for row in await db.fetch(query, task_id, firing, after_seq)]


async def list_last_entries(db: Sql, task_id: str, firing: int, limit: int | None) -> list[JournalEntry]:
    """The newest `limit` entries, oldest first. All of them if `limit` is None."""
    query = "select entry from taskloom.journal where task_id = $1 and firing = $2 order by seq desc limit $3"
    return [parse_entry(row["entry"]) for row in reversed(await db.fetch(query, task_id, firing, limit))]


async def get_last_seq(db: Sql, task_id: str, firing: int) -> int:
    last_seq: int = await db.fetchval("select taskloom.get_last_seq($1, $2)", task_id, firing)
    return last_seq


async def mark_watched(db: Sql, task_id: str, seconds: float) -> None:
    """Enable notifications of the task's new entries and text deltas for `seconds`."""
    await db.execute(
        """update taskloom.tasks set watched_until = now() + make_interval(secs => $2)
           where id = $1 and finished_at is null returning pg_notify($3, id)""",
        *(task_id, seconds, channels.WATCHING),
    )


async def propose_outcome(db: Sql, task_id: str, last_seq: int, outcome: TaskOutcome) -> None:
    await db.execute(
        """update taskloom.tasks set ending = $3 where id = $1 and status = 'running'
           and taskloom.get_last_seq($1, firing) <= $2""",
        *(task_id, last_seq, outcome.model_dump(mode="json")),
    )


async def mark_recovered(db: Sql, task_id: str) -> None:
    await db.execute("update taskloom.tasks set recovered = true where id = $1", task_id)


async def set_waiting_reason(db: Sql, task_id: str, reason: str | None) -> None:
    query = "update taskloom.tasks set waiting_reason = $2 where id = $1 and status = 'running'"
    await db.execute(query, task_id, reason)


async def add_instruction(db: Sql, task_id: str, text: str) -> bool:
    """False if the task has ended, is being cancelled or has too many. Its row lock orders this with its end."""
    added = await db.fetchval(
        """insert into taskloom.instructions (task_id, text)
           select id, $2 from taskloom.tasks where id = $1 and finished_at is null and cancel is null
               and (select count(*) from taskloom.instructions where task_id = $1) < $3
           for no key update returning true""",
        *(task_id, text, limits.MAX_UNREAD_INSTRUCTIONS),
    )
    return bool(added)


async def list_unread_instructions(db: Sql, task_id: str) -> list[str]:
    rows = await db.fetch("select text from taskloom.instructions where task_id = $1 order by id", task_id)
    return [row["text"] for row in rows]


async def put_output(db: Sql, task_id: str, output_id: str, text: str) -> BlobRef:
    return await blobs.put_blob(db, task_id, "output", output_id, text.encode(), "text/plain")


async def read_output(db: Sql, task_id: str, output_id: str, offset: int, length: int) -> tuple[str, int] | None:
    """`length` characters from `offset` of an output that the task's thread stored, and its total length."""
    row = await db.fetchrow(
        """select substr(text, $3 + 1, $4), length(text) from taskloom.outputs where id = $2 and task_id in (
               select id from taskloom.tasks where thread_id = (select thread_id from taskloom.tasks where id = $1))
           limit 1""",
        *(task_id, output_id, offset, length),
    )
    return (row[0], row[1]) if row else None
