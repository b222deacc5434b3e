create index on taskloom.tasks (thread_id, serial);

-- The first message of a transcript that has a follow-up. Until then it is the `intent` of the tasks that read it.
create table taskloom.transcript_openings (
    transcript_id bigint primary key,
    entry text not null  -- a `UserEntry`, whose `time` is the start time in the system prompt
);

-- Follow-ups of scheduled runs. They are not runs, but count against `monthly_budget_usd`.
create table taskloom.schedule_follow_ups (
    task_id text collate "C" primary key,  -- not a reference: the cost outlives the task
    scheduled_task_id text collate "C" not null references taskloom.scheduled_tasks on delete cascade,
    created_at timestamptz not null default now(),
    cost_usd double precision  -- stored when the task ends
);
create index on taskloom.schedule_follow_ups (scheduled_task_id, created_at);

-- Whether the question was answered after its timeout. That works once, even if the follow-up is deleted.
alter table taskloom.messages add column has_late_answer boolean not null default false;

-- With an agent, a plain chat line that answers no question continues a conversation.
alter table taskloom.streams add column agent_id text;

-- The thread that an account last wrote to in a stream.
create table taskloom.conversations (
    stream text[] not null,  -- [owner, name]
    account_id text not null,
    thread_id text collate "C",  -- null after `/new`
    message_serial bigint not null,  -- of the stream's newest message at that time
    ended_task_ids text[] not null default '{}',  -- their messages do not resume the threads that `/new` ended
    primary key (stream, account_id)
);

-- When a worker last took the queue's reconciliation pass.
alter table taskloom.upkeep_passes add column claimed_at timestamptz not null default now();
