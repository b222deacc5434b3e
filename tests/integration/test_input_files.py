"""Files on tasks: uploading them, what the model is shown, and their deletion."""

import base64
import csv
import io
import json

import pytest
from support.cli import Cli
from support.common import DONE, call, generate_name, ok, say, script
from support.hosts import get_tool_results
from support.sample_files import build_image, build_pdf, build_scan, build_spreadsheet

from taskloom.agent.input_files import MAX_SHOWN_CHARS
from taskloom.client import Client
from taskloom.domain.errors import Conflict, InvalidInput
from taskloom.domain.file import MAX_FILE_BYTES
from taskloom.store import files as store

PNG = build_image()
PNG_DATA_URL = f"data:image/png;base64,{base64.b64encode(PNG).decode()}"


def upload_file(api, name, content):
    return ok(api.put("/files", params={"name": name}, content=content))["id"]


def get_last_request(model, task):
    return json.dumps(model.requests(task["intent"])[-1]["body"], ensure_ascii=False)


def count_blobs(sql, api):
    return sql("select count(*) from taskloom.blobs where owner = $1", api.account["id"])[0]["count"]


def test_each_kind_of_file_reaches_the_model_once(user, model):
    contents = {
        "square.png": PNG,
        "invoice.pdf": build_pdf("Invoice 12 is overdue"),
        "orders.xlsx": build_spreadsheet(Orders=[["id", "total"], [7, 1.5]]),
        "names.csv": "name;city\r\nZoë;Köln\r\n".encode("utf-16"),
    }
    file_ids = [upload_file(user, *item) for item in contents.items()]
    task = user.finish(call("lookup", key="k", size=1), DONE, files=file_ids)
    assert (task["files"], task["file_names"], task["warnings"]) == (file_ids, list(contents), [])
    request = get_last_request(model, task)
    for expected in (PNG_DATA_URL, "Invoice 12 is overdue", "7,1.5", "Zoë;Köln"):
        assert request.count(expected) == 1
    assert user.get(f"/tasks/{task['id']}/files/{file_ids[0]}").content == PNG


def test_an_unreadable_file_is_named_to_the_model_and_in_warnings(user, model):
    file_ids = [upload_file(user, "locked.pdf", build_pdf("x", is_encrypted=True)), upload_file(user, "a.txt", b"Fine")]
    task = user.finish(DONE, files=file_ids)
    [warning] = task["warnings"]
    assert "locked.pdf" in warning and "encrypted" in warning
    assert warning in get_last_request(model, task) and "Fine" in get_last_request(model, task)


def test_a_model_that_rejects_images_is_told_which_it_cannot_see(api, model, tmp_path):
    (tmp_path / "scan.pdf").write_bytes(build_scan())
    rejection = {"fail": {"status": 400, "message": "This model does not support image input."}}
    task = api.finish(call("read_file", path="scan.pdf"), DONE | rejection, host_id="local", workspace=str(tmp_path))
    [warning] = task["warnings"]
    assert warning.startswith("Page 1 of scan.pdf cannot be shown")
    assert warning in get_last_request(model, task) and "base64" not in get_last_request(model, task)


def test_a_small_context_window_gets_less_of_a_file(user):
    task = user.finish(DONE, model="gpt-4", files=[upload_file(user, "log.txt", b"line\n" * 10_000)])
    assert "only the first 12,288" in task["warnings"][0]


def test_the_rest_of_a_long_file_is_read_with_read_output(user):
    ok(user.put("/secrets/TOKEN", json={"value": "hunter2-hunter2"}))
    file_id = upload_file(user, "log.txt", b"x" * MAX_SHOWN_CHARS + b"end hunter2-hunter2")
    task = user.finish(call("read_output", output_id=file_id[:12], offset=MAX_SHOWN_CHARS), DONE, files=[file_id])
    assert get_tool_results(user, task["id"])[0].startswith("end [secret]") and "log.txt" in task["warnings"][0]


def test_bytes_are_deleted_with_their_last_task(user, sql):
    file_id = upload_file(user, "square.png", PNG)
    first, second = (user.finish(DONE, files=[file_id])["id"] for _ in range(2))
    ok(user.delete(f"/tasks/{first}"))
    assert user.get(f"/tasks/{second}/files/{file_id}").content == PNG
    ok(user.delete(f"/tasks/{second}"))
    assert count_blobs(sql, user) == 0
    assert user.post("/tasks", json={"intent": "x", "files": [file_id]}).status_code == 400


