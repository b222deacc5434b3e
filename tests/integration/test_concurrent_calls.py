"""Adjacent read-only calls run concurrently, and every other call keeps its position."""

from support.common import DONE, call, generate_name, ok, script


def list_results(api, task_id):
    api.reach(task_id, "completed")
    return [message["content"] for message in api.history(task_id) if message["role"] == "tool"]


def test_sixteen_calls_run_at_once_and_results_keep_the_turns_order(api):
    group = generate_name()
    calls = [call("join_group", group=group, size=16, index=index) for index in range(40)]
    results = [result.split() for result in list_results(api, api.create(script({"calls": calls}, DONE)))]
    assert [int(index) for index, _ in results] == list(range(40))
    assert max(int(running_count) for _, running_count in results) == 16


def test_a_write_separates_the_reads_around_it(api, tmp_path):
    path = tmp_path / "lines"
    path.write_text("")
    reads = [call("read_lines", path=str(path))] * 2
    calls = [*reads, call("append_line", path=str(path), line="new", then_sleep=0.1), *reads]
    assert list_results(api, api.create(script({"calls": calls}, DONE))) == ["", "", "appended", "new\n", "new\n"]


def test_a_failed_or_rejected_call_keeps_its_position_and_stops_no_other(api, tmp_path):
    (tmp_path / "lines").write_text("text")
    valid = call("read_lines", path=str(tmp_path / "lines"))
    calls = [valid, call("read_lines"), call("read_lines", path=str(tmp_path / "missing")), valid]
    first, rejected, failed, last = list_results(api, api.create(script({"calls": calls}, DONE)))
    assert (first, last) == ("text", "text") and "Bad arguments" in rejected and "FileNotFoundError" in failed


def test_calls_after_an_approval_start_only_once_it_is_answered(api, tmp_path):
    path = tmp_path / "lines"
    path.write_text("before")
    read = call("read_lines", path=str(path))
    task_id = api.create(script({"calls": [read, call("guarded_read", path=str(path)), read]}, DONE))
    question = api.reach(task_id, "waiting_input")["question"]
    path.write_text("after")
    ok(api.reply(task_id, "yes", question_id=question["id"]))
    assert list_results(api, task_id) == ["before", "after", "after"]


def test_a_fetch_after_a_read_in_the_same_turn_asks(api, tmp_path):
    (tmp_path / "note").write_text("private")
    calls = [call("read_file", path="note"), call("fetch_url", url="http://127.0.0.1:1/")]
    task_id = api.create(script({"calls": calls}, DONE).replace("http:", "http\\u003a"), workspace=str(tmp_path))
    assert api.reach(task_id, "waiting_input")["question"]["call"]["tool"] == "fetch_url"
    ok(api.post(f"/tasks/{task_id}/cancel"))
