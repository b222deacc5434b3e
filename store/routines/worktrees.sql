-- Triggers that record what a host must do for a worktree, and notify the server that it is connected to.

create or replace function taskloom.register_worktree() returns trigger language plpgsql as $$
begin
    insert into taskloom.worktrees
    values (new.spec -> 'worktree' ->> 'id', new.spec ->> 'host_id', new.owner, new.spec -> 'worktree')
    on conflict do nothing;
    insert into taskloom.worktree_tasks (task_id, worktree_id) values (new.id, new.spec -> 'worktree' ->> 'id');
    return null;
end $$;

create or replace trigger register_worktree after insert on taskloom.tasks for each row
    when (new.spec ->> 'worktree' is not null) execute function taskloom.register_worktree();


-- A run that did not complete may have continued after its commit, on an instruction. A repeated commit adds nothing.
create or replace function taskloom.request_worktree_commit() returns trigger language plpgsql as $$
begin
    update taskloom.worktree_tasks set needs_commit = true
    where task_id = new.id and firing = new.firing and (end_commit is null or new.status <> 'completed');
    if found then
        perform pg_notify('taskloom_worktrees', new.spec ->> 'host_id');
    end if;
    return null;
end $$;

create or replace trigger request_worktree_commit after update of status on taskloom.tasks for each row
    when (new.status in ('completed', 'failed', 'cancelled', 'scheduled') and old.state ->> 'finished_at' is null
          and new.spec ->> 'worktree' is not null)
    execute function taskloom.request_worktree_commit();


create or replace function taskloom.request_worktree_removal() returns trigger language plpgsql as $$
begin
    perform pg_notify('taskloom_worktrees', host_id) from taskloom.worktrees where id = old.worktree_id;
    return null;
end $$;

create or replace trigger request_worktree_removal after delete on taskloom.worktree_tasks
for each row execute function taskloom.request_worktree_removal();
