"""The `tasks` table: inserting rows, reading records, and storing control requests for the workflow."""

from collections.abc import Sequence
from datetime import datetime
from typing import Literal, NamedTuple, TypedDict, Unpack

from pydantic import JsonValue

from taskloom.domain.state import Question, TaskState, TaskStatus
from taskloom.domain.task import TaskRecord
lazy from taskloom.store.database import Database, Sql

_WRITTEN_BY_ROUNDS = (
    "result",
    "output",
    "rounds",
    "usage",
    "artifacts",
    "warnings",
    "waiting_reason",
    "file_changes",
    "checks_passed",
)
_STORED_AS_COLUMNS = ("task_queue", "next_task_id", "thread_id")
_NOT_IN_SPEC = {*TaskState.model_fields, *TaskRecord.model_computed_fields, *_WRITTEN_BY_ROUNDS, *_STORED_AS_COLUMNS}
_RECORD_COLUMN = """
    (spec - '_request') || state || (coalesce(outcome, '{}') - 'quiet' - 'error_code') || jsonb_build_object(
        'title', title, 'priority', priority, 'rounds', rounds, 'waiting_reason', waiting_reason,
        'task_queue', task_queue, 'next_task_id', next_task_id, 'thread_id', thread_id, 'warnings', warnings,
        'question', case when pause_by is null and cancel is null then question end,
        'model', coalesce(spec ->> 'model', model),
        'metadata', spec -> 'metadata'
            || case when recovered then '{"_recovered_from_running": true}' else '{}' end::jsonb,
        'usage', jsonb_build_object('input_tokens', input_tokens, 'output_tokens', output_tokens,
                                    'cached_tokens', cached_tokens,
                                    'total_tokens', input_tokens + output_tokens, 'cost_usd', cost_usd),
        'checks_passed', case when state ->> 'error_code' = 'check_failed' then 'false'
            else outcome -> 'checks_passed' end,
        'file_changes', array(select to_jsonb(change) - 'task_id' - 'is_reverted' from taskloom.file_changes change
                              where task_id = tasks.id and not is_reverted order by path limit 1000),
        'artifacts', array(select jsonb_build_object('name', name, 'size', size)
                           from taskloom.artifacts where task_id = tasks.id order by name)
    ) as record"""
_OPEN = "status in ('scheduled', 'pending', 'running', 'waiting_input', 'paused')"
IS_AWAITED = """exists (select from taskloom.tasks parent where parent.id = tasks.parent_id
                     and parent.finished_at is null and tasks.id = any(taskloom.list_awaited_ids(parent)))"""
_FILTERS = {
    "owner": "owner = {}",
    "status": "status = {}",
    "group": "group_name = {}",
    "scheduled_task_id": "scheduled_task_id = {}",
    "parent_id": "parent_id = {}",
    "thread_id": "thread_id = {}",
    "workspace": "coalesce(spec -> 'worktree' ->> 'requested_workspace', spec ->> 'workspace') = {}",
    "since": "created_at >= {}",
    "search": "title ilike (select '%' || regexp_replace({}, '[\\\\%_]', '\\\\\\&', 'g') || '%')",
    "asking": "question is not null and {}",
    "before": "serial < {}",
}
# The advisory lock of `apply_transition`. Every transaction that locks several tasks must take it first.
# The timeout disconnects a process that freezes while it holds the lock.
LOCK_ALL = """select set_config('idle_in_transaction_session_timeout', '5s', true),
                     pg_advisory_xact_lock(hashtext('taskloom.slots'))"""


class TaskFilter(TypedDict, total=False, closed=True):
    """The conditions of `list_tasks`, each with its SQL in `_FILTERS`. None omits a condition."""

    owner: str | None
    status: TaskStatus | Literal[""] | None  # the empty string matches no task
    group: str | None
    scheduled_task_id: str | None
    parent_id: str | None
    thread_id: str | None
    workspace: str | None
    since: datetime | None
    search: str | None  # a substring of the title
    asking: bool | None  # True selects tasks with an open question
    before: int | None  # a `serial`


class TaskChanges(TypedDict, total=False, closed=True):
    title: str
    titled: bool
    priority: int
    intent: str


class TaskOrigin(NamedTuple):
    scheduled_task_id: str | None
    is_recurring: bool  # from a scheduled or cron run


def _parse_record(stored: dict[str, JsonValue]) -> TaskRecord:
    """A newer release may have stored keys that this one does not know."""
    return TaskRecord.model_validate(stored, extra="ignore")


