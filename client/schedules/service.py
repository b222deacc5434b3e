"""Scheduled tasks. Each belongs to one account, and not even an admin sees another's."""

import builtins
from datetime import UTC, datetime, time, timedelta
from typing import Annotated, Unpack

from pydantic import Field

from taskloom.client import taint
from taskloom.client.schedules import permissions, validation
from taskloom.client.service import Service, route
from taskloom.domain.base import truncate_text
from taskloom.domain.cron import parse_timezone
from taskloom.domain.errors import Conflict, InvalidInput, NotFound, Unauthorized
from taskloom.domain.faults import fault_point
from taskloom.domain.limits import MAX_PAGE_SIZE
from taskloom.domain.schedule import (
    ConvertedRule,
    DefaultTimezone,
    Deleted,
    Preview,
    Run,
    RunCounts,
    RunPage,
    RunStats,
    ScheduleArguments,
    ScheduleChangeArguments,
    ScheduleChanges,
    ScheduleDefinition,
    ScheduledRunInput,
    ScheduledTask,
    StoredSchedule,
    Triggered,
)
from taskloom.scheduling.transaction import open_schedule_transaction
from taskloom.store import accounts, schedule_runs, schedules, source_texts
lazy from taskloom.connections.backend import try_or_defer_to_reconciliation
lazy from taskloom.domain.recurrence.shorthand import convert_shorthand
lazy from taskloom.scheduling.temporal_sync import start_scheduled_run, sync_temporal_schedule

Count = Annotated[int, Field(ge=1, le=MAX_PAGE_SIZE)]


