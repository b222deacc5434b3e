"""Storing a follow-up: a task that continues the thread of an ended one with a new message."""

from dataclasses import dataclass, field
from datetime import UTC, datetime

from taskloom.client.tasks import intake
from taskloom.connections.context import RequestContext
from taskloom.domain import thread
from taskloom.domain.errors import Conflict, Unauthorized
from taskloom.domain.faults import fault_point
from taskloom.domain.journal import JournalEntry, UserEntry
from taskloom.domain.rules import MAX_RULES
from taskloom.domain.schedule import StoredSchedule
from taskloom.domain.task import TaskArguments, TaskRecord, generate_id
from taskloom.scheduling.transaction import open_schedule_transaction
from taskloom.store import journal, schedules, tasks, threads, transcripts
from taskloom.store.database import Sql

_AFTER_SCHEDULED_RUN = "[This is a message from the user, not a scheduled run. Answer it.]"


@dataclass
class FollowUp:
    """A request to follow up `previous`, which belongs to the account of `context`, with `text`."""

    context: RequestContext
    previous: TaskRecord
    text: str
    changes: TaskArguments = field(default_factory=TaskArguments)  # fields that replace those of `previous`
    task_id: str = field(default_factory=generate_id)
    digest: str | None = None  # of the request, if it had an Idempotency-Key
    preamble: str | None = None  # the model reads it before `text`; it is no part of the task's `intent`

    async def create(self) -> TaskRecord:
        """Store the follow-up in one transaction, and start it."""
        backend, previous = self.context.backend, self.previous
        origin = await tasks.get_origin(backend.db, previous.id)
        schedule = await find_schedule(backend.db, origin)
        record_fields: intake.RecordFields = {
            "id": self.task_id,
            "reasoning_effort": previous.reasoning_effort,
            "retries_recurring_run": origin.is_recurring,
            "trigger_id": previous.trigger_id,
        }
        changes = self.changes
        if schedule:
            record_fields |= {"scheduled_task_id": schedule.id, "depth": previous.depth}
            changes = {**changes, "max_cost_usd": resolve_cost_limit(schedule, previous, changes)}
        prepared = await intake.prepare_task(
            self.context,
            previous.build_follow_up_request(self.text, **changes),
            intake.get_placement(previous) if previous.host_id else None,
            record_fields,
        )
        has_run_instructions = origin.is_recurring and previous.instructions
        preamble = self.preamble or (_AFTER_SCHEDULED_RUN if has_run_instructions else None)
        if schedule:
            async with open_schedule_transaction(backend, schedule) as runs:
                await threads.check_can_continue(runs.sql, previous)
                await runs.apply_monthly_budget(prepared.record)
                await self.insert(runs.sql, prepared, preamble)
                await threads.add_schedule_follow_up(runs.sql, schedule.id, self.task_id)
        else:
            async with backend.db.transaction() as sql:
                await self.insert(sql, prepared, preamble)
        fault_point("follow_up_stored")
        await backend.start_task_workflow(prepared.record)
        return prepared.record

    async def insert(self, sql: Sql, prepared: intake.PreparedTask, preamble: str | None) -> None:
        """The writes of `create`. A subclass adds those that must commit with the follow-up."""
        await insert_follow_up(sql, self.previous, prepared, preamble=preamble, digest=self.digest)


async def find_schedule(db: Sql, origin: tasks.TaskOrigin) -> StoredSchedule | None:
    """The scheduled task of `origin`, unless it was deleted."""
    schedule = await schedules.get_schedule(db, origin.scheduled_task_id) if origin.scheduled_task_id else None
    return schedule if schedule and schedule.state != "deleted" else None


def resolve_cost_limit(schedule: StoredSchedule, previous: TaskRecord, changes: TaskArguments) -> float | None:
    """The `max_cost_usd` in `changes`, or else the one that `previous` was given, or else that of `schedule`."""
    has_own_limit = previous.previous_task_id is not None and previous.cost_limit_source == "max_cost_usd"
    default = previous.max_cost_usd if has_own_limit else schedule.definition.max_cost_usd
    return schedule.definition.cap_cost(changes.get("max_cost_usd", default))


async def insert_follow_up(
    sql: Sql,
    previous: TaskRecord,
    prepared: intake.PreparedTask,
    *,
    preamble: str | None = None,
    digest: str | None = None,
) -> None:
    """Insert `prepared` as the follow-up of `previous`, in the transaction `sql`. The caller starts its workflow.

    The record keeps the `instructions` of `previous`, so that the system prompt does not change. Its own, if they
    differ, and `preamble` precede its intent in the message to the model. `digest` is that of an idempotent request.

    Raises:
        Conflict: Before any write, with the `reason` "thread_open", "not_newest" or "no_transcript".
        NotFound: `previous` was deleted.
    """
    record = prepared.record
    has_entries = await transcripts.has_entries(sql, previous.id, previous.firing)
    if not has_entries and (previous.rounds or previous.previous_task_id != previous.retry_of):
        await threads.check_can_continue(sql, previous)
        raise Conflict(
            "The task's transcript was not kept, so it cannot be followed up. Create a new task.",
            reason="no_transcript",
        )
    await threads.link_next_task(sql, previous, record.id)
    own_instructions = None if record.instructions == previous.instructions else record.instructions
    record.previous_task_id, record.thread_id = previous.id, previous.thread_id
    record.instructions = previous.instructions
    record.share_worktree(previous)
    record.approved_rules = previous.approved_rules
    record.allow = list(dict.fromkeys([*record.allow, *previous.approved_rules]))[:MAX_RULES]
    if not await tasks.insert_task(sql, record, prepared.streams, digest):
        raise Unauthorized("Your account has been removed. Ask an admin for a new one.")
    end = await transcripts.open_follow_up(sql, previous, record.id, thread.build_intent_entry(previous))
    entries: list[JournalEntry] = [*thread.close_open_calls(previous, end.entries)]
    unread_instructions = await journal.list_unread_instructions(sql, previous.id)
    entries += [UserEntry(kind="instruction", content=text) for text in unread_instructions]
    notes = "\n\n".join(filter(None, (own_instructions, preamble)))
    entries.append(thread.build_follow_up_entry(record, notes, end.started_at))
    last_round, now = end.entries[0].round if end.entries else 0, datetime.now(UTC)
    for seq, entry in enumerate(entries, end.last_seq + 1):
        entry.seq, entry.time = seq, now
        entry.round = last_round + 1 if isinstance(entry, UserEntry) else last_round
    await transcripts.insert_entries(sql, record.id, entries)