async def insert_task(
    db: Sql, task: TaskRecord, streams: tuple[list[str], list[str]], request_digest: str | None
) -> bool:
    """False when a task with this id exists, or its owner was removed."""
    spec = task.model_dump(mode="json", exclude=_NOT_IN_SPEC) | {"_request": request_digest}
    state = task.get_state().model_dump(mode="json", exclude={"question"})
    inserted = await db.fetchval(
        """insert into taskloom.tasks (id, owner, status, version, firing, created_at, spec, state, title, priority,
               parent_id, group_name, scheduled_task_id, ask_stream, reply_stream, task_queue, wake_due, family)
           select $1, id, $3, $4, 0, $5, $6, $7, $8, $9, $10::text, $11, $12, $13, $14, $15, now(),
               (select coalesce(family, id || ':' || firing) from taskloom.tasks where id = $10)
           from taskloom.accounts where id = $2 and deleted_at is null
           on conflict do nothing returning true""",
        *(task.id, task.owner, task.status, task.version, task.created_at, spec, state, task.title, task.priority),
        *(task.parent_id, task.group, task.scheduled_task_id, *streams, task.task_queue),
    )
    return bool(inserted)


async def get_request_digest(db: Sql, task_id: str) -> str | None:
    digest: str | None = await db.fetchval("select spec ->> '_request' from taskloom.tasks where id = $1", task_id)
    return digest


async def find_workflow_id(db: Sql, task_id: str) -> str | None:
    query = "select spec ->> 'workflow_id' from taskloom.tasks where id = $1"
    workflow_id: str | None = await db.fetchval(query, task_id)
    return workflow_id


async def claim_instruction_key(sql: Sql, task_id: str, key: str, digest: str) -> str | None:
    """Store `key` for the task. If it was stored before, return the digest of the request that used it."""
    await sql.execute("select from taskloom.tasks where id = $1 for no key update", task_id)
    stored_digest: str | None = await sql.fetchval(
        """with claimed as (
               insert into taskloom.instruction_keys select id, $2, $3 from taskloom.tasks where id = $1
               on conflict do nothing
           ) select request from taskloom.instruction_keys where (task_id, key) = ($1, $2)""",
        *(task_id, key, digest),
    )
    return stored_digest


async def get_task(db: Sql, task_id: str) -> TaskRecord | None:
    record = await db.fetchval(f"select {_RECORD_COLUMN} from taskloom.tasks where id = $1", task_id)
    return _parse_record(record) if record else None


async def get_tasks(db: Sql, task_ids: Sequence[str]) -> list[TaskRecord]:
    """Those of `task_ids` that exist, in the same order."""
    query = f"select {_RECORD_COLUMN} from taskloom.tasks where id = any($1) order by array_position($1, id)"
    return [_parse_record(row["record"]) for row in await db.fetch(query, list(task_ids))]


async def list_newest_ids_by_thread(db: Sql, owner: str, group: str) -> list[str]:
    """The newest task of each thread in `group`, in the order in which the threads began."""
    query = """select (array_agg(id order by serial desc))[1] from taskloom.tasks
               where group_name = $2 and owner = $1 group by thread_id order by min(serial)"""
    return [row[0] for row in await db.fetch(query, owner, group)]


async def get_origin(db: Sql, task_id: str) -> TaskOrigin:
    """What the task descends from, through parents and retries. A run's row counts if its task was deleted."""
    row = await db.fetchrow(
        """with recursive sources (id) as (
               select $1::text collate "C"
               union select source.id collate "C" from sources join taskloom.tasks using (id),
                   unnest(array[parent_id, split_part(family, ':', 1), spec ->> 'retry_of']) source (id)
           )
           select max(coalesce(runs.scheduled_task_id, tasks.scheduled_task_id collate "C")),
               bool_or(runs.id is not null or tasks.scheduled_task_id is not null
                       or spec ->> 'cron_expr' is not null or spec @> '{"retries_recurring_run": true}') is true
           from sources left join taskloom.tasks using (id)
           left join taskloom.scheduled_runs runs on runs.task_id = sources.id""",
        task_id,
    )
    return TaskOrigin(*row)


async def find_ids_by_prefix(db: Sql, prefix: str, owner: str | None) -> list[str]:
    """At most two ids: enough to know whether the prefix is unique."""
    query = "select id from taskloom.tasks where id >= $1 and id < $1 || 'g' and owner = coalesce($2, owner) limit 2"
    return [row["id"] for row in await db.fetch(query, prefix, owner)]


async def list_tasks(db: Sql, limit: int, **filters: Unpack[TaskFilter]) -> list[tuple[int, TaskRecord]]:
    """Up to `limit` tasks that match `filters`, newest first, each with its `serial`."""
    conditions = {name: value for name, value in filters.items() if value is not None}
    where = " and ".join(_FILTERS[name].format(f"${index}") for index, name in enumerate(conditions, 2)) or "true"
    rows = await db.fetch(
        f"""select serial, {_RECORD_COLUMN} from taskloom.tasks where serial = any(array(
                select serial from taskloom.tasks where {where} order by serial desc limit $1))
            order by serial desc""",
        limit,
        *conditions.values(),
    )
    return [(row["serial"], _parse_record(row["record"])) for row in rows]


