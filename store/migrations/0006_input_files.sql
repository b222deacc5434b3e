-- Input files. A task refers to each of its `files` as a 'file', and to each image in its transcript as 'media'.

alter table taskloom.blob_references drop constraint blob_references_kind_check,
    add check (kind in ('artifact', 'output', 'file', 'media'));

-- The blobs that were uploaded.
create table taskloom.files (
    id text collate "C" primary key references taskloom.blobs on delete cascade,
    name text not null,
    stream text[],  -- [owner, name] of the chat in which it was sent. It goes with the sender's next task there.
    expires_at timestamptz  -- when it is deleted if no task lists it; null once one does
);
create index on taskloom.files (expires_at) where expires_at is not null;