@pytest.mark.parametrize("is_fresh", [False, True])
def test_a_retry_is_shown_the_files_once(user, model, is_fresh):
    intent = script(say("x") | {"fail": {"status": 400}})
    failed = user.reach(user.create(intent, files=[upload_file(user, "square.png", PNG)]), "failed")
    retry = user.reach(ok(user.post(f"/tasks/{failed['id']}/retry", json={"fresh": is_fresh}))["id"], "completed")
    assert get_last_request(model, retry).count(PNG_DATA_URL) == 1


async def test_a_follow_up_adds_its_own_files_and_keeps_those_of_a_deleted_task(stack, user, model, sql, tmp_path):
    first = user.finish(DONE, files=[upload_file(user, "square.png", PNG)])
    (path := tmp_path / "note.txt").write_text("Second file")
    async with await stack.connect(user.account["id"]) as client:
        second = await client.tasks.wait((await client.tasks.follow_up(first["id"], "And?", files=[path])).id)
    ok(user.delete(f"/tasks/{first['id']}"))
    third_id = ok(user.post(f"/tasks/{second.id}/follow-up", json={"text": script(DONE)}))["id"]
    third = user.reach(third_id, "completed")
    assert (second.file_names, third["files"]) == (["note.txt"], [])
    assert [get_last_request(model, third).count(text) for text in (PNG_DATA_URL, "Second file")] == [1, 1]
    for task_id in (second.id, third_id):
        ok(user.delete(f"/tasks/{task_id}"))
    assert count_blobs(sql, user) == 0


def test_a_follow_up_gets_the_files_of_a_task_that_never_started(user):
    file_ids = [upload_file(user, name, b"Text") for name in ("a.txt", "b.txt")]
    task_id = user.create("Later", files=file_ids[:1], delay_seconds=3600)
    ok(user.post(f"/tasks/{task_id}/cancel"))
    user.reach(task_id, "cancelled")
    assert (
        ok(user.post(f"/tasks/{task_id}/follow-up", json={"text": "Now", "files": file_ids[1:]}))["files"] == file_ids
    )


async def test_only_an_upload_that_no_task_lists_expires(user, client):
    used_id, unused_id = upload_file(user, "a.txt", b"a"), upload_file(user, "b.txt", b"b")
    user.create("Later", files=[used_id], delay_seconds=3600)
    db, file_ids = client.backend.db, [used_id, unused_id]
    await db.execute(
        "update taskloom.files set expires_at = expires_at - interval '2 days' where id = any($1)", file_ids
    )
    await store.delete_expired_files(db)
    assert await store.get_file_names(db, user.account["id"], file_ids) == {used_id: "a.txt"}


def test_uploads_are_limited_and_private(stack, user, api):
    assert user.put("/files?name=a.bin", content=bytes(MAX_FILE_BYTES + 1)).status_code == 413
    assert ok(user.put("/files?name=../a%0A.bin", content=bytes(MAX_FILE_BYTES)))["name"] == "a .bin"
    assert user.put("/files", content=b"a").status_code == 400
    assert user.put("/files?name=a", content=b"a", headers={"Authorization": ""}).status_code == 401
    assert stack.account("guest").put("/files?name=a", content=b"a").status_code == 403
    file_id = upload_file(user, "a.txt", b"a")
    for fields in ({"files": [file_id]}, {"files": [__file__]}):
        assert "you have no file" in api.post("/tasks", json={"intent": "x"} | fields).text
    assert "instant" in user.post("/tasks", json={"intent": "x", "level": "instant", "files": [file_id]}).text


@pytest.mark.parametrize("is_remote", [False, True])
async def test_python_takes_paths_and_repeats_nothing(stack, user, tmp_path, is_remote):
    (path := tmp_path / "note.txt").write_text("First")
    connection = Client.connect(url=user.url, token=user.token) if is_remote else stack.connect(user.account["id"])
    async with await connection as client:
        first, second = [await client.tasks.create("Read", files=[path], idempotency_key="k") for _ in range(2)]
        assert (first.id, first.file_names) == (second.id, ["note.txt"])
        assert (await client.tasks.create("Again", files=first.files)).files == first.files
        path.write_text("Second")
        with pytest.raises(Conflict):
            await client.tasks.create("Read", files=[path], idempotency_key="k")
        with pytest.raises(InvalidInput, match=r"absent\.txt: No such file"):
            await client.tasks.create("Read", files=[str(tmp_path / "absent.txt")])


