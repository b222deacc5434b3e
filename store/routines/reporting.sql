-- Views for reports and dashboards. Users' queries depend on them: add columns at the end, and change or remove none.
-- They hold no intent, title, question, argument, result or error text.

create schema if not exists taskloom_reporting;
comment on schema taskloom_reporting is 'Stable views of taskloom''s data. Columns are only ever added.';

-- Each entry once, under the task that wrote it. Postgres cannot read any key of JSON that has an escaped NUL.
create or replace view taskloom.own_entries as
select task_id, firing, seq, replace(entry, '\u0000', '\ufffd')::jsonb as entry
from taskloom.transcript_ranges join taskloom.transcript_entries using (transcript_id)
where seq between first_seq and coalesce(last_seq, 2147483647);


create or replace view taskloom_reporting.tasks as
select tasks.id, tasks.status, tasks.state ->> 'error_code' as error_code,
    tasks.owner as owner_id, accounts.name as owner_name,
    tasks.spec ->> 'agent_id' as agent_id, coalesce(agents.name, tasks.spec ->> 'agent_id') as agent_name,
    coalesce(tasks.model, tasks.spec ->> 'model') as model,
    tasks.parent_id, tasks.thread_id, tasks.scheduled_task_id, tasks.group_name,
    tasks.spec ->> 'workflow_id' as workflow_id, tasks.task_queue, tasks.priority,
    tasks.created_at, run.started_at, run.finished_at,
    extract(epoch from run.finished_at - run.started_at)::double precision as duration_seconds,
    (tasks.state ->> 'running_seconds')::double precision as running_seconds,
    tasks.rounds as round_count, tasks.input_tokens, tasks.output_tokens, tasks.cost_usd, tasks.cached_tokens
from taskloom.tasks
left join taskloom.accounts on accounts.id = tasks.owner
left join taskloom.agents on agents.id = tasks.spec ->> 'agent_id',
lateral (select (state ->> 'started_at')::timestamptz as started_at,
                (state ->> 'finished_at')::timestamptz as finished_at) run;

comment on view taskloom_reporting.tasks is
    'One row for each stored task. For a cron task, the times and totals are those of its latest run.';
comment on column taskloom_reporting.tasks.id is 'The task''s id.';
comment on column taskloom_reporting.tasks.status is
    'scheduled, pending, running, waiting_input, paused, completed, failed or cancelled.';
comment on column taskloom_reporting.tasks.error_code is 'Why it failed or was cancelled. Otherwise null.';
comment on column taskloom_reporting.tasks.owner_id is 'The owning account''s id.';
comment on column taskloom_reporting.tasks.owner_name is 'The owning account''s name.';
comment on column taskloom_reporting.tasks.agent_id is 'The agent''s id.';
comment on column taskloom_reporting.tasks.agent_name is 'The agent''s current name.';
comment on column taskloom_reporting.tasks.model is 'Its first-choice model. model_calls has the fallbacks.';
comment on column taskloom_reporting.tasks.parent_id is 'The parent of a subtask.';
comment on column taskloom_reporting.tasks.thread_id is 'The first task of its thread.';
comment on column taskloom_reporting.tasks.scheduled_task_id is 'The scheduled task that it is a run of.';
comment on column taskloom_reporting.tasks.group_name is 'Its group.';
comment on column taskloom_reporting.tasks.workflow_id is 'Its workflow''s id in Temporal.';
comment on column taskloom_reporting.tasks.task_queue is 'Its Temporal task queue.';
comment on column taskloom_reporting.tasks.priority is 'Higher runs first.';
comment on column taskloom_reporting.tasks.created_at is 'When it was created.';
comment on column taskloom_reporting.tasks.started_at is 'When it first ran. Null until then.';
comment on column taskloom_reporting.tasks.finished_at is 'When it ended. Null until then.';
comment on column taskloom_reporting.tasks.duration_seconds is 'From started_at to finished_at, waits included.';
comment on column taskloom_reporting.tasks.running_seconds is 'Time in running, up to its last status change.';
comment on column taskloom_reporting.tasks.round_count is 'Model turns.';
comment on column taskloom_reporting.tasks.input_tokens is 'Input tokens, without those of subtasks.';
comment on column taskloom_reporting.tasks.output_tokens is 'Output tokens, without those of subtasks.';
comment on column taskloom_reporting.tasks.cost_usd is 'US dollars, without subtasks. Null with no known price.';
comment on column taskloom_reporting.tasks.cached_tokens is 'The part of input_tokens that a prompt cache served.';


create or replace view taskloom_reporting.model_calls as
select task_id, firing as run_index, seq as entry_index, (entry ->> 'round')::integer as round,
    entry ->> 'model' as model, case entry ->> 'role' when 'failure' then 'failed' else 'succeeded' end as status,
    (entry ->> 'time')::timestamptz as finished_at,
    case when entry ->> 'role' <> 'failure' then (entry ->> 'duration')::double precision end as duration_seconds,
    coalesce((entry -> 'usage' ->> 'input_tokens')::bigint, 0) as input_tokens,
    coalesce((entry -> 'usage' ->> 'output_tokens')::bigint, 0) as output_tokens,
    (entry -> 'usage' ->> 'cost_usd')::double precision as cost_usd,
    coalesce((entry -> 'usage' ->> 'cached_tokens')::bigint, 0) as cached_tokens,
    case entry ->> 'role' when 'check' then 'judge' else 'turn' end as purpose
