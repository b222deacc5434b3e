-- Closing a task's open question. The row lock orders an answer and its timeout, so exactly one of them wins.

create or replace function taskloom.is_question_open(task taskloom.tasks, question_id text) returns boolean
language sql immutable as $$
    select (task.question ->> 'id' = question_id and task.cancel is null and task.pause_by is null) is true
$$;


-- Journals the answer to the open question, with the call that an approval showed. Null `answer` is a timeout.
create or replace function taskloom.append_answer(
    task taskloom.tasks, answer text, actor text, note text, added_rule text
) returns void language plpgsql as $$
declare
    answer_seq integer := taskloom.get_last_seq(task.id, task.firing) + 1;
    entry jsonb := jsonb_strip_nulls(jsonb_build_object(
        'role', 'answer', 'content', answer, 'name', actor, 'note', note, 'seq', answer_seq, 'round', task.rounds,
        'time', now(), 'rule', added_rule, 'tool_call_id', task.question ->> 'tool_call_id'));
begin
    if jsonb_typeof(task.question -> 'call') = 'object' then  -- added after stripping, since an argument may be null
        entry := entry || jsonb_build_object('call', task.question -> 'call');
    end if;
    perform taskloom.insert_entry(task.id, task.firing, answer_seq, entry::text);
end $$;


-- Returns 'accepted', 'closed' or 'repeated'. `signaled_at` is set for a Temporal signal, which grants no approval.
-- With `adds_rule`, the question's rule joins the task's `allow`, from which its follow-ups and subtasks inherit it.
create or replace function taskloom.answer_question(
    target text, question_id text, answer text, actor text, note text, is_named boolean, signaled_at timestamptz,
    adds_rule boolean
) returns text language plpgsql as $$
declare
    task taskloom.tasks;
    sent_at timestamptz := coalesce(signaled_at, now());
    digest text := md5(lower(btrim(answer, E' \t\r\n')));
    added_rule text;
begin
    select * into task from taskloom.tasks where id = target for no key update;
    if not taskloom.is_question_open(task, question_id)
        or sent_at > (task.question ->> 'expires_at')::timestamptz
        or signaled_at is not null and (signaled_at < task.asked_at or task.question ->> 'kind' <> 'question')
    then
        return 'closed';
    end if;
    if not is_named and digest = task.last_answer_digest and sent_at < task.asked_at + interval '3 seconds' then
        return 'repeated';
    end if;
    if adds_rule and task.question ->> 'rule' is not null then
        added_rule := task.question ->> 'rule';
        update taskloom.tasks set spec = spec || jsonb_build_object(
            'allow', coalesce(spec -> 'allow', '[]') || to_jsonb(added_rule),
            'approved_rules', coalesce(spec -> 'approved_rules', '[]') || to_jsonb(added_rule)
        ) where id = target;
    end if;
    perform taskloom.append_answer(task, answer, actor, note, added_rule);
    update taskloom.tasks set question = null, last_answer_digest = digest, wake_due = now() where id = target;
    return 'accepted';
end $$;


-- Applies `on_ask_timeout`. Returns false if the question is open and has not expired by this server's clock.
create or replace function taskloom.expire_question(target text, question_id text) returns boolean
language plpgsql as $$
declare
    task taskloom.tasks;
begin
    select * into task from taskloom.tasks where id = target for no key update;
    if not taskloom.is_question_open(task, question_id) then
        return true;
    elsif (task.question ->> 'expires_at')::timestamptz > clock_timestamp() then
        return false;
    elsif task.spec ->> 'on_ask_timeout' = 'cancel' then
        task.cancel := jsonb_build_object('actor', 'system', 'code', 'ask_timeout', 'reason',
            'Nobody answered its question in time. Raise ask_timeout_min, or set on_ask_timeout to continue.');
    else
        perform taskloom.append_answer(task, null, null, null, null);
    end if;
    update taskloom.tasks set question = null, cancel = task.cancel, wake_due = now() where id = target;
    return true;
end $$;
