create table taskloom.accounts (
    id text primary key,
    name text not null,
    role text not null check (role in ('guest', 'user', 'admin')),
    token_hash bytea unique,
    created_at timestamptz not null default now(),
    deleted_at timestamptz
);
create unique index on taskloom.accounts (lower(name)) where deleted_at is null;
insert into taskloom.accounts (id, name, role) values ('local', 'local', 'admin');

create table taskloom.agents (
    id text primary key,
    owner text not null,
    name text not null,
    definition jsonb not null,
    created_at timestamptz not null default now(),
    deleted_at timestamptz
);
create unique index on taskloom.agents (owner, lower(name)) where deleted_at is null;

create table taskloom.secrets (
    owner text not null,
    name text not null,
    sealed text not null,
    primary key (owner, name)
);

create table taskloom.tasks (
    id text collate "C" primary key,
    serial bigint generated always as identity,
    owner text not null,
    status text not null,
    version integer not null,
    firing integer not null,
    created_at timestamptz not null,
    finished_at timestamptz,
    -- What was asked for. Only its owner changes it, so it is the source of a task's rights.
    spec jsonb not null,
    title text not null,
    priority integer not null,
    parent_id text,
    family text,  -- on a subtask: its top-level task and that task's firing
    group_name text,
    scheduled_task_id text,
    -- [owner, name] of the streams for questions and for results.
    ask_stream text[] not null,
    reply_stream text[] not null,
    -- The workflow's mirror. An answer or a timeout closes `question` here first.
    state jsonb not null,
    question jsonb,
    asked_at timestamptz,
    -- What rounds write.
    rounds integer not null default 0,
    input_tokens bigint not null default 0,
    output_tokens bigint not null default 0,
    cost_usd double precision,
    model text,
    waiting_reason text,
    recovered boolean not null default false,
    ending jsonb,  -- the result that the last round offers
    outcome jsonb,  -- that result, once the task has completed with it
    watched_until timestamptz,  -- its steps are announced only until then
    -- Whether text from a host has reached it: through its own calls in that firing, or written by another task.
    read_host_in integer,
    given_host_text text check (given_host_text in ('intent', 'aside')),
    -- What people ask of the workflow. `wake_due` stands until the workflow has looked.
    pause_by text,
    resume_by text,
    cancel jsonb,
    wake_due timestamptz
) with (fillfactor = 80);
create unique index on taskloom.tasks (serial) include (owner, status, title);  -- a search reads only this
create index on taskloom.tasks (created_at);
create index on taskloom.tasks (owner, serial);
create index on taskloom.tasks (owner, status, serial);
create index on taskloom.tasks (status, serial);
create index on taskloom.tasks (group_name, serial) where group_name is not null;
create index on taskloom.tasks (group_name, finished_at) where group_name is not null;
create index on taskloom.tasks (owner, serial) where question is not null;
create index on taskloom.tasks (scheduled_task_id, serial) where scheduled_task_id is not null;
create index on taskloom.tasks (parent_id, serial) where parent_id is not null;
create index on taskloom.tasks (family) where family is not null;
create index on taskloom.tasks (wake_due) where wake_due is not null;
create index on taskloom.tasks (finished_at) where finished_at is not null;

-- The key is the fence: of two attempts at the same step, only one can write it.
create table taskloom.journal (
    task_id text collate "C" not null references taskloom.tasks on delete cascade,
    firing integer not null,
    seq integer not null,
    entry text not null,
    primary key (task_id, firing, seq)
);
alter table taskloom.journal alter entry set storage external;

create table taskloom.instructions (
    task_id text collate "C" not null references taskloom.tasks on delete cascade,
    id bigint generated always as identity,
    text text not null,
    primary key (task_id, id)
);

create table taskloom.outputs (
    task_id text collate "C" not null references taskloom.tasks on delete cascade,
    id text not null,
    text text not null,
    primary key (task_id, id)
);

create table taskloom.artifacts (
    task_id text collate "C" not null references taskloom.tasks on delete cascade,
    name text not null,
    size integer not null,
    content bytea not null,
    primary key (task_id, name)
);

create table taskloom.slots (
    task_id text collate "C" primary key references taskloom.tasks on delete cascade,
    owner text not null,
    granted boolean not null default false,
    answered boolean not null,
    priority integer not null,
    serial bigint not null
) with (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 500);
create index on taskloom.slots (answered desc, priority desc, serial) where not granted;
create index on taskloom.slots (owner) where granted;

create table taskloom.streams (
    owner text not null,
    name text not null,
    members text[] not null default '{}',  -- account ids
    destinations jsonb not null default '{}',
    created_at timestamptz not null default now(),
    primary key (owner, name)
);

create table taskloom.messages (
    id text primary key,
    serial bigint generated always as identity,
    stream_owner text not null,
    stream_name text not null,
    task_id text collate "C" references taskloom.tasks on delete cascade,
    kind text not null check (kind in ('question', 'result', 'failure', 'notice')),
    text text not null,
    polished text,  -- a result in its agent's voice, written once so that every attempt sends the same text
    question jsonb,
    -- 'none': the stream had no destination.
    delivery text not null check (delivery in ('none', 'pending', 'delivered', 'failed')),
    created_at timestamptz not null default now()
);
create index on taskloom.messages (stream_owner, stream_name, serial);
create index on taskloom.messages (task_id);
create index on taskloom.messages (created_at) where delivery in ('pending', 'failed');
create index on taskloom.messages ((question ->> 'id')) where kind = 'question';