class Schedules(Service):
    @route("POST", "/scheduled-tasks", fields=ScheduleDefinition)
    async def create(
        self, /, *, idempotency_key: str | None = None, **fields: Unpack[ScheduleArguments]
    ) -> ScheduledTask:
        """Save a prompt that an agent runs on an RFC 5545 rule.

        Args:
            idempotency_key: Repeating the call with the same key returns the same scheduled task.
            **fields: The fields of `ScheduleDefinition`. `name`, `prompt`, `rrule` and `agent_id` are required.
        """
        schedule_id, digest = self.derive_id_and_digest("scheduled task", idempotency_key, fields)
        if not await schedules.get_schedule(self.db, schedule_id):
            requested_at = datetime.now(UTC)
            values = await permissions.apply_inherited_fields(self.context, fields)
            definition, series = await validation.validate_new(self.context, values)
            await permissions.check_permissions(self.context, definition)
            next_due = next(series.iterate_after(requested_at), None)
            row = schedules.NewSchedule(schedule_id, digest, "active", definition, series.anchor, next_due)
            await self._insert_schedule(row, is_tainted=await taint.is_tainted(self.context))
        return await self._get_created_schedule(schedule_id, digest)

    @route("POST", "/scheduled-tasks/{scheduled_task_id}/clone")
    async def clone(self, scheduled_task_id: str, idempotency_key: str | None = None) -> ScheduledTask:
        """Copy `scheduled_task_id` as `NAME (copy)`, with its occurrences and state, and without its runs and notes.

        The same `idempotency_key` returns the same copy.
        """
        source = await self._get_own_schedule(scheduled_task_id)
        schedule_id, digest = self.derive_id_and_digest("scheduled task", idempotency_key, ["clone", source.id])
        if not await schedules.get_schedule(self.db, schedule_id):
            definition = await validation.validate_clone(self.context, source)
            next_due = next(source.series.iterate_after(datetime.now(UTC)), None)
            row = schedules.NewSchedule(schedule_id, digest, source.state, definition, source.anchor, next_due)
            await self._insert_schedule(row, is_tainted=source.host_text_in_prompt)
        return await self._get_created_schedule(schedule_id, digest)

    @route("GET", "/scheduled-tasks", wrap="scheduled_tasks")
    async def list(self) -> builtins.list[ScheduledTask]:
        """Your scheduled tasks, oldest first."""
        now = datetime.now(UTC)
        owned = await schedules.list_schedules(self.db, self.account.id)
        if any(stored.host_text_in_prompt for stored in owned):
            await taint.mark_tainted(self.context)
        return [stored.to_response(now) for stored in owned]

    @route("POST", "/scheduled-tasks/preview", role="guest")
    async def preview(
        self,
        rrule: str,
        timezone: str | None = None,
        dtstart: str | None = None,
        count: Count = 5,
        scheduled_task_id: str | None = None,
    ) -> Preview:
        """Describe `rrule` in words, with its next `count` occurrences. Saves nothing.

        `timezone` and `dtstart` are as in `create`.
        With `scheduled_task_id` it previews that edit, so an unchanged rule counts from the stored anchor.
        """
        if scheduled_task_id is None:
            series = await validation.plan_series(self.context, rrule, timezone, dtstart)
        else:
            changes: ScheduleChangeArguments = {"rrule": rrule, "dtstart": dtstart}
            if timezone is not None:
                changes["timezone"] = timezone
            _, series = await validation.apply_changes(
                self.context, await self._get_own_schedule(scheduled_task_id), changes
            )
        return Preview.from_series(series, datetime.now(UTC), count)

    @route("POST", "/scheduled-tasks/convert-rule", role="guest")
    async def convert_rule(
        self, cron: str | None = None, every: str | None = None, at: str | None = None
    ) -> ConvertedRule:
        """The RRULE that equals the expression `cron`, or `every` (such as `weekday`) with `at` (such as `09:30`)."""
        return ConvertedRule(rrule=convert_shorthand(cron, every, at))

    @route("PUT", "/scheduled-tasks/default-timezone")
    async def set_default_timezone(self, timezone: str) -> DefaultTimezone:
        """Set your account's `timezone`. Existing scheduled tasks keep theirs."""
        timezone = parse_timezone(timezone).key
        await accounts.set_timezone(self.db, self.account.id, timezone)
        return DefaultTimezone(timezone=timezone)

    @route("GET", "/scheduled-runs", wrap="runs")
    async def recent_runs(self, count: Annotated[int, Field(ge=1, le=100)] = 10) -> builtins.list[Run]:
        """The latest `count` runs of each of your scheduled tasks, newest first."""
        return await schedule_runs.list_recent_runs(self.db, self.account.id, count)

    @route("GET", "/scheduled-tasks/{scheduled_task_id}")
    async def get(self, scheduled_task_id: str) -> ScheduledTask:
        """Your scheduled task with the id `scheduled_task_id`."""
        stored = await self._get_own_schedule(scheduled_task_id)
        if stored.host_text_in_prompt:
            await taint.mark_tainted(self.context)
        return stored.to_response(datetime.now(UTC))

    @route("GET", "/scheduled-tasks/{scheduled_task_id}/upcoming")
    async def upcoming(self, scheduled_task_id: str, count: Count = 5) -> Preview:
        """The next `count` occurrences of `scheduled_task_id`. There are none while it is paused."""
        stored = await self._get_own_schedule(scheduled_task_id)
        return Preview.from_series(stored.series, datetime.now(UTC), count if stored.state == "active" else 0)

    @route("PATCH", "/scheduled-tasks/{scheduled_task_id}", fields=ScheduleChanges)
    async def update(self, /, scheduled_task_id: str, **changes: Unpack[ScheduleChangeArguments]) -> ScheduledTask:
        """Apply `changes`, fields of `ScheduleChanges`, to `scheduled_task_id`. `state` pauses and resumes it."""
        values = permissions.restrict_permission_mode(self.context, changes)
        while not await self._try_update(stored := await self._get_own_schedule(scheduled_task_id), values.copy()):
            pass
        fault_point("schedule_edited")
        await self._sync_to_temporal(stored.id)
        return await self.get(stored.id)

    @route("DELETE", "/scheduled-tasks/{scheduled_task_id}")
    async def delete(self, scheduled_task_id: str) -> Deleted:
        """Delete `scheduled_task_id`. Its active run continues."""
        stored = await self._get_own_schedule(scheduled_task_id)
        await schedules.mark_deleted(self.db, self.account.id, stored.id)
        fault_point("schedule_deleted")
        await self._sync_to_temporal(stored.id)
        return Deleted(deleted=True, id=stored.id)

    @route("POST", "/scheduled-tasks/{scheduled_task_id}/run", status=202)
    async def run(self, scheduled_task_id: str, idempotency_key: str | None = None) -> Triggered:
        """Start a run of `scheduled_task_id` now, even while paused. The same `idempotency_key` gives the same run."""
        stored = await self._get_own_schedule(scheduled_task_id)
        run_id, _ = self.derive_id_and_digest(f"run of {stored.id}", idempotency_key, None)
        async with open_schedule_transaction(self.backend, stored) as transaction:
            if is_new := not await schedule_runs.get_run(transaction.sql, run_id):
                await transaction.open_manual_run(run_id)
        if is_new:
            fault_point("run_requested")
            await try_or_defer_to_reconciliation(
                start_scheduled_run(self.backend, ScheduledRunInput(scheduled_task_id=stored.id, run_id=run_id))
            )
        return Triggered(triggered=True, id=stored.id, run_id=run_id)

    @route("GET", "/scheduled-tasks/{scheduled_task_id}/runs")
    async def runs(self, scheduled_task_id: str, limit: Count = 100, after: str | None = None) -> RunPage:
        """Up to `limit` runs of `scheduled_task_id`, newest first, skipped ones too.

        `after` is the previous page's `next_cursor`.
        """
        stored = await self._get_own_schedule(scheduled_task_id)
        cursor = await schedule_runs.get_run(self.db, after.strip().lower()) if after else None
        if after and (cursor is None or cursor.scheduled_task_id != stored.id):
            raise InvalidInput("`after` is not a run of this scheduled task. Pass next_cursor as it was given.")
        runs = await schedule_runs.list_runs(self.db, stored.id, limit + 1, cursor.id if cursor else None)
        return RunPage(runs=runs[:limit], next_cursor=runs[limit - 1].id if len(runs) > limit else None)

    @route("GET", "/scheduled-tasks/{scheduled_task_id}/run-stats")
    async def run_stats(
        self, scheduled_task_id: str, days: Annotated[int, Field(ge=1, le=90)] = 28, timezone: str | None = None
    ) -> RunStats:
        """Count the runs of `scheduled_task_id` by status for each of the last `days` days, ending with today.

        A run counts on the day on which it was due in `timezone`, which defaults to the scheduled task's.
        """
        stored = await self._get_own_schedule(scheduled_task_id)
        zone = parse_timezone((timezone or "").strip() or stored.definition.timezone)
        today = datetime.now(zone).date()
        dates = [today + timedelta(days=offset) for offset in range(1 - days, 2)]
        midnights = [datetime.combine(day, time(), zone) for day in dates]
        counts = await schedule_runs.count_runs(self.db, stored.id, midnights)
        return RunStats(timezone=zone.key, days=[*map(RunCounts.from_statuses, dates[:-1], counts, strict=True)])

    async def delete_all_for_owner(self, owner: str) -> None:
        """Delete every scheduled task of `owner`, an account that is being removed."""
        await self._sync_to_temporal(*await schedules.mark_deleted(self.db, owner))

    async def _insert_schedule(self, row: schedules.NewSchedule, *, is_tainted: bool) -> None:
        async with self.db.transaction() as sql:
            if not await schedules.lock_owner(sql, self.account.id):
                raise Unauthorized("Your account has been removed. Ask an admin.")
            creator_id = self.context.task.id if self.context.task else None
            await schedules.insert_schedule(sql, row, self.account.id, creator_id)
            if is_tainted:
                await schedules.set_prompt_taint(sql, row.id, True)
        fault_point("schedule_stored")
        await self._sync_to_temporal(row.id)

    async def _get_created_schedule(self, schedule_id: str, digest: str | None) -> ScheduledTask:
        stored = await schedules.get_schedule(self.db, schedule_id)
        if not stored or stored.request != digest or stored.state == "deleted":
            raise Conflict("That Idempotency-Key belongs to a different or deleted scheduled task. Use a new key.")
        return stored.to_response(datetime.now(UTC))

    async def _get_own_schedule(self, scheduled_task_id: str) -> StoredSchedule:
        stored = await schedules.get_schedule(self.db, scheduled_task_id.strip().lower())
        if stored is None or stored.owner != self.account.id or stored.state == "deleted":
            raise NotFound(
                f"You have no scheduled task {truncate_text(scheduled_task_id, 40)!r}. List them to find its id."
            )
        return stored

    async def _try_update(self, stored: StoredSchedule, changes: ScheduleChangeArguments) -> bool:
        """False if a concurrent update changed `revision`. Validation may call a host, so it runs before the lock."""
        requested_at = datetime.now(UTC)
        state = changes.pop("state", stored.state)
        definition, series = await validation.validate_edit(self.context, stored, changes)
        if changes.keys() - permissions.UNPRIVILEGED_FIELDS:
            await permissions.check_permissions(self.context, definition, stored.thread_id)
        is_tainted = await taint.is_tainted(self.context)
        async with open_schedule_transaction(self.backend, stored) as transaction:
            if transaction.schedule.revision != stored.revision:
                return False
            await transaction.close_run_if_ended()
            pending = await transaction.record_skipped_runs()  # what was due under the old rule
            if series is not stored.series:
                await transaction.skip_pending_occurrences(pending)
            if series is not stored.series or state != "active" or definition.overlap_mode != "queue":
                await transaction.skip_queued_occurrence()
            if definition.change_detection != stored.definition.change_detection:
                await source_texts.clear_all_texts(transaction.sql, stored.id)
            if definition.session_mode != stored.definition.session_mode:
                await schedules.set_thread_id(transaction.sql, stored.id, None)
            is_timing_unchanged = series is stored.series and state == stored.state
            next_due = (
                transaction.schedule.next_due if is_timing_unchanged else next(series.iterate_after(requested_at), None)
            )
            await schedules.update_schedule(transaction.sql, stored, state, definition, series.anchor, next_due)
            if "prompt" in changes or (is_tainted and definition.name != stored.definition.name):
                await schedules.set_prompt_taint(transaction.sql, stored.id, is_tainted)
        return True

    async def _sync_to_temporal(self, *schedule_ids: str) -> None:
        async def sync_each() -> None:
            for schedule_id in schedule_ids:
                await sync_temporal_schedule(self.backend, schedule_id)

        await try_or_defer_to_reconciliation(sync_each())