from taskloom.own_entries
where entry ->> 'role' in ('assistant', 'failure') or entry ->> 'role' = 'check' and entry ? 'usage';

comment on view taskloom_reporting.model_calls is
    'One row for each model turn, failed attempt and judge check in a stored transcript.';
comment on column taskloom_reporting.model_calls.task_id is 'The task that made the call.';
comment on column taskloom_reporting.model_calls.run_index is 'Which run of a cron task, from 0. Otherwise 0.';
comment on column taskloom_reporting.model_calls.entry_index is
    'Orders the calls of one run, across both views of calls.';
comment on column taskloom_reporting.model_calls.round is 'The round that made the call.';
comment on column taskloom_reporting.model_calls.finished_at is 'When the call ended.';
comment on column taskloom_reporting.model_calls.model is 'The model that was called.';
comment on column taskloom_reporting.model_calls.status is 'succeeded or failed.';
comment on column taskloom_reporting.model_calls.duration_seconds is 'How long it took. Null if it failed.';
comment on column taskloom_reporting.model_calls.input_tokens is 'Input tokens, cached ones included.';
comment on column taskloom_reporting.model_calls.output_tokens is 'Output tokens.';
comment on column taskloom_reporting.model_calls.cost_usd is 'US dollars. Null with no known price.';
comment on column taskloom_reporting.model_calls.cached_tokens is
    'The part of input_tokens that a prompt cache served.';
comment on column taskloom_reporting.model_calls.purpose is 'judge for a check''s verdict. Otherwise turn.';


create or replace view taskloom_reporting.tool_calls as
select task_id, firing as run_index, seq as entry_index, (entry ->> 'round')::integer as round,
    entry ->> 'name' as tool,
    case
        -- Version 1 stored no `is_error`.
        when coalesce((entry ->> 'is_error')::boolean, entry ->> 'content' like 'Error: %') then 'failed'
        when entry ->> 'duration' is null and entry ->> 'content' like 'Not run: %' then 'skipped'
        else 'succeeded' end as status,
    (entry ->> 'time')::timestamptz as finished_at, (entry ->> 'duration')::double precision as duration_seconds
from taskloom.own_entries where entry ->> 'role' = 'tool';

comment on view taskloom_reporting.tool_calls is 'One row for each tool call that has a result in a stored transcript.';
comment on column taskloom_reporting.tool_calls.task_id is
    'The task that made the call, or the retry or follow-up that closed it.';
comment on column taskloom_reporting.tool_calls.run_index is 'Which run of a cron task, from 0. Otherwise 0.';
comment on column taskloom_reporting.tool_calls.entry_index is
    'Orders the calls of one run, across both views of calls.';
comment on column taskloom_reporting.tool_calls.round is 'The round that made the call.';
comment on column taskloom_reporting.tool_calls.finished_at is 'When the call ended.';
comment on column taskloom_reporting.tool_calls.tool is 'The tool''s name.';
comment on column taskloom_reporting.tool_calls.status is
    'succeeded, failed (an error, a denial or an unknown outcome), or skipped because its task had ended.';
comment on column taskloom_reporting.tool_calls.duration_seconds is
    'How long the tool ran. Null if it did not run, or was interrupted.';


create or replace view taskloom_reporting.schedule_runs as
select runs.id, runs.scheduled_task_id, schedules.definition ->> 'name' as scheduled_task_name,
    schedules.owner as owner_id, runs.task_id, runs.status, runs.error_code, runs.manual as is_manual,
    runs.scheduled_at, runs.fired_at as started_at, runs.finished_at,
    extract(epoch from runs.finished_at - runs.fired_at)::double precision as duration_seconds, runs.cost_usd
from taskloom.scheduled_runs runs join taskloom.scheduled_tasks schedules on schedules.id = runs.scheduled_task_id;

comment on view taskloom_reporting.schedule_runs is 'One row for each stored run of a scheduled task.';
comment on column taskloom_reporting.schedule_runs.id is 'The run''s id.';
comment on column taskloom_reporting.schedule_runs.scheduled_task_id is 'Its scheduled task.';
comment on column taskloom_reporting.schedule_runs.scheduled_task_name is 'That scheduled task''s current name.';
comment on column taskloom_reporting.schedule_runs.owner_id is 'The owning account''s id.';
comment on column taskloom_reporting.schedule_runs.task_id is 'Its task. Null if it started none.';
comment on column taskloom_reporting.schedule_runs.status is 'running, succeeded, failed or skipped.';
comment on column taskloom_reporting.schedule_runs.error_code is 'Why it failed or was skipped. Otherwise null.';
comment on column taskloom_reporting.schedule_runs.is_manual is 'Whether someone started it by hand.';
comment on column taskloom_reporting.schedule_runs.scheduled_at is 'When it was due.';
comment on column taskloom_reporting.schedule_runs.started_at is 'When it started. Null if it never did.';
comment on column taskloom_reporting.schedule_runs.finished_at is 'When it ended. Null until then.';
comment on column taskloom_reporting.schedule_runs.duration_seconds is 'From started_at to finished_at.';
comment on column taskloom_reporting.schedule_runs.cost_usd is 'US dollars. Null with no known price.';
