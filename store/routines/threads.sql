-- What a task's retry or follow-up inherits from it, and what outlives it.

-- The task that a task with this `spec` continues. A retry stored by an earlier release has only `retry_of`.
create or replace function taskloom.get_previous_task_id(spec jsonb) returns text language sql immutable as $$
    select coalesce(spec ->> 'previous_task_id', spec ->> 'retry_of')
$$;


create or replace function taskloom.set_thread_id() returns trigger language plpgsql as $$
declare
    previous_id text := taskloom.get_previous_task_id(new.spec);
begin
    if previous_id is not null then
        select thread_id into new.thread_id from taskloom.tasks where id = previous_id collate "C";
    elsif new.spec ->> '_request' is not null and exists (select from taskloom.tasks where thread_id = new.id) then
        -- An Idempotency-Key has reused the id of a deleted task, whose thread still exists.
        new.thread_id := md5(new.id || new.serial);
    end if;
    new.thread_id := coalesce(new.thread_id, new.id);
    return new;
end $$;

create or replace trigger set_thread_id before insert on taskloom.tasks
for each row execute function taskloom.set_thread_id();


-- Deletes an ended task, and unlinks it from its thread. A follow-up copies no blob reference, so those that the
-- transcript needs pass to the next task that reads it.
create or replace function taskloom.delete_task(target text) returns void language plpgsql as $$
declare
    task taskloom.tasks;
    heir_id text;
begin
    -- Two deletions in one thread would each update the row that the other deletes.
    perform pg_advisory_xact_lock(hashtext('taskloom.thread'), hashtext(thread_id)) from taskloom.tasks where id = target;
    select * into task from taskloom.tasks where id = target and finished_at is not null for update;
    if not found then
        return;
    end if;
    select later.task_id into heir_id from taskloom.transcript_ranges own
    join taskloom.transcript_ranges later using (transcript_id)
    where (own.task_id, own.firing, later.task_id) = (target, task.firing, task.next_task_id);
    update taskloom.blob_references own set task_id = heir_id
    where task_id = target and heir_id is not null and kind <> 'artifact' and not exists (
        select from taskloom.blob_references where (task_id, kind, name) = (heir_id, own.kind, own.name));
    delete from taskloom.tasks where id = target;
    update taskloom.tasks set next_task_id = task.next_task_id where next_task_id = target;
end $$;


create or replace function taskloom.get_task_tree_cost(target text) returns double precision language sql stable as $$
    select sum(cost_usd) from taskloom.tasks where id = target or family = (target || ':0') collate "default"
$$;


create or replace function taskloom.store_follow_up_cost() returns trigger language plpgsql as $$
begin
    update taskloom.schedule_follow_ups set cost_usd = greatest(cost_usd, taskloom.get_task_tree_cost(task_id))
    where task_id = new.id;
    return null;
end $$;

create or replace trigger store_follow_up_cost after update of finished_at on taskloom.tasks for each row
    when (new.finished_at is not null and new.scheduled_task_id is not null)
    execute function taskloom.store_follow_up_cost();
