-- A task's warnings.

-- Appends those of `new_warnings` that the task does not have, up to 100 in all.
create or replace function taskloom.add_warnings(target text, new_warnings text[]) returns void language sql as $$
    update taskloom.tasks
    set warnings = (warnings || array(select item from unnest(new_warnings) item where item <> all(warnings)))[:100]
    where id = target and not warnings @> new_warnings
$$;
