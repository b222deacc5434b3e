"""Helpers for the tests of scheduled tasks."""

import asyncio
from datetime import UTC, datetime, timedelta

from google.protobuf.timestamp_pb2 import Timestamp
from temporalio.api.workflowservice.v1 import ListScheduleMatchingTimesRequest

from support.common import ok, until
from taskloom.scheduling.temporal_sync import adopt_external_pause
from taskloom.store import schedules

SCHEDULE_FIELDS = {
    "name": "check",
    "prompt": "hello",
    "rrule": "FREQ=YEARLY",
    "agent_id": "default",
    "execution_target": "none",
}


def build_hourly_rule(**offset):
    start = datetime.now(UTC) + timedelta(**offset)
    return {"rrule": "FREQ=HOURLY", "dtstart": f"{start:%Y-%m-%dT%H:%M:%S}"}


def post_schedule(api, **fields):
    return api.post("/scheduled-tasks", json=SCHEDULE_FIELDS | fields)


class RestSchedule:
    """A new scheduled task, over REST."""

    def __init__(self, api, **fields):
        self.api, self.made = api, ok(post_schedule(api, **fields))
        self.id = self.made["id"]
        self.path = f"/scheduled-tasks/{self.id}"

    def get(self):
        return ok(self.api.get(self.path))

    def patch(self, **changes):
        return self.api.patch(self.path, json=changes)

    def runs(self):
        return ok(self.api.get(f"{self.path}/runs"))["runs"]

    def wait_for_run(self, status):
        return until(lambda: [run for run in self.runs() if run["status"] == status])[0]

    def start(self):
        """Run it now, and return the id of the run's task."""
        ok(self.api.post(f"{self.path}/run"))
        return until(lambda: self.runs()[0]["conversation_id"])

    def run(self, **changes):
        """Make the changes, run it now, and return the run once it has ended."""
        if changes:
            ok(self.patch(**changes))
        run_id = ok(self.api.post(f"{self.path}/run"))["run_id"]
        return until(lambda: [run for run in self.runs() if run["id"] == run_id and run["finished_at"]])[0]

    def handle(self, client):
        return client.backend.temporal.get_schedule_handle(f"scheduled-task-{self.id}")


async def wait_until_async(check):
    async with asyncio.timeout(60):
        while not await check():
            await asyncio.sleep(0.05)


def list_message_kinds(api, stream="default"):
    return [message["kind"] for message in api.messages(stream)]


async def list_matching_times(client, schedule_id, since):
    """The times at which the Temporal Schedule would start a workflow."""
    temporal = client.backend.temporal
    request = ListScheduleMatchingTimesRequest(
        namespace=temporal.namespace,
        schedule_id=f"scheduled-task-{schedule_id}",
        start_time=Timestamp(seconds=int(since.timestamp())),
        end_time=Timestamp(seconds=int(datetime(2101, 1, 1, tzinfo=UTC).timestamp())),
    )
    answer = await temporal.workflow_service.list_schedule_matching_times(request)
    return [moment.ToDatetime(UTC) for moment in answer.start_time]


async def pause_in_temporal(client, schedule_id):
    """Pause the Schedule and copy that to the row. The sync lock keeps reconciliation from copying it first."""
    async with client.backend.db.transaction() as sql:
        row = await schedules.lock_for_sync(sql, schedule_id)
        await client.backend.temporal.get_schedule_handle(f"scheduled-task-{schedule_id}").pause(note="Incident")
        await adopt_external_pause(client.backend, row)


def shift_schedule_back(sql, scheduled, hours):
    """Move an hourly scheduled task's `anchor`, `next_due` and runs `hours` into the past."""
    sql(
        """with runs as (
               update taskloom.scheduled_runs
               set scheduled_at = scheduled_at - $2::interval, fired_at = fired_at - $2, finished_at = finished_at - $2
               where scheduled_task_id = $1
           ) update taskloom.scheduled_tasks
           set anchor = anchor - $2, next_due = next_due - $2, queued_at = queued_at - $2 where id = $1""",
        *(scheduled.id, timedelta(hours=hours)),
    )
