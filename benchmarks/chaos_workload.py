"""What the users of a chaos run do, and what they were promised."""

import time
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta

from taskloom.testing import call, ok, say, script

KINDS = {"effects": 30, "question": 20, "approval": 10, "host": 10, "subtask": 5, "delayed": 5}
KINDS |= {"instructed": 5, "paused": 5, "cancelled": 5, "failing": 5}
KINDS |= {"sleep": 5, "event": 5, "subtasks": 3, "follow_up": 5, "webhook": 8, "webhook_event": 3, "reads": 10}
READ_COUNT = 6
SLEEP_SECONDS = 2
STREAM = "chaos"


@dataclass
class Job:
    name: str
    kind: str
    task_id: str | None = None
    schedule_id: str | None = None
    is_due: bool = False
    answer: str | None = None  # one that was accepted
    accepted_requests: set[str] = field(default_factory=set)  # control requests
    trigger: dict | None = None
    markers: list[str] = field(default_factory=list)  # accepted inputs, which its thread must read once and in order

    @property
    def expected_status(self):
        return (
            "cancelled" if "cancel" in self.accepted_requests else "failed" if self.kind == "failing" else "completed"
        )


class Workload:
    def __init__(self, cluster, rng, tasks, schedules, receiver):
        self.cluster = cluster
        self.effects = cluster.directory / "effects"
        self.effects.touch()
        # Every kind comes up, however small the run.
        kinds = [*KINDS, *rng.choices(list(KINDS), list(KINDS.values()), k=tasks)][:tasks] + ["schedule"] * schedules
        rng.shuffle(kinds)
        self.jobs = [Job(f"job{number}", kind) for number, kind in enumerate(kinds)]
        self.by_task = {}
        self.server_errors = []
        self.unfinished = {}  # by name: jobs whose last input is sent once their task waits or has ended
        ok(self.send("PUT", f"/streams/{STREAM}", json={"webhook_url": receiver.url})[0])

    def send(self, method, path, **options):
        while True:
            response, repeated = self.cluster.request_with_retries(method, path, **options)
            if response.status_code < 500:
                return response, repeated
            self.server_errors.append(f"{method} {path} answered {response.status_code}")
            time.sleep(1)

    def submit(self, job):
        steps, fields = self._build_script(job)
        intent, key = script(*(step | {"delay": 0.2} for step in steps)), {"Idempotency-Key": job.name}
        fields |= {"stream_id": STREAM, "ask_timeout_min": 600}
        if job.kind == "schedule":
            start = (datetime.now(UTC) + timedelta(seconds=8)).strftime("%Y-%m-%dT%H:%M:%S")
            fields |= {"name": job.name, "prompt": intent, "agent_id": "default", "rrule": "FREQ=DAILY"}
            created = ok(self.send("POST", "/scheduled-tasks", json=fields | {"dtstart": start}, headers=key)[0])
            job.schedule_id = created["id"]
            # An outage may have held the request until its first time was past.
            job.is_due = created["created_at"] < datetime.fromisoformat(start + "Z").timestamp()
            return None
        if job.kind == "webhook":
            return self._submit_webhook(job, fields | {"prompt": intent})
        job.task_id = ok(self.send("POST", "/tasks", json=fields | {"intent": intent}, headers=key)[0])["id"]
        self.by_task[job.task_id] = job
        if job.kind == "instructed":
            self._send_control_request(job, "inject", json={"text": f"instruction for {job.name}"})
        elif job.kind == "cancelled":
            self._send_control_request(job, "cancel")
        elif job.kind == "paused":
            self._send_control_request(job, "pause")
            time.sleep(1)
            self._send_control_request(job, "resume")
        elif job.kind in ("event", "webhook_event"):
            if job.kind == "webhook_event":
                self._create_trigger(job, {"event_name_expression": "body.job"})
            self._send_input(job)  # usually before the wait begins
        if job.kind in ("event", "webhook_event", "follow_up"):
            self.unfinished[job.name] = job

    def send_last_inputs(self):
        for job in list(self.unfinished.values()):
            if job.task_id is None:
                job.task_id = self.cluster.get(f"/triggers/{job.trigger['id']}/deliveries")["deliveries"][-1]["task_id"]
                continue
            status = self.cluster.get(f"/tasks/{job.task_id}")["status"]
            if status in ("completed", "failed") or (status == "waiting_input" and job.kind.endswith("event")):
                self._send_input(job)
                del self.unfinished[job.name]

    def answer_questions(self):
        for task in ok(self.send("GET", "/inbox")[0])["tasks"]:
            if job := self.by_task.get(task["id"]):
                text = "yes" if job.kind == "approval" else f"answer for {job.name}"
                body = {"text": text, "question_id": task["question"]["id"]}
                response, repeated = self.send("POST", f"/tasks/{task['id']}/reply", json=body)
                if response.is_success or repeated:  # nobody else closes a question, so a lost try did
                    job.answer = text

    def _submit_webhook(self, job, fields):
        """The first delivery starts a task, the second usually instructs it, and the last follows it up."""
        self._create_trigger(job, fields | {"thread_key_expression": "body.job"})
        self._send_input(job)
        self._send_input(job)
        self.unfinished[job.name] = job

    def _create_trigger(self, job, fields):
        key = {"Idempotency-Key": job.name}
        job.trigger = ok(self.send("POST", "/triggers", json=fields | {"name": job.name}, headers=key)[0])

    def _send_input(self, job):
        """Send the job's next delivery, event or follow-up twice, under one key."""
        marker = f"input {len(job.markers)} of {job.name}."
        headers = {"Idempotency-Key": marker}
        if job.trigger:
            path, body = self.cluster.api.url + job.trigger["url"], {"job": job.name, "text": marker}
            headers["Authorization"] = f"Bearer {job.trigger['secret']}"
        elif job.kind == "event":
            path, body = "/events", {"name": job.name, "data": marker}
        else:
            path, body = f"/tasks/{job.task_id}/follow-up", {"text": marker}
        for _ in range(2):
            ok(self.send("POST", path, json=body, headers=headers)[0])
        job.markers.append(marker)

    def _send_control_request(self, job, verb, **options):
        response, repeated = self.send("POST", f"/tasks/{job.task_id}/{verb}", **options)
        if response.is_success:
            job.accepted_requests.add(verb)
        elif repeated:
            job.accepted_requests.add(f"maybe {verb}")

    def _build_script(self, job):
        def effect(suffix):
            return call("append_line", path=str(self.effects), line=f"{job.name}-{suffix}", then_sleep=0.2)

        done, no_host = say("{last}"), {"execution_target": "none"}
        match job.kind:
            case "question":
                return [{"calls": [effect("a"), call("ask_user", question="Which?"), effect("b")]}, done], no_host
            case "approval":
                return [call("guarded_append", path=str(self.effects), line=f"{job.name}-a"), done], no_host
            case "host":
                command = call("run_command", command=f"echo {job.name}-a >> {self.effects}; sleep 0.2; echo appended")
                return [command, done], {"host_id": self.cluster.host_id, "permission_mode": "bypassPermissions"}
            case "subtask":
                return [call("subagent_create", intent=script(effect("a"), say("done")), wait=True), done], no_host
            case "subtasks":
                subtasks = [
                    call("subagent_create", intent=script(effect(each), say("done")), wait=True) for each in "ab"
                ]
                return [{"calls": subtasks}, effect("c"), done], no_host
            case "sleep" | "webhook":
                return [effect("a"), call("sleep", seconds=SLEEP_SECONDS), effect("b"), done], no_host
            case "event" | "webhook_event":
                wait = call("wait_for_event", name=job.name)
                return [wait, effect("a"), wait, done], no_host
            case "follow_up":
                return [effect("a"), done, effect("b"), done], no_host
            case "reads":  # later calls end first
                reads = [call("echo_later", text=str(index), seconds=1 / (index + 1)) for index in range(READ_COUNT)]
                return [{"calls": [*reads, effect("a"), *reads]}, done], no_host
            case "failing":
                return [effect("a"), call("fail_task", reason="It cannot be done.")], no_host
        delay = {"delay_seconds": 3} if job.kind == "delayed" else {}
        return [effect("a"), {"calls": [effect("b"), effect("c")]}, done], no_host | delay
