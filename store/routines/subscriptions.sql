-- A task's subscriptions become due in the transaction that ends it.

create or replace function taskloom.release_subscriptions() returns trigger language plpgsql as $$
begin
    update taskloom.subscriptions set due_at = now() where task_id = new.id;
    if found then
        perform pg_notify('taskloom_subscriptions', new.owner);
    end if;
    return null;
end $$;

create or replace trigger release_subscriptions after update of finished_at on taskloom.tasks
for each row when (old.finished_at is null and new.finished_at is not null)
execute function taskloom.release_subscriptions();