async def list_ended_in_group(
    db: Sql, owner: str, group: str, after: datetime | None, limit: int
) -> tuple[list[tuple[datetime, TaskRecord]], bool]:
    """The group's tasks in the order in which they ended, and whether any was open before they were read."""
    in_group = "from taskloom.tasks where group_name = $2 and owner = $1"
    still_open = await db.fetchval(f"select exists (select {in_group} and finished_at is null)", owner, group)
    rows = await db.fetch(
        f"""select finished_at, {_RECORD_COLUMN} {in_group} and finished_at > coalesce($3::timestamptz, '-infinity')
            order by finished_at limit $4""",
        *(owner, group, after, limit),
    )
    return [(row["finished_at"], _parse_record(row["record"])) for row in rows], still_open


async def count_by_status(db: Sql, owner: str | None) -> dict[str, int]:
    rows = await db.fetch(
        "select status, sum(count)::bigint from taskloom.status_counts where owner = coalesce($1, owner) group by 1",
        owner,
    )
    return {row[0]: row[1] for row in rows}


async def get_stored_question(db: Sql, task_id: str) -> Question | None:
    """The open question, which the task's record omits while a pause or a cancellation is requested."""
    question = await db.fetchval("select question from taskloom.tasks where id = $1", task_id)
    return Question.model_validate(question) if question else None


async def count_open_questions(db: Sql, owner: str) -> int:
    count: int = await db.fetchval(
        "select count(*) from taskloom.tasks where owner = $1 and question is not null", owner
    )
    return count


async def count_task_tree(db: Sql, task_id: str) -> int:
    count: int = await db.fetchval(
        """select count(*) from taskloom.tasks
           where family = (select coalesce(family, id || ':' || firing) from taskloom.tasks where id = $1)
               collate "default" """,
        task_id,
    )
    return count


async def update_task(db: Database, task_id: str, changes: TaskChanges) -> bool:
    """False when the intent is to change and the task has started."""
    async with db.transaction() as sql:
        await sql.execute(LOCK_ALL)
        priority = await sql.fetchval(
            """update taskloom.tasks set spec = spec || $2, title = coalesce($2 ->> 'title', title),
                   priority = coalesce(($2 ->> 'priority')::integer, priority),
                   wake_due = case when finished_at is null then now() end
               where id = $1 and (not $2 ? 'intent' or finished_at is null
                   and (state ->> 'started_at' is null or status = 'scheduled')) returning priority""",
            *(task_id, changes),
        )
        if priority is not None:
            await sql.execute("update taskloom.slots set priority = $2 where task_id = $1", task_id, priority)
        return priority is not None


async def suggest_title(db: Sql, task_id: str, title: str) -> None:
    """Store a generated `title`, unless the task already has one of its own."""
    await db.execute(
        """update taskloom.tasks set title = $2, spec = spec || '{"titled": true}'
           where id = $1 and not spec @> '{"titled": true}'""",
        *(task_id, title),
    )


async def _store_control_request(db: Sql, task_id: str, assignments: str, reject_if: str, value: JsonValue) -> bool:
    query = f"""update taskloom.tasks set {assignments}, wake_due = now()
                where id = $1 and finished_at is null and not ({reject_if}) returning true"""
    return bool(await db.fetchval(query, task_id, value))


async def request_pause(db: Sql, task_id: str, actor: str) -> bool:
    return await _store_control_request(
        db, task_id, "pause_by = $2", "pause_by is not null or cancel is not null", actor
    )


async def request_resume(db: Sql, task_id: str, actor: str) -> bool:
    return await _store_control_request(
        db, task_id, "pause_by = null, resume_by = $2", "pause_by is null or cancel is not null", actor
    )


async def request_cancel(db: Sql, task_id: str, actor: str, reason: str) -> bool:
    return await _store_control_request(db, task_id, "cancel = $2", "false", {"actor": actor, "reason": reason})


async def request_cancel_all(sql: Sql, owner: str, group: str | None, actor: str, reason: str) -> list[str]:
    """Inside a transaction. All rows change at once, so none of the tasks takes a slot that another frees."""
    await sql.execute(LOCK_ALL)
    rows = await sql.fetch(
        f"""update taskloom.tasks set cancel = $3, wake_due = now()
            where owner = $1 and {_OPEN} and ($2::text is null or group_name = $2) returning id""",
        *(owner, group, {"actor": actor, "reason": reason}),
    )
    return [row["id"] for row in rows]


async def is_awaited(db: Sql, task_id: str) -> bool:
    return bool(await db.fetchval(f"select {IS_AWAITED} from taskloom.tasks where id = $1", task_id))


async def delete_task(db: Sql, task_id: str) -> None:
    """Delete an ended task, and unlink it from its thread."""
    await db.execute("select taskloom.delete_task($1)", task_id)


async def list_indexed_open_ids(db: Sql) -> set[str]:
    """Open tasks that are old enough for Temporal to list."""
    query = f"select id from taskloom.tasks where {_OPEN} and created_at < now() - interval '10 seconds'"
    return {row["id"] for row in await db.fetch(query)}
