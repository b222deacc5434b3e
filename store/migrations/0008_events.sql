-- Events, which `wait_for_event` receives.

create table taskloom.events (
    -- From the sequence of `tasks.serial`, so that it is higher than that of every task created before it.
    serial bigint primary key,
    id text collate "C" not null unique,
    owner text not null,
    name text not null,
    data text not null,  -- JSON, as text to keep the order of its keys
    request text,  -- a digest of the request, if it had an Idempotency-Key
    created_at timestamptz not null default clock_timestamp()
);
create index on taskloom.events (owner, lower(name), serial);
create index on taskloom.events (owner, created_at);

-- The event that a call received. Another attempt at that call gets the same one.
create table taskloom.event_receipts (
    task_id text collate "C" not null references taskloom.tasks on delete cascade,
    call_key text not null,
    folded_name text not null,
    event_serial bigint not null,
    primary key (task_id, call_key)
);
create index on taskloom.event_receipts (task_id, folded_name, event_serial);

create index on taskloom.waits (lower(condition ->> 'name')) where condition ->> 'kind' = 'event';

update taskloom.tasks set state = state || jsonb_build_object('wait_condition', jsonb_build_object(
    'kind', coalesce(question ->> 'kind', 'subtasks'), 'deadline', question -> 'expires_at'))
where status = 'waiting_input' and (question is not null or state ->> 'waiting_for' is not null);
