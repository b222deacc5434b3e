-- Scheduled tasks: pauses made in Temporal, queued occurrences, retries, threads and change detection.

alter table taskloom.scheduled_tasks
    add column pause_reason text,  -- the note of a pause that was made in Temporal
    -- The `revision` of the last resume. Until `mirrored_revision` reaches it, Temporal's pause is taskloom's own.
    add column resumed_revision integer not null default 0,
    add column queued_at timestamptz,  -- the occurrence that waits for the active run; it has no run yet
    add column thread_id text,  -- the thread that `session_mode: continue` follows up
    add column source_text text;  -- what change detection read in the last run that succeeded
update taskloom.scheduled_tasks set resumed_revision = revision where state = 'active' and revision <> mirrored_revision;
create index on taskloom.scheduled_tasks (queued_at) where queued_at is not null;

alter table taskloom.scheduled_runs
    add column retry_attempt integer not null default 0,
    add column retry_at timestamptz,  -- when the backoff of a retry attempt ends
    add column read_deadline timestamptz,  -- until then, a workflow is reading the source of change detection
    add column source_text text;  -- what it read, until a run succeeds
drop index taskloom.one_run_an_instant;
create unique index one_run_an_instant on taskloom.scheduled_runs (scheduled_task_id, scheduled_at, retry_attempt)
    where not manual;
create index on taskloom.scheduled_runs (scheduled_task_id) where source_text is not null;
