"""A worker dies during a check or a worktree's commit."""

from support.common import DONE, call, script, until
from support.repositories import Repository
from support.task_queues import crashes_at


def wait_for_completion(queue, task_id):
    return queue.wait_until_reconciled(lambda: (task := queue.api.task(task_id))["status"] == "completed" and task)


@crashes_at("call_returned")
def test_no_check_runs_twice_for_one_declaration(queue, point):
    checks = [{"command": f"echo {name} >> effects"} for name in ("finished", "interrupted")]
    intent = script(DONE, DONE | {"hold": True})
    task_id = queue.create_task(intent, workspace=str(queue.directory), host_id="local", checks=checks)
    queue.wait_for_crash(queue.start_worker(crash_at=point, passes=1))
    queue.start_worker()
    until(lambda: queue.list_model_steps(intent) == [0, 1], 90)
    assert queue.effects_file.read_text().split() == ["finished", "interrupted"]
    assert "outcome is unknown" in queue.model.requests(intent)[1]["body"]["messages"][-1]["content"]
    queue.model.release(intent)
    task = wait_for_completion(queue, task_id)
    assert task["checks_passed"] and "run_command" in task["warnings"][0]


@crashes_at("worktree_committed")
def test_a_commit_that_was_not_stored_is_not_made_again(queue, point):
    with Repository(queue.directory / "checkout") as repository:
        intent = script(call("write_file", path="new", content="x\n"), DONE)
        target = {"workspace": str(repository.directory), "host_id": "local", "isolation": "worktree"}
        task_id = queue.create_task(
            intent, permission_mode="acceptEdits", checks=[{"command": "date >> log"}], **target
        )
        queue.wait_for_crash(queue.start_worker(crash_at=point))
        queue.start_worker()
        task = wait_for_completion(queue, task_id)
        assert [(change["path"], change["lines_added"]) for change in task["file_changes"]] == [("log", 1), ("new", 1)]
        assert repository.git("rev-list", "--count", f"main..{task['worktree']['branch']}") == "1"
