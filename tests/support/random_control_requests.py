"""Sends random control requests to a set of tasks, and records each one that was accepted."""

import random
import time
from dataclasses import dataclass, field

from support.common import DONE, LOOKUP, call, generate_name, ok, script, until
from taskloom.domain.state import TERMINAL_STATUSES

ASK = call("ask_user", question="Which?")
STEPS = [
    LOOKUP,
    LOOKUP | {"delay": 0.05},
    ASK,
    call("subagent_create", intent="script: " + '[{"say": "x"}]', wait=True),
]
FINAL_STEPS = [DONE, DONE | {"delay": 0.1}, call("fail_task", reason="no")]
WEIGHTS = {"inject": 5, "reply": 4, "pause": 3, "resume": 4, "set_priority": 1, "cancel": 0.5, "idle": 4}


@dataclass
class TrackedTask:
    id: str
    intent: str
    instructions: list[str] = field(default_factory=list)
    answers: list[str] = field(default_factory=list)
    paused: bool = False
    cancelled: bool = False


class RandomTaskController:
    """`seed` fixes the sequence of requests, but not each task's state when a request arrives."""

    def __init__(self, api, seed, max_open_count):
        self.api, self.random, self.max_open_count = api, random.Random(seed), max_open_count
        self.tasks, self.open_tasks = [], []

    def step(self):
        if len(self.open_tasks) < self.max_open_count:
            return self.create()
        [action] = self.random.choices(list(WEIGHTS), list(WEIGHTS.values()))
        task = self.random.choice(self.open_tasks)
        getattr(self, action)(task)
        if self.api.task(task.id)["status"] in TERMINAL_STATUSES:
            self.open_tasks.remove(task)
        return None

    def drain(self):
        """Resume and answer until every task has ended, subtasks included."""

        def get_records_if_ended():
            tasks = ok(self.api.get("/tasks", params={"limit": 1000}))["tasks"]
            unfinished = {task["id"] for task in tasks if task["status"] not in TERMINAL_STATUSES}
            for task in self.tasks:
                if task.id in unfinished:
                    (self.resume if task.paused else self.reply)(task)
            return not unfinished and {task["id"]: task for task in tasks}

        return until(get_records_if_ended, 120)

    def create(self):
        intent = script(*self.random.choices(STEPS, k=self.random.randrange(4)), self.random.choice(FINAL_STEPS))
        fields = {"priority": self.random.randrange(3), "delay_seconds": self.random.choice([None, None, None, 0.3])}
        self.tasks.append(TrackedTask(self.api.create(intent, title="given", **fields), intent))
        self.open_tasks.append(self.tasks[-1])

    def inject(self, task):
        if self._send_request(task, "inject", text=(text := generate_name("instruction"))):
            task.instructions.append(text)

    def reply(self, task):
        if self._send_request(task, "reply", text=(text := generate_name("answer"))):
            assert not (task.paused or task.cancelled)
            task.answers.append(text)

    def pause(self, task):
        task.paused |= self._send_request(task, "pause")

    def resume(self, task):
        task.paused &= not self._send_request(task, "resume")

    def cancel(self, task):
        task.cancelled |= self._send_request(task, "cancel")

    def set_priority(self, task):
        ok(self.api.patch(f"/tasks/{task.id}", json={"priority": self.random.randrange(5)}))

    def idle(self, _):
        time.sleep(self.random.random() / 30)

    def _send_request(self, task, action, **body):
        response = self.api.post(f"/tasks/{task.id}/{action}", json=body or None)
        assert response.status_code in (200, 409), response.text
        return response.is_success