-- How far a message has come on its way to each destination.
create table taskloom.deliveries (
    message_id text not null references taskloom.messages on delete cascade,
    destination text not null,
    state text not null default 'pending' check (state in ('pending', 'delivered', 'failed')),
    attempts integer not null default 0,
    parts_sent integer not null default 0,
    error text,
    primary key (message_id, destination)
);

-- Running totals, in shards so that rounds do not queue on one row. They outlive deleted tasks.
create table taskloom.spend (
    day date not null,
    owner text not null,
    model text not null,
    shard smallint not null,
    calls bigint not null,
    errors bigint not null,
    input_tokens bigint not null,
    output_tokens bigint not null,
    cost_usd double precision,
    primary key (day, owner, model, shard)
) with (fillfactor = 50);

create table taskloom.status_counts (
    owner text not null,
    status text not null,
    shard smallint not null,
    count bigint not null,
    primary key (owner, status, shard)
) with (fillfactor = 50);

-- When each model may next be called, by any worker.
create table taskloom.model_gates (
    model text primary key,
    held_until timestamptz not null default '-infinity',
    next_turn timestamptz not null default '-infinity'
);

create table taskloom.scheduled_tasks (
    id text collate "C" primary key,
    serial bigint generated always as identity,
    owner text not null,
    state text not null check (state in ('active', 'paused', 'deleted')),
    definition jsonb not null,
    request text,  -- a digest of what was asked for, kept when there was an idempotency key
    anchor timestamp not null,  -- on the zone's wall clock
    created_at timestamptz not null default now(),
    updated_at timestamptz not null default now(),
    -- The first occurrence that may not have a run yet. It counts only while active.
    next_due timestamptz,
    last_run_at timestamptz,
    last_run_status text,
    last_run_task_id text,
    notes text,  -- from `remember`, in the last run that succeeded
    -- Whether a task that held text from a host wrote them.
    host_text_in_prompt boolean not null default false,
    host_text_in_notes boolean not null default false,
    -- The streaks that the owner has been told about.
    failing boolean not null default false,
    skipping boolean not null default false,
    -- What the Temporal Schedule was last built from, and how long its list of times lasts.
    revision integer not null default 1,
    mirrored_revision integer not null default 0,
    mirrored_until timestamptz,
    refill_at timestamptz
);
create index on taskloom.scheduled_tasks (owner, serial) where state <> 'deleted';
create index on taskloom.scheduled_tasks (next_due) where state = 'active';

create table taskloom.scheduled_runs (
    id text collate "C" primary key,
    serial bigint generated always as identity,
    scheduled_task_id text collate "C" not null references taskloom.scheduled_tasks on delete cascade,
    manual boolean not null,
    status text not null check (status in ('running', 'succeeded', 'failed', 'skipped')),
    scheduled_at timestamptz not null,
    fired_at timestamptz,
    finished_at timestamptz,
    error_code text,
    error text,
    task_id text collate "C" unique,  -- not a reference: a run outlives its task
    cost_usd double precision,
    notes text
);
create index on taskloom.scheduled_runs (scheduled_task_id, scheduled_at, serial);
create index on taskloom.scheduled_runs (scheduled_task_id, fired_at) where fired_at is not null;
create index on taskloom.scheduled_runs (finished_at);
create unique index one_run_an_instant on taskloom.scheduled_runs (scheduled_task_id, scheduled_at) where not manual;
create unique index one_running_run on taskloom.scheduled_runs (scheduled_task_id) where status = 'running';

create table taskloom.hosts (
    id text primary key,
    owner text not null,
    name text not null,
    token_hash bytea unique,
    sandbox boolean not null,
    problem text,  -- why this machine's own sandbox host cannot work
    home text,
    connection text,  -- set by the server that holds its socket, which renews `seen_at`
    seen_at timestamptz,
    last_active_at timestamptz,
    created_at timestamptz not null default now()
);
create unique index on taskloom.hosts (owner, lower(name));

-- Calls in flight. Unlogged for speed: a call whose row a crash took has an unknown outcome, like any that was cut off.
create unlogged table taskloom.host_calls (
    id text primary key,
    host_id text not null,
    task_id text collate "C",
    owner text not null,
    request text not null,  -- secrets appear only by name
    state text not null default 'waiting' check (state in ('waiting', 'sent', 'done', 'failed')),
    start_by timestamptz not null,
    connection text,
    output bytea,
    finished_at timestamptz
) with (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 500);
create index on taskloom.host_calls (host_id);

-- Which sandbox host holds a task's sandboxes.
create table taskloom.sandboxes (
    task_id text collate "C" primary key references taskloom.tasks on delete cascade,
    host_id text not null
);

-- A signed-in browser, or a link that signs one in. Either lasts only while the account keeps the same token.
create table taskloom.board_sessions (
    digest bytea primary key,
    kind text not null check (kind in ('link', 'cookie')),
    account text not null,
    token_hash bytea not null,
    expires_at timestamptz not null
);

-- Telegram sends an update again until it is confirmed. `reply` is null while the update is being acted on.
create table taskloom.telegram_updates (
    bot text not null,
    update_id bigint not null,
    reply text,
    created_at timestamptz not null default now(),
    primary key (bot, update_id)
);
create index on taskloom.telegram_updates (created_at);

-- Each part of a message that Telegram has accepted.
create table taskloom.telegram_parts (
    bot text not null,
    chat_id bigint not null,
    message_id text not null,
    part integer not null,
    sent_as bigint not null,
    task_id text collate "C" references taskloom.tasks on delete cascade,
    question_id text,
    created_at timestamptz not null default now(),
    primary key (bot, chat_id, message_id, part)
);
create index on taskloom.telegram_parts (bot, chat_id, sent_as);
create index on taskloom.telegram_parts (task_id);
create index on taskloom.telegram_parts (created_at) where task_id is null;
