"""A retry shares its predecessor's transcript and blobs, which are deleted with their last task."""

import asyncio
import json

import asyncpg
import pytest
from support.common import DONE, call, ok, script

from taskloom.store import artifacts, journal, transcripts

GIVE_UP = call("fail_task", reason="The feed is down.")
LONG_LOOKUP = call("lookup", key="k", size=100_000)


def retry_task(api, task_id, expected_status, **changes):
    return api.reach(ok(api.post(f"/tasks/{task_id}/retry", json=changes))["id"], expected_status)["id"]


def create_failed_task(api, *steps):
    return api.reach(api.create(script(*steps)), "failed")["id"]


def get_transcript_id(sql, task_id):
    [(transcript_id,)] = sql("select transcript_id from taskloom.transcript_ranges where task_id = $1", task_id)
    return transcript_id


def count_entries(sql, transcript_id):
    return sql("select count(*) from taskloom.transcript_entries where transcript_id = $1", transcript_id)[0][0]


def count_blobs(sql, owner):
    return sql("select count(*) from taskloom.blobs where owner = $1", owner)[0][0]


def insert_entry(sql, task_id, role, firing=0, time="2020-01-01T00:00:00Z"):
    seq = sql("select taskloom.get_last_seq($1, $2)", task_id, firing)[0][0] + 1
    body = json.dumps({"role": role, "seq": seq, "content": "text", "tool_call_id": "id", "time": time})
    sql("select taskloom.insert_entry($1, $2, $3, $4)", task_id, firing, seq, body)


def test_a_retry_copies_no_entry_or_blob_and_leaves_the_history_before_it_unchanged(user, sql):
    first = create_failed_task(user, LONG_LOOKUP, GIVE_UP, DONE)
    history, transcript_id = user.history(first), get_transcript_id(sql, first)
    second = retry_task(user, first, "completed")
    assert user.history(first) == history
    assert user.history(second)[1 : len(history)] == history[1:]
    assert count_entries(sql, transcript_id) == len(sql("select from taskloom.journal where task_id = $1", second))
    assert count_blobs(sql, user.task(first)["owner"]) == 1
    assert len(sql("select from taskloom.outputs where task_id = any($1)", [first, second])) == 2
    assert sql("select thread_id from taskloom.tasks where id = $1", second)[0][0] == first


def test_a_fresh_retry_starts_a_transcript_in_the_same_thread(user, sql):
    first = create_failed_task(user, GIVE_UP)
    second = retry_task(user, first, "failed", fresh=True)
    assert get_transcript_id(sql, first) != get_transcript_id(sql, second)
    assert len(user.history(second)) == len(user.history(first))
    assert sql("select thread_id from taskloom.tasks where id = $1", second)[0][0] == first


def test_a_retry_appends_after_the_answers_attempts_and_failures_that_it_omits(user, sql):
    first = create_failed_task(user, GIVE_UP, DONE)
    for role in ("answer", "attempt", "failure"):
        insert_entry(sql, first, role)
    second = retry_task(user, first, "completed")
    query = "select entry::json ->> 'role' from taskloom.journal where task_id = $1"
    assert {"answer", "attempt", "failure"} <= {role for (role,) in sql(query, first)}
    assert {"answer", "attempt", "failure"}.isdisjoint(role for (role,) in sql(query, second))
    assert not any(message["failed_attempts"] for message in user.history(second))


async def test_a_late_write_for_the_retried_task_is_rejected(user, client, sql):
    first = create_failed_task(user, GIVE_UP, DONE)
    second, db = retry_task(user, first, "completed"), client.backend.db
    entries = await journal.list_entries(db, second, 0)
    late_entry = entries[-1].model_copy(update={"seq": entries[-1].seq + 1})
    assert not await journal.append_entry(db, first, 0, late_entry)
    with pytest.raises(asyncpg.UniqueViolationError):
        await db.execute("select taskloom.insert_entry($1, 0, $2, '{}')", first, late_entry.seq)
    assert await journal.list_entries(db, second, 0) == entries


