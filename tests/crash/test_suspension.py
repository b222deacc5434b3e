"""Time in which no worker could run does not count against `max_runtime_min`."""

import os
import signal
import time
from datetime import UTC, datetime, timedelta

from support.common import DONE, ok, script, until
from support.task_queues import concurrent_scenario

from taskloom.store import reconciliation

HELD = DONE | {"hold": True}
LIMIT_SECONDS = 15


def start_limited_task(queue):
    task_id = queue.create_task(intent := script(HELD), max_runtime_min=LIMIT_SECONDS / 60)
    until(lambda: queue.list_model_steps(intent))
    return task_id, intent


def get_suspended_seconds(queue, task_id):
    return queue.run_query("select suspended_seconds from taskloom.tasks where id = $1", task_id)[0][0]


@concurrent_scenario
def test_a_stopped_worker_uses_none_of_the_runtime_limit(queue):
    worker = queue.start_worker()
    task_id, intent = start_limited_task(queue)
    os.kill(worker.pid, signal.SIGSTOP)
    time.sleep(LIMIT_SECONDS + 1)  # the suspension under test
    os.kill(worker.pid, signal.SIGCONT)
    queue.model.release(intent)
    assert queue.api.reach(task_id, "completed")["result"] == "done"


@concurrent_scenario
def test_an_outage_of_every_worker_uses_none_of_the_runtime_limit(queue):
    worker = queue.start_worker()
    task_id, intent = start_limited_task(queue)
    worker.kill()
    queue.run_query("insert into taskloom.upkeep_passes values ($1, now() - interval '15 seconds')", queue.name)
    time.sleep(LIMIT_SECONDS + 1)  # the outage under test
    queue.model.release(intent)
    queue.start_worker()
    assert queue.api.reach(task_id, "completed")["result"] == "done"
    assert get_suspended_seconds(queue, task_id) > LIMIT_SECONDS


@concurrent_scenario
def test_two_workers_reports_of_one_suspension_count_once(queue):
    queue.start_worker()
    task_id = queue.create_task(intent := script(HELD))
    until(lambda: queue.list_model_steps(intent))
    start = datetime.now(UTC) + timedelta(hours=1)

    async def report(client):
        for offset in (0, 1, 0):
            interval = (start + timedelta(seconds=seconds + offset) for seconds in (0, 60))
            await reconciliation.add_suspension(client.backend.db, queue.name, *interval)

    before = get_suspended_seconds(queue, task_id)
    queue.run_with_client(report)
    assert get_suspended_seconds(queue, task_id) - before == 61
    ok(queue.api.post(f"/tasks/{task_id}/cancel"))
    queue.api.reach(task_id, "cancelled")
