-- Writing, continuing and deleting transcripts. The view `journal` reads them.

-- The `seq` that the run's next entry follows. In a retry or a follow-up it may be that of an entry that `journal` omits.
create or replace function taskloom.get_last_seq(target text, run_index integer) returns integer
language plpgsql stable as $$
begin
    return coalesce((
        select coalesce(last_seq, (
            select max(seq) from taskloom.transcript_entries where transcript_id = ranges.transcript_id))
        from taskloom.transcript_ranges ranges where (task_id, firing) = (target, run_index)
    ), 0);
end $$;


-- The caller holds the task's row lock. A run's first entry starts its transcript.
-- Raises unique_violation if `entry_seq` is taken, or is outside the run's range.
create or replace function taskloom.insert_entry(target text, run_index integer, entry_seq integer, body text)
returns void language plpgsql as $$
declare
    own_range taskloom.transcript_ranges;
begin
    select * into own_range from taskloom.transcript_ranges where (task_id, firing) = (target, run_index);
    if not found then
        insert into taskloom.transcript_ranges (task_id, firing) values (target, run_index) returning * into own_range;
    elsif own_range.last_seq is not null or entry_seq < own_range.first_seq then
        raise unique_violation using message = format('seq %s is outside the range of task %s', entry_seq, target);
    end if;
    insert into taskloom.transcript_entries values (own_range.transcript_id, entry_seq, body);
end $$;


-- Closes the range of the ended task `previous_id`, and opens one after it for `next_id`.
-- The caller holds the row lock of `previous_id`, and has checked that no other task continues it.
create or replace function taskloom.continue_transcript(previous_id text, run_index integer, next_id text) returns void
language sql as $$
    with closed as (
        update taskloom.transcript_ranges set last_seq = taskloom.get_last_seq(previous_id, run_index)
        where (task_id, firing) = (previous_id, run_index) returning transcript_id, last_seq
    )
    insert into taskloom.transcript_ranges (task_id, firing, transcript_id, first_seq)
    select next_id, 0, transcript_id, last_seq + 1 from closed
$$;


-- Continues the transcript for the follow-up `next_id`, under the same conditions, and stores `opening` unless the
-- transcript has one. Returns the opening's time, the last `seq`, and the entries from the newest turn on.
create or replace function taskloom.open_follow_up(
    previous_id text, run_index integer, next_id text, opening text,
    out started_at timestamptz, out end_seq integer, out entries text[]
) language plpgsql as $$
declare
    shared_id bigint;
begin
    -- A task that ended before its first entry has no range.
    insert into taskloom.transcript_ranges (task_id, firing) values (previous_id, run_index) on conflict do nothing;
    perform taskloom.continue_transcript(previous_id, run_index, next_id);
    select transcript_id, first_seq - 1 into shared_id, end_seq from taskloom.transcript_ranges where task_id = next_id;
    insert into taskloom.transcript_openings values (shared_id, opening) on conflict do nothing;
    select entry::json ->> 'time' into started_at from taskloom.transcript_openings where transcript_id = shared_id;
    update taskloom.file_versions set task_id = next_id where task_id = previous_id;
    entries := array(
        select entry from taskloom.transcript_entries where transcript_id = shared_id and seq >= (
            select seq from taskloom.transcript_entries
            where transcript_id = shared_id and entry::json ->> 'role' = 'assistant' order by seq desc limit 1)
        order by seq);
end $$;


-- Deletes the task's long outputs, its images and its transcripts, except what other tasks still read.
create or replace function taskloom.delete_transcripts(target text) returns void language sql as $$
    delete from taskloom.blob_references where task_id = target and kind in ('output', 'media');
    delete from taskloom.transcript_ranges where task_id = target;
$$;


-- Deletes the entries after the last remaining range of the transcript: all of them if none remains.
create or replace function taskloom.truncate_transcript() returns trigger language plpgsql as $$
begin
    -- Without the lock, two transactions that delete the last two ranges would each see the other's.
    -- Every range reads the transcript's first entry, so that row serves as the lock.
    perform from taskloom.transcript_entries where transcript_id = old.transcript_id order by seq limit 1 for update;
    delete from taskloom.transcript_entries where transcript_id = old.transcript_id and seq > (
        select coalesce(max(coalesce(last_seq, 2147483647)), 0) from taskloom.transcript_ranges
        where transcript_id = old.transcript_id);
    delete from taskloom.transcript_openings where transcript_id = old.transcript_id
        and not exists (select from taskloom.transcript_ranges where transcript_id = old.transcript_id);
    return null;
end $$;

create or replace trigger truncate_transcript after delete on taskloom.transcript_ranges
for each row execute function taskloom.truncate_transcript();
