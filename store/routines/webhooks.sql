-- Webhook triggers: storing a delivery, and recording the cost of their tasks.

create or replace function taskloom.count_recent_trigger_tasks(target text) returns bigint language sql stable as $$
    select count(*) from taskloom.trigger_deliveries
    where trigger_id = target collate "C" and task_started_at > now() - interval '1 hour'
$$;


-- Whether the thread of `key` has a pending delivery or an open task, so that a delivery to it needs no new task.
create or replace function taskloom.is_trigger_thread_active(hook taskloom.triggers, key text) returns boolean
language plpgsql stable as $$
begin
    return key is not null and (exists (
        select from taskloom.trigger_deliveries
        where trigger_id = hook.id and thread_key = key and dispatch_due is not null
    ) or (
        select finished_at is null from taskloom.tasks
        where thread_id = (
            select thread_id from taskloom.trigger_threads where trigger_id = hook.id and thread_key = key)
        order by serial desc limit 1
    ) is true);
end $$;


-- Stores a delivery, and sends its event if it has one. `stored_status` is null if the trigger was deleted.
create or replace function taskloom.store_delivery(
    delivery_id text, target text, digests bytea[], delivery jsonb, payload text,
    out stored_status text, out wake_ids text[]
) language plpgsql as $$
declare
    hook taskloom.triggers;
    new_key_count integer;
    reason text := delivery ->> 'error';
    is_event boolean := delivery ->> 'event_name' is not null;
    keeps_payload boolean;
    is_counted boolean := false;
begin
    select * into hook from taskloom.triggers where id = target and state <> 'deleted' for no key update;
    if not found then
        return;
    end if;
    insert into taskloom.trigger_delivery_keys select target, unnest(digests) on conflict do nothing;
    get diagnostics new_key_count = row_count;
    if new_key_count < cardinality(digests) then
        stored_status := 'duplicate';
    elsif hook.state = 'paused' then
        stored_status := 'filtered';
        reason := 'The trigger was paused.';
    elsif (delivery ->> 'is_filtered')::boolean then
        stored_status := 'filtered';
    elsif is_event then
        stored_status := 'accepted';
        wake_ids := taskloom.send_event(delivery_id, hook.owner, delivery ->> 'event_name', payload, null);
    elsif taskloom.is_trigger_thread_active(hook, delivery ->> 'thread_key') then
        stored_status := 'accepted';
    else
        is_counted := true;
        select case when count(*) + taskloom.count_recent_trigger_tasks(target)
            < (hook.definition ->> 'max_per_hour')::integer then 'accepted' else 'rate_limited' end
        into stored_status from taskloom.trigger_deliveries
        where trigger_id = target and dispatch_due is not null and reserves_task
            and created_at > now() - interval '1 hour';
    end if;
    keeps_payload := stored_status <> 'duplicate' and wake_ids is null;
    insert into taskloom.trigger_deliveries (
        id, trigger_id, status, external_id, thread_key, event_name, error, headers, body, dispatch_due, reserves_task
    ) values (
        delivery_id, target, stored_status, delivery ->> 'external_id', delivery ->> 'thread_key',
        delivery ->> 'event_name', reason,
        case when keeps_payload then delivery -> 'headers' end, case when keeps_payload then payload end,
        case when stored_status = 'accepted' and not is_event then now() end, is_counted);
end $$;


create or replace function taskloom.add_trigger_spend() returns trigger language plpgsql as $$
begin
    insert into taskloom.trigger_spend as spend
    values (new.spec ->> 'trigger_id', date_bin('15 minutes', now(), timestamptz 'epoch'),
            new.cost_usd - coalesce(old.cost_usd, 0))
    on conflict (trigger_id, period_start) do update set cost_usd = spend.cost_usd + excluded.cost_usd;
    return null;
end $$;

create or replace trigger add_trigger_spend after update of cost_usd on taskloom.tasks for each row
    when (case when new.cost_usd > coalesce(old.cost_usd, 0) then new.spec ->> 'trigger_id' is not null end)
    execute function taskloom.add_trigger_spend();
