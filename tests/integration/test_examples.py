"""Each program in examples/, run as a user would run it."""

import json
import subprocess
from pathlib import Path

from support.common import call, ok, run_python, say, until

EXAMPLES = Path(__file__).parents[2] / "examples"


def example(stack, *arguments, **variables):
    return run_python(*arguments, cwd=EXAMPLES, env=stack.env | variables)


def run_now(api, schedule_id):
    """Fire a scheduled task once its last run is over, and return the id of the new run's task."""
    path = f"/scheduled-tasks/{schedule_id}"
    until(lambda: api.post(f"{path}/run").is_success)
    return until(lambda: ok(api.get(f"{path}/runs"))["runs"][0]["conversation_id"])


def test_the_triage_asks_before_it_writes_and_is_quiet_when_nothing_is_new(stack, api, model, tmp_path):
    (tmp_path / "login.txt").write_text("Nobody can log in.")
    schedule_id = example(stack, "weekday_triage.py", tmp_path).split()[0]
    write, remember = (
        call("write_file", path="TRIAGE.md", content="login: high"),
        call("remember", notes="saw login.txt"),
    )
    model.on("Triage the reports", call("read_file", path="login.txt"), write, remember, say("login: high"))
    task_id = run_now(api, schedule_id)
    approval = api.reach(task_id, "waiting_input")["question"]
    assert not (tmp_path / "TRIAGE.md").exists()
    ok(api.reply(task_id, "yes", question_id=approval["id"]))
    api.reach(task_id, "completed")
    assert (tmp_path / "TRIAGE.md").read_text() == "login: high"

    model.on("Triage the reports", call("finish_quietly"))
    api.reach(run_now(api, schedule_id), "completed")
    assert "saw login.txt" in json.dumps(model.requests("Triage the reports")[-1]["body"])
    assert [message["kind"] for message in api.messages("triage")] == ["question", "result"]
    ok(api.delete(f"/scheduled-tasks/{schedule_id}"))


def test_the_nightly_run_attaches_its_report(stack, api, model, tmp_path):
    (tmp_path / "check.sh").write_text("echo 3 passed")
    for command in ("init", "add .", "-c user.name=test -c user.email=test@example.com commit -m start"):
        subprocess.run(["git", *command.split()], cwd=tmp_path, check=True, capture_output=True)
    schedule_id = example(stack, "nightly_tests.py", tmp_path, "sh check.sh").split()[0]
    command = "(sh check.sh) > report.txt 2>&1"
    model.on(command, call("run_command", command=command), call("attach_file", path="report.txt"), say("All passed."))
    task_id = api.reach(run_now(api, schedule_id), "completed")["id"]
    assert api.get(f"/tasks/{task_id}/artifacts/report.txt").text == "3 passed\n"
    assert "report.txt" in api.messages("nightly")[-1]["text"]
    ok(api.delete(f"/scheduled-tasks/{schedule_id}"))


def test_the_service_passes_its_own_test(stack):
    assert "1 passed" in example(stack, "-m", "pytest", "-q", "-n0", "-p", "no:cacheprovider", "service")


def test_the_order_workflow_passes_its_own_test(stack):
    assert "1 passed" in example(stack, "-m", "pytest", "-q", "-n0", "-p", "no:cacheprovider", "orders")


def test_the_fan_out_keeps_under_the_rate_limit(stack, queue, model):
    count, per_second = 21, 10
    model.on("Is this review", say("positive"))
    model.on("It broke within a day", say("negative"))
    queue.start_worker(model_rpm=60 * per_second)
    printed = example(stack, "fan_out.py", str(count), TASKLOOM_TASK_QUEUE=queue.name, TASKLOOM_MODEL=queue.name)
    assert printed == "14 positive\n7 negative\n"
    times = [request["time"] for request in model.requests("Is this review")]
    assert max(times) - min(times) > count / per_second / 2  # half, since the first call may start late
