-- Status transitions, each atomic and in one round trip. A request comes through Temporal, so it is untrusted.

-- SQL's copy of `TERMINAL_STATUSES` in domain/state.py.
create or replace function taskloom.is_terminal(status text) returns boolean language sql immutable as $$
    select status in ('completed', 'failed', 'cancelled')
$$;


-- Whether the row allows the request. `sources` lists the statuses from which `entered` may be reached.
create or replace function taskloom.is_transition_allowed(task taskloom.tasks, request jsonb) returns boolean
language plpgsql stable as $$
declare
    proposed jsonb := request -> 'state';
    entered text := request ->> 'entered';
    is_cron boolean := task.spec ->> 'cron_expr' is not null;
    has_run_ended boolean := task.state ->> 'finished_at' is not null;
    -- A cron task goes back to `scheduled` after each run, unless a person cancelled it.
    is_rescheduled boolean := is_cron and (entered in ('completed', 'failed')
        or entered = 'cancelled' and (proposed ->> 'error_code' = 'ask_timeout') is true);
begin
    return (
        (request ->> 'from_version')::bigint = task.version and request -> 'sources' ? task.status
        and proposed ->> 'status' = case when is_rescheduled then 'scheduled' else entered end
        and (proposed ->> 'version')::bigint = task.version + 1 + is_rescheduled::integer
        and (proposed ->> 'firing')::bigint = task.firing + (entered = 'pending' and has_run_ended)::integer
        and (proposed ->> 'finished_at' is not null) = (
            taskloom.is_terminal(entered) or has_run_ended and entered <> 'pending')
        and case
            when entered = 'cancelled' then not is_rescheduled or task.cancel @> '{"code": "ask_timeout"}'
            when task.cancel is not null then false
            when entered = 'paused' then task.pause_by is not null
            when entered in ('running', 'waiting_input') then task.pause_by is null and task.question is null
            when entered in ('pending', 'scheduled')
                then task.question is null and (task.status <> 'paused' or task.pause_by is null)
            when entered = 'completed' and task.spec ->> 'level' = 'agent' or proposed ->> 'error_code' = 'agent_failed'
                then task.pause_by is null and task.ending is not null
                and (task.ending ->> 'error_code' is null) = (entered = 'completed')
                and (entered <> 'completed' or task.ending @> '{"checks_passed": true}'
                     or coalesce(task.spec -> 'checks' -> 0, task.spec -> 'agent_checks' -> 0) is null)
                and not exists (select from taskloom.instructions where task_id = task.id)
            else true
        end
    ) is true;
end $$;


-- Writes an allowed transition to the row and returns the row.
create or replace function taskloom.store_transition(task taskloom.tasks, request jsonb) returns taskloom.tasks
language plpgsql set plan_cache_mode = force_generic_plan as $$
declare
    proposed jsonb := request -> 'state';
    entered text := request ->> 'entered';
    next_status text := proposed ->> 'status';  -- differs from `entered` when a cron run ends
    next_state jsonb := task.state || (proposed - 'question');
begin
    -- Only the transitions that the activity has checked against the row may change these keys.
    if next_status <> 'scheduled' then
        next_state := next_state || jsonb_build_object('scheduled_at', task.state -> 'scheduled_at');
    end if;
    if entered in ('paused', 'scheduled') then
        next_state := next_state
            || jsonb_build_object('error', task.state -> 'error', 'error_code', task.state -> 'error_code');
    elsif entered not in ('failed', 'cancelled') then
        next_state := next_state || '{"error": null, "error_code": null}';
    end if;
    if (proposed ->> 'firing')::integer <> task.firing then
        delete from taskloom.artifacts where task_id = task.id;
        delete from taskloom.file_versions where task_id = task.id;
        delete from taskloom.file_changes where task_id = task.id;
        task.rounds := 0; task.input_tokens := 0; task.output_tokens := 0; task.cost_usd := null;
        task.cached_tokens := 0; task.suspended_seconds := 0; task.warnings := '{}';
    end if;
    if task.state ->> 'started_at' is not null and entered <> 'waiting_input' then
        -- A subtask stays awaited through a pause, and until `finalize_run` has cancelled it.
        delete from taskloom.waits where task_id = task.id and (entered = 'running' or condition ->> 'kind' <> 'subtask');
    end if;
    update taskloom.tasks set
        status = next_status, version = (proposed ->> 'version')::integer, firing = (proposed ->> 'firing')::integer,
        state = next_state, asked_at = clock_timestamp(),
        question = case when entered = 'waiting_input' then nullif(proposed -> 'question', 'null') end,
        finished_at = case when taskloom.is_terminal(next_status) then clock_timestamp() end,
        outcome = case
            when entered = 'completed' and spec ->> 'level' = 'agent' then ending
            when entered = 'completed' then jsonb_build_object('result', spec -> 'intent')
            when entered in ('running', 'failed') then null
            else outcome end,
        rounds = task.rounds, input_tokens = task.input_tokens, output_tokens = task.output_tokens,
        cached_tokens = task.cached_tokens, cost_usd = task.cost_usd, suspended_seconds = task.suspended_seconds, warnings = task.warnings,
        ending = null, round_failure = null, waiting_reason = null, wake_due = null,
        cancel = case when entered <> 'cancelled' then cancel end,
        task_queue = coalesce(task_queue, request ->> 'task_queue')
    where id = task.id returning * into task;
    return task;
