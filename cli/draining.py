"""What on-demand servers must finish after a command's own tasks have ended: subtasks and deliveries."""

import asyncio
import time
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta

from taskloom.cli.output import format_count, print_status, to_single_line
from taskloom.cli.pagination import list_newest_tasks
from taskloom.domain.limits import MAX_PAGE_SIZE
from taskloom.domain.state import TaskStatus
from taskloom.domain.stream import StreamMessage
from taskloom.domain.task import TaskRecord
lazy from taskloom.client import Client

DELIVERY_TIMEOUT_SECONDS = 30
_POLL_SECONDS = 0.2
_MAX_AWAITED_SLEEP = timedelta(minutes=1)


async def wait_for_subtasks(client: Client, tasks: Sequence[TaskRecord]) -> list[TaskRecord]:
    """Wait until each descendant of `tasks` has ended, or waits for a person, a time or an event. Returns them."""
    is_announced = False
    while True:
        subtasks = await _list_descendants(client, tasks)
        open_tasks = [task for task in subtasks if not task.is_terminal()]
        if not (active := [task for task in open_tasks if _is_active(task, open_tasks)]):
            return subtasks
        if not is_announced:
            print_status(
                f"Waiting for {format_count(len(active), 'subtask')} before the servers stop. Ctrl-C interrupts."
            )
            is_announced = True
        await asyncio.sleep(_POLL_SECONDS)
        await client.tasks.poll(active[0].id, seconds=2)


async def _list_descendants(client: Client, tasks: Sequence[TaskRecord]) -> list[TaskRecord]:
    if len(tasks) == 1:
        children = await list_newest_tasks(client, parent_id=tasks[0].id)
        return children + [task for child in children for task in await _list_descendants(client, [child])]
    # One listing for a batch, in place of a request for each of its tasks.
    ancestor_ids, descendants = {task.id for task in tasks}, []
    for task in reversed(await list_newest_tasks(client, mine=True, since=min(task.created_at for task in tasks))):
        if task.parent_id in ancestor_ids:
            ancestor_ids.add(task.id)
            descendants.append(task)
    return descendants


def _is_active(task: TaskRecord, open_tasks: Sequence[TaskRecord]) -> bool:
    """A waiting task is active if what it waits for has just happened, or if it sleeps for a moment."""
    if task.status is not TaskStatus.WAITING_INPUT:
        return task.status in (TaskStatus.PENDING, TaskStatus.RUNNING)
    if (wait := task.wait_condition) and wait.kind in ("sleep", "event") and wait.deadline:
        return wait.deadline < datetime.now(UTC) + _MAX_AWAITED_SLEEP
    # `notify` is "none" on a subtask whose result goes to its parent.
    awaited = (
        other.id == task.waiting_for or (other.parent_id, other.notify) == (task.id, "none") for other in open_tasks
    )
    return task.question is None and not any(awaited)


async def wait_for_deliveries(client: Client, tasks: Sequence[TaskRecord]) -> None:
    """Wait until each message about `tasks` is delivered or has a failed attempt, and report the undelivered ones."""
    undelivered_count, deadline = None, 0.0
    while True:
        messages = await _list_undelivered_messages(client, tasks)
        if len(messages) != undelivered_count:  # the timeout applies to a lack of progress
            undelivered_count, deadline = len(messages), time.monotonic() + DELIVERY_TIMEOUT_SECONDS
        if not any(map(_is_in_flight, messages)) or time.monotonic() > deadline:
            break
        await asyncio.sleep(_POLL_SECONDS)
    if messages:
        errors = [delivery.error for message in messages for delivery in message.deliveries if delivery.error]
        cause = f" ({to_single_line(errors[0]).rstrip('.')})" if errors else ""
        is_retried = any(message.delivery == "pending" for message in messages)
        advice = "`taskloom up` retries." if is_retried else "See `taskloom stream messages`."
        print_status(f"{format_count(len(messages), 'message')} could not be delivered{cause}. {advice}")


def _is_in_flight(message: StreamMessage) -> bool:
    has_first_attempt = any(delivery.state == "pending" and not delivery.error for delivery in message.deliveries)
    return message.delivery == "pending" and (
        has_first_attempt or not any(delivery.error for delivery in message.deliveries)
    )


async def _list_undelivered_messages(client: Client, tasks: Sequence[TaskRecord]) -> list[StreamMessage]:
    task_ids, since = {task.id for task in tasks}, min(task.created_at for task in tasks)
    messages: list[StreamMessage] = []
    for stream_id in {task.reply_target for task in tasks}:
        page_size, before = 20, None
        while page := await client.streams.messages(stream_id, limit=page_size, before=before):
            messages += [
                message for message in page if message.task_id in task_ids and message.delivery in ("pending", "failed")
            ]
            if len(page) < page_size or page[0].created_at < since:
                break
            page_size, before = MAX_PAGE_SIZE, page[0].id
    return messages