def test_read_file_shows_images_pdfs_and_spreadsheets(api, model, tmp_path):
    contents = {"a.png": PNG, "b.pdf": build_pdf("Invoice 12"), "c": build_spreadsheet(S=[[1], [2]]), "d.bin": bytes(9)}
    for name, content in contents.items():
        (tmp_path / name).write_bytes(content)
    reads = {"calls": [call("read_file", path=name) for name in contents]}
    task = api.finish(reads, DONE, host_id="local", workspace=str(tmp_path))
    _, pdf_text, sheet_text, note = get_tool_results(api, task["id"])
    assert PNG_DATA_URL in get_last_request(model, task)
    assert pdf_text.endswith("Invoice 12") and sheet_text.endswith("1\n2\n")
    [warning] = task["warnings"]
    assert "d.bin cannot be shown" in note and "d.bin cannot be shown" in warning and "read_file" in warning


def test_a_batch_of_files_is_exported_in_order_with_no_title_call(stack, model, tmp_path):
    cli, group, intent = Cli(stack.env), generate_name(), script(say('{"label": "=1"}'))
    for name, content in {"b.txt": b"Letter", "a.pdf": b"%PDF-", "rules.md": b"Shared rules"}.items():
        (tmp_path / name).write_bytes(content)
    arguments = ["--input-glob", f"{tmp_path}/?.*", intent, "--file", tmp_path / "rules.md", "--idempotency-key", group]
    for _ in range(2):
        result = cli.run("task", "batch", *arguments, "--output-schema", '{"type": "object"}')
        assert result.code == 0 and "2 completed. 1 with warnings." in result.err
    assert ["Shared rules" in json.dumps(request["body"]) for request in model.requests(intent)] == [True, True]
    rows = list(csv.DictReader(io.StringIO(cli("task", "export", "--group", group))))
    assert [(row["file"], row["label"], "damaged" in row["warnings"]) for row in rows] == [
        (f"{tmp_path}/a.pdf", "'=1", True),
        (f"{tmp_path}/b.txt", "'=1", False),
    ]


def test_an_export_has_the_rows_columns_and_a_retry_keeps_its_position(stack, api, model):
    cli, group, failing_text = Cli(stack.env), generate_name(), generate_name()
    model.on(failing_text, say("late") | {"fail": {"status": 400}})
    table = f"Subject;Id\n{failing_text};1\nOther;2\n"
    assert cli.run("task", "batch", "-", "--template", "Sort {subject}", "--group", group, stdin=table).code == 1
    [failed] = cli.json("task", "list", "--group", group, "--status", "failed")
    api.reach(ok(api.post(f"/tasks/{failed['id']}/retry"))["id"], "completed")
    rows = list(csv.reader(io.StringIO(api.get("/tasks/export", params={"group": group}).text)))
    assert [row[:4] for row in rows] == [
        ["Subject", "Id", "result", "status"],
        [failing_text, "1", "late", "completed"],
        ["Other", "2", "ok", "completed"],
    ]


def test_rows_that_a_rerun_adds_are_exported_in_their_position(stack):
    cli, key = Cli(stack.env), generate_name()
    for subjects in ("be", "bde", "abcdef"):
        table = "\n".join(["subject", *subjects])
        cli("task", "batch", "-", "--template", "{subject}", "--idempotency-key", key, "--detach", stdin=table)
    assert [row["subject"] for row in csv.DictReader(io.StringIO(cli("task", "export", "--group", key)))] == [*"abcdef"]


def test_each_command_takes_file_options(stack, tmp_path):
    cli, path = Cli(stack.env), tmp_path / "note.txt"
    path.write_text("Text")
    first = cli.json("run", script(DONE), "--file", path, "--file", __file__)
    assert first["file_names"] == ["note.txt", "test_input_files.py"]
    assert cli.json("task", "follow-up", first["id"], "And this", "--file", path)["file_names"] == ["note.txt"]
    assert "is a directory" in cli.run_failing("task", "create", "Read", "--file", tmp_path)
