-- Webhook triggers.

create table taskloom.triggers (
    id text collate "C" primary key,
    serial bigint generated always as identity,
    owner text not null,
    state text not null default 'active' check (state in ('active', 'paused', 'deleted')),
    definition jsonb not null,
    sealed_secret text,  -- null once discarded as unreadable
    request text,  -- a digest of the request, if it had an Idempotency-Key
    revision integer not null default 1,
    failure_count integer not null default 0,  -- consecutive attempts that could not start a task
    created_at timestamptz not null default now(),
    updated_at timestamptz not null default now()
);
create index on taskloom.triggers (owner, serial);

create table taskloom.trigger_deliveries (
    id text collate "C" primary key,  -- also the id of the task that it starts
    serial bigint generated always as identity,
    trigger_id text collate "C" not null references taskloom.triggers on delete cascade,
    status text not null check (status in ('accepted', 'filtered', 'duplicate', 'rate_limited')),
    external_id text,  -- the sender's id for it
    thread_key text,
    event_name text,
    error text,  -- why an expression gave no usable value
    dispatch_error text,  -- why it was postponed
    headers jsonb,
    body text,  -- JSON. It and `headers` are cleared once a task or an event holds the payload.
    task_id text collate "C",  -- not a reference: a delivery outlives its task
    dispatch_due timestamptz,  -- set until it has reached a task
    reserves_task boolean not null default false,  -- whether it counts against `max_per_hour` while it is pending
    task_started_at timestamptz,  -- set if it started a task, and so counts against `max_per_hour`
    created_at timestamptz not null default now()
);
create index on taskloom.trigger_deliveries (trigger_id, serial);
create index on taskloom.trigger_deliveries (trigger_id, serial) where dispatch_due is not null;
create index on taskloom.trigger_deliveries (trigger_id, thread_key, serial) where dispatch_due is not null;
create index on taskloom.trigger_deliveries (trigger_id, task_started_at) where task_started_at is not null;
create index on taskloom.trigger_deliveries (created_at);
create index on taskloom.trigger_deliveries (created_at) where status = 'filtered' and body is not null;

-- A digest of each delivery id and GitHub signature seen. Retention keeps them, since a GitHub signature never expires.
create table taskloom.trigger_delivery_keys (
    trigger_id text collate "C" not null references taskloom.triggers on delete cascade,
    digest bytea not null,
    primary key (trigger_id, digest)
);

create table taskloom.trigger_threads (
    trigger_id text collate "C" not null references taskloom.triggers on delete cascade,
    thread_key text not null,
    thread_id text collate "C" not null,
    primary key (trigger_id, thread_key)
);

-- The cost of a trigger's tasks by quarter of an hour, at which a month starts in every time zone.
create table taskloom.trigger_spend (
    trigger_id text collate "C" not null,
    period_start timestamptz not null,
    cost_usd double precision not null,
    primary key (trigger_id, period_start)
) with (fillfactor = 50);
