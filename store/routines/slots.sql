-- Concurrency slots.

-- Whether an on-demand worker may run the task. `followed` holds `task_ids` and `groups`; null allows every task.
create or replace function taskloom.is_followed(target text, followed jsonb) returns boolean language plpgsql stable as $$
begin
    return followed is null or exists (
        select from taskloom.tasks task
        join taskloom.tasks root on root.id = split_part(task.family, ':', 1) collate "C" or root.id = target
        where task.id = target and (followed -> 'task_ids' ? root.id or followed -> 'groups' ? root.group_name));
end $$;


-- Grants every free slot and returns the ids of the tasks that got one. Only followed tasks hold or get slots.
create or replace function taskloom.grant_slots(capacity integer, per_owner integer, followed jsonb) returns text[]
language plpgsql as $$
declare
    free_count integer;
    granted_id text;
    granted_ids text[] := '{}';
begin
    perform pg_advisory_xact_lock(hashtext('taskloom.slots'));
    select capacity - count(*) into free_count from taskloom.slots
    where granted and (followed is null or taskloom.is_followed(task_id, followed));
    while cardinality(granted_ids) < free_count loop
        update taskloom.slots set granted = true where task_id = (
            select task_id from taskloom.slots
            where not granted and (followed is null or taskloom.is_followed(task_id, followed))
                and (per_owner = 0 or owner not in (
                    select owner from taskloom.slots
                    where granted and (followed is null or taskloom.is_followed(task_id, followed))
                    group by owner having count(*) >= per_owner))
            order by answered desc, priority desc, serial limit 1
        ) returning task_id into granted_id;
        exit when not found;
        granted_ids := granted_ids || granted_id;
    end loop;
    return granted_ids;
end $$;
