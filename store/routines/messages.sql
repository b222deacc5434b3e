-- Posting to streams.

-- Returns true if the stream has a destination. Posting the same `message_id` again adds nothing.
create or replace function taskloom.post_message(
    message_id text, stream text[], source_task_id text, message_kind text, message_text text,
    message_question jsonb default null, attachment_names text[] default '{}', task_warnings text[] default '{}'
) returns boolean language plpgsql as $$
declare
    has_destination boolean;
begin
    select destinations <> '{}' into has_destination from taskloom.streams where (owner, name) = (stream[1], stream[2]);
    if not found then
        insert into taskloom.streams (owner, name) values (stream[1], stream[2]) on conflict do nothing;
        has_destination := false;
    end if;
    insert into taskloom.messages
        (id, stream_owner, stream_name, task_id, kind, text, question, file_names, warnings, delivery)
    values (message_id, stream[1], stream[2], source_task_id, message_kind, message_text, message_question,
            attachment_names, task_warnings, case when has_destination then 'pending' else 'none' end)
    on conflict do nothing;
    return has_destination;
end $$;


-- Whether a task's result is rewritten for chat. A reminder calls no model, and a typed result is for a program.
create or replace function taskloom.wants_polish(spec jsonb) returns boolean language sql stable as $$
    select spec ->> 'level' = 'agent' and spec ->> 'output_schema' is null and exists (
        select from taskloom.agents where id = spec ->> 'agent_id' and definition @> '{"polish": true}')
$$;


-- Posts the message of a transition `request`, if `notify` permits. Returns its id if it needs a delivery workflow.
create or replace function taskloom.post_transition_message(task taskloom.tasks, request jsonb)
returns text language plpgsql as $$
declare
    message_id text := md5(task.id || (request -> 'state' ->> 'version'));
    kind text := request ->> 'message_kind';
    notify_level text := task.spec ->> 'notify';
    body text := request ->> 'message_text';
    attachment_names text[] := '{}';
begin
    if kind is null
        or kind = 'result' and (notify_level not in ('all', 'results') or task.outcome @> '{"quiet": true}')
        or kind in ('failure', 'notice') and notify_level in ('results', 'none')
    then
        return null;
    end if;
    if kind = 'result' then
        body := coalesce(task.outcome ->> 'result', '');
        attachment_names := array(select name from taskloom.artifacts where task_id = task.id order by name);
    end if;
    if taskloom.post_message(message_id, case kind when 'question' then task.ask_stream else task.reply_stream end,
                             task.id, kind, body, task.question, attachment_names,
                             case when kind in ('result', 'failure') then task.warnings else '{}' end) then
        return message_id;
    elsif kind = 'result' and taskloom.wants_polish(task.spec) then
        update taskloom.messages set delivery = 'pending' where id = message_id;
        return message_id;
    end if;
    return null;
end $$;
