-- Triggers on `tasks`: status counts, notifications and inherited taint.

create or replace function taskloom.count_status() returns trigger language plpgsql as $$
declare
    task taskloom.tasks := coalesce(new, old);
begin
    insert into taskloom.status_counts as counts
    select task.owner, status, task.serial % 16, change
    from (values (old.status, -1), (new.status, 1)) as changes (status, change)
    where status is not null
    order by status
    on conflict (owner, status, shard) do update set count = counts.count + excluded.count;
    return null;
end $$;

create or replace trigger count_status after insert or delete or update of status on taskloom.tasks
for each row execute function taskloom.count_status();


create or replace function taskloom.announce_task() returns trigger language plpgsql as $$
declare
    task taskloom.tasks := coalesce(new, old);
    is_settled boolean := task.finished_at is not null or task.question is not null or tg_op = 'DELETE';
begin
    if (new.version, new.question, new.title, new.priority, new.pause_by, new.waiting_reason)
        is not distinct from (old.version, old.question, old.title, old.priority, old.pause_by, old.waiting_reason)
    then
        return null;
    end if;
    perform pg_notify('taskloom_tasks', concat_ws(' ', task.id, task.owner));
    if is_settled then
        perform pg_notify('taskloom_settled', concat_ws(' ', task.id, task.group_name));
    end if;
    return null;
end $$;

create or replace trigger announce_task
after insert or delete or update of status, question, title, priority, pause_by, waiting_reason on taskloom.tasks
for each row execute function taskloom.announce_task();


-- A subtask of a tainted task has a tainted intent. A retry or follow-up keeps the taint of its predecessor's intent
-- and instructions, and that of its host calls if it continues the transcript. A follow-up's intent is its own.
create or replace function taskloom.inherit_taint() returns trigger language plpgsql as $$
begin
    update taskloom.tasks subtask set given_host_text = 'intent' from taskloom.tasks parent
    where subtask.id = new.id and parent.id = new.parent_id collate "C"
        and (parent.given_host_text is not null or parent.read_host_in = parent.firing);
    update taskloom.tasks successor set given_host_text = case
        when successor.given_host_text = 'intent' or previous.given_host_text is null then successor.given_host_text
        when new.spec ->> 'retry_of' is null then 'aside'
        else previous.given_host_text end,
    read_host_in = case
        when previous.read_host_in = previous.firing
            and exists (select from taskloom.transcript_ranges where task_id = new.id) then 0 end
    from taskloom.tasks previous
    where successor.id = new.id and previous.id = taskloom.get_previous_task_id(new.spec) collate "C";
    return null;
end $$;

-- Deferred to the commit, by when a retry that is not fresh has its transcript range.
drop trigger if exists inherit_taint on taskloom.tasks;
create constraint trigger inherit_taint after insert on taskloom.tasks initially deferred for each row
    when (new.parent_id is not null or taskloom.get_previous_task_id(new.spec) is not null)
    execute function taskloom.inherit_taint();
