-- Storing blobs, and deleting each with its last reference.

-- Stores `blob_content` for the task's owner, and points the task's reference (`blob_kind`, `blob_name`) to it.
-- Returns the blob's id. Other tasks' references to a blob that this replaces are unchanged.
create or replace function taskloom.put_blob(
    target text, blob_kind text, blob_name text, blob_content bytea, host_path text default null
) returns text language sql as $$
    with blob as (
        insert into taskloom.blobs (id, owner, content)
        select gen_random_uuid(), owner, blob_content from taskloom.tasks where id = target returning id
    )
    insert into taskloom.blob_references (task_id, kind, name, blob_id, source_path)
    values (target, blob_kind, blob_name, (select id from blob), host_path)
    on conflict (task_id, kind, name) do update set blob_id = excluded.blob_id,
        -- Each run of a cron task replaces an input file's output, which retention must not take for an old one.
        created_at = case when blob_kind = 'output' then now() else blob_references.created_at end
    returning blob_id
$$;


create or replace function taskloom.delete_unreferenced_blobs() returns trigger language plpgsql as $$
begin
    -- Without the lock, two transactions that delete the last two references would each see the other's.
    perform from taskloom.blobs where id in (select blob_id from old_references) order by id for update;
    delete from taskloom.blobs where id in (select blob_id from old_references)
        and not exists (select from taskloom.blob_references where blob_id = blobs.id);
    return null;
end $$;

create or replace trigger delete_released_blobs after delete on taskloom.blob_references
referencing old table as old_references for each statement execute function taskloom.delete_unreferenced_blobs();

create or replace trigger delete_replaced_blobs after update on taskloom.blob_references
referencing old table as old_references for each statement execute function taskloom.delete_unreferenced_blobs();


-- Gives a new task a reference to each of its `files`. The task's first round reports one that no longer exists.
create or replace function taskloom.reference_files() returns trigger language plpgsql as $$
declare
    file_ids text[] := array(
        select id from taskloom.blobs
        where id = any(array(select jsonb_array_elements_text(new.spec -> 'files'))) and owner = new.owner
        order by id for key share);
begin
    insert into taskloom.blob_references (task_id, kind, name, blob_id)
    select new.id, 'file', id, id from unnest(file_ids) as id on conflict do nothing;
    update taskloom.files set expires_at = null where id = any(file_ids) and expires_at is not null;
    return null;
end $$;

-- Deferred to the commit, by when a task that continues a transcript has inherited its references.
drop trigger if exists reference_files on taskloom.tasks;
create constraint trigger reference_files after insert on taskloom.tasks initially deferred for each row
    when (new.spec -> 'files' <> '[]') execute function taskloom.reference_files();


-- Stores an image of the task's transcript under `digest`, once. Entries hold the blob's id, so it is never replaced.
create or replace function taskloom.put_media(target text, digest text, blob_content bytea) returns text
language plpgsql as $$
declare
    existing_id text;
    reference_name text := target || ':' || digest;  -- it stays unique if the reference moves to a later task
begin
    perform from taskloom.tasks where id = target for no key update;
    update taskloom.blob_references set created_at = now()
    where (task_id, kind, name) = (target, 'media', reference_name) returning blob_id into existing_id;
    return coalesce(existing_id, taskloom.put_blob(target, 'media', reference_name, blob_content));
end $$;
