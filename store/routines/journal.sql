-- Appending a journal entry, and recording model usage.

-- Adds one model call to the day's totals. `shard_key` spreads concurrent calls over 16 rows.
create or replace function taskloom.add_spend(
    account_id text, model_name text, shard_key integer, has_failed boolean,
    input_token_count bigint, output_token_count bigint, cost double precision
) returns void language plpgsql as $$
begin
    insert into taskloom.spend as spend
    values ((now() at time zone 'utc')::date, account_id, model_name, shard_key & 15,
            (not has_failed)::integer, has_failed::integer, input_token_count, output_token_count, cost,
            (not has_failed and cost is null)::integer)
    on conflict (day, owner, model, shard) do update set
        unpriced_calls = spend.unpriced_calls + excluded.unpriced_calls,
        calls = spend.calls + excluded.calls, errors = spend.errors + excluded.errors,
        input_tokens = spend.input_tokens + excluded.input_tokens,
        output_tokens = spend.output_tokens + excluded.output_tokens,
        cost_usd = coalesce(spend.cost_usd + cost, cost, spend.cost_usd);
end $$;


-- Appends `body` and updates the task's row for an entry of `entry_role`. Returns false if the round must stop.
create or replace function taskloom.append_entry(
    target text, run_index integer, entry_seq integer, entry_role text, body text,
    instruction_id bigint,  -- user: the unread instruction that the entry consumes
    model_name text, input_token_count bigint, output_token_count bigint, cost double precision,  -- assistant, failure
    backoff_reason text,  -- failure
    proposed_outcome jsonb,  -- assistant, tool
    new_warnings text[] default null,
    cached_token_count bigint default 0  -- assistant
) returns boolean language plpgsql as $$
declare
    task_owner text;
    may_continue boolean;
    is_watched boolean;
begin
    -- A cancel request prevents a call from starting, but what has already happened is still recorded.
    select owner, cancel is null, watched_until > now() into task_owner, may_continue, is_watched from taskloom.tasks
    where id = target and status = 'running' and firing = run_index and (cancel is null or entry_role <> 'started')
    for no key update;
    if not found then
        return false;
    end if;
    perform taskloom.insert_entry(target, run_index, entry_seq, body);
    if instruction_id is not null then
        delete from taskloom.instructions where (task_id, id) = (target, instruction_id);
        update taskloom.tasks set ending = null where id = target;
    elsif entry_role in ('assistant', 'failure') then
        update taskloom.tasks set
            rounds = rounds + (entry_role = 'assistant')::integer, model = coalesce(model, model_name),  -- not a fallback
            input_tokens = input_tokens + input_token_count, output_tokens = output_tokens + output_token_count,
            cached_tokens = cached_tokens + cached_token_count, cost_usd = coalesce(cost_usd + cost, cost, cost_usd),
            waiting_reason = backoff_reason, ending = proposed_outcome
        where id = target;
        perform taskloom.add_spend(task_owner, model_name, hashtext(target), entry_role = 'failure',
                                   input_token_count, output_token_count, cost);
    elsif entry_role = 'check' and model_name is not null then  -- a judge's call
        update taskloom.tasks set
            input_tokens = input_tokens + input_token_count, output_tokens = output_tokens + output_token_count,
            cached_tokens = cached_tokens + cached_token_count, cost_usd = coalesce(cost_usd + cost, cost, cost_usd),
            waiting_reason = null
        where id = target;
        perform taskloom.add_spend(task_owner, model_name, hashtext(target), false,
                                   input_token_count, output_token_count, cost);
    elsif proposed_outcome is not null then
        update taskloom.tasks set ending = proposed_outcome where id = target;
    end if;
    if new_warnings is not null then
        perform taskloom.add_warnings(target, new_warnings);
    end if;
    if is_watched then  -- a commit that notifies takes a global lock, so it cannot share a flush with others
        perform pg_notify('taskloom_steps', target);
    end if;
    return may_continue;
end $$;
