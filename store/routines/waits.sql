-- Waiting for subtasks, a time or an event.

-- Orders the sending of events of one name with the start of each wait for them. Take it before any other lock.
create or replace function taskloom.lock_event_name(account_id text, event_name text) returns void language sql as $$
    select pg_advisory_xact_lock(hashtext(account_id), hashtext(lower(event_name)))
$$;


-- Makes `calls` the task's waiting calls. Does nothing unless the run `run_index` is `running`.
create or replace function taskloom.replace_waiting_calls(target text, run_index integer, calls jsonb) returns void
language plpgsql as $$
declare
    last_condition jsonb := calls -> -1 -> 'condition';
begin
    if last_condition ->> 'kind' = 'event' then  -- a sender sees the row below, or the transition sees its event
        perform taskloom.lock_event_name(owner, last_condition ->> 'name') from taskloom.tasks where id = target;
    end if;
    perform from taskloom.tasks where id = target and firing = run_index and status = 'running' for no key update;
    if found then
        delete from taskloom.waits where task_id = target;
        insert into taskloom.waits (task_id, call_index, tool_call_id, condition)
        select target, number - 1, call ->> 'tool_call_id', call -> 'condition'
        from jsonb_array_elements(calls) with ordinality as numbered (call, number);
    end if;
end $$;


-- The subtasks whose results the task has yet to read. A wait that began in version 1 has only `waiting_for`.
create or replace function taskloom.list_awaited_ids(task taskloom.tasks) returns text[] language plpgsql stable as $$
begin
    return array_remove(
        array(select condition ->> 'task_id' from taskloom.waits where task_id = task.id)
            || (task.state ->> 'waiting_for'),
        null);
end $$;


create or replace function taskloom.have_awaited_subtasks_ended(task taskloom.tasks) returns boolean
language plpgsql stable as $$
declare
    awaited_ids text[] := taskloom.list_awaited_ids(task);
begin
    return not exists (select from taskloom.tasks where id = any(awaited_ids) and finished_at is null);
end $$;


-- The first event named `event_name` that was sent after the task was created, and that it has not received.
create or replace function taskloom.find_next_event(task taskloom.tasks, event_name text, deadline timestamptz)
returns bigint language plpgsql stable as $$
declare
    last_serial bigint;
begin
    select greatest(task.serial, max(event_serial)) into last_serial from taskloom.event_receipts
    where task_id = task.id and folded_name = lower(event_name);
    return (select serial from taskloom.events
            where owner = task.owner and lower(name) = lower(event_name) and serial > last_serial
                and created_at <= deadline
            order by serial limit 1);
end $$;


-- Seconds until the deadline of the task's sleep or event wait, and 0 once that wait is over.
create or replace function taskloom.get_wait_seconds(task taskloom.tasks) returns double precision
language plpgsql as $$
declare
    condition jsonb := task.state -> 'wait_condition';
    deadline timestamptz := condition ->> 'deadline';
begin
    if condition ->> 'kind' = 'sleep' and exists (select from taskloom.instructions where task_id = task.id)
        or condition ->> 'kind' = 'event'
            and taskloom.find_next_event(task, condition ->> 'event_name', deadline) is not null
    then
        return 0;
    end if;
    return greatest(0, extract(epoch from deadline - clock_timestamp()));
end $$;


-- Stores an event, and returns the ids of the tasks to wake. Returns null if `event_id` is already stored.
create or replace function taskloom.send_event(
    event_id text, account_id text, event_name text, event_data text, request_digest text
) returns text[] language plpgsql as $$
declare
    wake_ids text[];
begin
    perform taskloom.lock_event_name(account_id, event_name);  -- so `serial` is also the order of commits
    insert into taskloom.events (serial, id, owner, name, data, request)
    values (nextval(pg_get_serial_sequence('taskloom.tasks', 'serial')), event_id, account_id, event_name, event_data,
            request_digest)
    on conflict do nothing;
    if not found then
        return null;
    end if;
    wake_ids := array(
        select task_id from taskloom.waits
        where condition ->> 'kind' = 'event' and lower(condition ->> 'name') = lower(event_name)
            and (select owner from taskloom.tasks where id = task_id) = account_id);
    if cardinality(wake_ids) > 1 then
        perform pg_advisory_xact_lock(hashtext('taskloom.slots'));
    end if;
    update taskloom.tasks set wake_due = now() where id = any(wake_ids);
    return wake_ids;
end $$;


-- Gives the call `key` the task's next event, or the one that it got before. With none, `event_data` is null.
create or replace function taskloom.receive_event(
    target text, key text, event_name text, deadline timestamptz, out event_data text, out has_timed_out boolean
) language plpgsql as $$
declare
    next_serial bigint;
begin
    has_timed_out := clock_timestamp() >= deadline;
    select taskloom.find_next_event(tasks, event_name, deadline) into next_serial from taskloom.tasks where id = target;
    if next_serial is not null then
        insert into taskloom.event_receipts values (target, key, lower(event_name), next_serial) on conflict do nothing;
    end if;
    select data into event_data from taskloom.event_receipts join taskloom.events on serial = event_serial
    where (task_id, call_key) = (target, key);
end $$;
