"""A blocking REST client with helpers for tests."""

import time
from collections.abc import Callable
from typing import Any

import httpx2

from taskloom.domain.state import TERMINAL_STATUSES
from taskloom.testing.scripts import Step, script

type Json = dict[str, Any]


def until[T](check: Callable[[], T | None], seconds: float = 60) -> T:
    """Call `check` until it returns a true value, and return that. Raise AssertionError after `seconds`."""
    start_time = time.monotonic()
    while not (value := check()):
        if (elapsed_seconds := time.monotonic() - start_time) > seconds:
            raise AssertionError(f"Still not true after {seconds} seconds.")
        time.sleep(min(0.02 + elapsed_seconds / 8, 0.5))
    return value


def ok(response: httpx2.Response) -> Any:
    """Return the JSON body of `response`, or None if it is empty. Raise AssertionError unless its status is 2xx."""
    if not response.is_success:
        raise AssertionError(f"{response.request.url.path} answered {response.status_code}: {response.text[:500]}")
    return response.json() if response.content else None


class Api(httpx2.Client):
    """A client of the server at `url`, authenticated by `token`. Paths omit `/v1`: `api.get("/tasks")`."""

    def __init__(self, url: str, token: str, account: Json | None = None) -> None:
        headers = {"Authorization": f"Bearer {token}"}
        super().__init__(base_url=f"{url}/v1", headers=headers, timeout=60, trust_env=False)
        self.url, self.token = url, token
        self.account = account or {"id": "local", "name": "local", "role": "admin"}

    def create(self, intent: str, **fields: object) -> str:
        """Create a task from `intent` and any other `fields` of `POST /v1/tasks`, and return its id."""
        return str(ok(self.post("/tasks", json={"intent": intent, **fields}))["id"])

    def task(self, task_id: str) -> Json:
        """Return the record of the task `task_id`."""
        return dict(ok(self.get(f"/tasks/{task_id}")))

    def reach(self, task_id: str, status: str, seconds: float = 60) -> Json:
        """Wait until the task `task_id` has `status`, and return its record.

        Raise AssertionError if it ends in another status, or after `seconds`.
        """
        task: Json = {}

        def has_reached_status() -> bool:
            task.update(self.task(task_id))
            return task["status"] in (status, *TERMINAL_STATUSES)

        try:
            until(has_reached_status, seconds)
        except AssertionError:
            if not task:
                raise
        if task["status"] != status:
            raise AssertionError(f"The task is {task['status']}, not {status}: {task['error_code']} {task['error']}")
        return task

    def finish(self, *steps: Step, **fields: object) -> Json:
        """Run `script(*steps)` as a task with `fields`, and return its record. It must complete."""
        return self.reach(self.create(script(*steps), **fields), "completed")

    def reply(self, task_id: str, text: str, **fields: object) -> httpx2.Response:
        """Answer the open question of `task_id` with `text`. `fields` adds to the body, such as `question_id`."""
        return self.post(f"/tasks/{task_id}/reply", json={"text": text, **fields})

    def history(self, task_id: str) -> list[Json]:
        """Return the transcript of the task `task_id`."""
        return list(ok(self.get(f"/tasks/{task_id}/history"))["messages"])

    def messages(self, stream_id: str) -> list[Json]:
        """Return the latest messages of the stream `stream_id`."""
        return list(ok(self.get(f"/streams/{stream_id}/messages"))["messages"])
