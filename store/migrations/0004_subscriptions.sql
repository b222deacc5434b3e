-- The id of the last `reply` update that answered a question, and that question's id. An update may be delivered twice.
alter table taskloom.tasks add column last_reply_update text[];

-- Who is to be told that a task has ended. A row stays until its subscriber acknowledges it.
create table taskloom.subscriptions (
    id bigint generated always as identity primary key,
    task_id text collate "C" not null references taskloom.tasks on delete cascade,
    owner text not null,
    subscriber text not null,
    reference text not null,
    due_at timestamptz,  -- null while the task is open. A claim postpones it, so that an unacknowledged one repeats.
    unique (task_id, subscriber, reference)
);
create index on taskloom.subscriptions (owner, subscriber, due_at) where due_at is not null;
