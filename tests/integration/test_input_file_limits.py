"""Input files with a small context window, a failing provider, `fetch_url` and retention."""

import json

import pytest
from support.common import DONE, call, ok
from support.hosts import get_tool_results
from support.sample_files import build_image

from taskloom.store import reconciliation, taint

LONG_TEXT = "".join(f"line{index:05}\n" for index in range(6000))


def upload_file(api, name, content):
    return ok(api.put("/files", params={"name": name}, content=content))["id"]


@pytest.mark.parametrize("limit", [{"max_bytes": 30_000}, {"window": 4096}], ids=["rejected", "silently_truncated"])
def test_a_file_that_overflows_the_context_window_is_truncated(user, model, limit):
    file_ids = [upload_file(user, "short.txt", b"Short text"), upload_file(user, "log.txt", LONG_TEXT.encode())]
    read_end = call("read_output", output_id=file_ids[1][:12], offset=len(LONG_TEXT) - 10)
    task = user.finish(read_end | limit, DONE | limit, files=file_ids)
    [warning] = task["warnings"]
    assert "log.txt" in warning and "context window" in warning
    assert get_tool_results(user, task["id"])[0].startswith("line05999")
    request = json.dumps(model.requests(task["intent"])[-1]["body"])
    assert "Short text" in request and "line00040" in request and request.count("To read on") == 1


def test_a_server_error_that_mentions_documentation_drops_no_image(user, model):
    failure = {"status": 500, "message": "No capacity is provisioned. See the documentation."}
    task = user.finish(DONE | {"fail": failure}, files=[upload_file(user, "square.png", build_image())])
    assert task["warnings"] == [] and "base64" in json.dumps(model.requests(task["intent"])[-1]["body"])


async def test_an_input_file_taints_its_task(user, client):
    tasks = [user.finish(DONE, files=files) for files in ([], [upload_file(user, "private.txt", b"Private")])]
    assert [await taint.is_tainted(client.backend.db, task["id"]) for task in tasks] == [False, True]


async def test_retention_keeps_the_images_and_outputs_that_a_later_cron_run_stored_again(user, client, sql):
    task_id = user.create("Report", cron_expr="0 0 1 1 *")
    put_media, put_output = "select taskloom.put_media($1, $2, 'x')", "select taskloom.put_blob($1, 'output', $2, 'x')"
    for name in ("old", "reused"):
        sql(put_media, task_id, name)
        sql(put_output, task_id, name)
    sql("update taskloom.blob_references set created_at = now() - interval '40 days' where task_id = $1", task_id)
    sql(put_media, task_id, "reused")
    sql(put_output, task_id, "reused")
    count_blobs = "select count(*) from taskloom.blobs where owner = $1"
    sql("update taskloom.tasks set firing = 2 where id = $1", task_id)
    await reconciliation.delete_expired_cron_runs(client.backend.db, 30)
    sql("update taskloom.tasks set firing = 0 where id = $1", task_id)
    assert sql(count_blobs, user.account["id"])[0]["count"] == 2
    sql("select taskloom.delete_transcripts($1)", task_id)  # as with persist_history = false
    assert sql(count_blobs, user.account["id"])[0]["count"] == 0
    ok(user.post(f"/tasks/{task_id}/cancel"))