end $$;


-- What follows the end of a task or a cron run. Returns the ids of the parent and the subtasks to wake.
create or replace function taskloom.finalize_run(task taskloom.tasks, entered text, keep_history boolean) returns text[]
language plpgsql set plan_cache_mode = force_generic_plan as $$
declare
    wake_ids text[] := '{}';
begin
    if entered <> 'completed' then
        perform pg_notify('taskloom_stopped', concat_ws(' ', task.id, task.firing));
        -- `notify` is 'none' on a subtask that was created to be awaited, even if its round was then interrupted.
        with cancelled as (
            update taskloom.tasks set cancel = '{"actor": "system", "reason": "Its parent ended."}'
            where parent_id = task.id collate "default" and finished_at is null
                and (spec ->> 'notify' = 'none' or id = any(taskloom.list_awaited_ids(task)))
            returning id
        ) select array(select id from cancelled) into wake_ids;
        delete from taskloom.waits where task_id = task.id;
    end if;
    if task.parent_id is not null then
        wake_ids := wake_ids || array(
            select id from taskloom.tasks parent where id = task.parent_id collate "C" and case
                when state ->> 'waiting_for' is not null and task.id = any(taskloom.list_awaited_ids(parent))
                then taskloom.have_awaited_subtasks_ended(parent) end);
    end if;
    if not keep_history then
        perform taskloom.delete_transcripts(task.id);
    end if;
    return wake_ids;
end $$;


-- Commits the request if the row allows it, and returns that result with any pending control requests.
-- With no `entered`, it only reads them.
create or replace function taskloom.apply_transition(
    target text, request jsonb, capacity integer, per_owner integer, keep_history boolean, followed jsonb
) returns jsonb language plpgsql
set plan_cache_mode = force_generic_plan  -- every statement goes by key, so planning it on each call is waste
as $$
declare
    task taskloom.tasks;
    entered text := request ->> 'entered';
    is_deferred boolean := followed is not null and not taskloom.is_followed(target, followed);
    accepted boolean := false;
    wake_ids text[] := '{}';
    message_id text;
begin
    if entered is not null then
        -- Before any row lock: a transition also updates its parent, its subtask and the next task in the queue.
        perform pg_advisory_xact_lock(hashtext('taskloom.slots'));
    end if;
    select * into task from taskloom.tasks where id = target for no key update;
    if not found then
        return '{"gone": true}';
    end if;

    if entered is not null and not (is_deferred and entered = 'running') then
        accepted := taskloom.is_transition_allowed(task, request);
    end if;
    if accepted and entered = 'pending' and (task.state ->> 'scheduled_at')::timestamptz > clock_timestamp() then
        return '{"is_early": true}';
    elsif accepted and entered = 'running' and task.spec ->> 'level' = 'agent' then
        insert into taskloom.slots (task_id, owner, answered, priority, serial)
        values (target, task.owner, task.status = 'waiting_input', task.priority, task.serial)
        on conflict do nothing;
        wake_ids := array_remove(taskloom.grant_slots(capacity, per_owner, followed), target);
        select granted into accepted from taskloom.slots where task_id = target;
    elsif accepted and entered <> 'pending' then
        delete from taskloom.slots where task_id = target;
        if found then
            wake_ids := taskloom.grant_slots(capacity, per_owner, followed);
        end if;
    end if;

    if accepted then
        task := taskloom.store_transition(task, request);
        message_id := taskloom.post_transition_message(task, request);
        if taskloom.is_terminal(entered) then
            wake_ids := wake_ids || taskloom.finalize_run(task, entered, keep_history);
        end if;
    end if;
    if is_deferred and task.finished_at is null then  -- the first reconciliation pass of an ordinary worker wakes it
        update taskloom.tasks set wake_due = '-infinity' where id = target;
    elsif task.wake_due is not null then
        update taskloom.tasks set wake_due = null where id = target;
    end if;
    if wake_ids <> '{}' then
        update taskloom.tasks set wake_due = now() where id = any(wake_ids);
    end if;

    return jsonb_strip_nulls(jsonb_build_object(
        'accepted', accepted, 'is_deferred', is_deferred, 'title', task.title, 'priority', task.priority,
        'intent', case when md5(task.spec ->> 'intent') <> request ->> 'intent_md5' then task.spec -> 'intent' end,
        'pause_by', task.pause_by, 'resume_by', task.resume_by, 'cancel', task.cancel,
        'question_open', task.question is not null, 'suspended_seconds', task.suspended_seconds,
        'child_ended', case when task.state ->> 'waiting_for' is not null
            then taskloom.have_awaited_subtasks_ended(task) end,
        'wait_seconds', case when task.state -> 'wait_condition' ->> 'kind' in ('sleep', 'event')
            then taskloom.get_wait_seconds(task) end,
        'wake', wake_ids, 'delivery', message_id
    )) || jsonb_build_object(
        'outcome', case when 'completed' in (entered, task.status) then task.outcome end,
        -- The workflow's copy is stale, as when a worker died between this commit and Temporal's.
        'newer', case when not accepted and task.version <> (request ->> 'from_version')::bigint
            then task.state || jsonb_build_object('question', task.question) end);
end $$;
