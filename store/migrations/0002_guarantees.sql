-- The question or failure that the last round produced. A transition takes it from here, not from Temporal.
alter table taskloom.tasks add column round_outcome jsonb;
-- Null on a task of version 1, which did not store its queue.
alter table taskloom.tasks add column task_queue text;
-- Detects a reply that was sent twice.
alter table taskloom.tasks add column last_answer_digest text;
-- This run's time in `running` during which no worker could run it, and the end of the last such interval.
alter table taskloom.tasks add column suspended_seconds double precision not null default 0;
alter table taskloom.tasks add column suspended_until timestamptz;

alter table taskloom.outputs add column created_at timestamptz not null default now();

create table taskloom.upkeep_passes (
    task_queue text primary key,
    completed_at timestamptz not null
);

-- Routines are applied with each numbered migration, and no longer have a row of their own.
delete from taskloom.migrations where name like 'routines-%';
drop function if exists taskloom.project, taskloom.close_question, taskloom.grant_slots(integer, integer);

-- The run (`firing`) that was in progress at the upgrade. Plain text completes it, as it did when it started.
alter table taskloom.tasks add column plain_text_run_index integer;
update taskloom.tasks set plain_text_run_index = firing
where finished_at is null and state ->> 'started_at' is not null and state ->> 'finished_at' is null;

-- The retry of this task.
alter table taskloom.tasks add column next_task_id text collate "C";
update taskloom.tasks set next_task_id = retries.id from (
    select distinct on (spec ->> 'retry_of') spec ->> 'retry_of' as retry_of, id from taskloom.tasks
    where spec ->> 'retry_of' is not null order by spec ->> 'retry_of', serial desc
) retries where tasks.id = retries.retry_of collate "C";
create index on taskloom.tasks (next_task_id) where next_task_id is not null;

-- Null on a scheduled task of version 1, until it adopts the queue of its Temporal Schedule.
alter table taskloom.scheduled_tasks add column task_queue text;
alter table taskloom.scheduled_tasks add column created_by_task_id text;
-- A failed run keeps its notes for its retry, until a later run succeeds.
create index on taskloom.scheduled_runs (scheduled_task_id) where notes is not null;

alter table taskloom.accounts add column timezone text not null default 'UTC';

-- The Idempotency-Key of each instruction. It outlives the `instructions` row, which is deleted once read.
create table taskloom.instruction_keys (
    task_id text collate "C" not null references taskloom.tasks on delete cascade,
    key text not null,
    request text not null,  -- a digest of the text
    primary key (task_id, key)
);

-- The content of each file as a task last read or wrote it. A write over another version is refused.
create table taskloom.file_versions (
    task_id text collate "C" not null references taskloom.tasks on delete cascade,
    path text collate "C" not null,  -- resolved on the host
    version text not null,
    primary key (task_id, path)
);

-- The attached file's path on its host. Null on an attachment of version 1.
alter table taskloom.artifacts add column source_path text;

-- A sent call outlives its connection, and belongs to the host process that it was sent to.
alter table taskloom.host_calls
    add column host_process_id text,
    add column redelivered boolean not null default false,
    drop constraint host_calls_state_check,
    add constraint host_calls_state_check
        check (state in ('waiting', 'sent', 'done', 'failed', 'command_failed', 'lost'));

-- When a heartbeat was last requested because `seen_at` was stale.
alter table taskloom.hosts add column probed_at timestamptz;

-- Calls that `cost_usd` leaves out. Version 1 kept no such count, so only its rows with no cost at all are known.
alter table taskloom.spend add column unpriced_calls bigint not null default 0;
update taskloom.spend set unpriced_calls = calls where cost_usd is null;

-- The one Temporal namespace that runs this database's workflows.
create table taskloom.temporal_binding (
    singleton boolean primary key default true check (singleton),
    address text not null,
    cluster_id text not null,  -- empty where the server does not disclose it
    namespace text not null,
    namespace_id text not null,
    home_id text  -- the home whose embedded server this is
);
