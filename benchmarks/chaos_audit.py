"""After a chaos run: compare what users were promised with the effects, Postgres and Temporal."""

import re
from collections import Counter, defaultdict

from chaos_workload import READ_COUNT, SLEEP_SECONDS, STREAM
from temporalio.service import RPCError

CHECKS = (
    "Tasks lost or stuck",
    "Tasks created twice",
    "Wrong outcomes",
    "Effects that happened twice",
    "Effects claimed but missing",
    "Accepted answers or instructions missing",
    "Events, deliveries, follow-ups not read once",
    "Occurrences without exactly one run",
    "Results not delivered under one id",
    "Slots leaked",
    "Postgres and Temporal disagree",
    "Answers of 500",
)
LOST, DUPLICATED, WRONG, TWICE, CLAIMED, MISSING_INPUT, MISREAD, RUNS, UNDELIVERED, SLOTS, DISAGREE, ERRORS = CHECKS
TASKS = "select id, status, recovered, parent_id, created_at < $1 as early from taskloom.tasks"


class Audit:
    def __init__(self, client, workload, receiver):
        self.client, self.db, self.workload, self.receiver = client, client.backend.db, workload, receiver
        self.effects = Counter(workload.effects.read_text().split())
        self.findings = {check: [] for check in CHECKS}
        self.seen = Counter(tasks=0)
        self.recovery_seconds = None

    def require(self, condition, check, detail):
        if not condition:
            self.findings[check].append(detail)
        return condition

    async def run(self, last_fault_at):
        self.findings[ERRORS] += self.workload.server_errors
        self.findings[TWICE] += [line for line, times in self.effects.items() if times > 1]
        self.findings[SLOTS] += [row[0] for row in await self.db.fetch("select task_id from taskloom.slots")]
        duplicates_query = "select spec ->> 'intent' from taskloom.tasks group by 1 having count(*) > 1"
        self.findings[DUPLICATED] += [row[0][:60] for row in await self.db.fetch(duplicates_query)]
        for job in self.workload.jobs:
            await (self._check_schedule(job) if job.kind == "schedule" else self._check_job(job))
        delivered = defaultdict(set)
        for post in self.receiver.posts:
            delivered[post["json"]["task_id"], post["json"]["kind"]].add(post["headers"]["webhook-id"])
        for row in await self.db.fetch(TASKS, last_fault_at):
            self.seen.update({"tasks": 1, "created before the last fault": row["early"], "recovered": row["recovered"]})
            if self.require(
                row["status"] in ("completed", "failed", "cancelled"), LOST, f"{row['id']} {row['status']}"
            ):
                await self._check_workflow_status(row)
                await self._check_calls(row["id"])
            if (kind := {"completed": "result", "failed": "failure"}.get(row["status"])) and not row["parent_id"]:
                self.require(len(delivered[row["id"], kind]) == 1, UNDELIVERED, f"{row['id']} to {STREAM}")
        last_end = await self.db.fetchval("select coalesce(max(finished_at), $1) from taskloom.tasks", last_fault_at)
        self.recovery_seconds = max(0, (last_end - last_fault_at).total_seconds())
        self.seen["effects"] = self.effects.total()
        return self

    async def _check_job(self, job):
        exists = await self.db.fetchval("select true from taskloom.tasks where id = $1", job.task_id)
        if not self.require(exists, LOST, f"{job.name} has no row"):
            return
        task = await self.client.tasks.get(job.task_id)
        is_expected = task.status == job.expected_status or (
            "maybe cancel" in job.accepted_requests and task.status == "cancelled"
        )
        self.require(is_expected or not task.is_terminal(), WRONG, f"{job.kind} {task.id}: {task.status} {task.error}")
        history = await self.client.tasks.history(task.id)
        transcript_text = " ".join(entry.content or "" for entry in history[1:] if entry.role in ("user", "tool"))
        if task.status == "completed":
            last = [entry for entry in history if entry.role == "assistant"][-1]
            self.require(not last.tool_calls and last.content == task.result, WRONG, f"{task.id} ended early")
        if job.kind == "question" and job.answer:
            self.require(job.answer in transcript_text, MISSING_INPUT, f"{task.id}: {job.answer}")
        if job.kind == "approval" and job.answer:
            self.require(re.search("appended|unknown", transcript_text), MISSING_INPUT, f"{task.id}: its approval")
        if "inject" in job.accepted_requests:
            self.require(f"instruction for {job.name}" in transcript_text, MISSING_INPUT, f"{task.id}: its instruction")
        self.seen["answers"] += bool(job.answer)
        if job.kind == "sleep" and task.status == "completed":
            turn, result = history[3:5]
            self.require((result.time - turn.time).total_seconds() >= SLEEP_SECONDS, WRONG, f"{task.id} woke early")
            self.seen["sleeps"] += 1
        if job.kind == "reads" and task.status == "completed":
            results = [entry.content for entry in history if entry.role == "tool" and entry.name == "echo_later"]
            self.require(results == [*map(str, range(READ_COUNT))] * 2, WRONG, f"{task.id} read {results}")
            self.seen["concurrent calls"] += len(results)
        if job.markers or job.name in self.workload.unfinished:
            await self._check_markers(job, task)

    async def _check_markers(self, job, task):
        [newest] = (await self.client.tasks.list(thread_id=task.thread_id, limit=1)).tasks
        history = await self.client.tasks.history(newest.id)
        inputs = " ".join(entry.content or "" for entry in history if entry.role in ("user", "tool"))
        markers = re.findall(r"input \d+ of job\d+\.", inputs)
        is_complete = job.name not in self.workload.unfinished and markers == job.markers
        self.require(is_complete, MISREAD, f"{job.kind} {newest.id} read {markers} of {job.markers}")
        self.require(newest.status == "completed" or not newest.is_terminal(), WRONG, f"{newest.id}: {newest.error}")
        self.seen["deliveries" if job.trigger else "events" if job.kind == "event" else "follow-ups"] += len(
            job.markers
        )

    async def _check_schedule(self, job):
        query = "select status, error_code, task_id from taskloom.scheduled_runs where scheduled_task_id = $1"
        runs = await self.db.fetch(query, job.schedule_id)
        self.require(len(runs) == 1 or (not runs and not job.is_due), RUNS, f"{job.schedule_id} has {len(runs)}")
        for run in runs:
            self.seen["runs"] += 1
            status = await self.db.fetchval("select status from taskloom.tasks where id = $1", run["task_id"])
            self.require(
                (run["status"], status) == ("succeeded", "completed"), WRONG, f"{job.schedule_id}: {dict(run)}"
            )

    async def _check_calls(self, task_id):
        """An effect whose call reported success must exist. One that was cut off may or may not."""
        calls = {}
        for entry in await self.client.tasks.history(task_id):
            calls |= {created.id: created for created in entry.tool_calls}
            if entry.role == "tool" and (created := calls[entry.tool_call_id]).name != "subagent_create":
                for line in re.findall(r"job\d+-\w", str(created.arguments)):
                    if "appended" in entry.content:
                        self.require(self.effects[line], CLAIMED, line)
                    else:
                        self.seen["calls cut off"] += 1
                        self.require(re.search("unknown|offline", entry.content), WRONG, f"{line}: {entry.content}")

    async def _check_workflow_status(self, row):
        workflow = self.client.backend.temporal.get_workflow_handle(f"task-{row['id']}")
        try:
            state = (await workflow.describe()).status.name
            workflow_outcome = "cancelled" if state == "CANCELED" else state.lower()
        except RPCError as error:
            workflow_outcome = str(error)
        self.require(
            workflow_outcome == row["status"], DISAGREE, f"{row['id']}: {row['status']} and {workflow_outcome}"
        )