@pytest.mark.parametrize("deletion_order", [(0, 1, 2), (2, 1, 0), (1, 2, 0), (1, 0, 2)])
def test_deleting_a_task_keeps_the_other_histories_and_the_last_deletes_everything(user, sql, deletion_order):
    task_ids = [create_failed_task(user, LONG_LOOKUP, GIVE_UP, GIVE_UP, DONE)]
    task_ids += [retry_task(user, task_ids[-1], "failed")]
    task_ids += [retry_task(user, task_ids[-1], "completed")]
    histories = {task_id: user.history(task_id) for task_id in task_ids}
    transcript_id, owner = get_transcript_id(sql, task_ids[0]), user.task(task_ids[0])["owner"]
    for index in deletion_order:
        assert count_blobs(sql, owner) == 1
        ok(user.delete(f"/tasks/{task_ids[index]}"))
        del histories[task_ids[index]]
        assert {task_id: user.history(task_id) for task_id in histories} == histories
        readable_rows = sql("select distinct seq from taskloom.journal where task_id = any($1)", task_ids)
        assert count_entries(sql, transcript_id) == len(readable_rows)
    assert (count_entries(sql, transcript_id), count_blobs(sql, owner)) == (0, 0)


def test_a_task_whose_retry_was_deleted_continues_from_its_own_last_entry(user):
    first = create_failed_task(user, GIVE_UP, DONE)
    second = retry_task(user, first, "completed")
    expected_roles = [message["role"] for message in user.history(second)]
    ok(user.delete(f"/tasks/{second}"))
    assert [message["role"] for message in user.history(retry_task(user, first, "completed"))] == expected_roles


def test_a_transcript_has_one_continuation_even_if_next_task_id_is_lost(user, sql):
    first = create_failed_task(user, GIVE_UP, DONE)
    second = retry_task(user, first, "completed")
    sql("update taskloom.tasks set next_task_id = null where id = $1", first)
    response = user.post(f"/tasks/{first}/retry", json={})
    assert response.status_code == 409 and second in response.text


async def test_concurrent_deletions_of_the_last_two_tasks_leave_nothing(user, client, sql):
    first = create_failed_task(user, LONG_LOOKUP, GIVE_UP, DONE)
    second, db = retry_task(user, first, "completed"), client.backend.db
    transcript_id, owner = get_transcript_id(sql, first), user.task(first)["owner"]
    for table in ("blob_references", "transcript_ranges"):
        query = f"delete from taskloom.{table} where task_id = $1"
        async with db.transaction() as transaction:
            await transaction.execute(query, first)
            other_deletion = asyncio.create_task(db.execute(query, second))
            await asyncio.wait([other_deletion], timeout=0.5)
        await other_deletion
    assert (count_entries(sql, transcript_id), count_blobs(sql, owner)) == (0, 0)


def test_discarding_a_retrys_history_keeps_its_predecessors(user, sql):
    first = create_failed_task(user, LONG_LOOKUP, GIVE_UP, DONE)
    history, second = user.history(first), retry_task(user, first, "completed")
    sql("select taskloom.delete_transcripts($1)", second)
    assert (user.history(first), user.history(second)) == (history, [])
    assert [row[0] for row in sql("select task_id from taskloom.outputs where task_id in ($1, $2)", first, second)] == [
        first
    ]


async def test_replacing_an_artifact_changes_only_that_tasks_reference(user, client, sql):
    first, db = create_failed_task(user, GIVE_UP, DONE), client.backend.db
    await artifacts.put_artifact(db, first, "/report.csv", "report.csv", b"one")
    second = retry_task(user, first, "completed")
    for content in (b"two", b"three"):
        await artifacts.put_artifact(db, second, "/report.csv", "report.csv", content)
    assert [await artifacts.get_artifact(db, task_id, "report.csv") for task_id in (first, second)] == [
        b"one",
        b"three",
    ]
    assert count_blobs(sql, user.task(first)["owner"]) == 2


async def test_an_output_is_read_by_character_range(user, client):
    task_id, db = create_failed_task(user, GIVE_UP), client.backend.db
    await journal.put_output(db, task_id, "id", "é漢🙂\\x00z")
    assert await journal.read_output(db, task_id, "id", 1, 3) == ("漢🙂\\", 8)


async def test_retention_deletes_only_a_cron_tasks_old_transcripts(user, client, sql):
    task_id = user.create(script(DONE), cron_expr="0 0 1 1 *")
    for firing, year in enumerate((2020, 2999, 2020)):
        insert_entry(sql, task_id, "user", firing, f"{year}-01-01T00:00:00Z")
    query = "select transcript_id from taskloom.transcript_ranges where task_id = $1 order by firing"
    transcript_ids = [row[0] for row in sql(query, task_id)]
    sql("update taskloom.tasks set firing = 2 where id = $1", task_id)
    await transcripts.delete_expired_cron_transcripts(client.backend.db, 30)
    sql("update taskloom.tasks set firing = 0 where id = $1", task_id)
    ok(user.post(f"/tasks/{task_id}/cancel"))
    assert [count_entries(sql, transcript_id) for transcript_id in transcript_ids] == [0, 1, 1]
