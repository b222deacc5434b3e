-- Tells every server process to check its open streams and long polls of an account again.

create or replace function taskloom.announce_credential_change() returns trigger language plpgsql as $$
begin
    perform pg_notify('taskloom_credentials', to_jsonb(old) ->> tg_argv[0]);  -- the column with the account's id
    return null;
end $$;

create or replace trigger announce_credential_change after update of token_hash, deleted_at on taskloom.accounts
for each row execute function taskloom.announce_credential_change('id');

create or replace trigger announce_credential_change after delete on taskloom.board_sessions
for each row when (old.kind = 'cookie') execute function taskloom.announce_credential_change('account');
