-- What a reader of a result should know. A result's message keeps a copy, outside the text that may be polished.
alter table taskloom.tasks add column warnings text[] not null default '{}';
alter table taskloom.messages add column warnings text[] not null default '{}';

drop function if exists taskloom.append_entry, taskloom.post_message;


-- The files that a task's current run changed.
create table taskloom.file_changes (
    task_id text collate "C" not null references taskloom.tasks on delete cascade,
    path text collate "C" not null,
    lines_added bigint not null,
    lines_removed bigint not null,
    is_reverted boolean not null default false,
    primary key (task_id, path)
);

-- A row outlives its tasks until its host has removed the worktree.
create table taskloom.worktrees (
    id text collate "C" primary key,
    host_id text not null,
    owner text not null,
    definition jsonb not null,  -- a `Worktree`
    is_expired boolean not null default false  -- retention, and not a person, deleted a task of it
);
create index on taskloom.worktrees (host_id);

-- Each isolated task, with the commits between which its newest run worked.
create table taskloom.worktree_tasks (
    task_id text collate "C" primary key references taskloom.tasks on delete cascade,
    worktree_id text collate "C" not null references taskloom.worktrees,
    firing integer,
    start_commit text,
    end_commit text,
    needs_commit boolean not null default false  -- the run ended outside a round, or its commit failed
);
create index on taskloom.worktree_tasks (worktree_id);
