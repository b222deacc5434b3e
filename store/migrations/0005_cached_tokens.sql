-- The part of a run's input tokens that providers read from their prompt caches.
alter table taskloom.tasks add column cached_tokens bigint not null default 0;

drop function if exists taskloom.append_entry;
